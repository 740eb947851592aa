"""The JSON that the API takes and gives, from which its OpenAPI description is made."""

import base64
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, field_validator

from journeyman.events import PendingKind, Status
from journeyman.messages import Json

Remark = Annotated[str, Field(max_length=10_000)]


class Given(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Attachment(Given):
    type: str = Field(pattern=r"^[\w.+-]+/[\w.+-]+$", examples=["image/png"])
    data: Base64Bytes = Field(description="In base64.")
    name: str = ""

    @field_validator("data", mode="before")
    @classmethod
    def _strictly(cls, data: Any) -> Any:
        """Pydantic skips what is not base64, and would make a broken file of a data URL."""
        base64.b64decode("".join(str(data).split()), validate=True)
        return data


class Moded(Given):
    mode: Literal["wait", "stream", "background"] = Field(
        "wait", description="Reply when the run ends or pauses, with its events, or at once."
    )


class Start(Moded):
    model_config = ConfigDict(json_schema_extra={"examples": [{"prompt": "Hello", "user": "ann"}]})

    agent: str | None = Field(None, description="Not needed if the server has only one.")
    prompt: str = ""
    media: list[Attachment] = []
    arguments: Json | None = Field(None, description="For a workflow, in place of a prompt.")
    conversation: str | None = None
    user: str | None = None
    metadata: Json = {}


class Answer(Moded):
    decision: Literal["approve", "deny", "resolve"]
    value: Any = Field(None, description="Changed arguments, a reason to deny, or the result.")


class Cancellation(Given):
    reason: Remark = ""


class Rating(Given):
    score: float = Field(ge=-1, le=1, description="-1 is a thumb down, and 1 a thumb up.")
    comment: Remark = ""


class Shown(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Feedback(Rating):
    by: str
    time: datetime


class Pending(Shown):
    id: str
    kind: PendingKind
    reason: str
    tool: str | None
    arguments: Json
    key: str


class Usage(Shown):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    requests: int


class Named(Shown):
    id: str
    name: str
    status: Status
    conversation: str | None
    user: str | None


class Listed(Named):
    started: datetime
    updated: datetime


class Run(Named):
    output: Any = Field(description="Null unless the status is `finished`.")
    error: str | None
    pending: list[Pending]
    usage: Usage
    cost: float | None = Field(description="Dollars, or null if a model's price is not known.")
    metadata: Json


class Fact(Shown):
    id: str
    text: str
    time: datetime
    source: str
    untrusted: bool


class Cause(BaseModel):
    message: str
    type: str
    code: str | None = Field(description="The library's name for the error, such as NotFound.")


class Problem(BaseModel):
    error: Cause
