"""Runs as the command, the console, the API and evaluations show them."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any

import msgspec

from journeyman import events as e
from journeyman.journal import Journal
from journeyman.log import Log
from journeyman.messages import Json
from journeyman.run import Run
from journeyman.store import RunInfo


def told(event: e.Event) -> tuple[str, str, Any] | None:
    """An event's kind in a word, whom or what it is about, and its text or data."""
    match event:
        case e.Prompted():
            return "prompt", "", event.messages[-1].text
        case e.RunStarted(arguments=dict()):
            return "prompt", event.name, event.arguments
        case e.ModelReplied():
            return "reply", "", event.message.text
        case e.ToolStarted():
            return "call", event.name, event.arguments
        case e.ToolFinished(result=result):
            return "error" if result.error else "result", result.name, result.text
        case e.StepStarted():
            return "step", event.call_id, ""
        case e.StepFinished():
            return "error" if event.error else "result", event.call_id, event.error or event.result
        case e.Asked():
            return "waits", "", event.pending.reason
        case e.Answered():
            return event.decision, "", event.value or ""
        case e.AnswerRejected(reason=reason) | e.RunFailed(message=reason):
            return "error", getattr(event, "error", ""), reason
        case e.RunCancelled():
            return "cancelled", f"by {event.by}", event.reason
        case e.Reminded():
            return "reminder", event.source, event.text
        case e.Compacted():
            return "shortened", "", event.summary
        case e.HandedOff():
            return "handoff", f"to {event.to}", ""
        case e.Tainted():
            return "untrusted", "", event.source
        case e.Planned():
            return "plan", "", "; ".join(f"{task.name}: {task.goal}" for task in event.tasks)
        case e.TaskChanged():
            return "task", f"{event.name} {event.status}", event.detail
        case e.ScratchpadSaved() if not event.name.startswith("~"):
            return "saved", event.name, event.value
    return None


def task_of(events: Sequence[e.Recorded]) -> Any:
    """The prompt, or a workflow's arguments."""
    return next((line[2] for line in map(told, events[:2]) if line), "")


def summary(run: Run[Any]) -> Json:
    """What the API and the command's --json both say of a run."""
    names = "id", "name", "status", "conversation", "user", "error"
    return {name: getattr(run, name) for name in names} | {
        "output": run.output if run.status == "finished" else None,
        "pending": [msgspec.structs.asdict(pending) for pending in run.pending],
        "usage": msgspec.structs.asdict(run.usage),
    }


def working_seconds(events: Sequence[e.Recorded]) -> float:
    """Without the time spent waiting for a person, or for a resume."""
    waited = e.RunResumed | e.Answered
    return sum(b.time - a.time for a, b in pairwise(events) if not isinstance(b, waited))


def total(costs: Iterable[float | None]) -> float | None:
    """Dollars, or `None` if any price is not known."""
    return None if None in (listed := list(costs)) else sum(filter(None, listed))


async def logs_of(
    journal: Journal,
    infos: Iterable[RunInfo],
    changed: Callable[[e.Recorded], e.Recorded] = lambda event: event,
) -> AsyncIterator[tuple[RunInfo, Log]]:
    """Each run that is not erased yet, with its log, which holds only until the next is given.

    A conversation is read once, however many of its runs are wanted.
    """
    by_log: dict[str, dict[str, RunInfo]] = {}
    for info in infos:
        by_log.setdefault(info.log, {})[info.id] = info
    for name, wanted in by_log.items():
        log = Log()
        for run_id, events in groupby(await journal.store.read(name), lambda event: event.run):
            for event in events:
                log.apply(changed(event))
            if run_id in wanted:
                yield wanted.pop(run_id), log
            if not wanted:
                break
