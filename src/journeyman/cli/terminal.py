"""Output to a terminal, where text from models and tools must stay text."""

import io
import json
import logging
import shlex
import subprocess
import sys
from contextlib import suppress
from datetime import datetime

import click

from journeyman.display import safe


def prepare() -> None:
    """Set up the streams and the log. Other libraries' warnings too may quote a server."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)  # pipes have a code page
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.lastResort = handler = _Said()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("journeyman").handlers = [handler]


class _Said(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed stderr must not fail the run
            say(self.format(record))


def has_person() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def say(text: str, color: str | None = None, dim: bool = False) -> None:
    """Progress and errors, which go to stderr."""
    click.secho(safe(text), err=True, fg=color, dim=dim or None)


def write(text: str, end: str = "\n") -> None:
    """Results, which go to stdout."""
    print(safe(text), end=end, flush=True)


def write_json(value: object) -> None:
    import msgspec
    import pydantic_core

    write(json.dumps(msgspec.to_builtins(value, enc_hook=pydantic_core.to_jsonable_python)))


def when(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M}"


def typed(*words: object) -> str:
    """A command, as this system's shell takes it."""
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)(map(str, words))
