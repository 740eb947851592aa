"""Stages in a row, any of which may stop the rest."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from journeyman.patterns.workers import Check, Worker, in_one_run, objection, work

In = TypeVar("In")
Out = TypeVar("Out")
Next = TypeVar("Next")


@dataclass(frozen=True)
class Stopped:
    """A stage returns this to end its chain, whose result it then is. It is false."""

    reason: str
    stopped: Literal[True] = field(default=True, init=False, repr=False)  # marks its JSON form

    def __bool__(self) -> Literal[False]:
        return False


class Chain(Generic[In, Out]):
    """An async function that passes each stage's result to the next. `chain` starts one."""

    def __init__(self, *stages: Worker[Any, Any]) -> None:
        self._stages = stages

    def then(self, stage: Worker[Out, Next | Stopped]) -> "Chain[In, Next]":
        """A longer chain. This one stays as it is."""
        return Chain(*self._stages, stage)

    def gate(self, check: Check[Out], reason: str = "") -> "Chain[In, Out]":
        """Go on only if the check passes. `reason` takes the place of the check's own."""

        async def stage(value: Out) -> Out | Stopped:
            found = await objection(check, value)
            return Stopped(reason or found) if found else value

        return Chain(*self._stages, stage)

    async def __call__(self, value: In) -> Out | Stopped:
        async def run() -> Any:
            passed: Any = value
            for stage in self._stages:
                match passed := await work(stage, passed):
                    case Stopped():
                        break
                    case {"stopped": True, "reason": str(reason)} if len(passed) == 2:
                        return Stopped(reason)  # from a step whose type hint does not name it
            return passed

        return await in_one_run("chain", run)  # type: ignore[no-any-return]


def chain(first: Callable[[In], Awaitable[Out | Stopped]]) -> Chain[In, Out]:
    """Start a chain of agents, steps and functions.

    book = chain(extract).gate(lambda event: event.confidence >= 0.7, "Too vague.").then(save)
    result = await book("Lunch with Ada on Friday")  # what `save` gives, or `Stopped`
    """
    return Chain(first)
