"""What one attempt at a case came to."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from journeyman import events as e
from journeyman.display import as_text
from journeyman.evals.checks import CALL
from journeyman.timeline import told

TRACE_CHARS = 4000


class Entry(NamedTuple):
    """A line of a trace. `depth` counts the tools, steps and agents around it."""

    depth: int
    kind: str
    name: str
    text: str


class Result(Struct, frozen=True, kw_only=True):
    """One agent's one attempt at one case.

    Attributes:
        failures: The reason for each check that failed, by the check's name. "run" is there if
            the run failed or waits, and "outage" if a model could not be asked.
        not_executed: The tools and steps that gave "Done." without running.
    """

    agent: str
    case: str
    attempt: int
    passed: bool
    failures: dict[str, str]
    output: Any
    seconds: float
    tokens: int
    usd: float | None
    not_executed: list[str]
    trace: list[Entry]


def trace(events: Sequence[e.Recorded]) -> Iterator[Entry]:
    for event in events:
        line = told(event)
        if isinstance(event, e.ScratchpadSaved) and event.name == CALL and event.value["skipped"]:
            line = "skipped", event.value["name"], event.value["arguments"]
        if not line or (isinstance(event, e.ModelReplied | e.StepFinished) and not line[2]):
            continue
        kind, name, value = line
        text = as_text(value)
        cut = f"… ({len(text):,} characters)" if text[TRACE_CHARS:] else ""
        yield Entry(
            event.scope.count("/") + bool(event.scope), kind, name, text[:TRACE_CHARS] + cut
        )
