"""Steps: one JSON object a turn, which is START, THINK, TOOL or END."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec
import pydantic_core

from journeyman.errors import ModelError, UsageError
from journeyman.messages import Assistant, Json, Message, Stop, Usage, User
from journeyman.model import Model, ModelCall, Reply, parse_call
from journeyman.models.parts import Parts, parts_of
from journeyman.models.protocol import Relay, TextProtocol, as_json, counted, listing
from journeyman.models.schemas import Explained, inlined
from journeyman.toolkit import ToolSpec

_RULES = """\
You work in steps. Each reply of yours is exactly one step, as one JSON object:
{{"step": "START", "content": "what the user wants"}}
{{"step": "THINK", "content": "a short thought about what to do next"}}
{{"step": "TOOL", "tool": "tool_name", "arguments": {{"name": "value"}}}}
{{"step": "END", "content": {answer}}}

Your tools:
{tools}

After a TOOL step you are sent its result as an OBSERVE step. Never write one yourself.
When you know the answer, give it in an END step."""

_NEXT = "Next step."
_ACT = "Enough thinking. The next step must be TOOL or END."
_AGAIN = "That was not a step. Reply with exactly one JSON object, in one of the forms given."
_THOUGHTS = ("START", "THINK")
_TEXT = {"type": "string"}


def steps(model: str | Model, *, max_thoughts: int = 3) -> Model:
    """`model` with tools through JSON steps. The run's events are as with native calls.

        Agent(steps("ollama:gemma3"), tools=[calculator])

    Each step is a request. At most `max_thoughts` START and THINK steps come before a TOOL or END.
    """
    if max_thoughts < 0:
        raise UsageError("max_thoughts cannot be negative.")
    return Steps(model, max_thoughts)


class Steps(TextProtocol):
    def __init__(self, model: str | Model, max_thoughts: int) -> None:
        super().__init__(model)
        self.max_thoughts = max_thoughts
        self.most_requests *= max_thoughts + 1

    def said(self, message: Assistant) -> list[Message]:
        turns: list[Message] = []
        thoughts = [(f["step"], words) for _, words, f in parts_of(message, "steps") if f]
        for number, (kind, words) in enumerate(thoughts, 1):
            turns += self._thought(kind, words, number)
        made = [{"step": "TOOL", "tool": c.name, "arguments": c.arguments} for c in message.calls]
        last = made or [{"step": "END", "content": message.text}]
        return [*turns, Assistant("\n".join(map(as_json, last)))]

    def _thought(self, kind: str, words: str, number: int) -> list[Message]:
        step = as_json({"step": kind, "content": words})
        return [Assistant(step), User(_NEXT if number < self.max_thoughts else _ACT)]

    def observed(self, result: Json) -> str:
        return as_json({"step": "OBSERVE", **result})

    async def converse(self, call: ModelCall, tools: Sequence[ToolSpec], must_call: bool) -> Reply:
        answer = '"your answer for the user"'
        if call.output:
            answer = f"an object that fits this schema: {as_json(call.output)}"
        rules = _RULES.format(tools=listing(tools) or "(none)", answer=answer)
        rules += "\nYou must use a tool before you end." if must_call else ""
        instructions = f"{call.instructions}\n\n{rules}".lstrip()
        acts = [*call.each_once(_tool_step, tools)]
        if not must_call:
            acts.append(_step("END", content=inlined(call.output) if call.output else _TEXT))
        parts, messages, usage = Parts(gap="\n\n"), list(call.messages), Usage()
        thoughts: list[str] = []
        relay = Relay(call.listener, partial(_peek, thoughts)) if call.listener else None
        usd: float | None = 0.0
        stop: Stop = "end"
        for number in range(self.max_thoughts + 1):
            kinds = _THOUGHTS[bool(number) :] if number < self.max_thoughts else ()
            schema = Explained(anyOf=[*(_step(kind, content=_TEXT) for kind in kinds), *acts])
            asking = replace(
                call, instructions=instructions, messages=messages, output=schema, listener=relay
            )
            try:
                reply = await counted(self.model, asking)
            except ModelError as error:
                error.billed |= bool(number)
                raise
            usage, stop = usage + reply.usage, reply.stop
            usd = None if usd is None or reply.usd is None else usd + reply.usd
            parts.add("reasoning", reply.message.reasoning)
            step = _read(reply.message.text) if stop == "end" else {}
            kind, content = step.get("step"), step.get("content")
            words = content if isinstance(content, str) else as_json(content)
            if kind == "TOOL" and tools and isinstance(name := step.get("tool"), str):
                # Arguments under another name would leave the tool to run on its defaults.
                remarks = {"content"} if "arguments" in step or not content else set()
                if step.keys() <= {"step", "tool", "arguments", *remarks}:
                    parts.add("call", parse_call("", name, step.get("arguments")))
                    break
            elif kind == "END" and content is not None:
                parts.add("text", words)
                break
            if stop != "end":
                break
            if kind in _THOUGHTS and content:
                thoughts.append(words)
                parts.add("reasoning", words, {"step": kind})
                messages = [*messages, *self._thought(kind, words, number + 1)]
            else:
                messages = [*messages, Assistant(reply.message.text.strip() or "{}"), User(_AGAIN)]
            if relay:
                relay.show("\n\n".join(thoughts), "")
                relay.restart()
        message = parts.message("steps")
        if relay:
            relay.show("\n\n".join(thoughts), message.text)
        return Reply(message, usage, stop, usd=usd)


def _step(kind: str, **fields: Json) -> Json:
    properties = {"step": {"type": "string", "enum": [kind]}, **fields}
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _tool_step(tool: ToolSpec) -> Json:
    name = {"type": "string", "enum": [tool.name]}
    return _step("TOOL", tool=name, arguments=inlined(tool.schema))


def _read(text: str) -> Json:
    """The first step. Any after it were written without the result that they would need."""
    with suppress(ValueError, RecursionError):
        start = text.index("{")
        end = json.JSONDecoder().raw_decode(text, start)[1]
        step: Json = msgspec.json.decode(text[start:end])  # which refuses NaN
        return step | {"step": str(step.get("step")).upper()}
    return {}


def _peek(thoughts: list[str], text: str) -> tuple[str, str]:
    step = {}
    with suppress(ValueError):
        step = pydantic_core.from_json(text[text.index("{") :], allow_partial="trailing-strings")
    words = content if isinstance(content := step.get("content"), str) else ""
    thinking = [words] if words and step.get("step") in _THOUGHTS else []
    return "\n\n".join([*thoughts, *thinking]), words if step.get("step") == "END" else ""
