"""What the configurable built-in tools have in common."""

import functools
import math
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from journeyman import secrets
from journeyman.context import Context
from journeyman.errors import UsageError
from journeyman.toolkit import Tool, ToolOptions

key_from_environment = functools.cache(secrets.api_key)  # it is masked only while it is held


class Toolbox:
    """A tool set made of methods. Each is also a tool of its own, as in `Weather().forecast`."""

    _tools: Sequence[Tool] = ()

    def _offer(self, *methods: Callable[..., Any], **options: Unpack[ToolOptions]) -> None:
        for method in methods:
            made = Tool(method, **options)
            self._tools = [*self._tools, made]
            setattr(self, made.name, made)

    async def tools(self, context: Context) -> Sequence[Tool]:
        return self._tools


def one_line(text: object, limit: int = 200) -> str:
    """Text from outside, made fit to be one line of a result."""
    line = " ".join(str(text or "").split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def folded(text: str) -> str:
    """For comparing. An é may be one character or, as macOS often saves it, two."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


def require_positive(**numbers: object) -> None:
    for name, value in numbers.items():
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise UsageError(f"{name} must be a number above 0, not {value!r}.")
