"""Turns what a caller passes as a prompt and a history into messages that any provider takes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from journeyman.errors import UsageError
from journeyman.messages import Assistant, Media, Message, ToolResult, User
from journeyman.model import parse_call

Prompt: TypeAlias = str | Sequence[str | Media]
History: TypeAlias = Sequence[Message | Mapping[str, Any]]


def opening(prompt: Prompt, history: History = ()) -> tuple[Message, ...]:
    parts = prompt if isinstance(prompt, list | tuple) else [prompt]
    if odd := [part for part in parts if not isinstance(part, str | Media)]:
        raise UsageError(
            f"A prompt is text, or a list of text and Media, not {type(odd[0]).__name__}."
        )
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    media = tuple(part for part in parts if isinstance(part, Media))
    if not (text.strip() or media):
        raise UsageError("The prompt is empty.")
    messages: list[Message] = []
    waiting: dict[str, str] = {}
    for number, item in enumerate([*history, User(text, media)]):
        try:
            message = item if isinstance(item, Message) else _from_dict(item)
            if isinstance(message, ToolResult):
                if message.call_id not in waiting:
                    raise ValueError("it is the result of no call just before it")
                message = replace(message, name=waiting.pop(message.call_id))
            elif waiting:
                raise ValueError(f"the call {next(iter(waiting))!r} before it has no result")
            elif isinstance(message, Assistant):
                waiting = {call.id: call.name for call in message.calls}
                if len(waiting) < len(message.calls) or not (waiting or message.text.strip()):
                    raise ValueError("it is empty, or has two calls with one id")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"Message {number} of the history will not do: {cause}.") from None
        messages.append(message)
    return tuple(messages)


def _from_dict(item: Mapping[str, Any]) -> Message:
    """A message in the Chat Completions form, which is how most programs keep them."""
    role, text = item["role"], item.get("content") or ""
    if not isinstance(text, str):
        text = "".join(part["text"] for part in text)
    if role == "user":
        return User(text)
    if role == "tool":
        return ToolResult(item["tool_call_id"], "", text)
    if role != "assistant":
        raise ValueError(f"its role is {role!r}; give system text as the agent's instructions")
    calls = [(call["id"], call["function"]) for call in item.get("tool_calls") or ()]
    return Assistant(text, tuple(parse_call(id, f["name"], f["arguments"]) for id, f in calls))
