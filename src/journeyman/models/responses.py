"""OpenAI's Responses format, the only one in which its current models can call tools."""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct
from msgspec.json import encode

from journeyman.errors import UsageError
from journeyman.messages import Assistant, Call, Json, Media, Stop, User
from journeyman.model import ModelCall, Reply, parse_call
from journeyman.models import schemas, wire
from journeyman.models.chat import OpenAI
from journeyman.models.chat_reply import usage_of
from journeyman.models.failures import failure, half_a_reply
from journeyman.models.parts import Kind, Parts, parts_of
from journeyman.models.remote import COMPLAINTS
from journeyman.toolkit import ToolSpec

_THOUGHTS = {"summary_text": "summary", "reasoning_text": "content"}  # and where an item has them


class OpenAIResponses(OpenAI):
    """OpenAI, which is told to store nothing. See `RemoteModel` for options.

    OpenAIResponses("gpt-6-luna")
    """

    provider = "openai"
    longest_silence = 600
    complaints: ClassVar[Mapping[str, str]] = {
        **COMPLAINTS,
        "strict tools": r"invalid schema for function",
        "encrypted reasoning": r"encrypted content is not supported",
        "summaries": r"reasoning summaries|reasoning\.summary",
    }

    def url(self, stream: bool) -> str:
        return f"{self.base_url}/responses"

    def decoder(self, call: ModelCall) -> "ResponsesDecoder":
        return ResponsesDecoder(self.id, call)

    def body(self, call: ModelCall) -> Json:
        settings, strict = call.settings, None
        if settings.stop:
            raise UsageError(f"{self.id} has no stop sequences. Leave out Settings(stop=...).")
        body: Json = {"model": self.name, "store": False}
        if "encrypted reasoning" not in self.lacks:
            body["include"] = ["reasoning.encrypted_content"]
        if call.output and self.may_enforce_output(call):
            strict = schemas.fitted(call.output, "openai")
            form = {"type": "json_schema", "name": "answer", "strict": bool(strict)}
            if not (self.official and schemas.is_union(call.output)):
                body["text"] = {
                    "format": {**form, "schema": strict.schema if strict else call.output}
                }
        if call.tools:
            as_tool = _tool if "strict tools" in self.lacks else _strict_tool
            body["tools"] = call.each_once(as_tool, call.tools)
            if choice := settings.tool_choice:
                named = {"type": "function", "name": choice}
                body["tool_choice"] = choice if choice in ("auto", "none", "required") else named
        if effort := settings.reasoning:
            silent = effort == "none" or "summaries" in self.lacks
            body["reasoning"] = wire.given(effort=effort, summary=None if silent else "auto")
        body |= wire.given(
            temperature=settings.temperature,
            top_p=settings.top_p,
            max_output_tokens=settings.max_tokens,
            stream=True if call.listener else None,
        )
        # As a message, because the newest models never cache the `instructions` field.
        return body | {"input": self.history(call, self.instructions(call, enforced=bool(strict)))}

    def said(self, message: Assistant) -> list[Json]:
        items: list[Json] = []
        for kind, value, fields in parts_of(message, self.id):
            if kind == "call":
                call = {"call_id": wire.portable_id(value.id), "name": value.name, **fields}
                arguments = encode(value.arguments).decode()
                items.append({"type": "function_call", **call, "arguments": arguments})
            elif place := _THOUGHTS.get(fields.get("type", "")):
                items[-1][place] = [*items[-1].get(place, ()), {**fields, "text": value}]
            elif kind == "other":
                items.append(dict(fields))
            elif fields or (kind == "text" and value):
                item = {"type": "message", "role": "assistant", "content": value, **fields}
                text = [{"type": "output_text", "text": value, "annotations": []}]
                items.append(
                    item | {"content": text, "status": "completed"} if "id" in item else item
                )
        while items and items[-1]["type"] == "reasoning":  # refused without what it led to
            items.pop()
        return items

    def heard(self, messages: list[wire.Heard]) -> list[Json]:
        return list(map(_input, messages))


def _input(message: wire.Heard) -> Json:
    content: Any = message.text
    if message.media:
        text = [{"type": "input_text", "text": content}] if content else []
        content = [*text, *map(_media, message.media)]
    if isinstance(message, User):
        return {"role": "user", "content": content}
    call_id = wire.portable_id(message.call_id)
    return {"type": "function_call_output", "call_id": call_id, "output": content}


def _media(media: Media) -> Json:
    url = wire.data_url(media)
    if media.type == wire.PDF:
        return {"type": "input_file", "filename": media.name or "file.pdf", "file_data": url}
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def _strict_tool(spec: ToolSpec) -> Raw:
    return _tool(spec, schemas.fitted(schemas.parameters(spec, "OpenAI"), "openai"))


def _tool(spec: ToolSpec, strict: schemas.Fitted | None = None) -> Raw:
    schema = strict.schema if strict else schemas.parameters(spec, "OpenAI")
    about = {"type": "function", "name": spec.name, "description": spec.description}
    return Raw(encode({**about, "parameters": schema, "strict": bool(strict)}))


class _Event(Struct, gc=False):
    type: Any = None
    delta: Any = None
    item: Any = None
    item_id: Any = None
    summary_index: Any = None
    response: Raw = Raw(b"{}")  # repeats the tools and more, so it is read only at the end
    error: Any = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Json] | None = None
    usage: Json | None = None
    incomplete_details: Json | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_response = msgspec.json.Decoder(_Response).decode
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesDecoder:
    """Deltas are only shown. The reply is made of the whole items that follow them."""

    def __init__(self, model: str, call: ModelCall) -> None:
        self._model, self._is_typed = model, call.output is not None
        self._shown = Parts(call.listener, "\n\n")
        self._items: list[Json] = []
        self._response: _Response | None = None

    def whole(self, body: bytes) -> None:
        self._response = _decode_response(body)

    def event(self, data: bytes) -> None:
        if len(data) < 10 and data.strip() in (b"[DONE]", b""):  # gateways add these
            return
        event, shown = _decode_event(data), self._shown
        if kind := _DELTAS.get(event.type):
            key = event.item_id, event.summary_index
            shown.write(shown.all.get(key) or shown.add(kind, key=key), event.delta)
        elif event.type == "response.output_item.added":
            if self._kind(event.item) == "reasoning":
                shown.add("reasoning", key=(event.item.get("id"), None))
        elif event.type == "response.output_item.done":
            self._items.append(item := event.item)
            if item.get("type") == "function_call" and item.get("status") != "incomplete":
                shown.add("call", _call(item))
        elif event.type in _ENDS:
            self._response = _decode_response(event.response)
            self._response.status = event.type.removeprefix("response.")
        elif event.type == "error" or (event.error and not event.type):
            raise failure(self._model, None, data)

    def _kind(self, message: Json) -> Kind:
        """Remarks on the way would spoil an answer that has to be JSON."""
        return "reasoning" if self._is_typed and message.get("phase") == "commentary" else "text"

    def reply(self) -> Reply:
        response = self._response
        if response and response.error:
            raise failure(self._model, None, encode({"error": response.error}))
        if not response or response.status not in ("completed", "incomplete"):
            raise half_a_reply(self._model, response.status if response else None)
        items = max(self._items, response.output or [], key=len)
        message, refused = self._message(items)
        reason = (response.incomplete_details or {}).get("reason")
        cut = response.status == "incomplete" or any(i.get("status") == "incomplete" for i in items)
        stop: Stop = (
            "refusal" if refused or reason == "content_filter" else "length" if cut else "end"
        )
        return Reply(message, usage_of(response.usage or {}, "input", "output"), stop)

    def _message(self, items: list[Json]) -> tuple[Assistant, bool]:
        parts, refused = Parts(gap="\n\n"), False
        thoughts = [item for item in items if item.get("type") == "reasoning"]
        # Nothing is stored, so reasoning that is only an id cannot go back, nor the ids tied to it.
        linked = all(item.get("encrypted_content") or item.get("content") for item in thoughts)
        names = ("id", "phase") if linked and thoughts else ("phase",)
        for item in items:
            fields = {name: item[name] for name in names if item.get(name)}
            if item.get("type") == "function_call":
                parts.add("call", _call(item), fields)
            elif item.get("type") == "message":
                content = item.get("content") or ()
                refused |= any(one.get("type") == "refusal" for one in content)
                text = "".join(one.get("text") or one.get("refusal") or "" for one in content)
                parts.add(self._kind(item), text, fields)
            elif item.get("type") == "reasoning":
                sealed = wire.given(encrypted_content=item.get("encrypted_content") or None)
                if linked:
                    parts.add("other", "", {"type": "reasoning", **fields, "summary": [], **sealed})
                for kind, place in _THOUGHTS.items():
                    for one in item.get(place) or ():
                        parts.add("reasoning", one["text"], {"type": kind} if linked else None)
            elif item.get("type"):
                parts.add("other", "", item)
        return parts.message(self._model), refused


def _call(item: Json) -> Call:
    return parse_call(str(item.get("call_id") or ""), str(item["name"]), item.get("arguments"))
