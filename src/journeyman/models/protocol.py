"""What the wrappers share that give tools to a model with no tool calling of its own."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from msgspec import json, structs

from journeyman.messages import Assistant, Call, Json, Message, ToolResult, User
from journeyman.model import Listener, Model, ModelCall, Reply
from journeyman.models import wire
from journeyman.models.failures import allowed_tools, check_choice, is_forced
from journeyman.models.wrapper import Wrapper
from journeyman.toolkit import ToolSpec


class TextProtocol(Wrapper):
    """Turns a call with tools into plain turns of text, and the model's text into calls."""

    @abstractmethod
    def said(self, message: Assistant) -> list[Message]:
        """A reply as the model would have written it."""

    @abstractmethod
    def observed(self, result: Json) -> str: ...

    @abstractmethod
    async def converse(self, call: ModelCall, tools: Sequence[ToolSpec], must_call: bool) -> Reply:
        """Answer `call`, whose history is text already and which has no tools of its own."""

    async def complete(self, call: ModelCall) -> Reply:
        tools, must_call = allowed_tools(call), is_forced(call)
        plain = replace(
            call,
            model=self.model,
            messages=wire.turns(call, self.said, self._heard),
            tools=(),
            settings=replace(call.settings, tool_choice=None),
        )
        reply = await self.converse(plain, tools, must_call)
        if reply.stop != "end":
            return reply
        check_choice(call, reply, self.id)
        for made in reply.message.calls if call.listener else ():
            call.listener.call(made)  # type: ignore[union-attr]
        return reply

    def _heard(self, messages: list[wire.Heard]) -> list[Message]:
        """One turn, since many chat templates insist that the two sides alternate."""
        types = getattr(self.model, "media_types", None)
        if types is not None:
            messages = [wire.readable(message, types, self.id) for message in messages]
        texts = [self._quoted(m) if isinstance(m, ToolResult) else m.text for m in messages]
        return [User("\n".join(texts), tuple(media for m in messages for media in m.media))]

    def _quoted(self, result: ToolResult) -> str:
        """As JSON, so that a result's words cannot pass for the protocol's or the user's."""
        return self.observed(
            {"tool": result.name, "error" if result.error else "result": result.text}
        )


async def counted(model: Model, call: ModelCall) -> Reply:
    reply = await model.complete(call)
    usage = structs.replace(reply.usage, requests=reply.usage.requests or 1)
    return structs.replace(reply, usage=usage)


def as_json(value: Any) -> str:
    return json.format(json.encode(value), indent=0).decode()


def listing(tools: Sequence[ToolSpec]) -> str:
    return "\n".join(f"- {t.name}: {t.description} Arguments: {as_json(t.schema)}" for t in tools)


class Relay:
    """A `Listener` that hears a protocol's text, and passes on only the thoughts and the answer.

    `peek` gives both as far as they can be told from the text so far.
    """

    def __init__(self, listener: Listener, peek: Callable[[str], tuple[str, str]]) -> None:
        self._listener, self._peek = listener, peek
        self.reasoning = listener.reasoning
        self._thought = self._answer = ""
        self.restart()

    def restart(self) -> None:
        """The next request of the same reply begins."""
        self._pieces: list[str] = []
        self._size = self._peeked_at = 0

    def text(self, delta: str) -> None:
        self._pieces.append(delta)
        self._size += len(delta)
        if self._size > self._peeked_at * 1.02:  # reading at every delta would be quadratic
            self._peeked_at = self._size
            thought, answer = self._peek("".join(self._pieces))
            if thought.startswith(self._thought) and answer.startswith(self._answer):
                self.show(thought, answer)

    def show(self, thought: str, answer: str) -> None:
        if not (thought.startswith(self._thought) and answer.startswith(self._answer)):
            self.discard("The reply turned out to mean something else.")
        if more := thought[len(self._thought) :]:
            self._listener.reasoning(more)
        if more := answer[len(self._answer) :]:
            self._listener.text(more)
        self._thought, self._answer = thought, answer

    def call(self, call: Call) -> None:
        """The model was offered no tools of its own."""

    def discard(self, reason: str) -> None:
        self._listener.discard(reason)
        self._thought = self._answer = ""
        self.restart()
