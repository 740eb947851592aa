"""Grammars, in llguidance's notation, under which a model can write only what is valid."""

import json
from collections.abc import Sequence

from journeyman.messages import Json
from journeyman.models.small.picking import CLOSING, MOST_CALLS, OPENING, closed
from journeyman.toolkit import ToolSpec

# Given free whitespace, a small model pads without end. Without `lenient`, one keyword that
# llguidance lacks, such as uniqueItems, would switch off the whole grammar.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_OPTIONS = {"x-guidance": {**_STYLE, "lenient": True, "coerce_one_of": True}}


def value_grammar(schema: Json) -> str:
    return _grammar(f"start: {_fitting(schema)}")


def calls_grammar(tools: Sequence[ToolSpec], required: bool) -> str:
    """A tagged JSON list of calls or, unless one is required, the first letters of a sentence."""
    no_calls = "" if required else f' | "{OPENING}[]{CLOSING}" | /[^<\\s][^<]{{0,15}}/'
    rules = [
        f'start: "{OPENING}[" call (", " call){{0,{MOST_CALLS - 1}}} "]{CLOSING}"{no_calls}',
        "call: " + " | ".join(f"call_{n}" for n in range(len(tools))),
    ]
    for n, tool in enumerate(tools):
        head = json.dumps(f'{{"name": {json.dumps(tool.name)}, "arguments": ')
        rules.append(f'call_{n}: {head} arguments_{n} "}}"')
        rules.append(f"arguments_{n}: {_fitting(tool.schema)}")
    return _grammar(*rules)


def _fitting(schema: Json) -> str:
    return f"%json {json.dumps(closed(schema) | _OPTIONS)}"


def _grammar(*rules: str) -> str:
    return "\n".join(["%llguidance {}", *rules])
