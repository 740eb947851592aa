"""When a tool call or a step may run, and the pause that follows if it ends in doubt."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any

from journeyman import events as e
from journeyman.deadlines import Deadline
from journeyman.driver import Paused
from journeyman.errors import StepFailed, ToolError, UsageError
from journeyman.log import Log
from journeyman.messages import Call, Json
from journeyman.scope import Scope, intercept
from journeyman.secrets import scrub
from journeyman.state import denial
from journeyman.toolkit import Tool, ToolCall

_NEVER_SENT = re.compile(r"Connect(ion)?Timeout|PoolTimeout")
_NO_ANSWER = re.compile(r"Timeout|ConnectionReset|Disconnected|RemoteProtocolError|ReadError")


class Question(BaseException):
    """Raised by a tool to pause the run. A person's answer becomes the call's result."""


def reason_to_ask(log: Log, tool: Tool, arguments: Json, advise: bool = True) -> str | None:
    """Why a call needs approval, apart from its tool asking for that."""
    if tool.name in log.in_doubt:
        return f"An earlier call of {tool.name} may have taken effect; this one may repeat it."
    source = log.taint.source
    if not source or tool.harmless or (tool.effect == "read" and not tool.sends):
        return None
    if tool.effect == "read":
        sent = [arguments.get(tool.sends)] if isinstance(tool.sends, str) else arguments.values()
        if all(log.taint.is_safe_url(value, tool.allowed_hosts) for value in sent):
            return None
    danger = "sends data out" if tool.effect == "read" else "changes things"
    reason = f"The conversation holds untrusted content ({source}), and {tool.name} {danger}."
    advice = "If it can do no harm, declare it with effect='read' and no `sends`, or harmless=True."
    return f"{reason} {advice}" if advise else reason


def may_start_early(tool: Tool | None) -> bool:
    return bool(tool and tool.effect == "read" and not tool.sends)


def batches(calls: Iterable[Call], tools: Mapping[str, Tool]) -> Iterator[list[Call]]:
    """Neighbouring reads run together, and everything else alone, in the model's order."""
    reads: list[Call] = []
    for call in calls:
        if (tool := tools.get(call.name)) is None or tool.effect == "read":
            reads.append(call)
            continue
        if reads:
            yield reads
        reads = []
        yield [call]
    if reads:
        yield reads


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
        asks = tool.approval
        if callable(asks):
            inner = scope.child(call_id)
            asks = await inner.enter(tool.wants_approval(values, inner.context))
        reason = reason_to_ask(scope.driver.log, tool, arguments, advise=not asks)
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
