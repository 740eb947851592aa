"""The files under one folder."""

import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from journeyman.context import Context
from journeyman.errors import ToolError, UsageError
from journeyman.toolkit import Tool

MAX_BYTES, MAX_ENTRIES = 10 << 20, 500


class Files:
    """Lets an agent list and read what is under `folder`, and nothing else.

        Agent(model, tools=[Files("reports")])

    Args:
        hidden: Whether names that start with a dot, such as `.env`, are within reach.
        untrusted: Whether the files may hold a stranger's words.
    """

    def __init__(
        self, folder: str | PathLike[str], *, hidden: bool = False, untrusted: bool = True
    ) -> None:
        self.folder, self._hidden = Path(folder).expanduser().resolve(), hidden
        if not self.folder.is_dir():
            raise UsageError(f"{folder} is not a folder.")
        self._tools = [
            Tool(function, effect="read", untrusted=untrusted)
            for function in (self.list_files, self.read_file)
        ]

    async def tools(self, context: Context) -> Sequence[Tool]:
        return self._tools

    def _inside(self, path: str) -> Path:
        real = Path(os.path.realpath(self.folder / path))
        if not real.is_relative_to(self.folder):
            raise ToolError(f"{path} is outside the folder. Give a path within it.")
        if not self._hidden and any(p[0] == "." for p in real.relative_to(self.folder).parts):
            raise ToolError(f"{path} is hidden.")
        return real

    def list_files(self, path: str = ".") -> str:
        """List the files and folders in a folder."""
        if not (folder := self._inside(path)).is_dir():
            raise ToolError(f"There is no folder {path}.")
        entries = sorted(e for e in folder.iterdir() if self._hidden or e.name[0] != ".")
        names = [entry.name + "/" * entry.is_dir() for entry in entries[:MAX_ENTRIES]]
        more = [f"and {len(entries) - MAX_ENTRIES} more"] if entries[MAX_ENTRIES:] else []
        return "\n".join([*names, *more]) or "The folder is empty."

    def read_file(self, path: str) -> str:
        """Read a text file."""
        if not (file := self._inside(path)).is_file():
            raise ToolError(f"There is no file {path}. Use list_files to see what there is.")
        if file.stat().st_size > MAX_BYTES:
            raise ToolError(f"{path} is larger than {MAX_BYTES >> 20} MB.")
        try:
            text = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise ToolError(f"{path} is not UTF-8 text. If it is text, save it as UTF-8.")
        return text or "The file is empty."
