"""Asks for calls in the tagged JSON format on which small models are trained."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeAlias
from uuid import uuid4

from journeyman.errors import UsageError
from journeyman.messages import Call, Json, User
from journeyman.model import ModelCall, Reply, parse_call
from journeyman.models.schemas import Explained, inlined
from journeyman.models.small.history import quoted
from journeyman.schema import checker
from journeyman.toolkit import ToolSpec

Ask: TypeAlias = Callable[[ModelCall], Awaitable[Reply]]
Grammar: TypeAlias = Callable[[Sequence[ToolSpec], bool], str]

OPENING, CLOSING = "<tool_call>", "</tool_call>"
MOST_CALLS = 8  # in one reply, so that a model that repeats itself comes to an end

# The tools must stand between the rules and the format. With them last, the model never declines.
_RULES = """\
You are an expert in calling functions. You are given a question and a set of functions.
Based on the question, make one or more function/tool calls to achieve its purpose.
If none of the functions fits, point that out and refuse to answer.
If the question lacks the parameters that the function requires, point that out too.

You have access to these tools:
<tools>{tools}</tools>

The output MUST strictly follow the format below, and NO other text MUST be included.
Make sure that each parameter has the correct type. If no function call is needed, make the tool \
calls an empty list '[]'.
<tool_call>[
{{"name": "func_name1", "arguments": {{"argument1": "value1", "argument2": "value2"}}}},
... (more tool calls as required)
]</tool_call>"""


class CutShort(Exception):
    """The model was stopped, so that nothing can be made of what it wrote."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


async def pick(
    ask: Ask,
    grammar: Grammar | None,
    call: ModelCall,
    tools: Sequence[ToolSpec],
    question: str,
    *,
    required: bool = False,
) -> list[Call]:
    """The calls that the model makes, each of which fits its schema.

    A server that takes no grammar is asked freely first, since a JSON schema cannot express the
    trained format or a refusal.
    """
    rules = _RULES.format(tools=quoted([_described(tool) for tool in tools]))
    extra = {**(call.settings.extra_body or {})}
    extra |= {"grammar": grammar(tools, required)} if grammar else {}
    asking = replace(
        call,
        instructions=f"{call.instructions}\n\n{rules}".lstrip(),
        messages=[User(question)],
        output=None if grammar or not required else _listing(tools),
        listener=None,
        settings=replace(call.settings, stop=None, reasoning=None, extra_body=extra or None),
    )
    reply = await ask(asking)
    if reply.stop != "end":
        raise CutShort(reply)
    calls = _read(reply.message.text)
    valid = [one for one in calls if is_valid(one, tools)]
    # Asked again, it must call something, so it is offered no write that it did not name.
    named = [one for one in tools if one.reads or f'"{one.name}"' in reply.message.text]
    if named and len(valid) < len(calls) and not (grammar or required):
        return await pick(ask, grammar, call, named, question, required=True)
    return valid


def _described(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}


def _listing(tools: Sequence[ToolSpec]) -> Json:
    def one(tool: ToolSpec) -> Json:
        properties = {"name": {"const": tool.name}, "arguments": closed(inlined(tool.schema))}
        return closed({"type": "object", "properties": properties, "required": list(properties)})

    items = {"anyOf": [one(tool) for tool in tools]}
    return Explained(type="array", items=items, minItems=1, maxItems=MOST_CALLS)


def call_id(prefix: str = "call_") -> str:
    return prefix + uuid4().hex[:12]


def closed(schema: Json) -> Json:
    return {"additionalProperties": False, **schema} if "properties" in schema else schema


def _read(text: str) -> list[Call]:
    listed = text.strip().removeprefix(OPENING).partition(CLOSING)[0].strip()
    if not listed.startswith(("[", "{")):
        return [Call("", "", malformed=text)] if OPENING in text else []
    try:
        items = json.loads(listed)
        return [
            parse_call(call_id(), item["name"], item["arguments"])
            for item in (items if isinstance(items, list) else [items])
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        return [Call("", "", malformed=text)]


def is_valid(call: Call, tools: Sequence[ToolSpec]) -> bool:
    schemas = [tool.schema for tool in tools if tool.name == call.name]
    if call.malformed is not None or not schemas:
        return False
    try:
        checker(closed(schemas[0]))(call.arguments)
    except UsageError:
        raise
    except ValueError:
        return False
    return True
