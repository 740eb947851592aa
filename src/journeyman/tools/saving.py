"""Reads and changes a user's text file, so that a crash or a second writer loses nothing."""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from journeyman.errors import ToolError


def load(file: Path, limit: int, mend: Callable[[bytes], bytes] = bytes) -> str:
    """The text exactly as saved, with its line ends and byte order mark. Empty if missing."""
    try:
        if file.stat().st_size > limit:
            raise ToolError(f"{file.name} is larger than {limit >> 20} MB.")
        text = mend(file.read_bytes()).decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise ToolError(f"Cannot read {file.name}: {error.strerror}.") from None
    if "\0" in text:
        raise ToolError(f"{file.name} is not UTF-8 text. If it is text, save it as UTF-8.")
    return text


@contextmanager
def changing(file: Path) -> Iterator[None]:
    """Keeps our other threads and processes from saving in the file's folder, which it makes."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            if sys.platform == "win32":  # it cannot lock a folder, so all writers share one lock
                lock = sqlite3.connect(Path(tempfile.gettempdir(), "journeyman.lock"), timeout=60)
                stack.enter_context(closing(lock)).execute("BEGIN EXCLUSIVE")
            else:
                import fcntl

                stack.callback(os.close, folder := os.open(file.parent, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_EX)  # the file itself gets replaced
            yield
    except OSError as error:
        raise ToolError(f"Cannot write {file.name}: {error.strerror}.") from None


def save(file: Path, text: str) -> None:
    """Replace the file in one step. Call this inside `changing`."""
    draft = file.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            if file.exists():
                file.open("ab").close()  # a rename would get around a read-only file
                shutil.copymode(file, draft)
            stream.write(text.encode(errors="replace"))
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def newline(text: str) -> str:
    """The line end that a text uses."""
    return next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")
