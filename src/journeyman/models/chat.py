"""OpenAI's Chat Completions format, which most servers speak."""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Raw
from msgspec.json import encode

from journeyman.messages import Assistant, Json, Media, ToolResult, User
from journeyman.model import ModelCall
from journeyman.models import wire
from journeyman.models.chat_reply import ChatDecoder
from journeyman.models.remote import COMPLAINTS, RemoteModel
from journeyman.models.schemas import is_union
from journeyman.toolkit import ToolSpec


class OpenAI(RemoteModel):
    """What its two formats share."""

    default_url = "https://api.openai.com/v1"
    url_variables: ClassVar[tuple[str, ...]] = ("OPENAI_BASE_URL",)
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    header_variables: ClassVar[Mapping[str, str]] = {
        "OpenAI-Organization": "OPENAI_ORG_ID",
        "OpenAI-Project": "OPENAI_PROJECT_ID",
    }


class OpenAIChat(OpenAI):
    """Any endpoint that is compatible with Chat Completions. See `RemoteModel` for options.

    OpenAIChat("llama3.2", base_url="http://localhost:8080/v1")
    """

    provider = "openai-chat"
    complaints: ClassVar[Mapping[str, str]] = {
        **COMPLAINTS,
        "the older name max_tokens": r"use .max_completion_tokens",
    }

    _tools: tuple[list[ToolSpec], Raw] = ([], Raw(b"[]"))

    def url(self, stream: bool) -> str:
        return f"{self.base_url}/chat/completions"

    def decoder(self, call: ModelCall) -> ChatDecoder:
        return ChatDecoder(self.id, call.listener)

    def body(self, call: ModelCall) -> Json:
        settings = call.settings
        body: Json = {"model": self.name}
        if call.output and self.may_enforce_output(call):
            schema = {"name": "answer", "schema": call.output}
            if not (self.official and is_union(call.output)):
                body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if call.tools:
            if (encoded := self._tools)[0] != call.tools:  # they are the same for many runs
                self._tools = encoded = (
                    list(call.tools),
                    Raw(encode([*map(function_tool, call.tools)])),
                )
            body["tools"] = encoded[1]
            if choice := settings.tool_choice:
                named = {"type": "function", "function": {"name": choice}}
                body["tool_choice"] = choice if choice in ("auto", "none", "required") else named
        body |= wire.given(
            temperature=settings.temperature,
            top_p=settings.top_p,
            stop=settings.stop,
            reasoning_effort=settings.reasoning,
        )
        if settings.max_tokens is not None:
            is_new = self.official or "the older name max_tokens" in self.lacks
            body["max_completion_tokens" if is_new else "max_tokens"] = settings.max_tokens
        if call.listener:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        body["messages"] = self.history(call, self.instructions(call))
        return body

    def call_id(self, id: str) -> str:
        """Some models read their own ids, so only one that OpenAI finds too long is changed."""
        return id if len(id) <= 40 else wire.portable_id(id)

    def heard(self, messages: list[wire.Heard]) -> list[Json]:
        results = [
            {"role": "tool", "tool_call_id": self.call_id(one.call_id), "content": one.text}
            for one in messages
            if isinstance(one, ToolResult)
        ]
        prompts = [*wire.shown_apart(messages), *(m for m in messages if isinstance(m, User))]
        return [*results, *map(_user, prompts)]

    def said(self, message: Assistant) -> list[Json]:
        sent: Json = {"role": "assistant", "content": message.text or None}
        calls: list[Json] = [
            {
                "id": self.call_id(call.id),
                "type": "function",
                "function": {"name": call.name, "arguments": encode(call.arguments).decode()},
            }
            for call in message.calls
        ]
        if message.opaque and message.opaque.provider == self.id:
            kept: dict[str, Any] = message.opaque.data
            if field := kept.get("reasoning_field"):
                sent[field] = message.reasoning
            sent |= kept.get("message", {})
            for entry, extra in zip(calls, kept.get("calls", ()), strict=False):
                entry |= extra
        return [{**sent, "tool_calls": calls} if calls else sent]


def function_tool(spec: ToolSpec) -> Raw:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
    return Raw(encode({"type": "function", "function": function}))


def _user(message: User) -> Json:
    if not message.media:
        return {"role": "user", "content": message.text}
    text = [{"type": "text", "text": message.text}] if message.text else []
    return {"role": "user", "content": [*text, *map(_media, message.media)]}


def _media(media: Media) -> Json:
    url = wire.data_url(media)
    if media.type == wire.PDF:
        return {"type": "file", "file": {"filename": media.name or "file.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
