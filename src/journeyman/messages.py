"""What a model reads and writes, in a form that belongs to no provider."""

import mimetypes
from operator import add
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import astuple

Json: TypeAlias = dict[str, Any]
Stop: TypeAlias = Literal["end", "length", "refusal"]


class Data(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """An immutable value that the journal can store. It has no cycles for the collector to seek."""


class Media(Data, frozen=True):
    """An image or a document, for a prompt or as a tool's result.

    await agent.run(["What is the total?", Media.from_file("invoice.pdf")])
    """

    type: str
    data: bytes
    name: str = ""

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        file = Path(path)
        kind = mimetypes.guess_type(file.name, strict=False)[0] or "application/octet-stream"
        return cls(kind, file.read_bytes(), file.name)

    def __repr__(self) -> str:
        return f"Media({self.type!r}, <{len(self.data):,} bytes>, {self.name!r})"


class Call(Data, frozen=True):
    """A model's wish to run a tool. Its id is unique in the conversation."""

    id: str
    name: str
    arguments: Json = {}
    malformed: str | None = None  # what the model wrote, if that was not a JSON object


class Opaque(Data, frozen=True):
    """Parts of a reply, such as signed reasoning, that go back only to their maker."""

    provider: str
    data: Any


class User(Data, frozen=True, tag="user", tag_field="role"):
    text: str
    media: tuple[Media, ...] = ()
    untrusted: bool = False


class Assistant(Data, frozen=True, tag="assistant", tag_field="role"):
    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    opaque: Opaque | None = None


class ToolResult(Data, frozen=True, tag="tool", tag_field="role"):
    call_id: str
    name: str
    text: str
    error: bool = False
    untrusted: bool = False
    media: tuple[Media, ...] = ()


Message: TypeAlias = User | Assistant | ToolResult


def size_of(message: Message) -> int:
    """Roughly its bytes in a request. A file counts as about what an image costs."""
    if isinstance(message, Assistant):
        return len(encode(message))
    return len(message.text.encode()) + 30 + 5000 * len(message.media)


class Usage(Data, frozen=True):
    """Token counts. Input includes both cache counts, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    requests: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, astuple(self), astuple(other)))
