"""Decides whether a reply is an answer, and of the type that was asked for."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec
import pydantic_core
from pydantic import TypeAdapter, ValidationError

from journeyman.errors import UsageError
from journeyman.events import ModelReplied
from journeyman.messages import Json
from journeyman.schema import Untitled, explain, first_line

_FENCED = re.compile(r"```\w*+\s*+(.*?)```", re.DOTALL)
_QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CALL_MARKUP = re.compile(
    r"<(tool_calls?|function_calls?|minimax:tool_call)>\s*([\[{<]|\w+\s*<|$)|<function=\w"
    r"|\[TOOL_CALLS\]|<\|(python_tag|tool_calls?(_\w+)?)\|>|<｜tool▁call|<invoke name="
)
_BARE_CALL = re.compile(
    r'\s*(?:```\w*\s*)?\[?\s*\{[^{}]{0,80}?(?:\{\s*)?"(?:name|tool)"\s*:\s*"([\w-]+)"\s*,'
    r'\s*"(?:arguments|parameters|args|input)"'
)


def flaw(reply: ModelReplied, tools: Collection[str]) -> str | None:
    """Why a reply that left no call open is no answer, in words for the model."""
    text = reply.message.text
    if reply.stop == "length":
        return (
            "Your reply was cut off by the limit on output tokens and was discarded, and none of "
            "its tool calls ran. Give it again from the start, more briefly."
        )
    if not text.strip():
        return "Your reply was empty. Call a tool, or give your final answer."
    bare = _BARE_CALL.match(text)
    if (bare and bare[1] in tools) or (tools and _CALL_MARKUP.search(_QUOTED.sub("", text))):
        return "You wrote a tool call as text, so it did not run. Make it as a real tool call."
    return None


class Output:
    """An output type. Its schema is always an object, which is all that providers take."""

    def __init__(self, kind: Any) -> None:
        self.schema: Json | None = None
        if kind is str:
            return
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = self._adapter.json_schema(schema_generator=Untitled)
        except Exception as error:
            cause = first_line(error)
            raise UsageError(f"Cannot build a schema for the output {kind}: {cause}") from None
        self._wrapped = schema.get("type") != "object"
        if self._wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema |= shared
        self.schema = schema

    def parse(self, text: str) -> Any:
        """The answer as its type. Raises `ValueError`, in words for the model, if it is not one."""
        if self.schema is None:
            return text
        blocks = [] if text.lstrip()[:1] in '{["' else _FENCED.findall(text)
        text = blocks[0] if len(blocks) == 1 else text
        fields: dict[str, msgspec.Raw] = {}
        with suppress(ValueError, RecursionError):
            fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        known = self.schema.get("properties")
        if self._wrapped and list(fields) == ["value"]:
            text = bytes(fields["value"]).decode()
        elif fields and known and not self._wrapped and not fields.keys() & known.keys():
            # Where all fields have defaults, any object at all would pass.
            raise ValueError(f"it has none of the fields {', '.join(known)}")
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise ValueError(explain(error)) from None

    def partial(self, text: str) -> Any:
        """What can be read of an answer that is still being written, or `None`."""
        start = text.find("{")
        try:
            value = pydantic_core.from_json(text[max(start, 0) :], allow_partial="trailing-strings")
        except ValueError:
            return None
        return value.get("value") if self._wrapped and isinstance(value, dict) else value
