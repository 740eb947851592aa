"""`@step`: a function that a workflow calls under the same rules as a model calls a tool."""

import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from journeyman import events as e
from journeyman import gates, steps
from journeyman.context import Context, settled
from journeyman.errors import ToolError, UsageError
from journeyman.messages import Json
from journeyman.schema import RESULT
from journeyman.scope import Scope, active
from journeyman.secrets import scrub
from journeyman.threads import in_thread
from journeyman.toolkit import Tool, ToolCall, ToolOptions

P = ParamSpec("P")
R = TypeVar("R")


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
        data = steps.without_deps(values, scope)
        digest = steps.digest(data)
        key = steps.next_key(scope, self.name, digest, tool.effect)
        if finished := steps.recorded(scope, key):
            result = finished.result
        else:
            result = await self._perform(scope, key, digest, values, data)
        try:
            return signature.load(RESULT, result)  # type: ignore[no-any-return]
        except ValueError as error:
            raise steps.diverged(scope, f"the result of {key} does not fit ({error})") from None

    async def _perform(self, scope: Scope, key: str, digest: str, values: Json, data: Json) -> Any:
        tool, signature, attempt = self._tool, self._signature, scope.state.attempt(key)
        arguments = {} if tool.effect == "read" and not (tool.approval or tool.sends) else data
        arguments = steps.plain(arguments)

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
            raise steps.diverged(scope, f"{key} now has other arguments than a person was shown")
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
            steps.recorded(scope, key)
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

        return await steps.perform(scope, e.StepStarted(key, self.name, digest, tool.effect), work)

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
                return steps.recorded(scope, key)

    async def _answer(self, scope: Scope, key: str, question: str, arguments: Json) -> Any:
        answer = await scope.ask(key, "question", question, self.name, arguments)
        if answer.decision == "deny":
            raise ToolError(f"the person declined to answer. {answer.value or ''}".strip())
        return (
            answer.value if isinstance(answer.value, str) else steps.as_json(answer.value).decode()
        )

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
