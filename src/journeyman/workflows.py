"""Plain async functions, made as durable as an agent, and their branches."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, TypeVar, overload

from journeyman import events as e
from journeyman import steps
from journeyman.context import Callback, Context, refuse_if_replayed
from journeyman.driver import Paused
from journeyman.errors import Diverged, UsageError
from journeyman.jobs import Job, drive
from journeyman.journal import JournalTarget
from journeyman.limits import Limits
from journeyman.messages import Json
from journeyman.metering import in_time
from journeyman.run import Run
from journeyman.runnable import Runnable
from journeyman.schema import RESULT, Signature
from journeyman.scope import NotYet, Scope, active, together
from journeyman.secrets import scrub
from journeyman.stream import Stream
from journeyman.threads import block_on

P = ParamSpec("P")
R = TypeVar("R")
_RUN_OPTIONS = ("journal", "run_id", "user", "deps", "metadata")


class Workflow(Runnable[Any, R], Generic[P, R]):
    """An async function that runs again from its start on each resume, while its steps do not.

    `run`, `run_sync` and `stream` take the function's arguments, and `journal`, `run_id`, `user`,
    `deps` and `metadata` unless the function has a parameter of that name.
    """

    _is_workflow = True

    def __init__(
        self,
        function: Callable[..., Awaitable[R]],
        name: str | None = None,
        limits: Limits | None = None,
        approve: Callable[..., object] | None = None,
        journal: JournalTarget = None,
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"A workflow must be an async function, and {function!r} is not.")
        super().__init__(name or function.__name__, journal)
        self._function, self._signature = function, Signature(function, self.name)
        self._limits = limits or Limits(steps=None)
        self._approver = approve and Callback(approve, 1, blocks=True)
        functools.update_wrapper(self, function, updated=())

    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Just the output. In another workflow or in a tool, it is a recorded step of that run."""
        if (scope := active()) is None:
            return (await self.run(*args, **kwargs)).output
        values = self._signature.bind(args, kwargs)
        digest = steps.digest(steps.without_deps(values, scope))
        key = steps.next_key(scope, self.name, digest, "idempotent")
        if finished := steps.recorded(scope, key):
            return self._read(finished.result)
        started = e.StepStarted(key, self.name, digest)
        return self._read(
            await steps.perform(scope, started, functools.partial(self._body, values))
        )

    async def run(self, *args: Any, **kwargs: Any) -> Run[R]:
        return await drive(self.job_for(*args, **kwargs))

    def run_sync(self, *args: Any, **kwargs: Any) -> Run[R]:
        return block_on(self.run(*args, **kwargs))

    def stream(self, *args: Any, **kwargs: Any) -> Stream[R]:
        return Stream(functools.partial(drive, self.job_for(*args, **kwargs)))

    def job_for(self, /, *args: Any, **kwargs: Any) -> Job:
        """For servers: a new run, to hand to `jobs.accept` or `jobs.drive`."""
        refuse_if_replayed(self.name, self.name)
        signature = self._signature
        journal, run_id, user, deps, metadata = (
            None if name in signature.given.parameters else kwargs.pop(name, None)
            for name in _RUN_OPTIONS
        )
        try:
            values = signature.bind(args, kwargs)
        except TypeError as error:
            raise UsageError(f"{self.name}: {error}") from None
        arguments = {name: signature.dump(name, value) for name, value in values.items()}
        started = e.RunStarted(self.name, None, user, steps.plain(metadata or {}), arguments)
        return self.job(run_id, journal, deps, [started])

    def job_from_json(self, arguments: object) -> Job:
        """`job_for`, from a client's arguments, which can never be taken for options of the run."""
        names = self._signature.given.parameters
        if not isinstance(arguments, dict) or arguments.keys() - names.keys():
            raise UsageError(f"{self.name} is a workflow, with the arguments {list(names)}.")
        try:
            values = {name: self._signature.load(name, data) for name, data in arguments.items()}
        except ValueError as error:
            raise UsageError(f"arguments.{error}") from None
        return self.job_for(**values)

    async def _work(self, scope: Scope) -> tuple[R, Any]:
        assert scope.driver.log.started
        signature, recorded = self._signature, scope.driver.log.started.arguments or {}
        try:
            missing = [
                name
                for name, one in signature.given.parameters.items()
                if name not in recorded and one.default is one.empty
            ]
            if odd := [*missing, *recorded.keys() - signature.given.parameters.keys()]:
                raise ValueError(", ".join(odd))
            values = {name: signature.load(name, data) for name, data in recorded.items()}
        except ValueError as error:
            raise Diverged(f"The recorded arguments do not fit {self.name}: {error}") from None
        defaults = {name: one.default for name, one in signature.given.parameters.items()}
        stored = scrub(await steps.within(scope, None, self._body(defaults | values, scope)))
        return self._read(stored), stored

    async def _body(self, values: Json, scope: Scope) -> Any:
        scope.replayed, scope.approver = True, self._approver or scope.approver
        scope.bounds = (*scope.bounds, (scope.path, self._limits))
        bound = self._signature.unbind(values, scope.context)
        value = await in_time(self._function(*bound.args, **bound.kwargs), self._limits.seconds)
        return self._signature.dump(RESULT, value)

    def _load(self, stored: Any) -> Any:
        return self._signature.load(RESULT, stored)


class _WorkflowDecorator(Protocol):
    @overload
    def __call__(self, f: Callable[Concatenate[Context, P], Awaitable[R]], /) -> Workflow[P, R]: ...
    @overload
    def __call__(self, f: Callable[P, Awaitable[R]], /) -> Workflow[P, R]: ...


@overload
def workflow(function: Callable[Concatenate[Context, P], Awaitable[R]], /) -> Workflow[P, R]: ...
@overload
def workflow(function: Callable[P, Awaitable[R]], /) -> Workflow[P, R]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    limits: Limits | None = None,
    approve: Callable[..., object] | None = None,
    journal: JournalTarget = None,
) -> _WorkflowDecorator: ...
def workflow(function: Any = None, /, **options: Any) -> Any:
    """Make an async function durable. Whatever touches the world goes in a step or an agent.

    @workflow
    async def triage(tickets: list[str]) -> list[Verdict]:
        return await parallel(*(support(text) for text in tickets))
    """
    return Workflow(function, **options) if function else lambda f: Workflow(f, **options)


@overload
async def parallel(
    *branches: Awaitable[R], limit: int = 32, keep_errors: Literal[False] = False
) -> list[R]: ...
@overload
async def parallel(
    *branches: Awaitable[R], limit: int = 32, keep_errors: Literal[True]
) -> list[R | Exception]: ...
async def parallel(*branches: Awaitable[Any], limit: int = 32, keep_errors: bool = False) -> Any:
    """Await all branches, `limit` at a time, and give their results in order.

    Every branch settles before a pause or an error goes further, so one loses no other's work.
    With `keep_errors`, a branch's exception stands in for its result.

        summaries = await parallel(*(summarise(page) for page in pages), limit=8)
    """
    outcomes: list[Any] = [None] * len(branches)
    raised: dict[int, BaseException] = {}
    try:
        if limit < 1 or any(not inspect.iscoroutine(branch) for branch in branches):
            raise UsageError(
                "parallel takes calls that are not awaited yet, as in parallel(a(1), b(2)) or "
                "parallel(*calls), and a limit from 1 up."
            )
        scope = active()
        group = scope and _group(scope, branches)
        waiting = iter(enumerate(branches))

        async def work() -> None:
            for number, branch in waiting:
                try:
                    if scope and group:
                        inner = group.child(str(number))
                        inner.replayed = scope.replayed
                        outcomes[number] = await steps.within(inner, scope, branch)
                    else:
                        outcomes[number] = await branch
                except (Exception, Paused, NotYet) as error:
                    outcomes[number] = raised[number] = error
                if scope and scope.driver.fatal:
                    return

        await together(work() for _ in range(min(limit, len(branches))))
        if scope and scope.driver.fatal:
            raise scope.driver.fatal
    finally:
        for branch in filter(inspect.iscoroutine, branches):  # or those not begun would warn
            branch.close()
    errors = [raised[number] for number in sorted(raised)]
    for pause in (error for error in errors if not isinstance(error, Exception)):
        if scope and keep_errors:
            steps.record_failures(scope)
        raise pause  # before any error, which the code might catch and so lose the pause
    if errors and not keep_errors:
        raise errors[0]
    return outcomes


def _group(scope: Scope, branches: Sequence[Any]) -> Scope:
    """The branches' arguments are checked first: in a changed order, a write could run twice."""
    digest = steps.digest([_arguments(branch, scope) for branch in branches])
    key = steps.next_key(scope, "parallel", digest, "idempotent")
    if not scope.state.attempt(key).started:
        scope.note(e.StepStarted(key, "parallel", digest))
    return scope.child(key)


def _arguments(branch: Any, scope: Scope) -> list[Any]:
    if not branch.cr_frame:
        raise UsageError("parallel was given a call that has been awaited already.")
    names = inspect.getargs(branch.cr_code)
    values = branch.cr_frame.f_locals
    found = [values.get(name) for name in names.args if name != "self"]
    found += values.get(names.varargs, ())
    found += [item for _, item in sorted(values.get(names.varkw, {}).items())]
    return [value for value in found if not steps.is_deps(value, scope)]
