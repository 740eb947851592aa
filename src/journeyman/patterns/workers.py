"""How patterns call the agents, steps and functions that they are given."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol, TypeAlias, TypeVar

from pydantic import TypeAdapter

from journeyman import events as e
from journeyman import steps
from journeyman.agent import Agent
from journeyman.context import settled
from journeyman.errors import JourneymanError, UsageError
from journeyman.messages import Media
from journeyman.scope import Scope, active
from journeyman.threads import in_thread
from journeyman.toolkit import render
from journeyman.workflows import Workflow

A = TypeVar("A")
B = TypeVar("B")
B_co = TypeVar("B_co", covariant=True)
_ANY = TypeAdapter[Any](Any)


class AnyAgent(Protocol[B_co]):
    """An agent, which takes any value, as JSON. A checker infers more from this than `Agent`."""

    brief: Any

    def __call__(self, prompt: str, /) -> Awaitable[B_co]: ...


# Sync functions work too, but with them in this type a checker could infer no result.
Worker: TypeAlias = Callable[[A], Awaitable[B]] | AnyAgent[B]
Verdict: TypeAlias = bool | str | list[str] | None
Check: TypeAlias = Callable[[A], Verdict | Awaitable[Verdict]]


class GaveUp(JourneymanError):
    """A pattern reached no good result. `last` is the last draft, results or ballots."""

    def __init__(self, message: str, last: Any = None) -> None:
        super().__init__(message)
        self.last = last


async def work(worker: Worker[A, B], value: A) -> B:
    """An agent gets data as JSON, and a function that may block gets a thread."""
    function: Callable[..., Any] = worker
    if isinstance(worker, Agent):
        parts = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(part, Media) for part in parts):
            return await function([x if isinstance(x, Media) else as_text(x) for x in parts])  # type: ignore[no-any-return]
        return await function(as_text(value))  # type: ignore[no-any-return]
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        return await function(value)  # type: ignore[no-any-return]
    return await settled(await in_thread(function, value))  # type: ignore[no-any-return]


def as_text(value: object) -> str:
    """The same text in any process, or else a resume would find that a prompt has changed."""
    with suppress(TypeError, ValueError, RecursionError):  # it has no plain form
        value = _sets_sorted(_ANY.dump_python(value, by_alias=True, warnings=False))
    return render(value)[0]


def _sets_sorted(data: object) -> object:
    if isinstance(data, dict):
        return {key: _sets_sorted(item) for key, item in data.items()}
    if isinstance(data, set | frozenset):
        return sorted(map(_sets_sorted, data), key=steps.as_json)
    return list(map(_sets_sorted, data)) if isinstance(data, list | tuple) else data


async def objection(check: Check[A], value: A) -> str | None:
    """What the check has against the value, if anything."""
    verdict: object = await work(check, value)  # type: ignore[arg-type]
    if verdict is None or verdict is True or verdict == []:
        return None
    if not isinstance(verdict, bool | str | list):
        raise UsageError(
            "A check gives True or None to pass, and False, a reason or a list of reasons to "
            f"fail, not {type(verdict).__name__}."
        )
    reason = "\n".join(map(str, verdict)) if isinstance(verdict, list) else verdict
    return reason if reason and isinstance(reason, str) else "It failed a check."


async def once(name: str, identity: object, act: Callable[[], Awaitable[Any]]) -> Any:
    """Plain data that a resume takes from the journal. What `act` notes is saved along with it."""
    if (scope := active()) is None:
        return await act()
    digest = steps.digest(identity)
    key = steps.next_key(scope, name, digest, "idempotent")
    if finished := steps.recorded(scope, key):
        return finished.result

    async def body(inner: Scope) -> Any:
        inner.replayed = scope.replayed
        return await act()

    return await steps.perform(scope, e.StepStarted(key, name, digest), body)


async def in_one_run(name: str, act: Callable[[], Awaitable[B]]) -> B:
    """Where one agent's words reach another, both need the same run, or taint would get lost."""
    if active():
        return await act()
    results: list[B] = []

    async def body() -> None:
        results.append(await act())

    await Workflow(body, name)()
    return results[-1]


def at_least(least: int, **numbers: int) -> None:
    for name, number in numbers.items():
        if not isinstance(number, int) or number < least:
            raise UsageError(f"{name} must be a whole number from {least} up, not {number!r}.")
