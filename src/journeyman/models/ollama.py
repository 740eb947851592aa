"""Ollama's own format. Its /v1 routes cannot set the context size, and drop what does not fit."""

import re
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct

from journeyman.errors import ContextOverflow, ModelError
from journeyman.messages import Assistant, Json, ToolResult, size_of
from journeyman.model import ModelCall, Reply
from journeyman.models import wire
from journeyman.models.chat import function_tool
from journeyman.models.chat_reply import ChatDecoder, Delta
from journeyman.models.failures import failure
from journeyman.models.remote import RemoteModel
from journeyman.models.schemas import inlined
from journeyman.toolkit import ToolSpec

_FIRST_CONTEXT = 8192
_REPLY_ROOM = 2048


class Ollama(RemoteModel):
    """A model that Ollama serves. See `RemoteModel` for options.

        Ollama("qwen3:8b")

    The context grows with the conversation, up to `window` or what the model was trained for.
    Past that a request raises `ContextOverflow`; no message is ever dropped.
    """

    provider = "ollama"
    default_url = "http://localhost:11434"
    url_variables = ("OLLAMA_BASE_URL", "OLLAMA_HOST")
    key_variables = ("OLLAMA_API_KEY",)
    self_hosted = True
    longest_silence = 600
    media_types: tuple[str, ...] = ("image/png", "image/jpeg", "image/webp")
    lacks = frozenset({"tool_choice"})
    _context = _FIRST_CONTEXT
    _known = False

    @classmethod
    async def behind(cls, other: RemoteModel) -> Self | None:
        """The model that `other` reaches through /v1, unless a gateway hides the native routes."""
        model = cls(other.name, base_url=other.base_url, window=other.window)
        model._endpoint = other._endpoint
        model._whole = model._streamed = other._endpoint(model.url(stream=False))
        try:
            return model if await model._meet() else None
        except ModelError:
            return None

    def complete_url(self, base_url: str) -> str:
        if base_url and "://" not in base_url:  # as OLLAMA_HOST is written
            base_url = f"http://{base_url}"
            with suppress(ValueError):
                base_url += "" if urlsplit(base_url).port else ":11434"
        return re.sub(r"/(v1|api)$", "", base_url).replace("://0.0.0.0", "://127.0.0.1")

    def url(self, stream: bool) -> str:
        return f"{self.base_url}/api/chat"

    def decoder(self, call: ModelCall) -> "OllamaDecoder":
        return OllamaDecoder(self.id, call.listener)

    async def prepare(self, call: ModelCall) -> None:
        if not self._known:
            await self._meet()

    async def _meet(self) -> bool:
        """Whether it is Ollama. Other servers have this route too, or answer on any."""
        about = await self.inquire("/api/show", {})
        facts = about.get("model_info") or {}
        if trained := wire.count(facts, f"{facts.get('general.architecture')}.context_length"):
            self.window = min(self.window or trained, trained)
        if chosen := re.search(r"^num_ctx\s+(\d+)", about.get("parameters") or "", re.MULTILINE):
            self._context = int(chosen[1]) or self._context
        await self.note_size(wire.count(facts, "general.parameter_count"))
        if can := about.get("capabilities"):
            self.media_types = self.media_types if "vision" in can else ()  # it would ignore them
            self.lacks |= {"tools", "thinking"} - set(can)
        self._known = True
        return "general.architecture" in facts

    async def post(self, call: ModelCall) -> Reply:
        fixed = len(call.instructions) + sum(map(len, call.each_once(_tool, call.tools)))
        likely = (fixed + sum(call.each_once(size_of, call.messages))) // 3
        while self._context < likely + _REPLY_ROOM and self._grow(self._context):
            pass
        while True:
            context = self._context
            try:
                reply = await self.send(call, self.encode(call), self.decoder(call))
            except ContextOverflow:
                is_fixed = "num_ctx" in (call.settings.extra_body or {}).get("options", ())
                if is_fixed or not self._grow(context):
                    raise
                continue
            if reply.stop == "length" and reply.usage.tokens >= context - 16:
                self._grow(context)  # for the next try
            return reply

    def _grow(self, context: int) -> bool:
        """Double it, since each new size makes Ollama load the model again."""
        if context >= (self.window or 1 << 20):
            return False
        self._context = max(self._context, context * 2)
        return True

    def body(self, call: ModelCall) -> Json:
        settings = call.settings
        options = wire.given(
            num_ctx=min(self._context, self.window or self._context),
            temperature=settings.temperature,
            top_p=settings.top_p,
            num_predict=settings.max_tokens,
            stop=settings.stop,
        )
        body: Json = {"model": self.name, "stream": bool(call.listener), "options": options}
        body |= {"truncate": False, "shift": False}
        if call.tools:
            body["tools"] = call.each_once(_tool, call.tools)
        if self.may_enforce_output(call):
            body["format"] = call.output
        if settings.reasoning and "thinking" not in self.lacks:
            body["think"] = settings.reasoning != "none" and settings.reasoning
        return body | {"messages": self.history(call, self.instructions(call))}

    def said(self, message: Assistant) -> list[Json]:
        calls = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
        is_own = message.opaque and message.opaque.provider == self.id
        more = wire.given(tool_calls=calls or None, thinking=message.reasoning if is_own else None)
        return [{"role": "assistant", "content": message.text, **more}]

    def heard(self, messages: list[wire.Heard]) -> list[Json]:
        return list(map(_input, messages))


def _input(message: wire.Heard) -> Json:
    sent: Json = {"role": "user", "content": message.text}
    if isinstance(message, ToolResult):
        sent |= {"role": "tool", "tool_name": message.name, "tool_call_id": message.call_id}
    return sent | {"images": [media.data for media in message.media]} if message.media else sent


def _tool(spec: ToolSpec) -> Raw:
    """Ollama leaves $ref out of what it shows the model."""
    return function_tool(ToolSpec(spec.name, spec.description, inlined(spec.schema)))


class _Message(Delta, gc=False):
    thinking: str | None = None


class _Chunk(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class OllamaDecoder(ChatDecoder):
    """Its messages are those of Chat Completions, with each call whole."""

    def event(self, data: bytes) -> None:
        chunk = _decode(data)
        if chunk.error:
            raise failure(self._model, None, data)
        if message := chunk.message:
            message.reasoning = message.thinking
            self._read(message, alone=True)
        if chunk.done:
            self._finish = chunk.done_reason or "stop"
            read, written = chunk.prompt_eval_count, chunk.eval_count
            self._usage = {"prompt_tokens": read, "completion_tokens": written}

    whole = event
