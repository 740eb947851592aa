"""A run's events as spans on a time line."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from journeyman import events as e
from journeyman.log import join
from journeyman.messages import Json
from journeyman.run import Run, cost_of
from journeyman.timeline import told, total

_HEADINGS = {"call": "Arguments", "waits": "Reason"}


@dataclass(eq=False)
class Span:
    kind: str
    name: str
    around: "list[Span]"  # the outermost first
    start: float
    end: float | None = None  # None while it is open
    details: Json = field(default_factory=dict)
    inside: "list[Span]" = field(default_factory=list)
    tokens: int = 0
    usd: float | None = 0.0
    failed: bool = False


def spans(run: Run[Any]) -> list[Span]:
    """In the order in which they began, each followed by those inside it."""
    by_key, briefs = {"": Span("run", "", [], 0)}, dict[str, Json]()
    for event in run.events:
        if isinstance(event, e.Briefed):
            briefs[event.scope] = event.brief
        if not (line := told(event)):
            continue
        (word, about, value), scope = line, event.scope
        while scope not in by_key:
            scope = scope.rpartition("/")[0]
        kind, name, key = _identity(event) or ("note", f"{word.capitalize()} {about}", None)
        if not (span := key and by_key.get(key)):
            span = Span(kind, name, [*by_key[scope].around, by_key[scope]], event.time)
            by_key[scope].inside.append(span)
            by_key.setdefault(key or "", span)
        span.end = None if word in ("call", "step", "waits") else event.time
        span.failed, span.details[_HEADINGS.get(word, word.capitalize())] = word == "error", value
        if isinstance(event, e.ModelReplied):
            _add_reply(span, event, briefs.get(event.scope, {}))
        elif isinstance(event, e.Asked):
            span.details["Arguments"] = event.pending.arguments
        elif isinstance(event, e.Answered):
            span.details["Answer"] = f"{event.decision}, by {event.by}"
    return list(_within(by_key[""]))


def _identity(event: e.Recorded) -> tuple[str, str, str | None] | None:
    """A span's kind and name, and the key that its start and its end share."""
    match event:
        case e.ModelReplied():
            return "model", event.model, None
        case e.ToolStarted():
            return "tool", event.name, join(event.scope, event.call_id)
        case e.ToolFinished(result=result):
            return "tool", result.name, join(event.scope, result.call_id)
        case e.StepStarted() | e.StepFinished():
            return "step", event.call_id.partition("#")[0], join(event.scope, event.call_id)
        case e.Asked(pending=pending):
            name = f"{pending.kind.replace('_', ' ').capitalize()}: {pending.tool or 'money'}"
            return "wait", name, pending.id
        case e.Answered():
            return "wait", "Answer", event.pending_id
    return None


def _add_reply(span: Span, event: e.ModelReplied, brief: Json) -> None:
    span.start, span.failed, usd = event.time - event.seconds, event.stop != "end", cost_of(event)
    span.details |= {
        "Calls": [{call.name: call.arguments} for call in event.message.calls],
        "Reasoning": event.message.reasoning,
        "Instructions": brief.get("instructions"),
        "Tools": ", ".join(tool["name"] for tool in brief.get("tools", ())),
        "Usage": msgspec.to_builtins(event.usage),
    }
    for one in (span, *span.around):
        one.tokens, one.usd = one.tokens + event.usage.tokens, total([one.usd, usd])


def _within(parent: Span) -> Iterator[Span]:
    for span in parent.inside:
        below = list(_within(span))
        if span.name == "parallel" and below and all(one.end for one in below):
            span.end = max(one.end or 0 for one in below)  # it records no end of its own
        yield from (span, *below)
