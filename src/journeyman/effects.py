"""Runs a reply's tool calls in their order, so that no write happens twice."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from journeyman import events as e
from journeyman.deadlines import seconds_since
from journeyman.driver import Paused
from journeyman.errors import Diverged, JourneymanError, ToolError
from journeyman.gates import (
    Question,
    approved,
    batches,
    describe,
    execute,
    may_start_early,
    reason_to_ask,
    unknown_outcome,
)
from journeyman.messages import Call, Json, ToolResult
from journeyman.model import Middleware, chain
from journeyman.scope import NotYet, Scope, together
from journeyman.secrets import scrub
from journeyman.state import UNKNOWN, Attempt, denial, page
from journeyman.steps import record_failures
from journeyman.toolkit import Tool, ToolCall, render

logger = logging.getLogger("journeyman")
_UNDER_WAY = ToolError("The call has begun, and cannot begin again.")


class Runner:
    """Runs the calls of one scope."""

    def __init__(
        self,
        scope: Scope,
        tools: Mapping[str, Tool],
        middleware: Sequence[Middleware] = (),
        result_chars: int | None = None,
    ) -> None:
        self.scope, self.tools = scope, tools
        self.middleware, self.result_chars = middleware, result_chars
        self._early: dict[str, tuple[_Execution, asyncio.Task[e.ToolFinished | None]]] = {}

    def start_early(self, call: Call) -> None:
        """Begin a read whose reply is still streaming. It leaves no trace unless it is adopted."""
        execution = _Execution(self, call, early=True)

        async def attempt() -> e.ToolFinished | None:
            with suppress(NotYet, Paused):
                return await execution.outcome()
            return None

        self._early[call.id] = execution, asyncio.create_task(attempt())

    def drop_early(self) -> None:
        while self._early:
            self._early.popitem()[1][1].cancel()

    async def run_all(self, calls: Iterable[Call]) -> None:
        state, paused = self.scope.state, False
        todo = [call for call in calls if not state.attempt(call.id).finished]
        for batch in batches(todo, self.tools):
            try:
                if paused:  # nothing may run, but a person can be asked for all approvals at once
                    for call in batch:
                        with suppress(Paused):
                            await _Execution(self, call).ask_ahead()
                elif len(batch) == 1:
                    await self.run(batch[0])
                else:
                    await together(map(self.run, batch))
            except Paused:
                paused = True
        if paused:
            raise Paused

    async def run(self, call: Call) -> ToolResult:
        """A call's recorded result or, if it has none, its result once that is recorded."""
        scope = self.scope
        attempt = scope.state.attempt(call.id)
        if not attempt.finished:
            event = None
            if early := self._early.pop(call.id, None):
                execution, task = early
                if execution.call == call and (not task.done() or task.result()):
                    execution.adopt()
                    event = await task
                task.cancel()
            event = event or await _Execution(self, call).outcome()
            await scope.record(event)
        assert isinstance(attempt.finished, e.ToolFinished)
        return attempt.finished.result

    async def read_result(self, call_id: str, start: int = 0, find: str = "") -> str:
        """Read on in a result that was cut.

        Args:
            call_id: As the notice at the cut gives it.
            start: The position of the first character.
            find: Skip ahead to the line where this text next occurs.
        """
        state = self.scope.state
        if (text := state.long_results.get(call_id)) is None:
            raise ToolError(f"The results that were cut are: {', '.join(state.long_results)}.")
        if not 0 <= start < len(text):
            raise ToolError(f"start must be from 0 to {len(text) - 1}.")
        if find:
            if (found := text.find(find, start)) < 0:
                raise ToolError(f"{find[:100]!r} does not occur after character {start}.")
            start = max(text.rfind("\n", 0, found) + 1, found - 200)
        return page(call_id, text, start, self.result_chars or len(text))


class _Execution:
    """One call's way through the middleware to its tool."""

    def __init__(self, runner: Runner, call: Call, early: bool = False) -> None:
        self._runner, self._scope, self.call = runner, runner.scope, call
        self._tool = runner.tools.get(call.name)
        self._inner = runner.scope.child(call.id)
        self._inner.early = self._early = early
        self._inner.runner = runner
        self._ran: Tool | None = None
        self._written: ToolResult | BaseException | None = None
        self._started: e.ToolStarted | None = None
        self._recorded: e.ToolFinished | None = None  # what a replay gave
        self._only_ask = False

    def adopt(self) -> None:
        """The reply is whole, so a call that began early goes on like any other."""
        self._inner.early = self._early = False
        if self._started:
            self._scope.note(self._started)

    async def ask_ahead(self) -> None:
        log, tool = self._scope.driver.log, self._tool
        if tool and (tool.approval or reason_to_ask(log, tool, self.call.arguments)):
            self._only_ask = True
            await self.outcome()

    async def outcome(self) -> e.ToolFinished:
        call, began = self.call, time.perf_counter()
        attempt = self._scope.state.attempts.get(call.id) or Attempt()
        try:
            given = await self._from_person(attempt) if attempt.started or attempt.pending else None
            result = given or await self._through_middleware()
        except Question as question:
            if self._early:
                raise NotYet from None
            await self._scope.ask(call.id, "question", str(question), call.name, call.arguments)
            return await self.outcome()
        except (Exception, SystemExit) as error:
            if self._scope.driver.fatal:
                raise self._scope.driver.fatal from None
            text = describe(error)
            logger.info("Tool %s failed: %s", call.name, scrub(text))
            if isinstance(self._written, ToolResult):  # "error" would invite the model to repeat it
                result = self._result(f"The call was done, but its result was lost ({text}).")
            else:
                inner = self._scope.driver.log.scopes.get(self._inner.path)
                if inner and inner.wrote:
                    text += f" Before that it had run: {', '.join(sorted(inner.wrote))}."
                result = self._result(text, error=True)
        if self._recorded:  # what middleware does to it and to scratchpads was recorded too
            self._scope.driver.pads.clear()
            return self._recorded
        self._inner.pause_if_cut()
        record_failures(self._inner)
        self._inner.save_scratchpads()
        if self._written is _UNDER_WAY:  # middleware swallowed its pause
            started = self._scope.state.attempt(call.id).started
            assert isinstance(started, e.ToolStarted)
            await unknown_outcome(self._scope, call.id, call.name, started.arguments)
        source = self._ran or (None if result.error else self._tool)  # a cache may have given it
        if source and source.untrusted and not result.untrusted:
            result = replace(result, untrusted=True)
        if not self._early and (edited := self._scope.state.attempt(call.id).edited):
            changed = f"[A person changed the arguments to {msgspec.json.encode(edited).decode()}]"
            result = replace(result, text=f"{changed}\n{result.text}")
        cap = self._runner.result_chars
        shown = cap if cap and len(result.text) > cap + 200 else None  # the notice takes room too
        links = bool(self._ran and (self._ran.links or self._ran.sends))
        return e.ToolFinished(result, seconds_since(began), shown, links)

    def _result(self, value: object, error: bool = False) -> ToolResult:
        text, media = render(value)
        return ToolResult(self.call.id, self.call.name, text, error, media=media)

    async def _from_person(self, attempt: Attempt) -> ToolResult | None:
        """The result that a person gave in the tool's place, if one did."""
        scope, call, tool = self._scope, self.call, self._tool
        answer, kind = attempt.answer, attempt.pending and attempt.pending.kind
        if kind == "question":
            answer = await scope.ask(call.id, "question", "", call.name, call.arguments)
        elif attempt.write_in_doubt or (attempt.started and tool and tool.effect == "write"):
            assert isinstance(attempt.started, e.ToolStarted)
            kind = "unknown_outcome"
            answer = await unknown_outcome(scope, call.id, call.name, attempt.started.arguments)
        if answer and answer.decision == "resolve":
            self._ran = tool
            return self._result(answer.value)
        if answer and answer.decision == "deny":
            told = {"unknown_outcome": UNKNOWN, "question": "The person declined to answer."}
            text = f"{told[kind]} {answer.value or ''}" if kind in told else denial(answer)
            return self._result(text.strip(), error=True)
        if not tool:
            raise self._diverged("the agent no longer has that tool")
        return None

    def _diverged(self, why: object) -> JourneymanError:
        return self._scope.driver.abort(
            Diverged(
                f"The pending call of {self.call.name} no longer fits: {why}. Resume with the "
                "earlier code, or deny the call."
            )
        )

    async def _through_middleware(self) -> ToolResult:
        call, tool = self.call, self._tool
        if tool is None:
            names = ", ".join(list(self._runner.tools)[:50]) or "none"
            raise ToolError(f"There is no tool named {call.name[:100]!r}. The tools are: {names}.")
        if call.malformed is not None:
            raise ToolError(
                f"The arguments were not one whole JSON object, so {call.name} did not run. "
                f"Call it again. You wrote: {call.malformed}"
            )
        request = ToolCall(tool, call.arguments, call.id, self._inner.context)
        if not self._runner.middleware:
            return await self._innermost(request)
        result = await self._inner.enter(chain(self._runner.middleware, self._innermost)(request))
        if isinstance(result, ToolResult):
            return replace(result, call_id=call.id, name=call.name)
        return self._result(result)

    async def _innermost(self, request: ToolCall) -> ToolResult:
        if self._written is not None:  # middleware that retries cannot repeat a write
            if self._written is _UNDER_WAY:
                raise ToolError(*_UNDER_WAY.args)
            if isinstance(self._written, BaseException):
                raise self._written
            return self._written
        scope, call, tool = self._scope, self.call, request.tool
        arguments, values = await self._admitted(request)
        if self._only_ask:
            raise Paused
        is_the_models = (self._early or call.id in scope.state.open) and arguments == call.arguments
        stored = UNSET if is_the_models else arguments
        self._started = e.ToolStarted(call.id, call.name, stored, tool.effect)
        if not self._early:
            scope.note(self._started)
            if tool.effect != "read" or tool.sends:
                await scope.driver.flush()
        if arguments is not request.arguments or request.id != call.id:
            request = ToolCall(tool, arguments, call.id, request.context)
        self._ran, is_write = tool, tool.effect == "write"
        self._written = _UNDER_WAY if is_write else None
        invoke = partial(tool.invoke, values, request.context)
        try:
            value = await self._inner.enter(execute(scope, self._inner, request, invoke))
        except (Exception, SystemExit) as error:
            self._written = error if is_write else None
            raise
        self._recorded = value if isinstance(value, e.ToolFinished) else None
        result = self._recorded.result if self._recorded else self._result(value)
        self._written = result if is_write else None
        return result

    async def _admitted(self, request: ToolCall) -> tuple[Json, Json]:
        scope, call, tool, arguments = self._scope, self.call, request.tool, request.arguments
        attempt = scope.state.attempts.get(call.id)
        started = attempt.started if attempt and not self._ran else None
        if isinstance(started, e.ToolStarted) and started.arguments != scrub(arguments):
            arguments = started.arguments  # a repeat is the same call, whatever middleware does now
        try:
            _ = tool.spec
            values = tool.parse(arguments)
        except ValueError as error:
            if started or (attempt and attempt.pending):
                raise self._diverged(error) from None
            raise ToolError(f"Invalid arguments, so {call.name} did not run: {error}") from None
        if self._early:
            if not may_start_early(tool) or await tool.wants_approval(values, request.context):
                raise NotYet
            return arguments, values
        before = attempt and attempt.started
        if isinstance(before, e.ToolStarted) and before.arguments == scrub(arguments):
            return arguments, values  # it was let through before
        return await approved(scope, call.id, tool, arguments, values, tool.parse)
