"""Checks on what goes into an agent and what comes out."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from journeyman.context import Callback, Context
from journeyman.errors import Blocked, UsageError

Side: TypeAlias = Literal["input", "output"]


class Guard:
    """A function of the prompt's or the answer's text, and optionally first of the context.

    It returns `True` or `None` to let the text pass, and `False` or a reason to block it.

        Guard(lambda text: "DROP TABLE" not in text, on="output")
    """

    def __init__(
        self,
        check: Callable[..., Any],
        *,
        on: Side = "input",
        name: str | None = None,
    ) -> None:
        if on not in ("input", "output"):
            raise UsageError(f"A guard is on 'input' or 'output', not {on!r}.")
        self.on, self.name = on, name or getattr(check, "__name__", "guard")
        self._check = Callback(check, 1, blocks=True)

    async def __call__(self, context: Context, text: str) -> None:
        verdict = await self._check(context, text)
        if verdict is not None and verdict is not True:
            reason = f": {verdict}" if verdict and isinstance(verdict, str) else "."
            raise Blocked(f"The guard {self.name} blocked the {self.on}{reason}")
