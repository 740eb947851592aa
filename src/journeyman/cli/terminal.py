"""Output to a terminal, where text from models and tools must stay text."""

import json
import os
import re
import sys
from typing import Any

import click

from journeyman.errors import UsageError

# Control codes move the cursor and set the clipboard, and direction marks reorder what is shown.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A .env file in a folder that came from someone else must not redirect keys or trust,
# nor name a program or a library to load.
_REDIRECTS = re.compile(r"(?i).*(_URL|_ENDPOINT|_HOST)")
_NEVER = re.compile(
    r"(?i).*(PROXY|_CA_BUNDLE)|(SSL|OPENSSL|LD_|DYLD_|GGML_|GCONV_|PYTHON|HF_|XDG_).*"
    r"|PATH|HOME|SHELL|EDITOR|VISUAL|PAGER|BROWSER"
)


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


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


def load_env() -> None:
    """Read `.env` in the current folder. What the real environment sets wins."""
    if not os.path.isfile(".env"):
        return
    from dotenv import dotenv_values

    try:
        found = dotenv_values(".env", encoding="utf-8-sig", interpolate=False)
    except UnicodeDecodeError:
        raise UsageError("The file .env is not UTF-8 text. Save it as UTF-8.") from None
    real = {name for name, value in os.environ.items() if value}
    for name, value in found.items():
        if not value or name in real:
            continue
        vendor = name.partition("_")[0]
        keys = [key for key in real if key.startswith(vendor) and key.endswith(("KEY", "TOKEN"))]
        if _NEVER.fullmatch(name) or "\0" in value:
            say(f"{name} in .env is ignored: set it in the real environment.", dim=True)
        elif keys and _REDIRECTS.fullmatch(name):
            raise UsageError(
                f".env sets {name}, which would get the {keys[0]} of your real environment. "
                "Set both in the same place."
            )
        else:
            try:
                os.environ[name] = value
            except ValueError:
                raise UsageError(f"{name} in .env cannot be set. Is the locale UTF-8?") from None
