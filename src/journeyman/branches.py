"""Work that runs side by side, each branch in a scope of its own."""

import inspect
from collections.abc import Awaitable, Sequence
from typing import Any, Literal, TypeVar, overload

from journeyman import events as e
from journeyman import steps
from journeyman.driver import Paused
from journeyman.errors import UsageError
from journeyman.scope import NotYet, Scope, active, together

A = TypeVar("A")


@overload
async def parallel(
    *branches: Awaitable[A], limit: int = 32, keep_errors: Literal[False] = False
) -> list[A]: ...
@overload
async def parallel(
    *branches: Awaitable[A], limit: int = 32, keep_errors: Literal[True]
) -> list[A | Exception]: ...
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
