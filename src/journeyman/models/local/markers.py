"""Keeps text as text. The engine would obey an <|im_end|> in a web page that a tool fetched."""

import re
from collections.abc import Callable, Iterable
from typing import Any

_ZERO_WIDTH_SPACE = "\u200b"


def defuser(markers: Iterable[str]) -> Callable[[Any], Any]:
    """A function that breaks up each marker, invisibly, in all the strings of a JSON value."""
    rests: dict[str, list[str]] = {}
    for marker in markers:
        if len(marker) > 1:
            rests.setdefault(re.escape(marker[0]), []).append(re.escape(marker[1:]))
    starts = "|".join(f"{first}(?={'|'.join(rest)})" for first, rest in rests.items())
    pattern = re.compile(starts or "(?!)")

    def defuse(value: Any) -> Any:
        if isinstance(value, str):
            return pattern.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", value)
        if isinstance(value, list):
            return [defuse(item) for item in value]
        if isinstance(value, dict):
            return {defuse(key): defuse(item) for key, item in value.items()}
        return value

    return defuse
