"""For the tests of programs that use Journeyman."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pydantic_core

from journeyman.context import settled
from journeyman.errors import UsageError
from journeyman.messages import Assistant, Call
from journeyman.model import Model, ModelCall, Price, RealRequests, Reply

__all__ = ["ScriptedModel", "call", "forbid_real_requests"]


def call(name: str, /, **arguments: Any) -> Call:
    """A tool call for a script."""
    return Call("", name, pydantic_core.to_jsonable_python(arguments))


class ScriptedModel(Model):
    """Gives the replies of its script in order, and keeps each request in `requests`.

        model = ScriptedModel(call("calculator", expression="6*7"), "It is 42.")

    A line is text, a `call`, a list of calls, a `Reply`, an exception to raise, any other value
    to give as JSON, or a function from the `ModelCall` to one of those. With `repeat`, the script
    starts over at its end.
    """

    provider = "scripted"

    def __init__(self, *script: object, repeat: bool = False, price: Price | None = None) -> None:
        self._lines = itertools.cycle(script) if repeat else iter(script)
        self.price = price
        self.requests: list[ModelCall] = []

    async def complete(self, call: ModelCall) -> Reply:
        self.requests.append(call)
        spent = UsageError(f"The script has no reply for request {len(self.requests)}.")
        line = next(self._lines, spent)
        reply = _as_reply(await settled(line(call)) if callable(line) else line)
        if listener := call.listener:
            if reply.message.reasoning:
                listener.reasoning(reply.message.reasoning)
            for word in re.findall(r"\s*\S+|\s+", reply.message.text):
                listener.text(word)
            for one in reply.message.calls:
                listener.call(one)
        return reply


def _as_reply(line: object) -> Reply:
    if isinstance(line, Exception):
        raise line
    if isinstance(line, Reply):
        return line
    items: Sequence[Any] = line if isinstance(line, list | tuple) else [line]
    if items and all(isinstance(item, Call) for item in items):
        message = Assistant(calls=tuple(items))
    else:
        message = Assistant(line if isinstance(line, str) else pydantic_core.to_json(line).decode())
    return Reply(message)


@contextmanager
def forbid_real_requests() -> Iterator[None]:
    """Inside this block, asking any real model, hosted or local, raises `UsageError`.

    @pytest.fixture(autouse=True)
    def no_real_models():
        with forbid_real_requests():
            yield
    """
    before, RealRequests.allowed = RealRequests.allowed, False
    try:
        yield
    finally:
        RealRequests.allowed = before
