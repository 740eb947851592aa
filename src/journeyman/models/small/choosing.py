"""Decides a step's calls. The model proposes, and what it made up or was not asked for is dropped.

The model is pressed for a call only among tools that are declared reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from journeyman.messages import Call
from journeyman.model import ModelCall
from journeyman.models.schemas import inlined
from journeyman.models.small.grounding import Source
from journeyman.models.small.history import GUESS, Turn, leaves
from journeyman.models.small.nearness import Nearness, nearness
from journeyman.models.small.picking import Ask, Grammar, call_id, pick
from journeyman.toolkit import ToolSpec

MOST_PICKS = 8  # requests to the model for one step's calls
_EARLIER_TURNS, _RESULT_CHARS, _DETOURS, _DETOUR_TOOLS = 3, 600, 2, 5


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
        self.all: Sequence[ToolSpec] = ()
        self.tools = Nearness([])
        self.unsure: list[Call] = []  # for the user to confirm
        self._picks = 0

    async def rank(self, request: str, tools: Sequence[ToolSpec]) -> Nearness:
        return await nearness(request, tools)

    async def calls(self, tools: Sequence[ToolSpec], required: bool) -> list[Call]:
        self.all, self.tools = tools, await self.rank(self.turn.request, tools)
        if self.earlier and not self.tools.meant:  # such as "And in Oslo?"
            wider = await self.rank(f"{self.earlier[-1].request} {self.turn.request}", tools)
            self.tools.near = wider.near
        if required:
            picked = await self.pick(self.tools.near, required=True)
            return self.grounded(picked) or picked[:1]
        if not self.made:
            return await self.first()
        calls = await self.next_link() or await self.left_out()
        return calls or await self.way_round()

    async def first(self) -> list[Call]:
        picked = self.call.memo[Chooser, self.turn.request] = await self.pick(self.tools.near)
        if not picked:
            return await self.second_try()
        calls = await self.not_echoed(self.grounded(picked))
        calls = [one for one in calls if self._tool(one).reads or self._is_invited(one)]
        if not self.earlier and all(map(self._is_stray, calls)):
            self.unsure, calls = calls, []
        return calls or (await self.detour(self.tools.ranked) if self.missing else [])

    def _is_stray(self, call: Call) -> bool:
        """A write that the request is not about, by meaning or by name."""
        said = Source(self.turn.request)
        is_named = said.touches(call.name) or said.mentions(call.name)
        return call.name in self.tools.far and not (is_named or self._tool(call).reads)

    def _is_invited(self, write: Call) -> bool:
        """An earlier turn's result must not turn "Thanks!" into a booking."""
        if not any(turn.facts for turn in self.earlier) or "?" in self.earlier[-1].answer:
            return True
        said = Source(self.turn.request)
        return self._is_named(write) or any(said.has(leaf) for _, leaf in leaves(write.arguments))

    def _is_named(self, call: Call) -> bool:
        return call.name in self.tools.meant or Source(self.turn.request).mentions(call.name)

    def unmet(self) -> dict[str, list[str]]:
        """The calls that were asked for and never made, with the arguments that they lack."""
        made = {one.name for one in self.made}
        is_stuck = all(fact.is_guess and fact.failed for fact in self.turn.facts)
        return {
            one.name: lacking
            for one in self._first()
            if one.name not in made and (lacking := self._lacking(one))
            if is_stuck or (not self._tool(one).reads and self._is_named(one))
        }

    def caveats(self) -> list[str]:
        """What the model's answer may claim to have done, though it was not."""
        writes = {tool.name for tool in self.all if not tool.reads}
        if not writes & {one.name for one in self.made}:
            return [f"I did not run {name}." for name in sorted(writes & self.tools.meant)]
        first = [one for one in self._first() if one.name in writes]
        twice = {one.name for at, one in enumerate(first) if _among(one, first[:at])}
        return [f"I ran {name} only once." for name in sorted(twice)]

    def _first(self) -> list[Call]:
        picked = self.call.memo.get((Chooser, self.turn.request), ())
        return [one for one in picked if any(tool.name == one.name for tool in self.all)]

    def _lacking(self, call: Call) -> list[str]:
        tool = self._tool(call)
        schema = inlined(tool.schema)
        lacking = self.source.invented(call.arguments, schema)
        for check in () if tool.reads else (self.source.inexact, self.source.doubtful):
            lacking = lacking or check(call.arguments, schema)
        return lacking

    async def second_try(self) -> list[Call]:
        """The model declines what no tool answers whole, such as which of two things is larger."""
        reads = [tool for tool in self.tools.near if tool.reads]
        if not any(tool in reads for likely in self.tools.parts.values() for tool in likely):
            return []
        calls = self.grounded(await self.pick(reads, required=True))
        self.missing.clear()
        return await self.not_echoed(calls)

    async def not_echoed(self, calls: list[Call]) -> list[Call]:
        """A small model lists the calls that it has seen, and one of them may be a payment."""
        new = [one for one in calls if not self._is_old(one)]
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

    def _is_old(self, call: Call) -> bool:
        return _among(call, [fact.call for turn in self.turns[:-1] for fact in turn.facts])

    async def next_link(self) -> list[Call]:
        """Calls that take what the last results brought, or that correct one which failed."""
        last, said = self.turn.steps[-1], Source(self.turn.request)
        tried = {one.name for one in self.made}
        has_failed = any(fact.failed for fact in last)
        if not has_failed and not any(self._may_lead_on(fact.value) for fact in last):
            return []
        calls = [
            one
            for one in await self.not_echoed(self.grounded(await self.pick(self.tools.near)))
            if has_failed
            or not (self._tool(one).reads and (self.tools.parts or one.name in tried))
            or not all(said.has(leaf) for _, leaf in leaves(one.arguments))
            if await self.is_wanted(one)
        ]
        # Feeding a read its own result is seldom meant, so a failure of that spoils no answer.
        is_again = all(one.name in tried and self._tool(one).reads for one in calls)
        is_idle = is_again and not has_failed and self.turn.resolved() == self.turn.request
        return self.guesses(calls) if is_idle else calls

    def _may_lead_on(self, value: object) -> bool:
        """A bare number is no name or id, so it leads on only to a tool that takes numbers."""
        schemas = str([tool.schema for tool in self.tools.near])
        return not isinstance(value, int | float) or "'number'" in schemas or "'integer'" in schemas

    async def is_wanted(self, call: Call) -> bool:
        """Shown a hotel's name, a small model books it. So the request must point to a write."""
        if (tool := self._tool(call)).reads:
            likely = self.tools.parts.values()
            is_known = call.name in {*self._wanted(), *(one.name for one in self.made)}
            return is_known or not likely or any(tool in some for some in likely)
        done = [fact.call.name for fact in self.turn.facts if not fact.failed]
        if any(fact.failed and fact.call.name == call.name for fact in self.turn.facts):
            return False  # it may have been denied, or have had its effect
        if call.name in self.tools.meant and call.name not in done:
            return True
        if (key := (Chooser, self.turn.request)) not in self.call.memo:
            self.call.memo[key] = await self.pick(self.tools.near, self.turn.request)
        return sum(one.name == call.name for one in self.call.memo[key]) > done.count(call.name)

    async def left_out(self) -> list[Call]:
        """The model often answers one part of a request, or takes one step, and stops."""
        tried = {one.name for one in self.made}
        is_news = not any(fact.failed for fact in self.turn.steps[-1])
        due = [one for one in self.all if one.reads and one.name in self._wanted() and is_news]
        if due and (calls := self.grounded(await self.pick(due, required=True))):
            return calls
        for clause, likely in self.tools.parts.items() if is_news else ():
            if likely and likely[0].name not in tried and (reads := self._untried(likely)):
                about = "" if clause == self.turn.request else f"{clause} ({self.turn.request})"
                picked = await self.pick(reads, self._question(about), required=True)
                if calls := [one for one in self.grounded(picked) if not self._is_old(one)]:
                    return self.guesses(calls)
        return []

    async def way_round(self) -> list[Call]:
        """A failure often means that a value of the wrong kind was given, as an order's id for a
        parcel's. Another tool may turn the one into the other.
        """
        if len(self.turn.steps) > _DETOURS:
            return []
        if all(fact.failed and not fact.is_guess for fact in self.turn.facts):
            return await self.detour(self.tools.near)
        is_blocked = self.missing.keys() & self._wanted() and not self.turn.steps[-1][0].failed
        return await self.detour(self.tools.ranked) if is_blocked else []

    def _wanted(self) -> set[str]:
        """The tools that the model reached for at first, and that have yet to give a result."""
        first = {one.name for one in self._first()}
        return first - {fact.call.name for fact in self.turn.facts if not fact.failed}

    async def detour(self, tools: Sequence[ToolSpec]) -> list[Call]:
        missing, calls = dict(self.missing), list[Call]()
        for _ in range(_DETOURS):
            if calls or not (reads := self._untried(tools)[:_DETOUR_TOOLS]):
                break
            calls = self.grounded(await self.pick(reads, self.turn.request, required=True))
        self.missing = missing
        return self.guesses([one for one in calls if one.name == calls[0].name])

    def _untried(self, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
        tried = {*self.missing, *(one.name for one in self.made)}
        return [tool for tool in tools if tool.reads and tool.name not in tried]

    def guesses(self, calls: list[Call]) -> list[Call]:
        return [structs.replace(one, id=call_id(GUESS)) for one in calls]

    def grounded(self, picked: list[Call]) -> list[Call]:
        calls: list[Call] = []
        for one in picked:
            schema = self._tool(one).schema
            if lacking := self._lacking(one):
                self.missing[one.name] = lacking
                continue
            one = structs.replace(one, arguments=self.source.without_guesses(one.arguments, schema))
            if not _among(one, [*self.made, *calls]):
                calls.append(one)
        return [one for one in calls if not any(_is_part(one, other) for other in calls)]

    async def pick(
        self, tools: Sequence[ToolSpec], question: str = "", required: bool = False
    ) -> list[Call]:
        self._picks += 1
        if self._picks > MOST_PICKS:
            return []
        question = question or self._question()
        return await pick(self.ask, self.grammar, self.call, tools, question, required=required)

    def _question(self, clause: str = "") -> str:
        """One message: after a turn of its own in prose, the model goes on in prose."""
        lines = [note for turn in self.turns for note in turn.notes]
        for turn in self.earlier:
            lines += [f"User: {turn.request}", *(fact.told(_RESULT_CHARS) for fact in turn.facts)]
            lines += [f"Assistant: {turn.answer[:_RESULT_CHARS]}"]
        request = clause or self.turn.resolved()
        for fact in self.turn.facts if clause or request == self.turn.request else ():
            # Shown a call, the model makes it again, so only a last one that failed is shown.
            if not fact.failed:
                lines.append(fact.shown[:_RESULT_CHARS])
            elif fact in self.turn.steps[-1]:
                lines.append(fact.told(_RESULT_CHARS))
        if not lines:
            return request
        return "\n".join(["Known so far:", *lines, "", f"New question: {request}"])

    def _tool(self, call: Call) -> ToolSpec:
        return next(one for one in self.all if one.name == call.name)


def _is_part(call: Call, other: Call) -> bool:
    """The model often makes a call twice, with and without an optional argument."""
    return call.name == other.name and call.arguments.items() < other.arguments.items()


def _among(call: Call, others: Sequence[Call]) -> bool:
    return any((call.name, call.arguments) == (other.name, other.arguments) for other in others)
