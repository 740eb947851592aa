"""What a log of events adds up to. Nothing here waits, or touches the world."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import UNSET
from msgspec.structs import replace

from journeyman import events as e
from journeyman.messages import Json
from journeyman.state import Attempt, State
from journeyman.taint import Taint


def join(scope: str, key: str) -> str:
    return f"{scope}/{key}" if scope else key


class Log:
    """A conversation so far, and its latest run."""

    def __init__(self, events: Iterable[e.Recorded] = ()) -> None:
        self.root = State()
        self.taint = Taint()
        self.scratchpads: dict[str, Json] = {}
        self.briefs: dict[str, Json] = {}
        self.run_ids: set[str] = set()
        self.in_doubt: set[str] = set()  # tools with a write whose outcome nobody supplied
        self.started: e.RunStarted | None = None
        self.status: e.Status = "finished"
        self.events: list[e.Recorded] = []
        self.scopes = defaultdict(State, {"": self.root})
        self.waiting: dict[str, e.Asked] = {}
        self.answered = False  # since the run last paused
        for event in events:
            self.apply(event)

    def state(self, scope: str) -> State:
        return self.scopes[scope]

    @property
    def payer(self) -> str | None:
        return (self.started.payer or self.started.user) if self.started else None

    @property
    def pending(self) -> tuple[e.Pending, ...]:
        return tuple(asked.pending for asked in self.waiting.values())

    def apply(self, event: e.Recorded) -> e.Recorded:
        """Take in an event, and return it with what the journal leaves out put back."""
        state = self.scopes[event.scope]
        match event:
            case e.ModelReplied():
                state.on_replied(event)
                for outer in self._outwards(event.scope):
                    outer.steps += 1
                    outer.usage += event.usage
            case e.ToolStarted() | e.StepStarted():
                if isinstance(event, e.ToolStarted) and event.arguments is UNSET:
                    event = replace(event, arguments=state.open[event.call_id].arguments)
                attempt = self._settle(state, event.call_id)
                attempt.started = event
                if event.effect == "write" and event.scope:
                    for outer in list(self._outwards(event.scope))[:-1]:
                        outer.wrote.add(event.name)
            case e.ToolFinished(result=result):
                attempt = state.attempt(result.call_id)
                if attempt.write_in_doubt and attempt.answer and attempt.answer.decision == "deny":
                    self.in_doubt.add(result.name)
                if result.error and (inner := self.scopes.get(join(event.scope, result.call_id))):
                    self.in_doubt |= inner.wrote  # the model is likely to try the whole again
                self._settle(state, result.call_id).finished = event
                arguments = getattr(attempt.started, "arguments", None)
                self.taint.take_result(result, arguments, event.links)
                state.unended.discard(result.call_id)
                if not state.unended:
                    state.add_results()
            case e.StepFinished():
                self._settle(state, event.call_id).finished = event
            case e.Briefed():
                event = replace(event, brief=self.briefs.setdefault(event.digest, event.brief))
            case e.Prompted():
                state.on_prompted(event)
                for message in event.messages:
                    self.taint.take_message(message, by_user=not event.scope)
            case e.RunStarted():
                self._begin(event)
            case e.RunFinished() if event.output is UNSET and state.answer:
                event = replace(event, output=state.answer.message.text)
            case e.AnswerRejected():
                state.on_rejected(event)
            case e.Reminded():
                state.on_reminded(event)
            case e.Compacted():
                state.on_compacted(event)
            case e.ScratchpadSaved():
                self.scratchpads[event.name] = event.value
            case e.TaskChanged():
                self.in_doubt.update(event.wrote)
            case e.HandedOff():
                state.agent = event.to
            case e.Tainted():
                self.taint.source = self.taint.source or event.source
            case e.Charged():
                for outer in self._outwards(event.scope):
                    if event.usd > 0 and outer.budget.pending:  # the money has come
                        self._settle(outer, "")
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
            self.state(asked.scope).allowances += 1

    def _begin(self, event: e.RunStarted) -> None:
        for state in self.scopes.values():
            doubts = [one.started for one in state.attempts.values() if one.write_in_doubt]
            self.in_doubt.update(started.name for started in doubts if started)
        self.root.end_run(self.status == "finished")
        self.run_ids.add(event.run)
        self.started, self.status, self.answered = event, "running", False
        self.events, self.scopes, self.waiting = [], defaultdict(State, {"": self.root}), {}
