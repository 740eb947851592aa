"""A run, as its caller sees it."""

from collections.abc import Callable
from typing import Any, Generic

from msgspec.structs import replace
from typing_extensions import TypeVar

from journeyman import prices
from journeyman.errors import NotFinished
from journeyman.events import ModelReplied, RunCancelled, RunFailed, RunFinished, Status
from journeyman.log import Log
from journeyman.messages import User

Output_co = TypeVar("Output_co", covariant=True, default=str)


class Run(Generic[Output_co]):
    """One turn of a conversation, or one execution of a workflow, as it stood when this was made.

    Attributes:
        pending: What a paused run waits for.
        usage: Tokens and requests, child agents included.
        events: All that the journal holds about the run.
        messages: The conversation so far, fit to pass as another run's `history`.
    """

    def __init__(
        self, log: Log, status: Status | None = None, read: Callable[[Any], Any] | None = None
    ) -> None:
        assert log.started
        self.id, self.name, self.user = log.started.run, log.started.name, log.started.user
        self.conversation, self.metadata = log.started.conversation, log.started.metadata
        self.status: Status = status or log.status
        self.pending = log.pending
        self.usage = log.root.usage
        self.events = list(log.events)
        self.messages = list(log.root.messages)
        if log.taint.source:  # it may have come by a child agent, or been summarised away
            prompts = (n for n, message in enumerate(self.messages) if isinstance(message, User))
            if (first := next(prompts, None)) is not None:
                self.messages[first] = replace(self.messages[first], untrusted=True)
        last = self.events[-1]
        if isinstance(last, RunFinished):
            self._output: Output_co = read(last.output) if read else last.output

    @property
    def output(self) -> Output_co:
        """The answer. Raises `NotFinished` unless the run has finished."""
        if self.status == "finished":
            return self._output
        why = self.error or " ".join(f"[{one.id}] {one.reason}" for one in self.pending)
        raise NotFinished(f"Run {self.id} is {self.status}, so it has no output. {why}".strip()).of(
            self
        )

    @property
    def error(self) -> str | None:
        """Why the run failed or was cancelled."""
        for event in reversed(self.events) if self.status in ("failed", "cancelled") else ():
            if isinstance(event, RunFailed | RunCancelled):
                return event.message if isinstance(event, RunFailed) else event.reason
        return None

    @property
    def cost(self) -> float | None:
        """Dollars for all replies, or `None` if a model's price is not known."""
        costs = [cost_of(event) for event in self.events if isinstance(event, ModelReplied)]
        return None if None in costs else sum(filter(None, costs))

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}>"


def cost_of(reply: ModelReplied) -> float | None:
    return prices.cost(reply.model, reply.usage) if reply.usd is None else reply.usd
