"""What a log of events adds up to. Nothing here waits, or touches the world."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import UNSET
from msgspec.structs import replace

from journeyman import events as e
from journeyman.messages import Assistant, Call, Json, Message, ToolResult, Usage, User
from journeyman.taint import Taint

NOT_RUN = "Not run: the run ended before this call began."
UNKNOWN = "The call began, but its outcome is unknown: it may have taken effect. Do not repeat it."


@dataclass(slots=True)
class Attempt:
    """How far one tool call or step has come."""

    started: e.ToolStarted | e.StepStarted | None = None
    pending: e.Pending | None = None
    answer: e.Answered | None = None
    finished: e.ToolFinished | e.StepFinished | None = None
    edited: Json | None = None  # the arguments, if a person changed them

    @property
    def write_in_doubt(self) -> bool:
        return bool(self.started and self.started.effect == "write" and not self.finished)


@dataclass(slots=True)
class State:
    """One scope: an agent's conversation, or the steps of a workflow's branch."""

    messages: list[Message] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)
    long_results: dict[str, str] = field(default_factory=dict)
    agent: str | None = None  # who was handed the conversation
    # The rest is about the current run. Usage and money include the scopes below.
    attempts: dict[str, Attempt] = field(default_factory=dict)
    prompted: e.Prompted | None = None
    replies: int = 0
    open: dict[str, Call] = field(default_factory=dict)  # the last reply's calls, until all end
    answer: e.ModelReplied | None = None  # a last reply that left no call open
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    usd: float = 0.0
    allowances: int = 1  # how many times `Limits.usd` may be spent

    def attempt(self, call_id: str) -> Attempt:
        return self.attempts.get(call_id) or self.attempts.setdefault(call_id, Attempt())

    def _replied(self, event: e.ModelReplied) -> None:
        message = event.message
        self.replies += 1
        if _is_said(event):
            self.messages.append(message)
            self.open = {call.id: call for call in message.calls}
            self.call_ids.update(self.open)
        self.answer = None if self.open else event

    def _rejected(self, event: e.AnswerRejected) -> None:
        if not event.withdrawn:
            self.messages.append(User(event.reason))
        elif self.answer and _is_said(self.answer):
            self.messages.pop()
        self.answer = None

    def _add_results(self, force: bool = False) -> None:
        """Results join the history together, in the order of their calls."""
        if not force and not all(self.attempt(id).finished for id in self.open):
            return
        for id, call in self.open.items():
            attempt = self.attempt(id)
            if isinstance(attempt.finished, e.ToolFinished):
                self.messages.append(self._shown(attempt.finished))
            else:
                began = attempt.started and attempt.started.effect != "read"
                denied = attempt.answer and attempt.answer.decision == "deny"
                text = denial(attempt.answer) if denied and attempt.answer else NOT_RUN
                self.messages.append(ToolResult(id, call.name, UNKNOWN if began else text, True))
        self.open = {}

    def _shown(self, event: e.ToolFinished) -> ToolResult:
        result = event.result
        if event.shown is None:
            return result
        self.long_results[result.call_id] = result.text
        return replace(result, text=page(result.call_id, result.text, 0, event.shown))

    def _end_run(self, finished: bool) -> None:
        """Leave a history that any provider accepts, with nothing in it that went unchecked."""
        self._add_results(force=True)
        if not finished:
            self._rejected(e.AnswerRejected("", withdrawn=True))
            if self.prompted and self.messages[-1] is self.prompted.messages[-1]:
                del self.messages[-len(self.prompted.messages) :]  # it was never answered
        self.attempts, self.prompted, self.answer = {}, None, None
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


class Log:
    """A conversation so far, and its latest run."""

    def __init__(self, events: Iterable[e.Recorded] = ()) -> None:
        self.root = State()
        self.taint = Taint()
        self.run_ids: set[str] = set()
        self.in_doubt: set[str] = set()  # tools with a write whose outcome nobody supplied
        self.started: e.RunStarted | None = None
        self.status: e.Status = "finished"
        self.events: list[e.Recorded] = []
        self.scopes: dict[str, State] = {"": self.root}
        self.waiting: dict[str, e.Asked] = {}
        self.answered = False  # since the run last paused
        for event in events:
            self.apply(event)

    def state(self, scope: str) -> State:
        return self.scopes.get(scope) or self.scopes.setdefault(scope, State())

    @property
    def pending(self) -> tuple[e.Pending, ...]:
        return tuple(asked.pending for asked in self.waiting.values())

    def apply(self, event: e.Recorded) -> e.Recorded:
        """Take in an event, and return it with what the journal leaves out put back."""
        state = self.state(event.scope)
        match event:
            case e.ModelReplied():
                state._replied(event)
                for outer in self._outwards(event.scope):
                    outer.steps += 1
                    outer.usage += event.usage
            case e.ToolStarted() | e.StepStarted():
                if isinstance(event, e.ToolStarted) and event.arguments is UNSET:
                    event = replace(event, arguments=state.open[event.call_id].arguments)
                attempt = self._settle(state, event.call_id)
                attempt.started = event
            case e.ToolFinished(result=result):
                attempt = state.attempt(result.call_id)
                if attempt.write_in_doubt and attempt.answer and attempt.answer.decision == "deny":
                    self.in_doubt.add(result.name)
                self._settle(state, result.call_id).finished = event
                self.taint.take_result(result, getattr(attempt.started, "arguments", None))
                state._add_results()
            case e.StepFinished():
                self._settle(state, event.call_id).finished = event
            case e.Prompted():
                state.prompted = event
                state.messages += event.messages
                for message in event.messages:
                    if isinstance(message, Assistant):
                        state.call_ids.update(call.id for call in message.calls)
                    self.taint.take_message(message, by_user=not event.scope)
            case e.RunStarted():
                self._begin(event)
            case e.RunFinished() if event.output is UNSET and state.answer:
                event = replace(event, output=state.answer.message.text)
            case e.AnswerRejected():
                state._rejected(event)
            case e.HandedOff():
                state.agent = event.to
            case e.Tainted():
                self.taint.source = self.taint.source or event.source
            case e.Charged():
                if "" in state.attempts:  # the budget that the run waited for has come
                    self._settle(state, "")
                for outer in self._outwards(event.scope):
                    outer.usd += event.usd
            case e.Asked():
                self._settle(state, event.call_id).pending = event.pending
                self.waiting[event.pending.id] = event
            case e.Answered():
                self._answer(event)
            case e.RunPaused():
                self.answered = False
            case e.RunCancelled():
                self.waiting.clear()
        if self.status != "cancelled":
            self.status = e.STATUS_AFTER.get(type(event), self.status)
        self.events.append(event)
        return event

    def _outwards(self, scope: str) -> Iterator[State]:
        while scope:
            yield self.state(scope)
            scope = scope.rpartition("/")[0]
        yield self.root

    def _settle(self, state: State, call_id: str) -> Attempt:
        """Use up the call's request and its answer, so that an approval serves only once."""
        attempt = state.attempt(call_id)
        if attempt.pending:
            self.waiting.pop(attempt.pending.id, None)
            attempt.pending = attempt.answer = None
        return attempt

    def _answer(self, event: e.Answered) -> None:
        if not (asked := self.waiting.pop(event.pending_id, None)):
            return
        self.answered = True
        attempt, pending = self.state(asked.scope).attempt(asked.call_id), asked.pending
        attempt.answer = event
        if event.decision == "approve" and pending.kind == "approval":
            attempt.edited = event.value
            self.in_doubt.discard(pending.tool or "")
        elif event.decision == "approve" and pending.kind == "budget":
            self.state(pending.arguments["scope"]).allowances += 1

    def _begin(self, event: e.RunStarted) -> None:
        for state in self.scopes.values():
            doubts = [one.started for one in state.attempts.values() if one.write_in_doubt]
            self.in_doubt.update(started.name for started in doubts if started)
        self.root._end_run(self.status == "finished")
        self.run_ids.add(event.run)
        self.started, self.status, self.answered = event, "running", False
        self.events, self.scopes, self.waiting = [], {"": self.root}, {}
