"""The wrapper that leads a small model through a step: first its calls, or else its answer."""

from dataclasses import replace
from typing import ClassVar

from msgspec import structs

from journeyman.errors import InvalidOutput, ModelError, UsageError
from journeyman.messages import Assistant, ToolResult, Usage, User
from journeyman.model import Model, ModelCall, Reply
from journeyman.models.failures import allowed_tools, check_choice, is_forced
from journeyman.models.protocol import counted
from journeyman.models.small.answering import MOST_REQUESTS, Answerer, plainly
from journeyman.models.small.choosing import MOST_PICKS, Chooser
from journeyman.models.small.history import Fact, Turn, turns_of
from journeyman.models.small.picking import Ask, CutShort, Grammar
from journeyman.models.wrapper import Wrapper

_MOST_STEPS = 6  # of calls for one request, after which it is answered from what is known


def guided(model: str | Model) -> Model:
    """`model` with the help that a small one needs. The run's events are as with native calls.

    Agent(guided("ollama:llama3.2:1b"), tools=[get_order])
    """
    return Guided(model)


class Guided(Wrapper):
    chooser: ClassVar[type[Chooser]] = Chooser
    answerer: ClassVar[type[Answerer]] = Answerer

    def __init__(self, model: str | Model, grammar: Grammar | None = None) -> None:
        super().__init__(model)
        self.grammar = grammar
        self.most_requests *= 2 * MOST_PICKS + MOST_REQUESTS

    async def complete(self, call: ModelCall) -> Reply:
        if not call.tools and not any(isinstance(m, ToolResult) for m in call.messages):
            return await self.model.complete(replace(call, model=self.model))
        if any(isinstance(message, User) and message.media for message in call.messages):
            raise UsageError(f"With guided tools, {self.id} reads only text.")
        replies: list[Reply] = []

        async def ask(plain: ModelCall) -> Reply:
            settings = replace(plain.settings, tool_choice=None)
            if settings.temperature is None and settings.reasoning in (None, "none"):
                settings = replace(settings, temperature=0)
            try:
                plain = replace(plain, model=self.model, tools=(), settings=settings)
                replies.append(await counted(self.model, plain))
            except ModelError as error:
                error.billed |= bool(replies)
                raise
            return replies[-1]

        try:
            reply = await self._step(ask, call)
        except CutShort as cut:
            reply = Reply(Assistant(), stop=cut.reply.stop)
        if reply.stop == "end":
            check_choice(call, reply, self.id)
        prices = [one.usd for one in replies if one.usd is not None]
        usd = sum(prices) if len(prices) == len(replies) else None
        return structs.replace(reply, usage=sum((one.usage for one in replies), Usage()), usd=usd)

    async def _step(self, ask: Ask, call: ModelCall) -> Reply:
        turns, tools = turns_of(call.messages), allowed_tools(call)
        turn, required = turns[-1], is_forced(call)
        is_done = len(turn.steps) >= _MOST_STEPS or (turn.correction and turn.facts)
        chooser = self.chooser(ask, self.grammar, call, turns)
        may_call = tools and (required or not is_done)
        if may_call and (calls := await chooser.calls(tools, required)):
            return Reply(Assistant(calls=tuple(calls)))
        if chooser.unsure:
            asking = f"Do you want me to run {Fact(chooser.unsure[0], '', False).subject}?"
            if call.output:
                raise InvalidOutput(f"The request is unclear. {asking}")
            return Reply(Assistant(f"I am not sure that any of my tools fits. {asking}"))
        missing = chooser.unmet() if turn.facts else chooser.missing
        facts = _standing(turn)
        if missing:
            name, lacking = next(iter(missing.items()))
            needs = " and the ".join(lacking).replace("_", " ")
            asking = f"To use {name} I need the {needs}. Can you tell me?"
            if call.output:
                raise InvalidOutput(f"There is no answer, since nothing gave {name} its {needs}.")
            found = plainly([fact for fact in facts if not (fact.is_guess and fact.failed)])
            return Reply(Assistant(f"{found}\n{asking}".lstrip()))
        reply = await self.answerer(ask, call, turns, facts).answer()
        caveats = "".join(f"\n{line}" for line in chooser.caveats())
        if call.output or not caveats or reply.stop != "end":
            return reply
        if call.listener and not facts:  # the rest has streamed
            call.listener.text(caveats)
        return Reply(Assistant(reply.message.text + caveats))


def _standing(turn: Turn) -> list[Fact]:
    """The facts, without failures that were put right, and without guesses that led nowhere."""
    facts: list[Fact] = []
    for number, step in enumerate(turn.steps):
        after = (fact for one in turn.steps[number + 1 :] for fact in one)
        later = {fact.call.name for fact in after if not fact.failed}
        facts += [fact for fact in step if not (fact.failed and fact.call.name in later)]
    asked = [fact for fact in facts if not fact.is_guess]
    if any(fact.failed for fact in asked):
        return asked
    return [fact for fact in facts if not fact.failed] or facts
