"""The keys of an agent file. `python -m journeyman.agent_schema` prints their JSON schema."""

import json
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from journeyman import tools
from journeyman.brief import Side
from journeyman.events import Effect
from journeyman.limits import Limits
from journeyman.messages import Json
from journeyman.model import Price, Settings
from journeyman.schema import Untitled
from journeyman.userfiles import Several

ToolName = Annotated[str, Field(examples=[*dir(tools), "tools.py:name"])]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class ModelEntry(_Entry):
    name: str
    base_url: str | None = None
    api_key: str | None = None
    headers: dict[str, str] | None = None
    timeout: float | None = Field(None, gt=0)
    retries: int | None = Field(None, ge=0)
    price: Price | None = None
    window: int | None = Field(None, gt=0)


class ToolFacts(_Entry):
    name: str | None = None
    description: str | None = None
    effect: Effect | None = None
    approval: bool | None = None
    untrusted: bool | None = None
    sends: bool | str | None = Field(None, union_mode="left_to_right")
    harmless: bool | None = None
    timeout: float | None = Field(None, gt=0)

    def given(self) -> Json:
        return self.model_dump(include=set(ToolFacts.model_fields), exclude_none=True)


class ToolEntry(ToolFacts):
    use: ToolName
    options: Json = Field({}, alias="with", description="The arguments of a class.")


class GuardEntry(_Entry):
    use: str
    options: Json = Field({}, alias="with", description="The arguments of a built-in guard.")
    on: Side | None = None


class AgentFile(_Entry):
    """A Journeyman agent. Any text may hold ${VARIABLE}, and paths start from this file."""

    schema_: str = Field("", alias="$schema")
    name: str = Field("", description="By default that of the file, or of its folder.")
    model: str | ModelEntry | None = Field(None, description="Such as local or openai:NAME.")
    instructions: str = ""
    settings: Settings | None = None
    limits: Limits | None = None
    tools: Several[ToolName | ToolEntry] = Field([], description="Built in, or FILE.py:NAME.")
    mcp: Several[str | Json] = Field([], description="Commands, URLs or arguments of MCP.")
    documents: Several[str | Json] = Field([], description="Paths, or path and Knowledge's.")
    guards: Several[str | GuardEntry] = Field([], description="Built in, or FILE.py:NAME.")
    agents: Several[str] = Field([], description="Files of agents to give tasks to.")
    handoffs: Several[str] = Field([], description="Files of agents that may take over.")
    memory: bool = Field(False, description="Whether to remember facts about each user.")
    output: str | Json | None = Field(None, description="A JSON schema, or FILE.py:CLASS.")
    journal: str | None = Field(None, description="Where runs are kept.")


def json_schema() -> str:
    schema = AgentFile.model_json_schema(schema_generator=Untitled)
    for key, value in schema["properties"].items():
        if items := value.get("items"):  # one item may stand for the list
            either = [items, {"type": "array", "items": items}]
            schema["properties"][key] = {"description": value["description"], "anyOf": either}
    return json.dumps({"$schema": Untitled.schema_dialect, **schema}, indent=2) + "\n"


if __name__ == "__main__":
    print(json_schema(), end="")
