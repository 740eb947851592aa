"""The one loop: ask the model, run its calls, judge its answer. Each turn reads only the log.

So a run that starts and a run that resumes after a crash take the same path.
"""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

from msgspec import structs

from journeyman import events as e
from journeyman.brief import Brief, Guard
from journeyman.compaction import Compactor
from journeyman.deadlines import seconds_since
from journeyman.effects import Runner
from journeyman.errors import Blocked, ContextOverflow, InvalidOutput, Refused, UsageError
from journeyman.messages import Assistant, ToolResult
from journeyman.metering import Meter, in_time, take_step
from journeyman.model import ModelCall, Reply, chain
from journeyman.output import flaw
from journeyman.scope import Scope, surround, together
from journeyman.secrets import scrub
from journeyman.toolkit import Tool
from journeyman.turn import Turn

if TYPE_CHECKING:
    from journeyman.tool_search import ToolSearch


async def converse(brief: Brief, scope: Scope) -> Any:
    """Work on the prompt that `scope` has recorded, until there is a valid answer."""
    scope.bounds = (*scope.bounds, (scope.path, brief.limits))
    scope.approver = brief.approver or scope.approver
    return await in_time(_Loop(brief, scope).run(), brief.limits.seconds)


class _Loop:
    def __init__(self, brief: Brief, scope: Scope) -> None:
        self.first, self.scope, self.state = brief, scope, scope.state
        self.turn: Turn | None = None
        self.withheld: e.Event | None = None  # the answer, until the output guards pass

    async def run(self) -> Any:
        state, rejections = self.state, 0
        await self.prepare()
        try:
            while True:
                if state.open:
                    await self.runner.run_all(list(state.open.values()))
                    if state.agent != self.agent:
                        await self.prepare()
                elif not state.answer:
                    await self.ask_within_window()
                else:
                    output, problem = await self.judge(state.answer)
                    if problem is None:
                        return output
                    self.scope.note(e.AnswerRejected(problem))
                    rejections += 1
                    if (most := self.brief.limits.retries) is not None and rejections > most:
                        raise InvalidOutput(
                            f"The model gave no valid answer in {rejections} tries. "
                            f"It was last told: {problem}"
                        )
        finally:
            self.runner.drop_early()

    async def prepare(self) -> None:
        """Work out the tools and instructions of whichever agent has the conversation."""
        scope, self.agent = self.scope, self.state.agent
        self.brief = brief = self.first.handed_to(self.agent)
        scope.model = brief.model
        context, setup = scope.context, scope.child(f"~setup{len(scope.driver.log.events)}")
        self.tools = await setup.enter(brief.all_tools(context, scope))
        self.search: ToolSearch | None = None
        if brief.limits.tools is not None and len(self.tools) > brief.limits.tools:
            from journeyman import tool_search

            self.search = await setup.enter(tool_search.ToolSearch.of(brief, scope, self.tools))
        instructions = brief.instructions
        if not isinstance(instructions, str):
            instructions = await setup.enter(instructions(context)) or ""
        middleware = [*surround.get(), *brief.middleware]
        payer = scope.driver.log.payer
        has_budget = bool(payer and await scope.driver.journal.store.budget(payer))
        self.meter = chain(middleware, Meter(scope, has_budget))
        self.call = ModelCall(
            brief.model,
            (),
            scrub(instructions),
            [tool.spec for tool in self.tools.values()],
            brief.output.schema,
            brief.settings,
            context=context,
        )
        self.compactor = Compactor(scope, brief.limits, self.meter)
        chars = self.compactor.result_chars(self.call)
        self.runner = Runner(scope, self.tools, middleware, chars)
        if self.state.long_results:  # an open call may need it before any request is made
            self.offer_paging()

    def offer_paging(self) -> None:
        if "read_result" not in self.tools:
            tool = self.tools["read_result"] = Tool(self.runner.read_result, effect="read")
            self.call = replace(self.call, tools=[*self.call.tools, tool.spec])

    async def ask_within_window(self) -> None:
        take_step(self.scope)
        if self.search:
            self.call = await self.search.narrowed(self.call)
        await self.scope.look_up("compaction", "", self.compactor.fit, self.call)
        for tries_left in reversed(range(5)):
            try:
                await self.ask_model(await self.next_call())
                break
            except ContextOverflow:
                if not (tries_left and await self.compactor.overflowed(self.call)):
                    raise

    async def next_call(self) -> ModelCall:
        scope, state, call = self.scope, self.state, self.call
        for source, reminder in self.brief.reminders:
            inner = scope.child(f"~reminder{len(scope.driver.log.events)}")
            asking = scope.look_up("reminder", source, reminder, call.context, state.messages)
            text = await inner.enter(asking)
            if text and scrub(text) != state.reminded.get(source):
                scope.note(e.Reminded(source, text))
        self.runner.result_chars = self.compactor.result_chars(call)
        if state.opened_at is None and call.settings.tool_choice not in (None, "auto", "none"):
            self.call = replace(call, settings=replace(call.settings, tool_choice=None))
        if state.long_results:
            self.offer_paging()
        await scope.driver.flush()
        return self.call.about(state.messages[:])

    async def ask_model(self, call: ModelCall) -> None:
        scope, state, brief = self.scope, self.state, self.brief
        checks = () if state.replies else brief.input_guards
        turn = self.turn = None
        if scope.driver.feed:
            held = bool(checks or brief.output_guards)
            turn = self.turn = Turn(scope, self.runner, brief.output, held)
            turn.tools_may_start = not checks
            call = replace(call, listener=turn)
        began = time.perf_counter()
        asking = scope.child(f"~turn{state.replies}").enter(self.meter(call))
        reply = await (self.beside_guards(asking, checks) if checks else asking)
        if not isinstance(reply, Reply):
            raise UsageError(
                f"Middleware must return the model's Reply, not {type(reply).__name__}."
            )
        message, taken = reply.message, set[str]()
        calls = tuple(state.well_named(one, taken) for one in message.calls)
        if calls != message.calls:
            message = structs.replace(message, calls=calls)
        if turn:
            turn.end(message.text)
        if reply.stop != "end":
            self.runner.drop_early()
        model, seconds = reply.model or brief.model.id, seconds_since(began)
        event = e.ModelReplied(message, reply.usage, model, reply.stop, seconds, reply.usd)
        self.withheld = scope.note(event, show=not brief.output_guards)
        if brief.output_guards and calls:  # no guard reads the text beside calls, so none shows
            scope.show(structs.replace(self.withheld, message=Assistant(calls=calls)))
        if calls or brief.validate or brief.output_guards:  # or else a save comes next anyway
            await scope.driver.flush()

    async def beside_guards(self, asking: Awaitable[Reply], guards: Sequence[Guard]) -> Reply:
        """The first model call overlaps the input guards, but counts only if they pass."""
        assert self.state.prompted
        task = asyncio.ensure_future(asking)
        try:
            *history, prompt = self.state.prompted.messages
            # A client could hide what a guard would block in the history that it supplies.
            said = "\n\n".join(m.text for m in history if not isinstance(m, ToolResult))
            await self.check(guards, prompt.text, *[said] * bool(said))
            if self.turn and not self.brief.output_guards:
                self.turn.release()
            return await task
        finally:
            if task.cancel():
                await asyncio.wait([task])
            if not task.cancelled():
                task.exception()  # the guard's verdict is what matters

    async def check(self, guards: Sequence[Guard], *texts: str) -> None:
        async def one(number: int, text: str, guard: Guard) -> None:
            inner = self.scope.child(f"~{guard.on}{self.state.replies}.{number}")
            inner.quiet = True
            await inner.enter(guard(self.call.context, text))

        await together(one(n, *pair) for n, pair in enumerate(product(texts, guards)))

    async def judge(self, answer: e.ModelReplied) -> tuple[Any, str | None]:
        """The output, or else what to tell the model."""
        scope, brief, text = self.scope, self.brief, answer.message.text
        if answer.stop == "refusal":
            scope.note(e.AnswerRejected("The reply was refused or filtered.", withdrawn=True))
            said = "" if brief.output_guards else text[:300]
            raise Refused(f"{answer.model} refused to answer, or was filtered. {said}".strip())
        if problem := flaw(answer, self.tools):
            return None, problem
        try:
            output = await scope.child(f"~answer{self.state.replies}").enter(self.typed(text))
        except ValueError as error:
            if isinstance(error, UsageError):
                raise
            form = " Give only JSON that fits the schema." if brief.output.schema else ""
            return None, f"Your answer is not valid: {error}\nGive a corrected answer.{form}"
        if brief.output_guards:
            try:
                await self.check(brief.output_guards, text)
            except Blocked as error:
                scope.note(e.AnswerRejected(str(error), withdrawn=True))
                raise
            if self.turn and self.withheld:
                self.turn.release()
                scope.show(self.withheld)
        return output, None

    async def typed(self, text: str) -> Any:
        output, validate = self.brief.output.parse(text), self.brief.validate
        if validate and await validate(self.call.context, output) is False:
            raise ValueError("it failed a check")
        return output
