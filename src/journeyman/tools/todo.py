"""A to-do list, kept as a Markdown checklist that its owner can edit too."""

import hashlib
import re
from os import PathLike
from pathlib import Path

from journeyman.context import Context
from journeyman.errors import ToolError
from journeyman.home import home
from journeyman.tools import saving
from journeyman.tools.toolbox import Toolbox, folded

MAX_BYTES, MAX_CHARACTERS = 5 << 20, 500
_ITEM = re.compile(r"[\ufeff\s]*+(?:[-*+]|\d+[.)])?\s*+\[([\sxX]?)\](?![(\[:])\s*+(\S.*)", re.S)


class Todo(Toolbox):
    """Lets an agent list, add, tick off and remove to-dos.

        Agent(model, tools=[Todo("todo.md")])

    Args:
        path: By default each user has a file under `JOURNEYMAN_HOME`.
    """

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self._path = Path(path).expanduser().resolve() if path else None
        self._offer(self.list_todos, effect="read")
        self._offer(self.add_todo, self.finish_todo, self.remove_todo)

    def _file(self, user: str | None) -> Path:
        name = f"todo-{hashlib.sha256(user.encode()).hexdigest()[:24]}" if user else "todo"
        return self._path or home() / "todo" / f"{name}.md"

    def list_todos(self, ctx: Context) -> str:
        """Show the user's to-do list. [x] marks what is done."""
        text = saving.load(self._file(ctx.user), MAX_BYTES)
        return "\n".join(text.removeprefix("\ufeff").strip().splitlines()) or "The list is empty."

    def add_todo(self, ctx: Context, text: str) -> str:
        """Add an item to the user's to-do list."""
        if not 0 < len(text := " ".join(text.replace("\0", "").split())) <= MAX_CHARACTERS:
            raise ToolError(f"Give a text of 1 to {MAX_CHARACTERS} characters.")
        with saving.changing(file := self._file(ctx.user)):
            saved = saving.load(file, MAX_BYTES)
            if any(not item[1].strip() for item in _matching(saved.splitlines(), text).values()):
                return "That is on the list already."
            end = saving.newline(saved)
            gap = end * (saved[-1:] not in "\r\n\ufeff")
            saving.save(file, f"{saved}{gap}- [ ] {text}{end}")
        return "Added."

    def finish_todo(self, ctx: Context, text: str) -> str:
        """Mark an item of the to-do list as done, given its whole text."""
        return self._edit(ctx, text, keep=True)

    def remove_todo(self, ctx: Context, text: str) -> str:
        """Delete an item from the to-do list, given its whole text."""
        return self._edit(ctx, text, keep=False)

    def _edit(self, ctx: Context, text: str, keep: bool) -> str:
        with saving.changing(file := self._file(ctx.user)):
            lines = saving.load(file, MAX_BYTES).splitlines(keepends=True)
            if not (found := _matching(lines, item[2] if (item := _ITEM.match(text)) else text)):
                raise ToolError("No line with a box, [ ], has just that text. See list_todos.")
            number, item = min(found.items(), key=lambda pair: bool(pair[1][1].strip()))
            line = lines[number]
            lines[number] = f"{line[: item.start(1)]}x{line[item.end(1) :]}" if keep else ""
            saving.save(file, "".join(lines))
        return "Marked as done." if keep else "Removed."


def _matching(lines: list[str], text: str) -> dict[int, re.Match[str]]:
    wanted = folded(text).split()
    items = enumerate(map(_ITEM.match, lines))
    return {n: item for n, item in items if item and folded(item[2]).split() == wanted}
