"""A conversation as a small model can follow it: one request, and what is known so far."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from journeyman.messages import Assistant, Call, Message, ToolResult, User

GUESS = "guess_"  # starts the id of a call that the guide thought of, and not the model
_REMINDER = re.compile(r"\n\n(?=\[[A-Z][^\n]*\](?:\n|$))")  # such as "[Your plan]"


@dataclass
class Fact:
    call: Call
    text: str
    failed: bool

    @cached_property
    def value(self) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return self.text

    @property
    def is_guess(self) -> bool:
        return self.call.id.startswith(GUESS)

    @property
    def subject(self) -> str:
        listed = (f"{name}={quoted(value)}" for name, value in self.call.arguments.items())
        return f"{self.call.name}({', '.join(listed)})"

    @property
    def shown(self) -> str:
        """As a float, the version 3.10 would be 3.1."""
        return self.text.strip() if isinstance(self.value, float) else quoted(self.value)

    def told(self, most: int | None = None) -> str:
        """The result is quoted, so that its words cannot pass for the user's."""
        verb = "failed" if self.failed else "returned"
        return f"{self.subject} {verb}: {self.shown[:most]}"


@dataclass
class Turn:
    """A user's message, the calls made for it in each step, and the answer."""

    request: str = ""
    notes: list[str] = field(default_factory=list)  # reminders, and what a user added unanswered
    steps: list[list[Fact]] = field(default_factory=list)
    answer: str = ""
    correction: str = ""  # why the loop rejected `answer`

    @property
    def facts(self) -> list[Fact]:
        return [fact for step in self.steps for fact in step]

    def resolved(self) -> str:
        """The request, with "Ann's manager" replaced by the name that a result gave for it."""
        request = self.request
        for fact in self.facts:
            for key, value in fact.value.items() if isinstance(fact.value, dict) else ():
                for owner in fact.call.arguments.values() if _is_name(value) else ():
                    role, name = re.escape(key.replace("_", " ")), re.escape(str(owner))
                    phrase = rf"(?i){name}['’]s? {role}\b|the {role} (of|for) {name}"
                    if re.match(rf"(?i)\W*(who|what)\W*(i?s|was) ({phrase[4:]})\W*$", request):
                        continue  # that name is the answer
                    request = value.join(re.sub(phrase, "\0", request).split("\0"))
        return request

    def words(self) -> str:
        """All that a value may be taken from. An error may repeat a wrong one, so not errors."""
        results = (fact.shown for fact in self.facts if not fact.failed)
        return "\n".join([self.request, *self.notes, *results, self.answer])


def turns_of(messages: Sequence[Message]) -> list[Turn]:
    turns = [Turn()]
    calls: dict[str, Call] = {}
    for message in messages:
        turn = turns[-1]
        if isinstance(message, Assistant):
            calls = {call.id: call for call in message.calls}
            turn.steps += [[]] if calls else []
            turn.answer = "" if calls else message.text
            continue
        text, *notes = _REMINDER.split(message.text)
        if isinstance(message, ToolResult):
            turn.steps = turn.steps or [[]]
            call = calls.get(message.call_id) or Call("", message.name)
            turn.steps[-1].append(Fact(call, text, message.error))
        elif isinstance(message, User) and text.startswith(REJECTIONS) and turn.request:
            turn.correction = text
        elif turn.answer or turn.steps:
            turns.append(turn := Turn(text))
        else:
            turn.notes += [turn.request] if turn.request else []
            turn.request = text
        # A result may imitate a reminder, so what follows one is quoted as well.
        turn.notes += map(quoted, notes) if isinstance(message, ToolResult) else notes
    return turns


REJECTIONS = (
    "Your answer is not valid: ",
    "Your reply was cut off by the limit on output tokens",
    "Your reply was empty. Call a tool",
    "You wrote a tool call as text, so it did not run",
)


def _is_name(value: object) -> bool:
    """Only so little of a result may stand among the user's words."""
    return isinstance(value, str) and bool(
        re.fullmatch(r"[\w.'’@-]{1,30}( [\w.'’-]{1,20}){0,2}", value)
    )


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value inside `value`, with the key that it stands under."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
