"""JSON and JSON Lines, with each record as a passage."""

import json
import re
from collections.abc import Iterator
from typing import Any

from journeyman.documents.section import Section, Unreadable

_IDS = ("id", "_id", "uuid", "uid")
_BODIES = ("text", "content", "body")
_NEXT = re.compile(r"[^\s,]")


def records(text: str) -> Iterator[Section]:
    """A record with no id is known by its position, from 1."""
    values = list(_values(text))
    for number, record in enumerate(_unwrapped(values[0]) if len(values) == 1 else values, 1):
        fields = dict(record) if isinstance(record, dict) else {"text": record}
        keys = {key.strip().lower(): key for key, value in fields.items() if _is_plain(value)}
        id = next((fields[keys[name]] for name in _IDS if name in keys), number)
        place, rest = {"record": str(id)}, dict(fields)
        if "title" in keys and len(str(fields[keys["title"]])) <= 500 and len(keys) > 1:
            place["heading"] = " ".join(str(rest.pop(keys["title"])).split())
        bodies = [str(rest.pop(keys[name])) for name in _BODIES if name in keys]
        yield Section("\n".join([*bodies, *_lines(rest, "")]), place, fields)


def _values(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(strict=False), 0
    while found := _NEXT.search(text, end):
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            near = text[max(error.pos - 15, 0) : error.pos + 15]
            raise Unreadable(
                f"it is not valid JSON at line {error.lineno}, near {near!r}"
            ) from None
        yield value


def _unwrapped(value: Any) -> list[Any]:
    """The records of a list, of an export such as {"count": 2, "items": [...]}, or of a map."""
    if not isinstance(value, dict) or any(key.lower() in _IDS for key in value):
        return value if isinstance(value, list) else [value]
    if all(isinstance(one, dict) for one in value.values()):
        return [{"id": key, **one} for key, one in value.items()]
    found, rest = [], {}
    for key, one in value.items():
        if isinstance(one, list) and one and all(isinstance(item, dict) for item in one):
            found += one
        else:
            rest[key] = one
    return [*found, rest]


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float) and value != ""


def _lines(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lines(inner, f"{name}.{key}"[-200:] if name else key)
    elif isinstance(value, list):
        for inner in value:
            yield from _lines(inner, name)
    elif _is_plain(value):
        yield f"{name}: {value.strip() if isinstance(value, str) else json.dumps(value)}"
