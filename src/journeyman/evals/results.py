"""What one attempt at a case came to."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from journeyman import events as e
from journeyman.evals.checks import CALL, as_text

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
        value: object
        match event:
            case e.Prompted(messages=messages):
                kind, name, value = "prompt", "", messages[-1].text
            case e.RunStarted(arguments=dict(arguments)):
                kind, name, value = "prompt", event.name, arguments
            case e.ModelReplied(message=message) if message.text:
                kind, name, value = "reply", "", message.text
            case e.ToolStarted():
                kind, name, value = "call", event.name, event.arguments
            case e.ToolFinished(result=result):
                kind, name, value = "error" if result.error else "result", result.name, result.text
            case e.ScratchpadSaved(value=call) if event.name == CALL and call["skipped"]:
                kind, name, value = "skipped", call["name"], call["arguments"]
            case e.StepStarted():
                kind, name, value = "step", event.call_id, ""
            case e.StepFinished() if value := event.error or event.result:
                kind, name = "error" if event.error else "result", event.call_id
            case e.Asked(pending=pending):
                kind, name, value = "waits", "", pending.reason
            case e.Answered():
                kind, name, value = event.decision, "", event.value or ""
            case e.AnswerRejected(reason=reason) | e.RunFailed(message=reason):
                kind, name, value = "error", getattr(event, "error", ""), reason
            case _:
                continue
        text = as_text(value)
        cut = f"… ({len(text):,} characters)" if text[TRACE_CHARS:] else ""
        yield Entry(
            event.scope.count("/") + bool(event.scope), kind, name, text[:TRACE_CHARS] + cut
        )
