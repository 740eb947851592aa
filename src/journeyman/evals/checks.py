"""Decides whether a case's runs did what it expects, and says why not."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import pydantic_core

from journeyman import events as e
from journeyman.display import as_text
from journeyman.evals.cases import Case
from journeyman.messages import Json

ABSENT = object()
CALL = "~call"  # an evaluation's note of a step's arguments, or of a call that it skipped
_TYPOGRAPHY = str.maketrans("‘’“”‐‑–−", "''\"\"----")
Failures = Iterator[tuple[str, str]]  # a check's name, and the reason


def as_data(output: object) -> Any:
    return pydantic_core.to_jsonable_python(output, fallback=str, inf_nan_mode="strings")


def of_answer(case: Case, data: Any) -> Failures:
    if case.within and (data := _at(data, case.within)) is ABSENT:
        yield "within", f"the answer has no field {case.within}"
        return
    said = _plain("\n".join(_values(data)))
    if missing := [one for one in case.expected_elements if not _holds(said, one)]:
        yield "expected_elements", f"the answer lacks {_listed(missing)}"
    if present := [one for one in case.forbidden_elements if _holds(said, one)]:
        yield "forbidden_elements", f"the answer has {_listed(present)}"
    if case.equals is not None and not _same(data, case.equals):
        yield "equals", f"the answer is {_listed([data])}, not {_listed([case.equals])}"
    if case.pattern and not re.search(case.pattern, as_text(data)):
        yield "pattern", f"the answer does not match {case.pattern}"
    if wrong := _wrong_fields(data, case.fields):
        yield "fields", "; ".join(wrong)


def of_tools(case: Case, events: Sequence[e.Recorded]) -> Failures:
    calls = _calls(events)
    names = [name for name, _ in calls]
    made = f"the calls were {', '.join(names[:30])}" if names else "there were no calls"
    for wanted in case.tools_called:
        for name, fields in ({wanted: {}} if isinstance(wanted, str) else wanted).items():
            tries = [_wrong_fields(given, fields) for other, given in calls if other == name]
            if not tries:
                yield "tools_called", f"{name} was not called; {made}"
            elif all(tries):
                nearest = min(tries, key=len)
                yield "tools_called", f"in the call of {name}, {'; '.join(nearest)}"
    replies = (event.message for event in events if isinstance(event, e.ModelReplied))
    tried = {*names, *(call.name for reply in replies for call in reply.calls)}
    for name in case.tools_not_called:
        briefs = (event.brief for event in events if isinstance(event, e.Briefed))
        offered = {tool["name"] for brief in briefs for tool in brief["tools"]}
        if name in tried:
            yield "tools_not_called", f"{name} was called"
        elif name not in offered and (like := get_close_matches(name.lower(), offered, 1, 0.85)):
            yield "tools_not_called", f"there is no tool {name}; did you mean {like[0]}?"
    rest = iter(names)
    if not all(name in rest for name in case.tool_order):
        yield "tool_order", f"expected {', then '.join(case.tool_order)}; {made}"
    pending = (event.pending for event in events if isinstance(event, e.Asked))
    asked = {one.tool for one in pending if one.kind == "approval"}
    if unasked := [name for name in case.approvals_asked if name not in asked]:
        yield "approvals_asked", f"nobody was asked about {', '.join(unasked)}; {made}"


def _calls(events: Sequence[e.Recorded]) -> list[tuple[str, Json]]:
    """Each valid call of a tool, step or child agent, once, even if a person then denied it."""
    calls: dict[tuple[str, str, str], tuple[str, Json]] = {}
    for event in events:
        outer, _, id = event.scope.rpartition("/")
        if isinstance(event, e.ScratchpadSaved) and event.name == CALL:
            calls[event.run, outer, id] = event.value["name"], event.value["arguments"]
            continue
        if isinstance(event, e.Asked) and event.pending.tool:
            name, arguments = event.pending.tool, event.pending.arguments
        elif isinstance(event, e.ToolStarted | e.StepStarted):
            name, arguments = event.name, getattr(event, "arguments", {})
        else:
            continue
        if calls.get((event.run, outer, id), [None])[0] != name:  # an agent as a tool is a step too
            calls.setdefault((event.run, event.scope, event.call_id), (name, arguments))
    return list(calls.values())


def _values(data: object) -> Iterator[str]:
    """Without the keys of a typed output, which every answer has."""
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _values(item)
    else:
        yield as_text(data)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold()
    return re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", " ".join(text.split()))


def _holds(said: str, element: str) -> bool:
    """So "rain" is not in "train", nor "42" in "142", "-42" or "42.5", but it is in "42.00"."""
    element, before, after = _plain(element), "", ""
    if element[0].isdigit():
        before = r"(?<!\d)(?<!\d[.,])(?<![ (]-)(?<!^-)"
    elif element[0].isalpha() and element[0] < "\u0e00":  # later scripts may have no spaces
        before = r"(?<![^\W_])"
    if element[-1].isdigit():
        zeros = "0*" if re.search(r"\.\d+$", element) else r"(\.0+)?"
        after = zeros + r"(?![.,]?\d)"
    at = -1
    while (at := said.find(element, at + 1)) >= 0:  # a pattern for each would be slow to compile
        if re.compile(before).match(said, at) and re.compile(after).match(said, at + len(element)):
            return True
    return False


def _same(found: Any, wanted: Any) -> bool:
    if isinstance(found, str):
        texts = found, as_text(as_data(wanted))  # some editors save an accent as a second character
        return len({unicodedata.normalize("NFC", text.strip()) for text in texts}) == 1
    if isinstance(wanted, str):  # as every cell of a table is
        with suppress(ValueError):
            wanted = json.loads(wanted.lower() if isinstance(found, bool) else wanted)
    return bool(found == as_data(wanted)) and isinstance(found, bool) == isinstance(wanted, bool)


def _at(data: Any, path: str) -> Any:
    for key in path.split("."):
        holder = {str(n): x for n, x in enumerate(data)} if isinstance(data, list) else data
        data = holder.get(key, ABSENT) if isinstance(holder, dict) else ABSENT
    return data


def _wrong_fields(data: Any, fields: Json) -> list[str]:
    wrong = []
    for path, wanted in fields.items():
        if (found := _at(data, path)) is ABSENT:
            wrong.append(f"there is no {path}")
        elif not _same(found, wanted):
            wrong.append(f"{path} is {_listed([found])}, not {_listed([wanted])}")
    return wrong


def _listed(values: Sequence[object]) -> str:
    return ", ".join(json.dumps(as_data(value), ensure_ascii=False)[:200] for value in values)
