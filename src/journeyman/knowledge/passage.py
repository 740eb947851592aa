"""A piece of a document, and how it is kept in the index."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from journeyman.documents import Section
from journeyman.index import Hit, Item
from journeyman.messages import Json

PLACES = ("source", "path", "heading", "page", "sheet", "row", "record")


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of a document that a search found.

    Attributes:
        source: The file's name, relative to the folder that was added. `path` is the whole path.
        heading: The headings above it, as in "Leave > Holidays", or its record's title.
        metadata: What `add` was given, and the short values of its row or record.
        score: Orders the passages of one search.
        relevant: Whether it has enough of the query's words or meaning to be about it at all.
    """

    text: str
    source: str
    path: str
    heading: str | None = None
    page: int | None = None
    sheet: str | None = None
    row: int | None = None
    record: str | None = None
    metadata: Json = field(default_factory=dict)
    score: float = 0.0
    relevant: bool = True

    @property
    def reference(self) -> str:
        """What a citation calls it: "leave.md#Holidays", "plan.pdf#page=3", "staff.csv#row=7"."""
        numbered = {"page": self.page, "sheet": self.sheet, "row": self.row, "record": self.record}
        place = "&".join(f"{name}={value}" for name, value in numbered.items() if value)
        place = place or (self.heading or "").rpartition(" > ")[2]
        return f"{self.source}#{place}" if place else self.source


def from_hit(hit: Hit) -> Passage:
    rest = dict(hit.item.metadata)
    place = {name: rest.pop(name) for name in PLACES if name in rest}
    return Passage(hit.item.text, **place, metadata=rest, score=hit.score, relevant=hit.relevant)


def as_items(sections: Sequence[Section], path: str, source: str, metadata: Json) -> list[Item]:
    """A document's own fields cannot pass for its place, or for what the program says of it."""
    prefix, items = hashlib.sha256(path.encode()).hexdigest()[:20], []
    for number, section in enumerate(sections):
        fields = {k: v for k, v in section.fields.items() if k not in PLACES and _is_short(v)}
        labels = {**fields, **metadata, **section.place, "source": source, "path": path}
        heading = section.place.get("heading")
        # A file's name says what its text is about, but not what one of its titled records is.
        name = None if heading and "record" in section.place else PurePosixPath(source).stem
        title = " > ".join(filter(None, [name, section.place.get("sheet"), heading]))
        items.append(Item(f"{prefix}.{number}", section.text, labels, title))
    return items


def _is_short(value: object) -> bool:
    if isinstance(value, list):
        return len(value) <= 50 and all(not isinstance(v, list) and _is_short(v) for v in value)
    return isinstance(value, int | float) or (isinstance(value, str) and len(value) <= 200)
