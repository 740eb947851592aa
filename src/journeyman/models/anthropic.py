"""Anthropic's Messages format."""

import logging
import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct
from msgspec.json import encode

from journeyman.errors import ContextOverflow, UsageError
from journeyman.messages import Assistant, Json, Media, ToolResult, Usage
from journeyman.model import Listener, ModelCall, Reply, parse_call
from journeyman.models import schemas, wire
from journeyman.models.failures import BadCall, failure, half_a_reply
from journeyman.models.parts import Part, Parts, parts_of
from journeyman.models.remote import COMPLAINTS, RemoteModel
from journeyman.models.wire import count
from journeyman.toolkit import ToolSpec

_CACHE = {"cache_control": {"type": "ephemeral"}}
_TOO_COMPLEX = "too complex|grammar is too large"
_LONGEST_UNSTREAMED = 21_000  # a longer reply may outlast an idle connection
_BEFORE_ADAPTIVE = re.compile(r"claude-(3|[a-z]+-4(-[015])?(-\d{8}|@.*)?$)")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
_BUDGETS |= {"xhigh": 32_768, "max": 60_000}


class Anthropic(RemoteModel):
    """Claude, with prompt caching on unless `cache` is false. See `RemoteModel` for options.

    Anthropic("claude-sonnet-5-6")
    """

    provider = "anthropic"
    default_url = "https://api.anthropic.com"
    url_variables = ("ANTHROPIC_BASE_URL",)
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    complaints: ClassVar[Mapping[str, str]] = {
        "bound thinking": r"bound to a different conversation",
        "strict tools": rf"\bstrict\b|{_TOO_COMPLEX}",
        **COMPLAINTS,
        "schemas": f"{COMPLAINTS['schemas']}|{_TOO_COMPLEX}",
        "caching": r"cache_control",
        "thinking after others": r"expected .thinking. or .redacted_thinking.",
    }

    def __init__(self, name: str, *, cache: bool = True, **options: Any) -> None:
        super().__init__(name, **options)
        self.lacks |= set() if cache else {"caching"}

    def complete_url(self, base_url: str) -> str:
        return base_url.removesuffix("/v1")

    def url(self, stream: bool) -> str:
        return f"{self.base_url}/v1/messages"

    def headers(self, key: str | None) -> dict[str, str]:
        version = {"anthropic-version": "2023-06-01"}  # the later one refuses any temperature
        if not key or key == os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip():
            return version | super().headers(key)
        return version | {"x-api-key": key}

    def added_headers(self) -> dict[str, str] | None:
        if "bound thinking" not in self.lacks:
            return None
        name = next((h for h in self._headers if h.lower() == "anthropic-beta"), "anthropic-beta")
        return {
            name: f"{self._headers.get(name, '')},thinking-binding-controls-2026-08-01".lstrip(",")
        }

    def streams(self, call: ModelCall) -> bool:
        return call.listener is not None or _max_tokens(call) > _LONGEST_UNSTREAMED

    def decoder(self, call: ModelCall) -> "MessagesDecoder":
        return MessagesDecoder(self.id, call.listener)

    def body(self, call: ModelCall) -> Json:
        settings, cache = call.settings, {} if "caching" in self.lacks else _CACHE
        body: Json = {"model": self.name, "max_tokens": _max_tokens(call), **cache}
        body |= self._thinking(call)
        typed = None
        if call.output and self.may_enforce_output(call):
            typed = schemas.fitted(call.output, "anthropic")
        if typed:
            form = {"type": "json_schema", "schema": typed.schema}
            body.setdefault("output_config", {})["format"] = form
        if call.tools:
            body["tools"] = self._tools(call, typed)
            if choice := settings.tool_choice:
                kind = {"auto": "auto", "none": "none", "required": "any"}.get(choice)
                body["tool_choice"] = {"type": kind} if kind else {"type": "tool", "name": choice}
        if (instructions := self.instructions(call, enforced=bool(typed))).strip():
            # A mark of its own lets other conversations share the tools and instructions.
            body["system"] = [{"type": "text", "text": instructions, **cache}]
        body |= wire.given(
            temperature=settings.temperature,
            top_p=settings.top_p,
            stop_sequences=settings.stop,
            stream=self.streams(call) or None,
        )
        return body | {"messages": self.history(call)}

    def _thinking(self, call: ModelCall) -> Json:
        effort = call.settings.reasoning
        if effort == "none":
            off = "between_tools" if "sonnet-5-5" in self.name else "disabled"
            return {"thinking": {"type": off}}
        if effort and _BEFORE_ADAPTIVE.search(self.name):
            if effort not in _BUDGETS:
                raise UsageError(f"reasoning must be none, {', '.join(_BUDGETS)}, not {effort!r}.")
            budget = min(_BUDGETS[effort], _max_tokens(call) - 1024)
            if budget < 1024 or ("thinking after others" in self.lacks and self._is_foreign(call)):
                why = "max_tokens is under 2,048" if budget < 1024 else "its turn began without"
                logging.getLogger("journeyman").warning("%s will not think: %s.", self.id, why)
                return {}
            return {"thinking": {"type": "enabled", "budget_tokens": budget}}
        thinking: Json = {"display": "summarized"} if effort else {}
        if "bound thinking" in self.lacks:  # the tools or earlier messages changed beneath it
            thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        level = {"effort": "low" if effort == "minimal" else effort} if effort else None
        return wire.given(
            thinking={"type": "adaptive", **thinking} if thinking else None, output_config=level
        )

    def _is_foreign(self, call: ModelCall) -> bool:
        """Whether the turn that goes on began without thinking of this model's own."""
        first = None
        for message in reversed(call.messages):
            if isinstance(message, Assistant):
                first = message
            elif not isinstance(message, ToolResult):
                break
        return bool(first and not any(fields for _, _, fields in parts_of(first, self.id)))

    def _tools(self, call: ModelCall, typed: schemas.Fitted | None) -> list[Raw]:
        """Strict, in order, for as long as the request's allowance lasts."""
        tools, optional, unions = (256, 10**6, 10**6) if "-5-6" in self.name else (20, 24, 16)
        if "strict tools" in self.lacks:
            tools = 0
        if typed:
            optional, unions = optional - typed.optional, unions - typed.unions
        sent = []
        for loose, strict in call.each_once(_tool, call.tools):
            if strict and tools and strict.optional <= optional and strict.unions <= unions:
                tools, optional, unions = tools - 1, optional - strict[1], unions - strict[2]
                sent.append(strict.schema)
            else:
                sent.append(loose)
        return sent

    def said(self, message: Assistant) -> list[Json]:
        blocks: list[Json] = []
        for kind, value, fields in parts_of(message, self.id):
            if kind == "call":
                call = {"id": wire.portable_id(value.id), "name": value.name}
                blocks.append({"type": "tool_use", **call, "input": value.arguments})
            elif kind == "reasoning":
                blocks.append({"type": "thinking", "thinking": value, "signature": "", **fields})
            else:
                blocks += _text(value) if kind == "text" else [fields]
        return [{"role": "assistant", "content": blocks}]

    def heard(self, messages: list[wire.Heard]) -> list[Json]:
        blocks: list[Json] = []
        for message in messages:
            files = list(map(_media, message.media))
            if not isinstance(message, ToolResult):
                blocks += [*files, *_text(message.text)]
                continue
            result: Json = {"type": "tool_result", "tool_use_id": wire.portable_id(message.call_id)}
            result["content"] = [*_text(message.text), *files] if files else message.text
            if message.error:
                result |= {"is_error": True, "content": result["content"] or "It failed."}
            blocks.append(result)
        return [{"role": "user", "content": blocks}]


def _max_tokens(call: ModelCall) -> int:
    """The field is required, and thinking counts toward it."""
    settings = call.settings
    return settings.max_tokens or (64_000 if settings.reasoning in ("xhigh", "max") else 20_000)


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []  # a blank block is refused


def _media(media: Media) -> Json:
    source = {"type": "base64", "media_type": media.type, "data": media.data}
    return {"type": "document" if media.type == wire.PDF else "image", "source": source}


def _tool(spec: ToolSpec) -> tuple[Raw, schemas.Fitted | None]:
    """The tool as it is, and as a strict one if its schema fits."""
    about = {"name": spec.name, "description": spec.description}
    schema = schemas.parameters(spec, "Anthropic")
    if strict := schemas.fitted(schema, "anthropic"):
        whole = encode({**about, "input_schema": strict.schema, "strict": True})
        strict = schemas.Fitted(Raw(whole), strict.optional, strict.unions)
    return Raw(encode({**about, "input_schema": schema})), strict


class _Event(Struct, gc=False):
    """An event, or a whole message."""

    type: Any = None
    index: Any = None
    delta: Any = None
    content_block: Any = None
    message: Any = None
    content: Any = None
    stop_reason: Any = None
    usage: Any = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class MessagesDecoder:
    def __init__(self, model: str, listener: Listener | None) -> None:
        self._model, self._parts = model, Parts(listener)
        self._writing: dict[int, Part] = {}
        self._inputs: dict[int, tuple[Json, list[str]]] = {}  # blocks whose JSON is arriving
        self._usage: Json = {}
        self._stop: str | None = None
        self._ended = False

    def whole(self, body: bytes) -> None:
        message = _decode(body)
        if message.error:
            raise failure(self._model, None, body)
        for index, block in enumerate(message.content):
            self._start(index, block)
            self._finish(index)
        self._usage, self._stop, self._ended = message.usage or {}, message.stop_reason, True

    def event(self, data: bytes) -> None:
        if len(data) < 10 and data.strip() in (b"[DONE]", b""):  # gateways add these
            return
        event = _decode(data)
        kind = event.type
        if kind == "content_block_delta":
            self._extend(event.index, event.delta)
        elif kind == "content_block_start":
            self._start(event.index, event.content_block)
        elif kind == "content_block_stop":
            self._finish(event.index)
        elif kind == "message_start":
            self._usage = event.message.get("usage") or {}
        elif kind == "message_delta":
            self._stop = event.delta.get("stop_reason") or self._stop
            self._usage |= wire.given(**event.usage or {})
        elif kind == "message_stop":
            self._ended = True
        elif kind == "error" or (event.error and not kind):
            raise failure(self._model, None, data)

    def _start(self, index: int, block: Json) -> None:
        if block["type"] == "text":
            self._writing[index] = self._parts.add("text", block.get("text") or "")
        elif block["type"] == "thinking":
            fields = {"signature": block.get("signature") or ""}
            self._writing[index] = self._parts.add("reasoning", block.get("thinking") or "", fields)
        else:
            self._inputs[index] = block, []

    def _extend(self, index: int, delta: Json) -> None:
        kind = delta.get("type")
        if kind == "text_delta":
            self._parts.write(self._writing[index], delta["text"])
        elif kind == "input_json_delta":
            self._inputs[index][1].append(delta["partial_json"])
        elif kind == "thinking_delta":
            self._parts.write(self._writing[index], delta["thinking"])
        elif kind == "signature_delta":
            self._writing[index].fields["signature"] += delta["signature"]

    def _finish(self, index: int) -> None:
        if index not in self._inputs:
            return
        block, pieces = self._inputs.pop(index)
        written = "".join(pieces)
        call = parse_call(
            str(block.get("id") or ""), str(block.get("name")), written or block.get("input")
        )
        if block["type"] == "tool_use":
            self._parts.add("call", call)
        else:
            self._parts.add("other", "", block | {"input": call.arguments} if written else block)

    def reply(self) -> Reply:
        stop = wire.stop_of(self._stop or "")
        if self._stop == "model_context_window_exceeded":
            raise ContextOverflow(
                f"The reply of {self._model} ran past its context window.", billed=True
            )
        if self._stop == "schema_enforcement_failed":
            raise BadCall(f"The reply of {self._model} did not fit its schema.", billed=True)
        if not (stop and self._ended) or (self._inputs and stop == "end"):
            raise half_a_reply(self._model)
        usage = self._usage
        cached = count(usage, "cache_read_input_tokens")
        written = count(usage, "cache_creation_input_tokens")
        counts = Usage(
            count(usage, "input_tokens") + cached + written,
            count(usage, "output_tokens"),
            cached,
            written,
            count(usage.get("output_tokens_details"), "thinking_tokens"),
        )
        return Reply(self._parts.message(self._model), counts, stop)
