"""Output to a terminal, where text from models and tools must stay text."""

import json
import logging
import re
import sys
from contextlib import suppress
from typing import Any

import click

# Control codes move the cursor and set the clipboard, and direction marks reorder what is shown.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def exact(value: Any) -> str:
    """JSON with each invisible character spelt out, for a person to approve."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def one_line(value: Any, most: int | None = 200) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    short = " ".join(text[: most and most * 4].split())
    return short if most is None or len(short) <= most else f"{short[: most - 1]}…"


def say(text: str, color: str | None = None, dim: bool = False) -> None:
    """Progress and errors, which go to stderr."""
    click.secho(safe(text), err=True, fg=color, dim=dim or None)


def write(text: str, end: str = "\n") -> None:
    """Results, which go to stdout."""
    encoding = sys.stdout.encoding
    click.echo(safe(text).encode(encoding, "replace").decode(encoding) + end, nl=False)


def write_json(value: object) -> None:
    import msgspec
    import pydantic_core

    plain = msgspec.to_builtins(value, enc_hook=pydantic_core.to_jsonable_python)
    click.echo(json.dumps(plain))


class _Said(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed stderr must not fail the run
            say(self.format(record))


def show_warnings() -> None:
    """Other libraries' too, since they may quote a server."""
    logging.lastResort = handler = _Said()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("journeyman").handlers = [handler]
