"""What every tool call and step passes: approval before it, and a pause if it ends in doubt."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

from journeyman import events as e
from journeyman import policy
from journeyman.deadlines import Deadline
from journeyman.driver import Paused
from journeyman.errors import StepFailed, ToolError, UsageError
from journeyman.messages import Json
from journeyman.scope import Scope, intercept
from journeyman.secrets import scrub
from journeyman.state import denial
from journeyman.toolkit import Tool, ToolCall

_NEVER_SENT = re.compile(r"Connect(ion)?Timeout|PoolTimeout")
_NO_ANSWER = re.compile(r"Timeout|ConnectionReset|Disconnected|RemoteProtocolError|ReadError")


class Question(BaseException):
    """Raised by a tool to pause the run. A person's answer becomes the call's result."""


async def unknown_outcome(
    scope: Scope, call_id: str, name: str, arguments: Json, why: str = "was interrupted"
) -> e.Answered:
    return await scope.ask(call_id, "unknown_outcome", _doubt(name, why), name, arguments)


def _doubt(name: str, why: str) -> str:
    return (
        f"{name} {why}, so it may or may not have taken effect. Find out, then supply its "
        "result (resolve), run it again (approve) or give up (deny)."
    )


def _may_have_gone_through(error: BaseException | None, depth: int = 8) -> bool:
    """Whether an error says that a request got no answer. Each client has its own types for it."""
    if error is None or isinstance(error, ToolError) or not depth:
        return False
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    if _NEVER_SENT.search(names):
        return False
    cause = error.__cause__ or error.__context__
    return bool(_NO_ANSWER.search(names)) or _may_have_gone_through(cause, depth - 1)


async def execute(
    scope: Scope, inner: Scope, call: ToolCall, invoke: Callable[[], Awaitable[Any]]
) -> Any:
    """Run the function of a tool or a step. A write that ends in doubt pauses the run."""
    tool, stand_in = call.tool, intercept.get()
    inner.untrusted = f"the result of {tool.name}" if tool.untrusted else None
    try:
        with Deadline(tool.timeout) as deadline:
            return await (stand_in(call, lambda _: invoke()) if stand_in else invoke())
    except asyncio.CancelledError:
        if tool.effect == "write":
            reason = _doubt(tool.name, "was interrupted")
            scope.ask_anew(call.id, "unknown_outcome", reason, tool.name, call.arguments)
            scope.driver.cut.append(inner.path)
        task = asyncio.current_task()
        if task and not task.cancelling():  # something that it awaited was cancelled, not the run
            raise ToolError(f"{tool.name} was cancelled.") from None
        raise
    except Exception as error:
        late = f"timed out after {tool.timeout} s" if deadline.expired else None
        if tool.effect == "write" and _may_have_gone_through(error):
            why = late or f"got no answer ({describe(error).removeprefix('Error: ')[:200]})"
            await unknown_outcome(scope, call.id, tool.name, call.arguments, why)
        if late:
            raise ToolError(f"{tool.name} {late}.") from None
        raise


async def approved(
    scope: Scope,
    call_id: str,
    tool: Tool,
    arguments: Json,
    values: Json,
    parse: Callable[..., Json],
) -> tuple[Json, Json]:
    """The final arguments and their values, once a person has agreed where one has to.

    Raises `ToolError` on a denial.
    """
    attempt = scope.state.attempt(call_id)
    if not (attempt.pending and attempt.pending.kind == "approval"):
        asks = tool.approval and await tool.wants_approval(values, scope.child(call_id).context)
        reason = policy.reason_to_ask(scope.driver.log, tool, arguments, advise=not asks)
        if asks:
            reason = f"{tool.name} needs approval. {reason or ''}".strip()
        if not reason:
            return arguments, values
        scope.ask_anew(call_id, "approval", reason, tool.name, arguments)
    while True:
        answer = await scope.ask(call_id, "approval", "", tool.name, arguments)
        if answer.decision == "deny":
            raise ToolError(denial(answer))
        assert attempt.pending
        final = attempt.pending.arguments if answer.value is None else answer.value
        if final == scrub(arguments):
            return arguments, values
        try:
            return final, parse(final)
        except ValueError as error:
            reason = f"The approved arguments do not fit {tool.name} ({error}). Answer again."
            scope.ask_anew(call_id, "approval", reason, tool.name, arguments)
            raise Paused from None


def describe(error: BaseException) -> str:
    if isinstance(error, ToolError | StepFailed | UsageError):
        return f"Error: {error}"
    return f"Error: {type(error).__name__}: {error}".removesuffix(": ")
