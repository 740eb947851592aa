"""One SQLite file, written by one thread that commits all waiting work together."""

import asyncio
import os
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from journeyman.errors import JournalError, JourneymanError
from journeyman.threads import deliver, in_thread

T = TypeVar("T")
Connection: TypeAlias = sqlite3.Connection
_Job: TypeAlias = tuple[Callable[[Connection], Any], "asyncio.Future[Any]", bool]
LOCK_SECONDS, _MOST_IDLE = 10.0, 4
_ADVICE = {
    "SQLITE_FULL": "The disk is full. Free some space, then resume.",
    "SQLITE_IOERR": "The disk is full or failing.",
    "SQLITE_BUSY": "Another program keeps it locked.",
    "SQLITE_READONLY": "It, or its folder, is read-only.",
    "SQLITE_CANTOPEN": "Check the path, and that its folder is writable.",
    "SQLITE_CORRUPT": "It is damaged, and was left as it is. Restore a backup.",
    "SQLITE_NOTADB": "It is another kind of file, or damaged, and was left as it is.",
}


class Database:
    """`migrations[n]` is the statements that take the file from format n to format n + 1."""

    def __init__(
        self, path: Path, kind: str, application_id: int, migrations: Sequence[Sequence[str]]
    ) -> None:
        self.path, self._kind = path, kind
        self._application_id, self._migrations = application_id, migrations
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._idle: list[Connection] = []  # for reads, and only while that thread holds the file
        self._starting = threading.Lock()
        self._opened = False

    def write(self, work: Callable[[Connection], T], sync: bool = True) -> "asyncio.Future[T]":
        """Do `work` atomically. It goes ahead even if the future is cancelled.

        When the future is done, the work survives a crash and, with `sync`, a power cut.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._starting:
            if not (self._thread and self._thread.is_alive()):  # also after a fork
                self._jobs, self._idle = own = queue.SimpleQueue[_Job | None](), list[Connection]()
                self._thread = threading.Thread(target=self._serve, args=own, daemon=True)
                self._thread.start()
            self._jobs.put((work, future, sync))
        return future

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Do `work` on a connection of its own, so that a long search delays no run."""

        def alone() -> T:
            try:
                with self._borrowed() as db:
                    return work(db)
            except (sqlite3.Error, OSError, UnicodeError) as error:
                raise self._explained(error) from None

        return await in_thread(alone)

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        """Opening a connection costs ten times a short read, so a few are kept."""
        with self._starting:
            writer = self._thread if self._thread and self._thread.is_alive() else None
            db = self._idle.pop() if writer and self._idle else None
        with ExitStack() as unless_kept:
            yield (db := unless_kept.enter_context(closing(db or self._connect())))
            db.rollback()
            with self._starting:
                if writer and writer is self._thread and len(self._idle) < _MOST_IDLE:
                    self._idle.append(db)
                    unless_kept.pop_all()

    def close(self) -> None:
        with self._starting:
            thread, self._thread = self._thread, None
            self._jobs.put(None)
        if thread and thread is not threading.current_thread():
            thread.join(LOCK_SECONDS)

    def _serve(self, jobs: "queue.SimpleQueue[_Job | None]", idle: list[Connection]) -> None:
        db, closed, syncing = None, False, True
        while not closed:
            waiting = [jobs.get()]
            while not jobs.empty() and len(waiting) < 1000:
                waiting.append(jobs.get())
            batch = [job for job in waiting if job]
            closed = len(batch) < len(waiting)
            outcomes: list[tuple[Any, BaseException | None]] = []
            try:
                if batch:
                    db = db or self._connect()
                    if syncing != any(sync for *_, sync in batch):
                        db.execute(f"PRAGMA synchronous={'NORMAL' if syncing else 'FULL'}")
                        syncing = not syncing
                    db.execute("BEGIN IMMEDIATE")
                    if len(batch) == 1:
                        outcomes = [(batch[0][0](db), None)]
                    else:
                        outcomes = [_isolated(db, work) for work, *_ in batch]
                    db.execute("COMMIT")
            except Exception as error:
                outcomes = [(None, self._explained(error)) for _ in batch]
                if db:
                    with suppress(sqlite3.Error):
                        db.rollback()
            for (_, future, _), outcome in zip(batch, outcomes, strict=True):
                deliver(future, *outcome)
            del waiting, batch, outcomes  # or they would keep the file's owner alive
        for one in filter(None, [*idle, db]):
            one.close()

    def _connect(self) -> Connection:
        # Closing any descriptor of a file drops all of the process's locks on it, so only a
        # file that is new may be opened behind SQLite's back.
        with _creating, suppress(FileExistsError):
            if not self._opened:
                self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        uri = f"{self.path.as_uri()}?mode=rw"
        db = sqlite3.connect(
            uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            if self._format(db) < len(self._migrations):
                self._migrate(db)
            db.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")
        except BaseException:
            db.close()
            raise
        self._opened = True
        return db

    def _format(self, db: Connection) -> int:
        owner, version, tables = db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty database.
        if (owner != self._application_id and (owner or version or tables)) or (
            self.path.stat().st_size == 1
        ):
            raise JournalError(f"{self.path} is not a {self._kind}, and was left as it is.")
        if version > len(self._migrations):
            raise JournalError(
                f"{self.path} has format {version}, and this release reads up to "
                f"{len(self._migrations)}. Upgrade Journeyman."
            )
        return int(version)

    def _migrate(self, db: Connection) -> None:
        deadline = time.monotonic() + LOCK_SECONDS
        while True:  # a change of mode does not wait for other processes by itself
            try:
                db.execute("PRAGMA journal_mode=WAL")
                break
            except sqlite3.OperationalError as error:
                if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        db.execute("BEGIN IMMEDIATE")
        for statements in self._migrations[self._format(db) :]:
            for statement in statements:
                db.execute(statement)
        db.execute(f"PRAGMA application_id={self._application_id}")
        db.execute(f"PRAGMA user_version={len(self._migrations)}")
        db.execute("COMMIT")

    async def scrub(self) -> None:
        """Rewrite the file, since deleted rows linger in free space and in the write-ahead log."""

        def rewrite(db: Connection) -> None:
            db.execute("VACUUM")
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise JournalError(
                    f"The rows are deleted, but a reader of {self.path} keeps old pages in its "
                    "-wal file. They go when every program has closed it."
                )

        await self.read(rewrite)

    def _explained(self, error: Exception) -> JourneymanError:
        if isinstance(error, JourneymanError):
            return error
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        text = f"Cannot use the {self._kind} {self.path}: {error}. {_ADVICE.get(code, '')}"
        return JournalError(text.strip())


_creating = threading.Lock()


def _isolated(db: Connection, work: Callable[[Connection], Any]) -> tuple[Any, Exception | None]:
    """One job's refusal must not undo the others in its transaction."""
    db.execute("SAVEPOINT job")
    outcome: tuple[Any, Exception | None]
    try:
        outcome = work(db), None
    except JourneymanError as error:
        db.execute("ROLLBACK TO job")
        outcome = None, error
    db.execute("RELEASE job")
    return outcome
