"""What the events of one scope add up to, such as the messages that its model sees."""

import re

from msgspec import Struct, field
from msgspec.structs import replace

from journeyman import events as e
from journeyman.messages import Assistant, Call, Json, Message, ToolResult, Usage, User

_UNPORTABLE = re.compile(r"[^A-Za-z0-9_-]")
NOT_RUN = "Not run: the run ended before this call began."
UNKNOWN = "The call began, but its outcome is unknown: it may have taken effect. Do not repeat it."


class Attempt(Struct, gc=False):
    """How far one tool call or step has come."""

    position: int = 0
    started: e.ToolStarted | e.StepStarted | None = None
    pending: e.Pending | None = None
    answer: e.Answered | None = None
    finished: e.ToolFinished | e.StepFinished | None = None
    edited: Json | None = None  # the arguments, if a person changed them

    @property
    def write_in_doubt(self) -> bool:
        return bool(self.started and self.started.effect == "write" and not self.finished)


class State(Struct):
    """One scope: an agent's conversation, or the steps of a workflow's branch."""

    messages: list[Message] = []
    call_ids: set[str] = set()
    long_results: dict[str, str] = {}
    turns: list[int] = []  # where each prompt is in the messages
    summarised: int = 0  # how many messages at the start stand for dropped ones
    counted: tuple[int, int] = (0, 0)  # a number of messages, and a provider's count of tokens
    windows: dict[str, int] = {}
    reminded: dict[str, str] = {}
    agent: str | None = None  # who was handed the conversation
    # The rest is about the current run. Usage and money include the scopes below.
    attempts: dict[str, Attempt] = {}
    prompted: e.Prompted | None = None
    opened_at: int | None = None  # where its messages begin, until a call follows them
    replies: int = 0
    open: dict[str, Call] = {}  # the last reply's calls, until all end
    unended: set[str] = set()  # the ids among those that have no result yet
    answer: e.ModelReplied | None = None  # a last reply that left no call open
    wrote: set[str] = set()  # the names of the writes that began
    steps: int = 0
    usage: Usage = Usage()
    usd: float = 0.0
    budget: Attempt = field(default_factory=Attempt)  # its request for more money
    allowances: int = 1  # how many times `Limits.usd` may be spent

    def attempt(self, call_id: str) -> Attempt:
        if not call_id:
            return self.budget
        if call_id not in self.attempts:
            self.attempts[call_id] = Attempt(len(self.attempts))
        return self.attempts[call_id]

    def well_named(self, call: Call, taken: set[str]) -> Call:
        """The call under an id that is new here and in its reply, whose ids `taken` collects."""
        id, number = call.id, len(self.call_ids) + len(taken)
        while not 0 < len(id) <= 200 or "/" in id or id in self.call_ids or id in taken:
            id = f"call_{(number := number + 1)}"
        taken.add(id)
        name = _UNPORTABLE.sub("_", call.name[:64]) or "unnamed"  # or providers refuse the history
        return call if (id, name) == (call.id, call.name) else replace(call, id=id, name=name)

    def on_replied(self, event: e.ModelReplied) -> None:
        message = event.message
        self.replies += 1
        if _is_said(event):
            self.counted = len(self.messages), event.usage.input_tokens
            self.messages.append(message)
            self.opened_at = None if message.calls else self.opened_at
            self.open = {call.id: call for call in message.calls}
            self.unended = set(self.open)
            self.call_ids |= self.unended
        self.answer = None if self.open else event

    def on_rejected(self, event: e.AnswerRejected) -> None:
        if not event.withdrawn:
            self.messages.append(User(event.reason))
        elif self.answer and _is_said(self.answer):
            self.messages.pop()
        self.answer = None

    def add_results(self) -> None:
        """Results join the history together, in the order of their calls."""
        for id, call in self.open.items():
            attempt = self.attempt(id)
            if isinstance(attempt.finished, e.ToolFinished):
                self.messages.append(self._shown(attempt.finished))
            else:
                began = attempt.started and attempt.started.effect != "read"
                denied = attempt.answer and attempt.answer.decision == "deny"
                text = denial(attempt.answer) if denied and attempt.answer else NOT_RUN
                self.messages.append(ToolResult(id, call.name, UNKNOWN if began else text, True))
        self.open, self.unended = {}, set()

    def _shown(self, event: e.ToolFinished) -> ToolResult:
        result = event.result
        if event.shown is None:
            return result
        self.long_results[result.call_id] = result.text
        return replace(result, text=page(result.call_id, result.text, 0, event.shown))

    def on_prompted(self, event: e.Prompted) -> None:
        self.prompted, self.opened_at = event, len(self.messages)
        ids: dict[str, str] = {}
        for message in event.messages:
            if isinstance(message, Assistant):
                taken: set[str] = set()
                calls = tuple(self.well_named(call, taken) for call in message.calls)
                ids = {old.id: new.id for old, new in zip(message.calls, calls, strict=True)}
                message = replace(message, calls=calls)
                self.call_ids |= taken
            elif isinstance(message, ToolResult):
                message = replace(message, call_id=ids[message.call_id])
            else:
                self.turns.append(len(self.messages))
            self.messages.append(message)

    def on_reminded(self, event: e.Reminded) -> None:
        self.reminded[event.source] = event.text
        last = self.messages[-1]
        self.messages[-1] = replace(last, text=f"{last.text}\n\n{event.text}")

    def on_compacted(self, event: e.Compacted) -> None:
        self.windows |= event.windows
        self.counted, self.reminded, end = (0, 0), {}, event.dropped
        for index, message in enumerate(self.messages if event.trimmed else ()):
            if isinstance(message, ToolResult) and (size := event.trimmed.get(message.call_id)):
                whole = self.long_results.setdefault(message.call_id, message.text)
                text = page(message.call_id, whole, 0, size) + " [Files removed.]" * len(
                    message.media[:1]
                )
                self.messages[index] = replace(message, text=text, media=())
        if end:
            notes = f"[Notes on the conversation so far]\n{event.summary}"
            head: list[Message] = [User(notes)] if event.summary else []
            self.summarised = len(head)
            if self.turns[-1] < end:  # the task at hand stays word for word
                head.append(self.messages[self.turns[-1]])
                self.turns = [end - 1]
            self.messages[:end] = head
            moved = len(head) - end
            self.turns = [at + moved for at in self.turns if at + moved >= self.summarised]
            if self.opened_at is not None:
                self.opened_at = max(self.opened_at + moved, self.summarised)

    def end_run(self, finished: bool) -> None:
        """Leave a history that any provider accepts, with nothing in it that went unchecked."""
        self.add_results()
        if not finished:
            self.on_rejected(e.AnswerRejected("", withdrawn=True))
            if self.opened_at is not None:  # it was never answered, and no tool ran
                del self.messages[self.opened_at :]
                self.turns = [at for at in self.turns if at < self.opened_at]
                self.counted, self.reminded = (0, 0), {}
        self.budget = Attempt()
        self.attempts, self.prompted, self.answer, self.opened_at = {}, None, None, None
        self.replies, self.steps, self.usage, self.usd, self.allowances = 0, 0, Usage(), 0.0, 1


def _is_said(event: e.ModelReplied) -> bool:
    """A reply that is cut, filtered or empty is paid for, but is no part of the history."""
    return event.stop == "end" and bool(event.message.calls or event.message.text.strip())


def denial(answer: e.Answered) -> str:
    return f"A person denied this call, so it did not run. {answer.value or ''}".strip()


def page(call_id: str, text: str, start: int, size: int) -> str:
    """A part of a long result, with the way to the rest."""
    end = start + size
    if end >= len(text):
        return text[start:]
    return (
        f"{text[start:end]}\n[Cut at character {end} of {len(text)}. For more, call "
        f'read_result with call_id="{call_id}" and start={end}.]'
    )
