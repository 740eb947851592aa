"""Decides a step's calls. The model proposes, and what it made up or was not asked for is dropped.

The model is pressed for a call only among tools that are declared reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from journeyman.messages import Call
from journeyman.model import ModelCall
from journeyman.models.small.grounding import Source
from journeyman.models.small.history import Turn, leaves
from journeyman.models.small.nearness import Nearness, nearness
from journeyman.models.small.picking import Ask, Grammar, pick
from journeyman.toolkit import ToolSpec

MOST_PICKS = 8  # requests to the model for one step's calls
_EARLIER_TURNS, _RESULT_CHARS, _DETOURS = 3, 600, 5


@dataclass
class Chooser:
    ask: Ask
    grammar: Grammar | None
    call: ModelCall
    turns: list[Turn]

    def __post_init__(self) -> None:
        self.turn, self.earlier = self.turns[-1], self.turns[:-1][-_EARLIER_TURNS:]
        self.made = [fact.call for fact in self.turn.facts]
        self.source = Source("\n".join([self.call.instructions, *map(Turn.words, self.turns)]))
        self.missing: dict[str, list[str]] = {}  # what tools need and the conversation lacks
        self._picks = 0

    async def rank(self, request: str, tools: Sequence[ToolSpec]) -> Nearness:
        return await nearness(request, tools)

    async def calls(self, tools: Sequence[ToolSpec], required: bool) -> list[Call]:
        self.tools = await self.rank(self.turn.request, tools)
        if self.earlier and not self.tools.meant:  # such as "And in Oslo?"
            wider = await self.rank(f"{self.earlier[-1].request} {self.turn.request}", tools)
            self.tools.near = wider.near
        if required:
            picked = await self.pick(self.tools.near, required=True)
            return self.grounded(picked) or picked
        if not self.made:
            return await self.first()
        return await self.next_link() or await self.left_out() or await self.way_round()

    async def first(self) -> list[Call]:
        picked = self.call.memo[Chooser, self.turn.request] = await self.pick(self.tools.near)
        if not picked:
            return await self.second_try()
        calls = await self.not_echoed(self.grounded(picked))
        return calls or (await self.detour(self.tools.ranked) if self.missing else [])

    async def second_try(self) -> list[Call]:
        """The model declines what no tool answers whole, such as which of two things is larger."""
        reads = [tool for tool in self.tools.near if tool.reads]
        if not any(tool.name in self.tools.meant for tool in reads):
            return []
        calls = self.grounded(await self.pick(reads, required=True))
        self.missing.clear()
        return await self.not_echoed(calls)

    async def not_echoed(self, calls: list[Call]) -> list[Call]:
        """A small model lists the calls that it has seen, and one of them may be a payment."""
        seen = [fact.call for turn in self.turns[:-1] for fact in turn.facts]
        new = [one for one in calls if not _among(one, seen)]
        if new or not calls:
            return new
        alone = await self.pick(self.tools.near, self.turn.request)
        said = Source(self.turn.request)
        return [
            one
            for one in calls
            if _among(one, self.grounded(alone))
            and not said.invented(one.arguments, self._tool(one).schema)
        ]

    async def next_link(self) -> list[Call]:
        """Calls that take what the last results brought, or that correct one which failed."""
        last, said = self.turn.steps[-1], Source(self.turn.request)
        has_failed = any(fact.failed for fact in last)
        if not has_failed and not any(self._may_lead_on(fact.value) for fact in last):
            return []
        return [
            one
            for one in await self.not_echoed(self.grounded(await self.pick(self.tools.near)))
            if has_failed or not all(said.has(leaf) for _, leaf in leaves(one.arguments))
            if await self.is_wanted(one)
        ]

    def _may_lead_on(self, value: object) -> bool:
        """A bare number is no name or id, so it leads on only to a tool that takes numbers."""
        schemas = str([tool.schema for tool in self.tools.near])
        return not isinstance(value, int | float) or "'number'" in schemas or "'integer'" in schemas

    async def is_wanted(self, call: Call) -> bool:
        """Shown a hotel's name, a small model books it. So the request must point to a write."""
        if self._tool(call).reads:
            return True
        done = [fact.call.name for fact in self.turn.facts if not fact.failed]
        if any(fact.failed and fact.call.name == call.name for fact in self.turn.facts):
            return False  # it may have been denied, or have had its effect
        if call.name in self.tools.meant and call.name not in done:
            return True
        if (key := (Chooser, self.turn.request)) not in self.call.memo:
            self.call.memo[key] = await self.pick(self.tools.near, self.turn.request)
        return sum(one.name == call.name for one in self.call.memo[key]) > done.count(call.name)

    async def left_out(self) -> list[Call]:
        """The model often answers one part of a request and forgets the other."""
        done = {fact.call.name for fact in self.turn.facts}
        for tool in self.tools.near:
            is_due = tool.reads and tool.name in self.tools.meant and tool.name not in done
            if is_due and (calls := self.grounded(await self.pick([tool], required=True))):
                return calls
        return []

    async def way_round(self) -> list[Call]:
        """A failure often means that a value of the wrong kind was given, as an order's id for a
        parcel's. Another tool may turn the one into the other.
        """
        is_stuck = len(self.turn.steps) == 1 and all(fact.failed for fact in self.turn.facts)
        return await self.detour(self.tools.near) if is_stuck else []

    async def detour(self, tools: Sequence[ToolSpec]) -> list[Call]:
        tried, missing = {*self.missing, *(one.name for one in self.made)}, dict(self.missing)
        reads = [tool for tool in tools if tool.reads and tool.name not in tried][:_DETOURS]
        picked = await self.pick(reads, self.turn.request, required=True) if reads else []
        calls, self.missing = self.grounded(picked)[:1], missing
        return calls

    def grounded(self, picked: list[Call]) -> list[Call]:
        calls: list[Call] = []
        for one in picked:
            schema = self._tool(one).schema
            if lacking := self.source.invented(one.arguments, schema):
                self.missing[one.name] = lacking
                continue
            one = structs.replace(one, arguments=self.source.without_guesses(one.arguments, schema))
            if not _among(one, [*self.made, *calls]):
                calls.append(one)
        return calls

    async def pick(
        self, tools: Sequence[ToolSpec], question: str = "", required: bool = False
    ) -> list[Call]:
        self._picks += 1
        if self._picks > MOST_PICKS:
            return []
        question = question or self._question()
        return await pick(self.ask, self.grammar, self.call, tools, question, required=required)

    def _question(self) -> str:
        """One message: after a turn of its own in prose, the model goes on in prose."""
        lines = [note for turn in self.turns for note in turn.notes]
        for turn in self.earlier:
            lines += [f"User: {turn.request}", *(fact.told(_RESULT_CHARS) for fact in turn.facts)]
            lines += [f"Assistant: {turn.answer[:_RESULT_CHARS]}"]
        lines += [fact.told(_RESULT_CHARS) for fact in self.turn.facts]
        if not lines:
            return self.turn.request
        return "\n".join(["Known so far:", *lines, "", f"New question: {self.turn.request}"])

    def _tool(self, call: Call) -> ToolSpec:
        return next(one for one in self.tools.ranked or self.tools.near if one.name == call.name)


def _among(call: Call, others: Sequence[Call]) -> bool:
    return any((call.name, call.arguments) == (other.name, other.arguments) for other in others)
