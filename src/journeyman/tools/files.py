"""The files under one folder."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from os import PathLike
from pathlib import Path

from journeyman.errors import ToolError, UsageError
from journeyman.tools import saving
from journeyman.tools.toolbox import Toolbox, folded, one_line

MAX_BYTES, MAX_ENTRIES, MAX_MATCHES, SEARCH_SECONDS = 10 << 20, 500, 100, 20


class Files(Toolbox):
    """Lets an agent list, read and search what is under `folder`, and nothing else.

        Agent(model, tools=[Files("reports", writable=True)])

    Args:
        writable: Whether it may write and edit files too.
        approval: Whether each of those changes needs a person's consent.
        hidden: Whether names that start with a dot, such as `.env`, are within reach.
        untrusted: Whether the files may hold a stranger's words.
    """

    def __init__(
        self,
        folder: str | PathLike[str],
        *,
        writable: bool = False,
        approval: bool = False,
        hidden: bool = False,
        untrusted: bool = True,
    ) -> None:
        self.folder, self._hidden = Path(folder).expanduser().resolve(), hidden
        if not self.folder.is_dir():
            raise UsageError(f"{folder} is not a folder.")
        reads = self.list_files, self.read_file, self.search_files
        self._offer(*reads, effect="read", untrusted=untrusted, links=not writable)
        if writable:
            self._offer(self.write_file, self.edit_file, approval=approval)

    def _inside(self, path: str) -> Path:
        if "\0" in path or any(
            len(part.encode(errors="replace")) > 255 for part in Path(path).parts
        ):
            raise ToolError(f"{path[:60]!r} cannot be the name of a file.")
        real = self.folder / path
        if Path(real.anchor) == Path(self.folder.anchor):  # Windows would log in to //host/share
            real = Path(os.path.realpath(real))
        # After a loop of links, realpath stops following them.
        if not real.is_relative_to(self.folder) or _is_linked(real):
            raise ToolError(f"{path} is outside the folder. Give a path within it.")
        if not all(map(self._is_shown, real.relative_to(self.folder).parts)):
            raise ToolError(f"{path} is hidden.")
        return real

    def _is_shown(self, name: str) -> bool:
        return self._hidden or name[0] != "."

    def _file(self, path: str) -> Path:
        if not (file := self._inside(path)).is_file():
            raise ToolError(f"There is no file {path}. Use list_files to see what there is.")
        return file

    def list_files(self, path: str = ".") -> str:
        """List the files and folders in a folder."""
        if not (folder := self._inside(path)).is_dir():
            raise ToolError(f"There is no folder {path}.")
        entries = sorted(e for e in folder.iterdir() if self._is_shown(e.name))
        names = [entry.name + "/" * entry.is_dir() for entry in entries[:MAX_ENTRIES]]
        more = [f"and {len(entries) - MAX_ENTRIES} more"] if entries[MAX_ENTRIES:] else []
        return "\n".join([*names, *more]) or "The folder is empty."

    def read_file(self, path: str) -> str:
        """Read a text file."""
        return _plain(saving.load(self._file(path), MAX_BYTES)) or "The file is empty."

    def search_files(self, text: str = "", name: str = "*", path: str = ".") -> str:
        """Find lines that contain a text, in any case, in a folder and all below it.

        Args:
            text: Leave it out to find files by name alone.
            name: A pattern such as *.md.
        """
        if not (start := self._inside(path)).exists():
            raise ToolError(f"There is no folder {path}.")
        if "\n" in text:
            raise ToolError("Search for text from one line.")
        pattern, wanted = folded(name).removeprefix("**/").replace("**/", "*"), folded(text)
        found: list[str] = []
        skipped: list[str] = []
        deadline, notes = time.monotonic() + SEARCH_SECONDS, []
        for file in self._walk(start, skipped):
            if len(found) > MAX_MATCHES or time.monotonic() > deadline:
                notes.append("The search stopped early. Narrow it by text, name or path.")
                break
            shown = file.relative_to(self.folder).as_posix()
            if fnmatch(folded(shown if "/" in pattern else file.name), pattern):
                try:
                    lines = _lines_with(wanted, file, shown) if text else [shown]
                    found += islice(lines, MAX_MATCHES + 1)
                except ToolError:
                    skipped.append(shown)
        if len(found) > MAX_MATCHES:
            notes = [f"Only the first {MAX_MATCHES}. Narrow the search by text, name or path."]
        if skipped:
            notes.append(
                f"Not searched, as unreadable, too large or not UTF-8 text: {len(skipped)}, "
                f"such as {', '.join(skipped[:3])}."
            )
        return "\n".join([*(found[:MAX_MATCHES] or ["Nothing was found."]), *notes])

    def _walk(self, start: Path, skipped: list[str]) -> Iterator[Path]:
        def unreadable(error: OSError) -> None:
            skipped.append(os.path.relpath(error.filename, self.folder))

        if start.is_file():
            yield start
            return
        for folder, folders, names in os.walk(start, onerror=unreadable):
            shown = sorted(filter(self._is_shown, folders))
            folders[:] = [one for one in shown if not _is_linked(Path(folder, one))]
            for file in (Path(folder, one) for one in sorted(filter(self._is_shown, names))):
                with suppress(ToolError):
                    if (self._inside(str(file)) if file.is_symlink() else file).is_file():
                        yield file

    def write_file(self, path: str, text: str, overwrite: bool = False) -> str:
        """Write a text file, and any folders that lead to it.

        Args:
            overwrite: Whether to replace a file that exists.
        """
        if (file := self._inside(path)).exists() and not file.is_file():
            raise ToolError(f"{path} is a folder or a device. Give the name of a file.")
        with saving.changing(file):
            if file.exists() and not overwrite:
                raise ToolError(f"{path} exists. Use edit_file, another name, or overwrite=true.")
            _save(file, text)
        return f"Wrote {len(text):,} characters to {path}."

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace a passage in a text file.

        Args:
            old: The exact text, which must occur once. Leave it empty to add to the end.
        """
        with saving.changing(file := self._file(path)):
            text = saving.load(file, MAX_BYTES)
            end = saving.newline(text)
            passage, new = _plain(old).replace("\n", end), _plain(new).replace("\n", end)
            passage = passage if passage in text else old  # the file may mix line ends
            if not old:
                gap = end * (text[-1:] not in "\r\n\ufeff" and new[:1] not in end)
                _save(file, text + gap + new)
            elif (first := text.find(passage)) < 0:
                raise ToolError(f"That passage is not in {path}. Read it, and copy exactly.")
            elif text.find(passage, first + 1) >= 0:
                raise ToolError(f"That passage occurs more than once in {path}. Give more of it.")
            else:
                _save(file, text.replace(passage, new))
        return f"Changed {path}."


def _is_linked(path: Path) -> bool:
    """Unlike `is_symlink`, by which `os.walk` goes, this knows the junctions of Windows."""
    return Path(os.path.realpath(path)) != path


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _save(file: Path, text: str) -> None:
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise ToolError(f"A file may have at most {MAX_BYTES >> 20} MB.")
    saving.save(file, text)


def _lines_with(wanted: str, file: Path, shown: str) -> Iterator[str]:
    text = _plain(saving.load(file, MAX_BYTES))
    for number, line in enumerate(text.split("\n") if wanted in folded(text) else (), 1):
        if (column := folded(line).find(wanted)) >= 0:
            excerpt = one_line(line[max(0, column - 100) : column + 1000], 300)
            yield f"{shown}:{number}: {'…' * (column > 100)}{excerpt}"
