"""Compares two runs by what the agent's own logic decided in them."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from journeyman import events as e
from journeyman.replay.fixture import as_yaml
from journeyman.replay.recording import numbered, plain

Facts = dict[tuple[str, str], Any]  # by scope and name
_END = "", "the end"
_STANDS_IN = re.compile(r"~(summary|reminder)\d")


def first_difference(recorded: Sequence[e.Recorded], now: Sequence[e.Recorded]) -> str | None:
    old, new = _facts(recorded), _facts(now)
    changed = [key for key in new if key not in old or old[key] != new[key]]
    missing = [key for key in old if key not in new]
    if not (changed or missing):
        return None
    key = (changed or missing)[0]
    if key in old:  # something that no longer happens may be the cause
        earlier = set(list(old)[: list(old).index(key)])
        causes = (one for one in missing if one in earlier and (key == _END or one[0] == key[0]))
        key = next(causes, key)
    before, after = (
        as_yaml(facts[key]).splitlines() if key in facts else ["(does not happen)"]
        for facts in (old, new)
    )
    lines = list(difflib.unified_diff(before, after, "recorded", "now", lineterm=""))
    shown = [line[:2000] for line in lines[:80] if not line.startswith("@@")]
    return "\n".join([f"{key[1]}{key[0] and f', in {key[0]}'}:", *shown])


def _facts(events: Sequence[e.Recorded]) -> Facts:
    """Their names do not depend on timing, so parallel work may end in any order."""
    facts: Facts = {}
    steps: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for number, brief, event in numbered(events):
        found: dict[str, Any] = {}
        match event:
            case e.Prompted():
                found["the prompt"] = event.messages
            case e.ModelReplied(message=message):
                for part in (
                    ("instructions", "tools", "output", "settings", "messages") if brief else ()
                ):
                    found[f"the {part} for reply {number}"] = brief[part]
                calls = [{call.name: call.arguments} for call in message.calls]
                found[f"reply {number}"] = {"text": message.text, "calls": calls}
            case e.AnswerRejected():
                found[f"the rejection of reply {number - 1}"] = event.reason
            case e.ToolStarted():
                call = {"arguments": event.arguments, "effect": event.effect}
                found[f"the call of {event.name} ({event.call_id})"] = call
            case e.ToolFinished(result=result):
                text = result.text.removeprefix("Error: ")  # which a denial has only on the spot
                found[f"the result of {result.name} ({result.call_id})"] = text
            case e.StepStarted():
                order = steps[event.scope]
                found[f"the step {event.call_id}"] = {
                    "position": order.setdefault(event.call_id, len(order) + 1),
                    "hash of arguments": event.digest,
                    "effect": event.effect,
                }
            case e.StepFinished():
                found[f"the result of {event.call_id}"] = "failed" if event.error else event.result
            case e.Asked(pending=pending) if pending.kind == "approval":
                found[f"the approval of {pending.tool} ({event.call_id})"] = pending.arguments
        if not _STANDS_IN.search(event.scope):
            facts |= {(plain(event.scope), name): value for name, value in found.items()}
    match events[-1]:
        case e.RunFinished(output=output):
            facts[_END] = {"output": output}
        case e.RunFailed(error=error, message=reason):
            facts[_END] = {"failed": error, "message": reason}
        case _:
            facts[_END] = "paused"
    return facts
