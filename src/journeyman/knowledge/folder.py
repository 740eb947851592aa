"""Brings an index up to date with a folder. Each file changes at once, or not at all."""

import hashlib
import json
import os
import stat
import time
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from journeyman import documents
from journeyman.documents import Unreadable
from journeyman.errors import UsageError
from journeyman.index import Index, Source
from journeyman.knowledge.passage import as_items
from journeyman.messages import Json
from journeyman.threads import in_thread

Progress: TypeAlias = Callable[[Literal["files", "passages"], int, int], object]
"""Hears how many files are read, and then how many passages are embedded, and of how many."""
_READERS_VERSION = 2  # raising it has every file read again
_NOT_DOCUMENTS = ("node_modules", "__pycache__", "__MACOSX", "$RECYCLE.BIN")
_BATCH_PASSAGES, _BATCH_SECONDS = 2000, 1.0


@dataclass(slots=True)
class Report:
    """What `add` did, by the files' names. `skipped` has the reason for each unreadable file.

    `incomplete` says what was left out of files that are indexed, `ignored` are of kinds that there
    is no reader for, and `embedded` counts passages.
    """

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    incomplete: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    embedded: int = 0

    def __str__(self) -> str:
        kinds = ("added", "changed", "removed", "unchanged", "skipped", "incomplete", "ignored")
        counts = [f"{len(files):,} {kind}" for kind in kinds if (files := getattr(self, kind))]
        return f"Files: {', '.join(counts) or 'none'}."


class _Stamp(NamedTuple):
    settings: str = ""
    status: str = ""  # if this is the same, the file is not opened
    content: str = ""
    problem: str = ""
    gap: str = ""


def printable(path: str | Path) -> str:
    """A file's name may be any bytes."""
    return os.fsencode(path).decode(errors="backslashreplace")


async def stamps_under(index: Index, root: Path) -> dict[str, str]:
    name = printable(root)
    inside = os.path.join(name, "")
    return {p: s for p, s in (await index.stamps()).items() if p == name or p.startswith(inside)}


async def update(index: Index, root: Path, metadata: Json, progress: Progress | None) -> Report:
    report = Report()
    files = await in_thread(_listing, root, report)
    known = await stamps_under(index, root)
    folder = printable(root if await in_thread(root.is_dir) else root.parent)
    gone = sorted(known.keys() - map(printable, files))
    report.removed = [_source(path, folder) for path in gone]
    if gone:  # first, so that a run that is killed leaves nothing that should not be found
        await index.replace(dict.fromkeys(gone))
    settings = msgspec.json.encode([_READERS_VERSION, folder, metadata], order="sorted")
    blank = _Stamp(hashlib.sha256(settings).hexdigest()[:16])

    def changes(file: str) -> Source | None:
        path, name = printable(file), _source(file, folder)
        old = _Stamp(*json.loads(known.get(path, "[]")))
        new, sections = _read(file, old if old.settings == blank.settings else blank)
        if new.gap:
            report.incomplete[name] = new.gap
        if new.problem:
            report.skipped[name] = new.problem
        elif sections is None:
            report.unchanged.append(name)
        else:
            (report.changed if old.content else report.added).append(name)
        items = None if sections is None else as_items(sections, path, name, metadata)
        return None if new == old else Source(json.dumps(new), items)

    def next_batch(done: int) -> tuple[int, dict[str, Source]]:
        batch, passages, deadline = {}, 0, time.monotonic() + _BATCH_SECONDS
        while done < len(files) and passages < _BATCH_PASSAGES and time.monotonic() < deadline:
            if source := changes(files[done]):
                batch[printable(files[done])] = source
                passages += len(source.items or ())
            done += 1
        return done, batch

    done = 0
    while done < len(files):
        done, batch = await in_thread(next_batch, done)
        if batch:
            await index.replace(batch)
        if progress:
            progress("files", done, len(files))
    report.embedded = await index.embed(progress and (lambda n, of: progress("passages", n, of)))
    return report


def _source(path: str, folder: str) -> str:
    """The same on every system: macOS may spell "é" in a name as two characters."""
    name = printable(path)[len(folder) :].replace(os.sep, "/").lstrip("/")
    return unicodedata.normalize("NFC", name)


def _listing(root: Path, report: Report) -> list[str]:
    if not root.is_dir():
        if not root.exists():
            raise UsageError(f"There is no file or folder {root}. The index is as it was.")
        if root.suffix.lower() not in documents.SUFFIXES:
            raise UsageError(f"Cannot read {root}. The kinds are {' '.join(documents.SUFFIXES)}.")
        return [str(root)]
    files, top = [], printable(root)

    def refused(error: OSError) -> None:
        if error.filename == str(root):
            raise UsageError(f"Cannot list {root}: {error.strerror}. The index is as it was.")
        report.skipped[_source(error.filename, top)] = f"it cannot be listed ({error.strerror})"

    for parent, folders, names in os.walk(root, onerror=refused):
        shown = sorted(f for f in folders if f[0] != "." and f not in _NOT_DOCUMENTS)
        # On Windows, `walk` follows a junction, which is no link to `islink`.
        links = {f for f in shown if Path(parent, f).resolve() != Path(parent, f)}
        folders[:] = [name for name in shown if name not in links]
        for name in sorted(name for name in [*names, *links] if not name.startswith((".", "~$"))):
            path = os.path.join(parent, name)
            is_link = name in links or os.path.islink(path)
            if is_link and not Path(os.path.realpath(path)).is_relative_to(root):
                report.skipped[_source(path, top)] = "it links to a place outside the folder"
            elif os.path.splitext(name)[1].lower() in documents.SUFFIXES:
                files.append(path)
            else:
                report.ignored.append(_source(path, top))
    return files


def _read(file: str, old: _Stamp) -> tuple[_Stamp, list[documents.Section] | None]:
    """The passages are `None` if they are as before."""
    new = _Stamp(old.settings)
    try:
        found = os.stat(file)
        status = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        if status == old.status:
            return old, None
        if not stat.S_ISREG(found.st_mode):
            raise Unreadable("it is not a regular file")
        if found.st_size > documents.MAX_BYTES:
            raise Unreadable(f"it is larger than {documents.MAX_BYTES >> 20} MB; split it")
        # File times are coarse, so one that was just written could change without a trace.
        # On Windows, ctime is when it was made.
        is_settled = all(abs(time.time() - at) > 2 for at in (found.st_ctime, found.st_mtime))
        data = Path(file).read_bytes()
        new = _Stamp(old.settings, status if is_settled else "", hashlib.sha256(data).hexdigest())
        if new.content == old.content:
            return new._replace(problem=old.problem, gap=old.gap), None
        sections = documents.read(data, os.path.splitext(file)[1])
        if pages := [str(one.place["page"]) for one in sections if one.unread]:
            listed = ", ".join(pages[:20]) + (f" and {len(pages) - 20:,} more" * (len(pages) > 20))
            new = new._replace(gap=f"it has pictures for pages ({listed}); run OCR on it")
        return new, [one for one in sections if not one.unread]
    except OSError as error:
        return new._replace(problem=f"it cannot be opened ({error.strerror})"), []
    except Unreadable as error:
        return new._replace(problem=str(error)), []
