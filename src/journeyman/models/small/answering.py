"""Writes the answer from the results. The model finds the words, and never does the sums."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from journeyman.arithmetic import work_out
from journeyman.errors import InvalidOutput, ToolError
from journeyman.messages import Assistant, Message, User
from journeyman.model import ModelCall, Reply, Settings
from journeyman.models.small import lessons
from journeyman.models.small.grounding import Source, numbers_in
from journeyman.models.small.history import Fact, Turn, leaves
from journeyman.models.small.picking import Ask

MOST_REQUESTS = 5
_LONGEST_SUM = 1500  # characters of results; a longer text is a document, and is only quoted
# Asked whether a word means more or less, the model always says more. Words that can go either
# way, such as "older" (age or year) and "faster" (speed or time), are left to it.
_COMPARATIVE = re.compile(
    r"(?i)\b(?:(?P<amount>how (?:much|many))"
    r"|(?P<less>less|least|(?:more|most) affordable"
    r"|(?:few|low|small|short|cheap|cold|cool|light|thinn|narrow|near|clos|earli)(?:er|est))"
    r"|more|most"
    r"|(?:high|great|larg|bigg|long|tall|warm|hott|heavi|thick|wid|deep|prici|farth)(?:er|est))\b"
)


@dataclass
class Answerer:
    ask: Ask
    call: ModelCall
    turns: list[Turn]
    facts: list[Fact]

    async def answer(self) -> Reply:
        call, facts = self.call, self.facts
        if not facts:
            hints = await self.calculation() if await self.need() == "calculate" else []
            return await self.ask(replace(call, messages=self._messages(hints)))
        if any(fact.failed for fact in facts):
            if call.output:  # the type leaves the model no way out but to fill it in
                raise InvalidOutput(f"There is no answer of the type asked for. {plainly(facts)}")
            return Reply(Assistant(plainly(facts)))
        need = await self.need()
        hints = (await self.calculation() if need == "calculate" else []) or await self.comparison()
        if call.output:
            return await self.ask(replace(call, messages=self._messages(hints)))
        reply = await self.tell(hints)
        if self.is_supported(reply, hints):
            return reply
        if need != "calculate" and (hints := await self.calculation()):
            reply = await self.tell(hints)
            if self.is_supported(reply, hints):
                return reply
        found = "\n".join([plainly(facts), *hints])
        return Reply(Assistant(f"I am not sure of the answer. This is what I found:\n{found}"))

    async def need(self) -> str:
        if not self._has_figures():
            return "report"
        return (await self._taught(lessons.SORTING, self.turns[-1].request, 3)).lower()

    def _at_hand(self) -> list[Fact]:
        """A follow-up such as "And three of those?" rests on the turn before it."""
        before = [fact for turn in self.turns[-2:-1] for fact in turn.facts if not fact.failed]
        return self.facts or before

    def _has_figures(self) -> bool:
        results = "".join(fact.text for fact in self._at_hand())
        return len(results) <= _LONGEST_SUM and bool(numbers_in(results))

    async def calculation(self) -> list[str]:
        if not self._has_figures():
            return []
        question = _question(self.turns[-1], self._at_hand(), [])
        written = await self._taught(lessons.CALCULATING, question.text, 80)
        expression, given = written.partition("=")[0].strip(), Source(question.text)
        operands = numbers_in(expression)
        # A percentage may come as 100, as 0.15 or as 0.85.
        if len(operands) < 2 or not all(
            given.has(n) or given.has(round(1 - n, 9)) or n in (1, len(self.facts), 100)
            for n in operands
        ):
            return []
        try:
            return [f"Worked out: {expression} = {work_out(expression)}"]
        except ToolError:
            return []

    async def comparison(self) -> list[str]:
        """A small model often takes the wrong one of two numbers for the larger."""
        groups: dict[str, dict[str, float]] = defaultdict(dict)
        for fact in self.facts:
            name = " ".join(str(leaf) for _, leaf in leaves(fact.call.arguments))
            fields = fact.value if isinstance(fact.value, dict) else {fact.call.name: fact.value}
            for key, value in fields.items():
                if type(value) in (int, float):
                    groups[key.lower()][name] = value
        measures = {key: rivals for key, rivals in groups.items() if len(set(rivals.values())) > 1}
        request = self.turns[-1].request
        if not measures or not (way := _COMPARATIVE.search(request)) or way["amount"]:
            return []
        key = next(iter(measures))
        if len(measures) > 1:
            question = f"Measures: {', '.join(measures)}\nQuestion: {request}"
            key = (await self._taught(lessons.COMPARING, question, 12)).lower()
        if not (rivals := measures.get(key)):
            return []
        best = (min if way["less"] else max)(rivals.values())
        winners = " and ".join(name for name, value in rivals.items() if value == best)
        return [f"Worked out: the answer is {winners}."]

    async def tell(self, hints: list[str]) -> Reply:
        """It is not streamed, since it has yet to be checked."""
        rules = f"{lessons.TELLING.rules}\n\n{self.call.instructions}".rstrip()
        messages = [*lessons.TELLING.turns, *self._messages(hints)]
        return await self.ask(
            replace(self.call, instructions=rules, messages=messages, listener=None)
        )

    def is_supported(self, reply: Reply, hints: list[str]) -> bool:
        """Whether every number and name in it was given, found or worked out."""
        text = "\n".join([self.call.instructions, *(one.text for one in self._messages(hints))])
        source, answer = Source(text), re.sub(r"(?m)^\s*\d+[.)] ", "", reply.message.text)
        known = {round(number, places) for number in source.numbers for places in (0, 1, 2, 15)}
        known |= {float(hour) - 12 for hour in re.findall(r"(\d\d):\d\d", text)}
        known |= {len(fact.value) for fact in self.facts if isinstance(fact.value, list)}
        names = " ".join(re.findall(r"(?<=[a-z,] )[A-Z][a-z]+ [A-Z][a-z]+", answer)).split()
        is_given = set(numbers_in(answer)) <= known and all(map(source.mentions, names))
        return is_given or reply.stop != "end"

    async def _taught(self, lesson: lessons.Lesson, text: str, most_tokens: int) -> str:
        settings = Settings(max_tokens=most_tokens, extra_body=self.call.settings.extra_body)
        messages = [*lesson.turns, User(text)]
        asking = ModelCall(self.call.model, messages, lesson.rules, settings=settings)
        return (await self.ask(asking)).message.text.strip()

    def _messages(self, hints: list[str]) -> list[Message]:
        *earlier, turn = self.turns
        messages: list[Message] = []
        for one in earlier:
            messages += [_question(one, one.facts, []), Assistant(one.answer or "...")]
        messages.append(_question(turn, self.facts, hints))
        if turn.correction:
            messages += [Assistant(turn.answer or "..."), User(turn.correction)]
        return messages


def _question(turn: Turn, facts: list[Fact], hints: list[str]) -> User:
    """The request comes last: a small model takes what it read last for the request."""
    lines = [*turn.notes, *(fact.told() for fact in facts), *hints]
    request, later = turn.resolved(), [f.call.arguments for one in turn.steps[1:] for f in one]
    names = [str(leaf) for _, leaf in leaves(later) if str(leaf) not in turn.request]
    is_about = any(name in request for name in names)
    request = request if is_about else turn.request
    return User("\n".join([*lines, "", f"Question: {request}"]) if lines else request)


def plainly(facts: list[Fact]) -> str:
    """After a failure a small model makes up the result, so it is not asked."""
    return "\n".join(
        f"I could not complete {fact.subject}. {fact.text[:500]}"
        if fact.failed
        else f"{fact.subject} gave {fact.shown[:500]}."
        for fact in sorted(facts, key=lambda fact: not fact.failed)
    )
