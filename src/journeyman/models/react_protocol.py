"""ReAct: turns of Thought, Action, PAUSE, Action_Response and Answer, all in plain text."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from journeyman.messages import Assistant, Call, Json, Message
from journeyman.model import Model, ModelCall, Reply, parse_call
from journeyman.models.parts import Parts, parts_of
from journeyman.models.protocol import Relay, TextProtocol, as_json, counted, listing
from journeyman.toolkit import ToolSpec

_RULES = """\
You work in a loop of Thought, Action, PAUSE and Action_Response, until you can give an Answer.

Your tools:
{tools}

To use a tool, reply with these three lines and stop:
Thought: what you need to find out or do
Action: {{"tool": "tool_name", "arguments": {{"name": "value"}}}}
PAUSE

You are then sent the tool's result as an Action_Response. Never write one yourself.

When you know the answer, reply:
Thought: what you have found
Answer: {answer}"""

_MARKER = re.compile(
    r"^[ \t*#]{0,8}(?:(thought|action[_ ]response|observation|action|(?:final )?answer)\**:\**"
    r"|((?-i:PAUSE))\W*?$)|(?<=[.!?] )(action):(?= ?\{)",
    re.IGNORECASE | re.MULTILINE,
)
_LONGEST_MARKER = 30
_FENCED = re.compile(r"```.*?```", re.DOTALL)
_LATE_ACTION = re.compile(r"^Action: ?\{", re.MULTILINE)


def react(model: str | Model) -> Model:
    """`model` with tools through the ReAct protocol. The run's events are as with native calls.

    Agent(react("ollama:gemma3"), tools=[calculator])
    """
    return ReAct(model)


class ReAct(TextProtocol):
    def said(self, message: Assistant) -> list[Message]:
        thoughts = [words for _, words, fields in parts_of(message, "react") if fields]
        if not message.calls:
            rest = [f"Answer: {message.text}"]
        else:
            thoughts += [message.text] if message.text.strip() else []
            actions = [{"tool": call.name, "arguments": call.arguments} for call in message.calls]
            rest = [*(f"Action: {as_json(action)}" for action in actions), "PAUSE"]
        return [Assistant("\n".join([*(f"Thought: {thought}" for thought in thoughts), *rest]))]

    def observed(self, result: Json) -> str:
        return f"Action_Response: {as_json(result)}"

    async def converse(self, call: ModelCall, tools: Sequence[ToolSpec], must_call: bool) -> Reply:
        answer = "your answer for the user"
        if call.output:
            answer = f"one JSON object that fits this schema: {as_json(call.output)}"
        rules = _RULES.format(tools=listing(tools) or "(none)", answer=answer)
        rules += "\n\nYou must use a tool now." if must_call else ""
        relay = Relay(call.listener, _peek) if call.listener else None
        instructions = f"{call.instructions}\n\n{rules}".lstrip()
        asking = replace(call, instructions=instructions, output=None, listener=relay)
        reply = await counted(self.model, asking)
        turn = _read(reply.message.text)
        if _LATE_ACTION.search(_FENCED.sub("", turn.answer)):
            turn.answer = ""  # it answered before it acted, so the answer rests on nothing
        if relay:
            relay.show(turn.thought, turn.answer)
        parts = Parts(gap="\n\n")
        parts.add("reasoning", reply.message.reasoning)
        parts.add("reasoning", turn.thought, {"step": "Thought"} if turn.thought else None)
        parts.add("text", turn.answer)
        for action in turn.actions if tools else ():
            parts.add("call", _call(action))
        # Running out of tokens while inventing a result does no harm to the action before it.
        stop = "end" if reply.stop == "length" and turn.paused else reply.stop
        return structs.replace(reply, message=parts.message("react"), stop=stop)


@dataclass
class _Turn:
    thought: str = ""
    answer: str = ""
    actions: list[str] = field(default_factory=list)
    paused: bool = False


def _read(text: str, whole: bool = True) -> _Turn:
    markers = list(_MARKER.finditer(text))
    if not markers:
        return _Turn(answer=text.strip() if whole else "")
    turn, thoughts = _Turn(), [text[: markers[0].start()]]
    for marker, after in zip(markers, [*markers[1:], None], strict=True):
        name = marker[marker.lastindex or 0].lower()
        end = after.start() if after else len(text) - (0 if whole else _LONGEST_MARKER)
        words = text[marker.end() : max(end, 0)]
        if name == "action":
            if words.strip(" \n.").lower() not in ("none", "n/a"):
                turn.actions.append(words)
        elif name == "thought" and not turn.actions:
            thoughts.append(words)
        else:
            # Whatever follows an action, or a result that the model made up, is invention.
            turn.paused = bool(turn.actions)
            if name.endswith("answer") and not turn.actions:
                turn.answer = text[marker.end() :].strip()
            break
    turn.thought = "\n".join(filter(None, (words.strip(" \t\r\n`") for words in thoughts)))
    return turn


def _peek(text: str) -> tuple[str, str]:
    turn = _read(text, whole=False)
    return turn.thought, turn.answer


def _call(words: str) -> Call:
    try:
        action, _ = json.JSONDecoder(parse_constant=int).raw_decode(words, words.index("{"))
        names = [action.pop(key) for key in ("tool", "name", "function_name") if key in action]
        (name,), (arguments,) = names, list(action.values()) or [None]
        if isinstance(name, str):
            return parse_call("", name, json.dumps(arguments))
    except (ValueError, RecursionError):
        pass
    named = re.search(r'"(?:tool|name|function_name)":\s*"([\w-]+)"|^\s*([\w-]+)', words)
    return Call("", named[1] or named[2] if named else "", malformed=words.strip()[:500])
