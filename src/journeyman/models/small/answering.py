"""Writes the answer from the results. The model finds the words, and never does the sums."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from journeyman.arithmetic import work_out
from journeyman.errors import ToolError
from journeyman.messages import Assistant, Message, User
from journeyman.model import ModelCall, Reply
from journeyman.models.schemas import Explained
from journeyman.models.small.grounding import Source, numbers_in
from journeyman.models.small.history import Fact, Turn, leaves, quoted
from journeyman.models.small.picking import Ask
from journeyman.toolkit import ToolSpec

MOST_TRIES = 5
_RULES = (
    "Answer each question from the results that come with it, in a short sentence. If the answer "
    "is a number that must be worked out, reply first with Calculate: and the sum."
)
_EXAMPLES = (
    (
        'river(name="Elbe") returned: {"km": 1094, "mouth": "Cuxhaven"}\n'
        'tide(port="Hull") returned: "06:10"\n\n'
        "Question: how long is the elbe, and when's high tide in hull",
        "The Elbe is 1094 km long, and high tide in Hull is at 06:10.",
    ),
    (
        'paint(colour="red") returned: 14.5\npaint(colour="blue") returned: 12\n'
        "From low to high: blue (12), red (14.5)\n\n"
        "Question: What do 3 tins of red and one of blue come to?",
        "Calculate: 3 * 14.5 + 12",
        "3 * 14.5 + 12 = 55.5",
        "They come to 55.5.",
    ),
    (
        'peak(name="Etna") returned: {"metres": 3357}\n'
        'peak(name="Ida") returned: {"metres": 2456}\n'
        "From low to high in metres: Ida (2456), Etna (3357)\n\n"
        "Question: Which is lower, Etna or Ida?",
        "Ida is lower, at 2456 metres.",
    ),
)
_SUM = Explained(type="string", pattern=r"^Calculate: [0-9(][0-9 .()*/+-]{2,80}$")


@dataclass
class Answerer:
    ask: Ask
    call: ModelCall
    turns: list[Turn]
    tools: Sequence[ToolSpec]

    async def answer(self, facts: list[Fact]) -> Reply:
        *earlier, turn = self.turns
        call, told = self.call, [m for one in earlier for m in self._exchange(one)]
        question = self._question(turn, facts)
        again = [Assistant(turn.answer or "..."), User(turn.correction)] if turn.correction else []
        if not facts:
            return await self.ask(replace(call, messages=[*told, question, *again]))
        if any(fact.failed for fact in facts) and not call.output:
            return Reply(Assistant(_plainly(facts)))
        if call.output:
            return await self.ask(replace(call, messages=[*told, question, *again]))
        return await self.checked([*told, question, *again], facts)

    def examples(self) -> list[Message]:
        return [(User, Assistant)[n % 2](text) for one in _EXAMPLES for n, text in enumerate(one)]

    async def checked(self, messages: list[Message], facts: list[Fact]) -> Reply:
        """An answer whose every number was given, found or calculated."""
        rules = f"{_RULES}\n\n{self.call.instructions}".rstrip()
        call = replace(self.call, instructions=rules, listener=None)
        output = None
        for _ in range(MOST_TRIES):
            reply = await self.ask(
                replace(call, messages=self.examples() + messages, output=output)
            )
            if reply.stop != "end":
                return reply
            text = reply.message.text.strip().strip('"' if output else "")
            if asked := re.match(r"Calculate:([^=\n]*)", text):
                try:
                    result = f"{asked[1].strip()} = {work_out(asked[1])}"
                except ToolError:
                    break
                messages, output = [*messages, Assistant(asked[0].strip()), User(result)], None
            elif self.is_supported(text, [self.call.instructions, *(m.text for m in messages)]):
                return reply
            elif output or (messages[-2:-1] and messages[-2].text.startswith("Calculate:")):
                break
            else:
                output = _SUM
        return Reply(Assistant(f"I could not work out an answer. {_plainly(facts)}"))

    def is_supported(self, answer: str, texts: list[str]) -> bool:
        known = Source("\n".join(texts)).numbers
        known |= {round(number, places) for number in known for places in (0, 1, 2)}
        known |= {float(hour) - 12 for text in texts for hour in re.findall(r"(\d\d):\d\d", text)}
        lists = [fact.value for fact in self.turns[-1].facts if isinstance(fact.value, list)]
        known |= set(map(len, lists))
        return set(numbers_in(re.sub(r"(?m)^\s*\d+[.)] ", "", answer))) <= known

    def _exchange(self, turn: Turn) -> list[Message]:
        return [self._question(turn, turn.facts), Assistant(turn.answer or "...")]

    def _question(self, turn: Turn, facts: list[Fact]) -> User:
        """The request comes last: a small model takes what it read last for the request."""
        lines = [*turn.notes, *(fact.told() for fact in facts), *self.rankings(facts)]
        return User("\n".join([*lines, "", f"Question: {turn.request}"]) if lines else turn.request)

    def rankings(self, facts: list[Fact]) -> list[str]:
        """A small model cannot be relied on to see which of two numbers is the larger."""
        groups: dict[tuple[str, str], list[tuple[float, str]]] = defaultdict(list)
        for fact in facts:
            name = " ".join(str(leaf) for _, leaf in leaves(fact.call.arguments))
            fields = fact.value if isinstance(fact.value, dict) else {"": fact.value}
            for key, value in fields.items():
                if type(value) in (int, float):
                    groups[fact.call.name, key].append((value, name))
        return [
            f"From low to high{key and f' in {key}'}: "
            + ", ".join(f"{name} ({value})" for value, name in sorted(rivals))
            for (_, key), rivals in groups.items()
            if len({value for value, _ in rivals}) > 1
        ]


def _plainly(facts: list[Fact]) -> str:
    """After a failure a small model makes up the result, so it is not asked."""
    return "\n".join(
        f"I could not complete {fact.subject}: {fact.text[:500]}"
        if fact.failed
        else f"{fact.subject} gave {quoted(fact.value)[:500]}."
        for fact in sorted(facts, key=lambda fact: not fact.failed)
    )
