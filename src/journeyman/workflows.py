"""Plain async functions, made as durable as an agent."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from journeyman import events as e
from journeyman import steps
from journeyman.context import Callback, Context, refuse_if_replayed
from journeyman.errors import Diverged, UsageError
from journeyman.jobs import Job, drive
from journeyman.journal import JournalTarget
from journeyman.limits import Limits
from journeyman.messages import Json
from journeyman.metering import in_time
from journeyman.run import Run
from journeyman.runnable import Runnable
from journeyman.schema import RESULT, Signature
from journeyman.scope import Scope, active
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
