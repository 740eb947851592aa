"""Tools for a model whose chat template has no place for them.

A step has two parts. The first picks calls, under a grammar, in the format on which
SmolLM2 was trained. If it picks no new call, the second writes the answer. That one sees no call
markup, so it has none to imitate.
"""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeAlias
from uuid import uuid4

import msgspec

from journeyman.messages import Assistant, Call, Message, ToolResult, Usage, User
from journeyman.model import ModelCall, Reply, parse_call
from journeyman.models.local.grammar import CLOSING, OPENING, calls_grammar
from journeyman.toolkit import ToolSpec

Complete: TypeAlias = Callable[[ModelCall], Awaitable[Reply]]

_CHOOSING = """\
You are an expert at choosing functions. You get a question and a set of functions.
Make the function calls that the question needs, and no others.
If no function fits the question, say so and make no call.
If the question does not give a parameter that the function requires, say so too.

These are your tools:
<tools>{tools}</tools>

Your output MUST follow the format below, with NO other text. If no function call is needed, \
give the empty list '[]'.
<tool_call>[
{{"name": "function_name", "arguments": {{"parameter": "value"}}}},
... (more calls if needed)
]</tool_call>"""

_ANSWERING = (
    "You are a helpful assistant. Use the tools' results to answer the question in plain words. "
    "If a tool failed, say that you could not find out. Do not make up facts."
)

# A small model would sooner call the wrong tool than none, so calling none is offered as a tool.
_NO_TOOL = ToolSpec(
    "answer_directly",
    "Answer any other question or request: general knowledge, explanations, writing, small talk, "
    "or when the result is already known.",
    {"type": "object", "properties": {}},
)


async def with_prompted_tools(call: ModelCall, complete: Complete) -> Reply:
    """Answer `call` through `complete`, which needs to know only text and grammars."""
    usage = Usage()
    if call.tools and call.settings.tool_choice != "none":
        picked = await _pick(call, complete)
        calls, usage = picked.message.calls, picked.usage
        if picked.stop != "end" or (calls and call.settings.tool_choice == "required"):
            return picked
        # A small model lists the calls that it has seen, and one of them may be a payment.
        earlier, question, made = _split(call.messages)
        new = [one for one in calls if not _among(one, earlier)]
        if calls and not new and not made:  # they count only if the last message alone asks so
            alone = await _pick(replace(call, messages=question), complete)
            new, usage = [c for c in calls if _among(c, alone.message.calls)], usage + alone.usage
        if new := [one for one in new if not _among(one, made)]:
            return Reply(Assistant(calls=tuple(new)), usage)
    reply = await complete(_answering(call))
    return msgspec.structs.replace(reply, usage=usage + reply.usage)


async def _pick(call: ModelCall, complete: Complete) -> Reply:
    required = call.settings.tool_choice == "required"
    is_taken = any(tool.name == _NO_TOOL.name for tool in call.tools)
    way_out = [] if required or is_taken else [_NO_TOOL]
    reply = await complete(_choosing(call, [*call.tools, *way_out], required))
    calls: list[Call] = []
    for one in _read_calls(reply.message.text) if reply.stop == "end" else ():
        if not (way_out and one.name == _NO_TOOL.name) and not _among(one, calls):
            calls.append(one)
    return Reply(Assistant(calls=tuple(calls)), reply.usage, reply.stop)


def _choosing(call: ModelCall, tools: Sequence[ToolSpec], required: bool) -> ModelCall:
    extra = {**(call.settings.extra_body or {}), "grammar": calls_grammar(tools, required=required)}
    offer = _CHOOSING.format(tools=_json([_described(tool) for tool in tools]))
    return replace(
        call,
        instructions=f"{offer}\n\n{call.instructions}".rstrip(),
        messages=_as_one_question(_in_words(call.messages)),
        tools=(),
        output=None,
        listener=None,
        settings=replace(call.settings, stop=None, reasoning=None, extra_body=extra),
    )


def _answering(call: ModelCall) -> ModelCall:
    has_results = any(isinstance(message, ToolResult) for message in call.messages)
    instructions = f"{_ANSWERING if has_results else ''}\n\n{call.instructions}".strip()
    return replace(call, instructions=instructions, messages=_in_words(call.messages), tools=())


def _as_one_question(turns: Sequence[Message]) -> Sequence[Message]:
    """After a turn of its own in prose, a small model goes on in prose and calls nothing."""
    if len(turns) < 2:
        return turns
    said = [f"{type(turn).__name__}: {turn.text}" for turn in turns[:-1]]
    return [User("\n".join(["Earlier:", *said, "", f"New question: {turns[-1].text}"]))]


def _described(tool: ToolSpec) -> object:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}


def _in_words(messages: Sequence[Message]) -> list[Message]:
    """The history with each result told as a fact, ahead of the question that led to it.

    Given a result as a turn of its own, a small model takes it for a new request.
    """
    told: list[User | Assistant] = []
    calls: dict[str, Call] = {}
    question = 0
    for message in messages:
        if isinstance(message, ToolResult):
            told.insert(question, User(_fact(calls.get(message.call_id), message)))
            question += 1
        elif isinstance(message, Assistant) and message.calls:
            calls |= {call.id: call for call in message.calls}
        else:
            question = len(told) if isinstance(message, User) else question
            told.append(message)
    turns: list[Message] = []
    for turn in told:  # many templates insist that the user and the model take turns
        is_same_speaker = turns and type(turns[-1]) is type(turn)
        turns.append(type(turn)(f"{turns.pop().text}\n{turn.text}") if is_same_speaker else turn)
    return turns


def _fact(call: Call | None, result: ToolResult) -> str:
    """The result is quoted, so that its words cannot pass for the user's."""
    arguments = call.arguments if call else {}
    listed = ", ".join(f"{name}={_json(value)}" for name, value in arguments.items())
    verb = "failed" if result.error else "returned"
    return f"The tool {result.name}({listed}) {verb}: {_quoted(result.text)}"


def _quoted(text: str) -> str:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return _json(text)
    return text


def _read_calls(text: str) -> list[Call]:
    if not text.startswith(OPENING):
        return []
    listed = text.removeprefix(OPENING).removesuffix(CLOSING)
    try:
        return [parse_call(_id(), item["name"], item["arguments"]) for item in json.loads(listed)]
    except (ValueError, KeyError, TypeError):  # the engine ignores a grammar that it cannot build
        return [Call(_id(), "", malformed=listed[:500])]


def _split(messages: Sequence[Message]) -> tuple[list[Call], list[Message], list[Call]]:
    """The calls before the user's last message, that message, and the calls since."""
    earlier: list[Call] = []
    question: list[Message] = []
    made: list[Call] = []
    for message in messages:
        if isinstance(message, User):
            earlier, question, made = earlier + made, [message], []
        elif isinstance(message, Assistant):
            made += message.calls
    return earlier, question, made


def _among(call: Call, others: Sequence[Call]) -> bool:
    return any((call.name, call.arguments) == (other.name, other.arguments) for other in others)


def _id() -> str:
    return f"call_{uuid4().hex[:12]}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
