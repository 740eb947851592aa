"""Recorded steps: code that runs once, and on a resume gives its result from the journal."""

import asyncio
import dataclasses
import functools
import hashlib
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

import msgspec
import pydantic_core
from pydantic import BaseModel

from journeyman import events as e
from journeyman import gates
from journeyman.context import Context, settled
from journeyman.deadlines import seconds_since
from journeyman.errors import Diverged, JourneymanError, StepFailed, ToolError, UsageError
from journeyman.messages import Json
from journeyman.schema import RESULT
from journeyman.scope import NotYet, Scope, active
from journeyman.secrets import scrub
from journeyman.threads import in_thread
from journeyman.toolkit import Tool, ToolCall, ToolOptions

P = ParamSpec("P")
R = TypeVar("R")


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


async def within(scope: Scope, outer: Scope | None, work: Awaitable[R]) -> R:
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
    finished = scope.note(e.StepFinished(key, result, None, seconds_since(began)))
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


class Step(Generic[P, R]):
    """A function whose result is recorded. `step` makes one."""

    def __init__(self, tool: Tool) -> None:
        self._tool, self.name, self._signature = tool, tool.name, tool.signature
        functools.update_wrapper(self, tool.function, updated=())

    def __get__(self, instance: object, owner: type | None = None) -> "Step[..., R]":
        return self if instance is None else Step(self._tool.__get__(instance, owner))

    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        scope, tool, signature = active(), self._tool, self._signature
        values = signature.bind(args, kwargs)
        if scope is None:
            if tool.approval or signature.injected:
                raise UsageError(f"{self.name} needs a run. Call it from a @workflow.")
            return await self._invoke(values, Context(None))  # type: ignore[no-any-return]
        signature.adapter(RESULT)  # find out before the write that its result can be recorded
        if callable(tool.approval) or tool.sends:
            tool.check_names(values)
        data = without_deps(values, scope)
        checksum = digest(data)
        key = next_key(scope, self.name, checksum, tool.effect)
        if finished := recorded(scope, key):
            result = finished.result
        else:
            result = await self._perform(scope, key, checksum, values, data)
        try:
            return signature.load(RESULT, result)  # type: ignore[no-any-return]
        except ValueError as error:
            raise diverged(scope, f"the result of {key} does not fit ({error})") from None

    async def _perform(self, scope: Scope, key: str, digest: str, values: Json, data: Json) -> Any:
        tool, signature, attempt = self._tool, self._signature, scope.state.attempt(key)
        arguments = {} if tool.effect == "read" and not (tool.approval or tool.sends) else data
        arguments = plain(arguments)

        def parse(edited: Json) -> Json:
            if unknown := edited.keys() - arguments.keys():
                raise ValueError(f"it has no parameter {', '.join(unknown)}")
            changed = {name: item for name, item in edited.items() if item != arguments[name]}
            return values | {name: signature.load(name, item) for name, item in changed.items()}

        if (
            attempt.pending
            and not attempt.started
            and attempt.pending.arguments != scrub(arguments)
        ):
            raise diverged(scope, f"{key} now has other arguments than a person was shown")
        try:
            if attempt.pending and attempt.pending.kind == "question":
                text = await self._answer(scope, key, "", arguments)
                await scope.record(e.StepFinished(key, text))
                return text
            if attempt.write_in_doubt or (attempt.started and tool.effect == "write"):
                if resolved := await self._from_person(scope, key, attempt.edited or arguments):
                    return resolved.result
            elif not attempt.started:
                await gates.approved(scope, key, tool, arguments, values, parse)
        except ToolError as refusal:
            await scope.record(e.StepFinished(key, error=f"{self.name}: {refusal}"))
            recorded(scope, key)
        final = parse(attempt.edited) if attempt.edited else values

        async def work(inner: Scope) -> Any:
            call = ToolCall(tool, attempt.edited or arguments, key, inner.context)
            invoke = functools.partial(self._invoke, final, call.context)
            try:
                value = await gates.execute(scope, inner, call, invoke)
            except gates.Question as question:
                value = await self._answer(scope, key, str(question), arguments)
            finally:
                scope.taint(inner.untrusted)
            return signature.dump(RESULT, value)

        return await perform(scope, e.StepStarted(key, self.name, digest, tool.effect), work)

    async def _from_person(self, scope: Scope, key: str, arguments: Json) -> e.StepFinished | None:
        """The result that a person supplies for a write in doubt, or `None` to run it again."""
        why = "failed or was interrupted"
        while True:
            answer = await gates.unknown_outcome(scope, key, self.name, arguments, why)
            if answer.decision == "approve":
                return None
            if answer.decision == "deny":
                raise ToolError(
                    f"its outcome is unknown, and a person gave up. {answer.value or ''}"
                )
            try:
                self._signature.load(RESULT, answer.value)
            except ValueError as error:
                reason = f"That result does not fit {self.name} ({error}). Answer again."
                scope.ask_anew(key, "unknown_outcome", reason, self.name, arguments)
            else:
                scope.taint(f"the result of {self.name}" if self._tool.untrusted else None)
                await scope.record(e.StepFinished(key, answer.value))
                return recorded(scope, key)

    async def _answer(self, scope: Scope, key: str, question: str, arguments: Json) -> Any:
        answer = await scope.ask(key, "question", question, self.name, arguments)
        if answer.decision == "deny":
            raise ToolError(f"the person declined to answer. {answer.value or ''}".strip())
        return answer.value if isinstance(answer.value, str) else as_json(answer.value).decode()

    async def _invoke(self, values: Json, context: Context) -> Any:
        bound, function = self._signature.unbind(values, context), self._tool.function
        if inspect.iscoroutinefunction(function):
            return await function(*bound.args, **bound.kwargs)
        return await settled(await in_thread(function, *bound.args, **bound.kwargs))


class _StepDecorator(Protocol):
    @overload
    def __call__(self, f: Callable[Concatenate[Context, P], Awaitable[R]], /) -> Step[P, R]: ...
    @overload
    def __call__(self, f: Callable[P, Awaitable[R]], /) -> Step[P, R]: ...
    @overload
    def __call__(self, f: Callable[Concatenate[Context, P], R], /) -> Step[P, R]: ...
    @overload
    def __call__(self, f: Callable[P, R], /) -> Step[P, R]: ...


@overload
def step(function: Callable[Concatenate[Context, P], Awaitable[R]], /) -> Step[P, R]: ...
@overload
def step(function: Callable[P, Awaitable[R]], /) -> Step[P, R]: ...
@overload
def step(function: Callable[Concatenate[Context, P], R], /) -> Step[P, R]: ...
@overload
def step(function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def step(**options: Unpack[ToolOptions]) -> _StepDecorator: ...
def step(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Record a function's result in the run that awaits it. It takes a tool, or a tool's options.

    @step(effect="read")
    async def load(order_id: str) -> Order: ...
    """
    if function is None:
        return lambda later: step(later, **options)  # type: ignore[call-overload]
    if isinstance(function, Tool):
        return Step(dataclasses.replace(function, **options))
    return Step(Tool(function, **{"timeout": None, **options}))  # type: ignore[arg-type]
