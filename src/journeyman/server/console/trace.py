"""A run's events as spans on a time line."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from journeyman import events as e
from journeyman.log import join
from journeyman.messages import Json
from journeyman.run import Run, cost_of


@dataclass
class Span:
    kind: str
    name: str
    path: str
    start: float
    end: float | None = None  # None while it is open
    details: Json = field(default_factory=dict)
    tokens: int = 0
    usd: float | None = 0.0
    failed: bool = False
    depth: int = 0


def spans(run: Run[Any]) -> list[Span]:
    """In the order in which they began, each followed by those inside it."""
    found: list[Span] = []
    by_key: dict[str, Span] = {}
    briefs: dict[str, Json] = {}

    def begin(kind: str, name: str, event: e.Recorded, key: str = "", **details: Any) -> Span:
        span = Span(kind, name, event.scope, event.time, None if key else event.time, details)
        found.append(by_key.setdefault(join(event.scope, key), span) if key else span)
        if found[-1] is not span:  # it was taken up again on a resume
            return found.pop()
        return span

    for event in run.events:
        match event:
            case e.Prompted():
                begin("note", "Prompt", event, Prompt=event.messages[-1].text)
            case e.Briefed():
                briefs[event.scope] = event.brief
            case e.ModelReplied(message=message):
                brief = briefs.get(event.scope, {})
                span = begin("model", event.model, event)
                span.start, span.failed = event.time - event.seconds, event.stop != "end"
                span.details = {
                    "Reply": message.text,
                    "Calls": [{call.name: call.arguments} for call in message.calls],
                    "Reasoning": message.reasoning,
                    "Instructions": brief.get("instructions"),
                    "Tools": ", ".join(tool["name"] for tool in brief.get("tools", ())),
                    "Usage": msgspec.to_builtins(event.usage),
                }
                path, usd = event.scope, cost_of(event)
                around = [by_key[at] for at in _outwards(path) if at in by_key]
                for one in (span, *around):
                    one.tokens += event.usage.tokens
                    one.usd = None if usd is None or one.usd is None else one.usd + usd
            case e.ToolStarted():
                begin("tool", event.name, event, event.call_id, Arguments=event.arguments)
            case e.StepStarted():
                begin("step", event.name, event, event.call_id)
            case e.ToolFinished(result=result):
                span = begin("tool", result.name, event, result.call_id)
                span.end, span.failed, span.details["Result"] = (
                    event.time,
                    result.error,
                    result.text,
                )
            case e.StepFinished():
                span = begin("step", event.call_id, event, event.call_id)
                span.end, span.failed = event.time, bool(event.error)
                span.details["Result"] = event.error or event.result
            case e.Asked(pending=pending):
                name = f"{pending.kind.replace('_', ' ').capitalize()}: {pending.tool or 'money'}"
                span = begin(
                    "wait", name, event, Reason=pending.reason, Arguments=pending.arguments
                )
                span.end, by_key[pending.id] = None, span
            case e.Answered() if event.pending_id in by_key:
                span = by_key[event.pending_id]
                span.end = event.time
                span.details |= {"Answer": f"{event.decision}, by {event.by}", "With": event.value}
            case e.AnswerRejected():
                begin("note", "Answer rejected", event, Reason=event.reason).failed = True
            case e.Reminded():
                begin("note", "Reminder", event, Text=event.text)
            case e.Compacted() if event.summary:
                begin("note", "Summary", event, Notes=event.summary)
            case e.HandedOff():
                begin("note", f"Handed to {event.to}", event)
    return _nested(found, by_key)


def _outwards(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:size]) for size in range(len(parts), 0, -1)]


def _nested(found: list[Span], by_key: dict[str, Span]) -> list[Span]:
    inside: dict[int, list[Span]] = {}
    for span in found:
        parent = next((by_key[at] for at in _outwards(span.path) if at in by_key), None)
        inside.setdefault(id(parent), []).append(span)

    def walk(parent: Span | None, depth: int) -> list[Span]:
        rows = []
        for span in inside.get(id(parent), ()):
            span.depth, below = depth, walk(span, depth + 1)
            if span.name == "parallel" and below and all(one.end for one in below):
                span.end = max(one.end or 0 for one in below)  # it records no end of its own
            rows += [span, *below]
        return rows

    return walk(None, 0)
