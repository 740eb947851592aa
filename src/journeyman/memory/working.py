"""Working memory that the model can see and change."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
from pydantic import BaseModel, ValidationError

from journeyman.context import Context
from journeyman.errors import ToolError, UsageError
from journeyman.messages import Json, Message
from journeyman.models.schemas import inlined
from journeyman.schema import Untitled, explain
from journeyman.toolkit import Tool, ToolSpec


class _Update(Tool):
    """The pad's own type checks the values, so the schema needs no validator installed."""

    @cached_property
    def spec(self) -> ToolSpec:
        self.parse = self._known
        return ToolSpec(self.name, self.description, {"type": "object", **(self.schema or {})})

    def _known(self, fields: Json) -> Json:
        if unknown := fields.keys() - (known := inlined(self.spec.schema)["properties"]).keys():
            raise ValueError(f"there is no field {min(unknown)!r}, only {', '.join(known)}")
        return fields


class Scratchpad:
    """Shows the model the pad that tools get from `ctx.scratchpad(kind)`, and lets it write there.

    class Order(BaseModel):
        items: list[str] = []
        address: str | None = None

    Agent(model, tools=[Scratchpad(Order), check_out])
    """

    def __init__(self, kind: type[BaseModel], *, name: str = "update_scratchpad") -> None:
        if required := [name for name, field in kind.model_fields.items() if field.is_required()]:
            raise UsageError(f"A scratchpad starts empty, so {required[0]} needs a default.")
        self._kind = kind
        self._tool = _Update(
            self._update,
            name=name,
            description=f"Set some fields of your scratchpad. {kind.__doc__ or ''}".strip(),
            schema=kind.model_json_schema(schema_generator=Untitled)
            | {"additionalProperties": False},
            effect="idempotent",
            harmless=True,
            internal=True,
        )

    async def tools(self, context: Context) -> Sequence[Tool]:
        return [self._tool]

    async def reminder(self, context: Context, messages: Sequence[Message]) -> str:
        pad = context.scratchpad(self._kind)
        return f"[Scratchpad {self._kind.__name__}: {pad.model_dump_json(by_alias=True)}]"

    async def _update(self, context: Context, /, **fields: Any) -> str:
        pad = context.scratchpad(self._kind)
        merged: Json = pad.model_dump(mode="json", by_alias=True, round_trip=True) | fields
        try:
            pad.__dict__.update(
                self._kind.model_validate_json(msgspec.json.encode(merged)).__dict__
            )
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {explain(error)}") from None
        return "Saved."
