"""Recorded steps: code that runs once, and on a resume gives its result from the journal."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import msgspec
import pydantic_core
from pydantic import BaseModel

from journeyman import events as e
from journeyman.context import Context
from journeyman.errors import Diverged, JourneymanError, StepFailed, UsageError
from journeyman.messages import Json
from journeyman.scope import NotYet, Scope
from journeyman.secrets import scrub

T = TypeVar("T")


def _stand_in(value: object) -> object:
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, Iterator):  # reading it would use it up
        return type(value).__name__
    return pydantic_core.to_jsonable_python(value, fallback=lambda other: type(other).__name__)


_encode = msgspec.json.Encoder(enc_hook=_stand_in, order="deterministic").encode


def as_json(value: object) -> bytes:
    """The same bytes for equal data in any process. What is not data stands as its type's name."""
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError):
        if isinstance(value, dict):
            pairs = sorted((str(key), msgspec.Raw(as_json(item))) for key, item in value.items())
            return _encode({scrub(key): item for key, item in pairs})
        if isinstance(value, list | tuple):
            return _encode([msgspec.Raw(as_json(item)) for item in value])
        return _encode(scrub(value) if isinstance(value, str) else type(value).__name__)


def is_deps(value: object, scope: Scope) -> bool:
    """Deps change as a run goes, and are never stored, so they identify no call."""
    is_scalar = isinstance(value, str | int | float | None)
    return isinstance(value, Context) or (value is scope.deps and not is_scalar)


def without_deps(values: Json, scope: Scope) -> Json:
    return {name: value for name, value in values.items() if not is_deps(value, scope)}


def plain(value: object) -> Any:
    return msgspec.json.decode(as_json(value))


def digest(value: object) -> str:
    return hashlib.blake2b(as_json(value), digest_size=8).hexdigest()


def next_key(scope: Scope, name: str, arguments_digest: str, effect: e.Effect) -> str:
    """The key of the step that comes now, once it is clear that the journal agrees."""
    if scope.early:
        raise NotYet
    if scope.driver.fatal:
        raise scope.driver.fatal
    if scope.owner is not asyncio.current_task():
        raise scope.driver.abort(
            UsageError(
                f"{name} was called from a task of its own, such as asyncio.gather, wait_for and "
                "TaskGroup make. Its pauses would get lost there. Use journeyman.parallel."
            )
        )
    scope.pause_if_cut()
    scope.taint(scope.untrusted)
    record_failures(scope)
    count = scope.seen[name] = scope.seen.get(name, 0) + 1
    key, attempts = f"{name.replace('/', '_')}#{count}", scope.state.attempts
    if attempt := attempts.get(key):
        if getattr(attempt.started, "digest", arguments_digest) != arguments_digest:
            raise diverged(scope, f"{key} now has other arguments")
    elif effect != "read" and scope.visited < len(attempts):
        # A write that was renamed or moved would look new, and run a second time.
        raise diverged(scope, f"{key} is new, and comes before the recorded {_skipped(scope)}")
    if effect != "read":
        before, scope.position = scope.position, scope.state.attempt(key).position
        if scope.position < before:
            raise diverged(scope, f"{key} comes later than it did")
    scope.state.attempt(key)
    scope.visited += 1
    return key


def record_failures(scope: Scope) -> None:
    """Record the failures that the code caught, since what it does next depends on them.

    A failure that ends the run is not recorded, so that a resume takes that step up again.
    """
    while scope.failures:
        where, event = scope.failures.pop()
        where.note(event)


async def within(scope: Scope, outer: Scope | None, work: Awaitable[T]) -> T:
    """Await code that may take steps in `scope`, and check that it took all recorded ones."""
    try:
        value = await scope.enter(work)
    except Exception:
        scope.pause_if_cut()
        if outer:
            outer.failures += scope.failures
        raise
    scope.pause_if_cut()
    record_failures(scope)
    state = scope.driver.log.scopes.get(scope.path)
    if state and not state.prompted and scope.visited < len(state.attempts):
        raise diverged(scope, f"the recorded {_skipped(scope)} no longer comes up")
    return value


def recorded(scope: Scope, key: str) -> e.StepFinished | None:
    """The step's result if it has one. Raises `StepFailed` if it is recorded as failed."""
    finished = scope.state.attempt(key).finished
    assert not isinstance(finished, e.ToolFinished)
    if finished and finished.error is not None:
        raise StepFailed(finished.error)
    return finished


async def perform(
    scope: Scope, started: e.StepStarted, work: Callable[[Scope], Awaitable[Any]]
) -> Any:
    """Record a step's start, run it in a scope of its own, and record the data that it gives."""
    key, began = started.call_id, time.perf_counter()
    inner = scope.child(key)
    scope.note(started)
    if started.effect != "read" or scope.driver.fatal:
        await scope.driver.flush()
    try:
        result = await within(inner, scope, work(inner))
    except Exception as error:
        if scope.driver.fatal:
            raise scope.driver.fatal from None
        cause = f"{type(error).__name__}: {error}"
        raise failed(scope, key, f"{started.name} failed: {cause}") from error
    inner.save_scratchpads()
    finished = scope.note(e.StepFinished(key, result, None, round(time.perf_counter() - began, 4)))
    await scope.driver.flush()
    assert isinstance(finished, e.StepFinished)
    return finished.result


def failed(scope: Scope, key: str, message: str) -> StepFailed:
    scope.failures.append((scope, e.StepFinished(key, error=scrub(message))))
    return StepFailed(scrub(message))


def diverged(scope: Scope, how: str) -> JourneymanError:
    return scope.driver.abort(
        Diverged(
            f"The code no longer matches run {scope.driver.run_id}: in {scope.path or 'its body'}, "
            f"{how}. Resume it with the earlier code, or start a new run."
        )
    )


def _skipped(scope: Scope) -> str:
    def was_skipped(key: str) -> bool:
        name, _, count = key.rpartition("#")
        return not count.isdigit() or int(count) > scope.seen.get(name, 0)

    return next(filter(was_skipped, scope.state.attempts), "step")
