"""OpenAI's Chat Completions format, which most servers speak."""

import base64
from typing import Any

from msgspec import Raw
from msgspec.json import encode

from journeyman.errors import ModelError, UsageError
from journeyman.messages import Assistant, Json, Media, Message, ToolResult, User
from journeyman.model import ModelCall, Reply, output_instructions
from journeyman.models.chat_reply import ChatDecoder
from journeyman.models.remote import RemoteModel
from journeyman.toolkit import ToolSpec


class OpenAIChat(RemoteModel):
    """Any endpoint that is compatible with Chat Completions. See `RemoteModel` for options.

    OpenAIChat("llama3.2", base_url="http://localhost:8080/v1")
    """

    provider = "openai-chat"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    _takes_schemas = True

    def url(self, stream: bool) -> str:
        return f"{self.base_url}/chat/completions"

    def decoder(self, call: ModelCall) -> ChatDecoder:
        return ChatDecoder(self.id, call.listener)

    async def complete(self, call: ModelCall) -> Reply:
        try:
            return await super().complete(call)
        except ModelError as error:
            about_schema = any(word in str(error) for word in ("response_format", "json_schema"))
            if not (call.output and error.status in (400, 422) and about_schema):
                raise
        self._takes_schemas = False  # the schema stays in the instructions
        return await super().complete(call)

    def encode(self, call: ModelCall) -> bytes:
        settings, instructions = call.settings, call.instructions
        is_openai = self.base_url == self.default_url
        body: Json = {"model": self.name}
        if call.output:
            # Other servers enforce a schema from the first token, which rules out tool calls.
            if self._takes_schemas and (is_openai or not call.tools):
                schema = {"name": "answer", "schema": call.output}
                body["response_format"] = {"type": "json_schema", "json_schema": schema}
            instructions = f"{instructions}\n\n{output_instructions(call.output)}".lstrip()
        if call.tools:
            body["tools"] = call.each_once(_tool, call.tools)
            if choice := settings.tool_choice:
                named = {"type": "function", "function": {"name": choice}}
                body["tool_choice"] = choice if choice in ("auto", "none", "required") else named
        optional = {
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "max_completion_tokens" if is_openai else "max_tokens": settings.max_tokens,
            "stop": settings.stop,
            "reasoning_effort": settings.reasoning,
        }
        body |= {name: value for name, value in optional.items() if value is not None}
        if call.listener:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        system = [{"role": "system", "content": instructions}] if instructions else []
        body["messages"] = [*system, *call.each_once(self._message, call.messages)]
        return encode({**body, **settings.extra_body} if settings.extra_body else body)

    def _message(self, message: Message) -> Raw:
        if isinstance(message, ToolResult):
            wire = {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
            return Raw(encode(wire))
        if isinstance(message, User):
            parts = [{"type": "text", "text": message.text}, *map(_media, message.media)]
            content = parts if message.media else message.text
            return Raw(encode({"role": "user", "content": content}))
        return Raw(encode(self._assistant(message)))

    def _assistant(self, message: Assistant) -> Json:
        wire: Json = {"role": "assistant", "content": message.text or None}
        calls: list[Json] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": encode(call.arguments).decode()},
            }
            for call in message.calls
        ]
        if message.opaque and message.opaque.provider == self.id:
            kept: dict[str, Any] = message.opaque.data
            if field := kept.get("reasoning_field"):
                wire[field] = message.reasoning
            wire |= kept.get("message", {})
            for entry, extra in zip(calls, kept.get("calls", ()), strict=False):
                entry |= extra
        return {**wire, "tool_calls": calls} if calls else wire


def _tool(spec: ToolSpec) -> Raw:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
    return Raw(encode({"type": "function", "function": function}))


def _media(media: Media) -> Json:
    url = f"data:{media.type};base64,{base64.b64encode(media.data).decode()}"
    if media.type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    if media.type == "application/pdf":
        return {"type": "file", "file": {"filename": media.name or "file.pdf", "file_data": url}}
    raise UsageError(f"Chat Completions takes images and PDFs, not {media.type}.")
