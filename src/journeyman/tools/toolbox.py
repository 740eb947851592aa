"""What the configurable built-in tools have in common."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from journeyman.context import Context
from journeyman.toolkit import Tool, ToolOptions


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
