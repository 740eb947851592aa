"""Values as people read them, in a terminal, a report or a page. Text stays text."""

import json
import re

# Control codes move the cursor and set the clipboard, direction marks reorder what is shown, and
# XML forbids the rest.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# Fillers and variation selectors, which count as printable and yet show as nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def exact(value: object, indent: int | None = None) -> str:
    """JSON with each invisible character spelt out, since a person approves exactly this."""
    return "".join(
        c if c == "\n" or (c.isprintable() and not _BLANK.match(c)) else json.dumps(c)[1:-1]
        for c in json.dumps(value, indent=indent, ensure_ascii=False)
    )


def as_text(value: object, indent: int | None = None) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, indent=indent, ensure_ascii=False, default=str)


def one_line(value: object, most: int | None = 200) -> str:
    line = " ".join(as_text(value).split(maxsplit=most or -1))
    return line if most is None or len(line) <= most else f"{line[: most - 1]}…"


def dollars(usd: float | None, unknown: str = "unknown") -> str:
    return unknown if usd is None else f"${usd:,.{2 if usd >= 1 else 4}f}"
