"""Tells a live driver from a dead one at once, by a lock that the system drops at its death.

A process id would not do: it is reused, and means nothing in another container. The locks are
SQLite's, which work on every platform and are not inherited by a child process.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path


class Presence:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: sqlite3.Connection | None = None
        self._process = 0
        self.name = ""

    def announce(self) -> str:
        """Take this process's lock, if that is still to do, and return its name."""
        if self._process != os.getpid():
            self._folder.mkdir(exist_ok=True, mode=0o700)
            for file in self._folder.iterdir():
                with suppress(OSError):  # a young file may be one whose lock is about to be taken
                    if file.stat().st_mtime < time.time() - 60 and not self.is_alive(file.name):
                        file.unlink()
            name = os.urandom(8).hex()
            lock = sqlite3.connect(self._folder / name, check_same_thread=False)
            lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
            self._lock, self._process, self.name = lock, os.getpid(), name
        return self.name

    def is_alive(self, name: str) -> bool:
        file = self._folder / name
        try:
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=0)) as db:
                db.execute("PRAGMA user_version")
        except sqlite3.Error as error:
            return "BUSY" in error.sqlite_errorname
        return False

    def leave(self) -> None:
        if self._lock and self._process == os.getpid():
            self._lock.close()
            self._lock, self._process = None, 0
            with suppress(OSError):
                (self._folder / self.name).unlink()
