"""Notices a server that drops the start of a long conversation and says nothing, as Ollama does."""

import os
import string
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs
from msgspec.json import encode

from journeyman import models, prices
from journeyman.errors import ContextOverflow, ModelError
from journeyman.messages import Assistant, Message, Usage
from journeyman.model import ModelCall, Reply
from journeyman.threads import in_thread
from journeyman.toolkit import ToolSpec

if TYPE_CHECKING:
    from journeyman.models.remote import RemoteModel

OLLAMA_PORT = 11434
_WINDOW = 2048  # the smallest default that Ollama has had
_PLACEHOLDER = 50  # a stand-in server gives some small count whatever it is sent
_PAD = 200  # tokens
_MASKS = [
    bytes(ord("x" if chr(byte) in kind else " ") for byte in range(256))
    for kind in (string.ascii_letters, string.digits, string.punctuation)
]


class Dropping:
    """Watches the replies to one model. `native` is set once Ollama's own API has taken over."""

    def __init__(self, model: "RemoteModel") -> None:
        self._model = model
        self.native: RemoteModel | None = None
        self._asked = False
        self._counts: dict[int, tuple[int, int]] = {}  # the bytes and tokens of recent requests
        self._scale = 1.0  # this server's count for each of our `_fewest_tokens`

    async def checked(self, call: ModelCall, reply: Reply, size: int, decoder: object) -> Reply:
        """The reply to a request of `size` bytes, or a new one that rests on all of it."""
        model, read = self._model, reply.usage.input_tokens
        if size + reply.usage.output_tokens < 2 * _WINDOW or model.official:
            return reply
        # Only in Chat Completions does Ollama say who it is.
        may_be_ollama = getattr(decoder, "is_ollama", read > _PLACEHOLDER)
        if not self._asked and (may_be_ollama or f":{OLLAMA_PORT}" in model.base_url):
            self.native, self._asked = await models.Ollama.behind(model), True
        if self.native:
            if call.listener:
                call.listener.discard("Ollama may have dropped the start of the conversation.")
            return await self.native.complete(call)
        if not (self._scale and read > _PLACEHOLDER and call.messages):
            return reply
        messages, asked = call.messages, len(call.messages) - 1
        while asked and not isinstance(messages[asked], Assistant):
            asked -= 1
        # The request that this one extends tells exactly what their common part counts.
        before, counted = self._counts.get(_mark(call, asked), (0, 0))
        if not 0 < before < size:
            asked = before = counted = 0
        is_usual = read - counted >= (size - before) / 5 and (before or size < 6 * _WINDOW)
        if not is_usual:
            fewest = counted or _fewest_tokens(call.instructions) + sum(map(_in_tool, call.tools))
            fewest += sum(map(_in_message, messages[asked:]))
            if read < self._scale * fewest:
                reply = await self._tested(call, reply, fewest)
        if len(self._counts) > 10_000:
            self._counts.clear()
        self._counts[_mark(call, len(messages))] = size, read
        return reply

    async def _tested(self, call: ModelCall, reply: Reply, fewest: int) -> Reply:
        """A low count may only leave out what was cached, so see if the first message counts."""
        model, read = self._model, reply.usage.input_tokens
        # A limit in dollars has reserved nothing for one more request.
        if await in_thread(prices.cost, model.id, Usage(1000, 1000), model.price):
            self._scale = 0
            return reply
        first, *rest = call.messages
        padded = replace(
            call,
            instructions=f"{os.urandom(8).hex()} {call.instructions}",  # which no cache holds
            messages=[structs.replace(first, text=f"{'of the ' * (_PAD // 2)}{first.text}"), *rest],
            settings=replace(call.settings, max_tokens=16),
            listener=None,
            memo={},
        )
        try:
            usage = (await model.send(padded, model.encode(padded), model.decoder(padded))).usage
        except ModelError as error:
            if error.retryable:
                raise
            self._scale = 0
            return reply
        more = usage.input_tokens - read
        is_fixed = not more and read < _WINDOW - 50  # and not just the most that fits
        if more < _PAD / 2 and not is_fixed:
            raise ContextOverflow(
                f"{model.id} read only {read:,} of over {fewest:,} tokens, and dropped the rest. "
                "Raise the server's context size (OLLAMA_CONTEXT_LENGTH), and set window to it.",
                billed=True,
            )
        self._scale = 0.95 * read / fewest if _PAD / 2 <= more < 2 * _PAD else 0
        return structs.replace(reply, usage=reply.usage + structs.replace(usage, requests=2))


def _mark(call: ModelCall, count: int) -> int:
    """Tells a request of the first `count` messages from others."""
    first, last = call.messages[0], call.messages[count - 1]
    return hash((call.instructions, len(call.tools), count, first.text, last.text))


def _fewest_tokens(text: str | bytes) -> int:
    """Runs of letters, digits or signs, which tokenizers seldom join. It is quick, in C."""
    data = b" " + (text.encode(errors="replace") if isinstance(text, str) else text)
    letters, digits, signs = (data.translate(mask).count(b" x") for mask in _MASKS)
    others = len(data) - len(data.decode("ascii", "ignore"))
    return letters + digits + signs * 2 // 3 + others // 12


def _in_message(message: Message) -> int:
    calls = message.calls if isinstance(message, Assistant) else ()
    return (
        3 + _fewest_tokens(message.text) + sum(_fewest_tokens(encode(c.arguments)) for c in calls)
    )


def _in_tool(tool: ToolSpec) -> int:
    return _fewest_tokens(tool.description) + _fewest_tokens(encode(tool.schema)) // 2
