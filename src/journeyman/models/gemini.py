"""Gemini's generateContent format."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct
from msgspec.json import encode

from journeyman.errors import ModelError, UsageError
from journeyman.messages import Assistant, Json, Media, Stop, ToolResult, Usage, User
from journeyman.model import Listener, ModelCall, Reply, parse_call
from journeyman.models import schemas, wire
from journeyman.models.failures import BadCall, failure, half_a_reply
from journeyman.models.parts import Kind, Part, Parts, parts_of
from journeyman.models.remote import COMPLAINTS, RemoteModel
from journeyman.models.wire import count
from journeyman.toolkit import ToolSpec

_BEFORE_3 = re.compile(r"gemini-[12]\b|gemma")
_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", wire.PDF)
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 24_576}
_UNSIGNED = b"skip_thought_signature_validator"  # Google's mark for a call that it did not make


class Gemini(RemoteModel):
    """Google's Gemini API. See `RemoteModel` for options.

    Gemini("gemini-3.8-flash")
    """

    provider = "gemini"
    default_url = "https://generativelanguage.googleapis.com"
    url_variables = ("GOOGLE_GEMINI_BASE_URL",)
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    media_types = (*_IN_RESULTS, "image/heic", "image/heif", "audio/", "video/")
    longest_silence = 600
    complaints: ClassVar[Mapping[str, str]] = {
        **COMPLAINTS,
        "strict tools": r"\bvalidated\b|too many states|too much branching",
    }

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name.removeprefix("models/"), **options)
        self._is_old = bool(_BEFORE_3.match(self.name))

    def url(self, stream: bool) -> str:
        version = os.environ.get("GOOGLE_GENAI_API_VERSION") or "beta"  # v1 lacks the aliases
        version = "v1beta" if version == "beta" else version
        has_version = re.search(r"/v1(alpha|beta)?$", self.base_url)
        root = self.base_url if has_version else f"{self.base_url}/{version}"
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"{root}/models/{quote(self.name, safe='')}:{method}"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def decoder(self, call: ModelCall) -> "GeminiDecoder":
        return GeminiDecoder(self.id, call.listener)

    def body(self, call: ModelCall) -> Json:
        settings, typed = call.settings, None
        config = wire.given(
            temperature=settings.temperature,
            topP=settings.top_p,
            maxOutputTokens=settings.max_tokens,
            stopSequences=settings.stop,
            thinkingConfig=self._thinking(settings.reasoning) if settings.reasoning else None,
        )
        if call.output and self.may_enforce_output(call) and not (call.tools and self._is_old):
            typed = schemas.fitted(call.output, "gemini")
        if typed:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": typed.schema}
        body: Json = {"generationConfig": config} if config else {}
        if call.tools:
            body["tools"] = [{"functionDeclarations": call.each_once(_tool, call.tools)}]
            auto = "AUTO" if "strict tools" in self.lacks else "VALIDATED"
            choice = settings.tool_choice or "auto"
            mode = {"auto": auto, "none": "NONE", "required": "ANY"}.get(choice)
            calling = {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}
            body["toolConfig"] = {"functionCallingConfig": calling}
        if instructions := self.instructions(call, enforced=bool(typed)):
            body["systemInstruction"] = {"parts": [{"text": instructions}]}
        return body | {"contents": self.history(call)}

    def _thinking(self, effort: str) -> Json:
        if effort not in _BUDGETS:
            raise UsageError(f"reasoning must be {', '.join(_BUDGETS)}, not {effort!r}.")
        if self._is_old:
            return {"thinkingBudget": _BUDGETS[effort], "includeThoughts": effort != "none"}
        if effort == "none":  # which these models do not offer
            return {"thinkingLevel": "MINIMAL"}
        return {"thinkingLevel": effort.upper(), "includeThoughts": True}

    def said(self, message: Assistant) -> list[Json]:
        parts: list[Json] = []
        needs_signature = not self._is_old
        for kind, value, fields in parts_of(message, self.id):
            if kind == "call":
                call = {"id": wire.portable_id(value.id), "name": value.name}
                signature = {"thoughtSignature": _UNSIGNED} if needs_signature else {}
                parts.append(
                    {"functionCall": {**call, "args": value.arguments}, **signature, **fields}
                )
                needs_signature = False
            elif kind == "other":
                parts.append(fields)
            else:
                parts.append(
                    {"text": value, **({} if kind == "text" else {"thought": True}), **fields}
                )
        return [{"role": "model", "parts": parts}]

    def heard(self, messages: list[wire.Heard]) -> list[Json]:
        """All results go in one turn, which may hold nothing else."""
        results: list[Json] = []
        prompts: list[User] = []
        for message in messages:
            if isinstance(message, User):
                prompts.append(message)
                continue
            result = _result(message)
            if self._is_old or any(media.type not in _IN_RESULTS for media in message.media):
                prompts += wire.shown_apart([message])
            elif message.media:
                result["parts"] = list(map(_media, message.media))
            results.append({"functionResponse": result})
        words: list[Json] = []
        for prompt in prompts:
            words += [*([{"text": prompt.text}] if prompt.text else []), *map(_media, prompt.media)]
        return [{"role": "user", "parts": parts} for parts in (results, words) if parts]


def _result(message: ToolResult) -> Json:
    response = {"error" if message.error else "output": message.text}
    return {"id": wire.portable_id(message.call_id), "name": message.name, "response": response}


def _media(media: Media) -> Json:
    return {"inlineData": {"mimeType": media.type, "data": media.data}}


def _tool(spec: ToolSpec) -> Raw:
    if not (fitted := schemas.fitted({"type": "object", **spec.schema}, "gemini")):
        raise UsageError(
            f"Gemini cannot take the tool {spec.name}: a type in its schema holds itself in a "
            "required field. Give that field a default."
        )
    about = {"name": spec.name, "description": spec.description}
    return Raw(encode({**about, "parameters_json_schema": fitted.schema}))


class _Content(Struct, gc=False):
    parts: list[Json] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None


class _Chunk(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: Raw = Raw(b"null")  # in every chunk, as a running total
    prompt_feedback: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode
_STOPS: dict[str, Stop] = {"STOP": "end", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_FILTERED = re.compile(r"SAFETY|RECITATION|PROHIBITED|BLOCK|SPII|LANGUAGE|ARMOR|ESCALATION|PUP_")


class GeminiDecoder:
    def __init__(self, model: str, listener: Listener | None) -> None:
        self._model, self._parts = model, Parts(listener)
        self._last: Part | None = None
        self._usage = Raw(b"null")
        self._finish = self._why = ""

    def whole(self, body: bytes) -> None:
        # A gateway that loses ?alt=sse gives the stream as one list.
        is_list = body.lstrip().startswith(b"[")
        for chunk in msgspec.json.decode(body, type=list[Raw]) if is_list else [body]:
            self.event(bytes(chunk))

    def event(self, data: bytes) -> None:
        if len(data) < 10 and data.strip() in (b"[DONE]", b""):  # gateways add these
            return
        chunk = _decode(data)
        if chunk.error:
            raise failure(self._model, None, data)
        if len(chunk.usage_metadata) > 4:
            self._usage = chunk.usage_metadata
        if chunk.prompt_feedback and chunk.prompt_feedback.get("blockReason"):
            self._finish = "BLOCKED"
        for candidate in chunk.candidates or ():
            if candidate.index:  # an alternative that candidateCount asked for
                continue
            for part in (candidate.content and candidate.content.parts) or ():
                self._read(part)
            if candidate.finish_reason:
                self._finish, self._why = candidate.finish_reason, candidate.finish_message or ""

    def _read(self, part: Json) -> None:
        signature, last = part.get("thoughtSignature"), self._last
        fields = {"thoughtSignature": signature} if signature else None
        if call := part.get("functionCall"):
            made = parse_call(str(call.get("id") or ""), str(call["name"]), call.get("args"))
            self._last = self._parts.add("call", made, fields)
        elif "text" in part:
            kind: Kind = "reasoning" if part.get("thought") else "text"
            # A signature belongs to its own part, so only unsigned ones are joined.
            if last and last.kind == kind and not (last.fields or signature):
                self._parts.write(last, part["text"])
            elif part["text"] or signature:
                self._last = self._parts.add(kind, part["text"], fields)
        elif part:
            self._last = self._parts.add("other", "", part)

    def reply(self) -> Reply:
        finish = self._finish
        stop = "refusal" if _FILTERED.search(finish) else _STOPS.get(finish)
        if stop is None:
            said = f"{self._model} stopped with {finish}. {self._why[:300]}".strip()
            if finish == "MISSING_THOUGHT_SIGNATURE":
                raise ModelError(said, billed=True)
            if "CALL" in finish:
                raise BadCall(said, billed=True)
            raise half_a_reply(self._model, finish)
        usage = msgspec.json.decode(self._usage)
        thoughts = count(usage, "thoughtsTokenCount")
        counts = Usage(
            count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
            count(usage, "candidatesTokenCount") + thoughts,
            count(usage, "cachedContentTokenCount"),
            reasoning_tokens=thoughts,
        )
        return Reply(self._parts.message(self._model), counts, stop)
