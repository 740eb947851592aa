"""A store in one file, which the processes of one machine can share."""

import asyncio
import time
import weakref
import zlib
from collections.abc import Awaitable, Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from journeyman.errors import Busy, JournalError
from journeyman.store import Claim, Events, ends_drive
from journeyman.stores.database import Connection, Database
from journeyman.stores.presence import Presence
from journeyman.stores.sql import SqlStore, find_log, list_runs

APPLICATION_ID = 0x4A524E4C
MIGRATIONS = [
    [
        """CREATE TABLE logs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,
            length INTEGER NOT NULL, epoch INTEGER NOT NULL, driver TEXT, updated REAL NOT NULL)""",
        # An event's id is its log's id times 2^32 plus its position, which spares an index.
        """CREATE TABLE events (id INTEGER PRIMARY KEY, crc INTEGER NOT NULL,
            data BLOB NOT NULL)""",
        """CREATE TABLE runs (id TEXT PRIMARY KEY, log INTEGER NOT NULL, first INTEGER NOT NULL,
            name TEXT NOT NULL, user TEXT, status TEXT NOT NULL, started REAL NOT NULL,
            updated REAL NOT NULL, tenant TEXT NOT NULL, active INTEGER NOT NULL) WITHOUT ROWID""",
        "CREATE INDEX runs_by_time ON runs (started)",
        "CREATE INDEX runs_by_log ON runs (log, first)",
        "CREATE INDEX runs_by_tenant ON runs (tenant, started)",
        "CREATE INDEX runs_paused ON runs (tenant, started) WHERE status = 'paused'",
        """CREATE INDEX runs_stopped ON runs (status, started)
            WHERE status = 'paused' OR status = 'failed' OR status = 'cancelled'""",
        "CREATE INDEX runs_by_user ON runs (user, started) WHERE user IS NOT NULL",
        "CREATE INDEX runs_active ON runs (tenant, active) WHERE active = 1",
        "CREATE TABLE kept (key TEXT PRIMARY KEY, value BLOB NOT NULL, log TEXT) WITHOUT ROWID",
        "CREATE INDEX kept_by_log ON kept (log)",
        "CREATE TABLE tallies (key TEXT PRIMARY KEY, latest INTEGER, count INTEGER) WITHOUT ROWID",
        "CREATE TABLE budgets (user TEXT PRIMARY KEY, usd REAL NOT NULL, period TEXT NOT NULL)",
        """CREATE TABLE charges (user TEXT, day INTEGER, usd REAL NOT NULL,
            PRIMARY KEY (user, day)) WITHOUT ROWID""",
    ],
]
T = TypeVar("T")


class SQLiteStore(SqlStore):
    _EVENTS = """SELECT crc, data FROM events
        WHERE id >= (?1 << 32) + ?2 AND id < (?1 << 32) + ?3 ORDER BY id"""
    _DRIVER, _ACTIVE = "l.driver", "runs INDEXED BY runs_active"

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = self.place = file = Path(path).expanduser().resolve()
        self._db = Database(file, "journal", APPLICATION_ID, MIGRATIONS)
        self._presence = Presence(file.with_name(f"{file.name}-drivers"))
        self._held: dict[str, int] = {}  # a claim can end here even if the disk refuses to say so
        self._unreleased: dict[str, int] = {}  # claims that the file still shows as held
        weakref.finalize(self, _close, self._db, self._presence)

    def _is_driven(self, log: str, driver: str | None) -> bool:
        if driver == self._presence.name:
            return log in self._held
        return driver is not None and self._presence.is_alive(driver)

    async def claim(self, log: str, epoch: int = 0, length: int = 0) -> Claim:
        mine: list[int] = []

        def work(db: Connection) -> Claim:
            id, size, last, driver, _ = find_log(db, log)
            if self._is_driven(log, driver):
                raise Busy.driven(log)
            start = length if last == epoch else 0
            claim = Claim(max(last + 1, time.time_ns()), start, self._events(db, id, start, size))
            db.execute(
                "INSERT INTO logs VALUES (NULL, ?1, 0, ?2, ?3, 0) "
                "ON CONFLICT (name) DO UPDATE SET epoch = ?2, driver = ?3",
                [log, claim.epoch, self._presence.announce()],
            )
            self._held[log] = claim.epoch
            mine.append(claim.epoch)
            return claim

        try:
            return await self._db.write(work, sync=False)
        except asyncio.CancelledError:  # the claim goes ahead all the same, so undo it
            self._db.write(lambda db: self._release(db, log, mine[0]) if mine else None).cancel()
            raise
        except JournalError:
            if mine:
                del self._held[log]
            raise

    async def append(
        self, log: str, events: Events, *, after: int, epoch: int | None = None, sync: bool = True
    ) -> Events:
        encoded = [msgspec.json.encode(event) for event in events]

        def work(db: Connection) -> Events:
            for stale in list(self._unreleased):
                self._release(db, stale, self._unreleased.pop(stale))
            id, size, last, *_ = find_log(db, log)
            if epoch not in (None, last) or size < after:
                raise Busy.lost(log)
            if size > after:
                return self._events(db, id, after, size)
            if events:
                new = "INSERT INTO logs VALUES (NULL, ?, 0, 0, NULL, 0)"
                id = id or db.execute(new, [log]).lastrowid or 0
                rows = [(n, zlib.crc32(d), d) for n, d in enumerate(encoded, (id << 32) + size)]
                db.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
                db.execute(
                    "UPDATE logs SET length = ?, updated = ? WHERE id = ?",
                    [size + len(events), events[-1].time, id],
                )
                list_runs(db, id, enumerate(events, size))
            if epoch and ends_drive(events):
                self._release(db, log, epoch)
            return ()

        return await self._db.write(work, sync)

    async def release(self, log: str, epoch: int) -> None:
        try:
            await self._db.write(lambda db: self._release(db, log, epoch))
        except JournalError:
            self._let_go(log, epoch)
            self._unreleased[log] = epoch
            if not self._held:  # other processes then see that the driver has gone
                self._presence.leave()

    def _release(self, db: Connection, log: str, epoch: int) -> None:
        self._let_go(log, epoch)
        db.execute("UPDATE logs SET driver = NULL WHERE name = ? AND epoch = ?", [log, epoch])

    def _let_go(self, log: str, epoch: int) -> None:
        if self._held.get(log) == epoch:
            del self._held[log]

    async def delete(self, logs: dict[str, float]) -> list[str]:
        def work(db: Connection) -> list[str]:
            gone = []
            for log, latest in logs.items():
                id, _, _, driver, updated = find_log(db, log)
                if id and updated <= latest and not self._is_driven(log, driver):
                    span = [id << 32, (id + 1) << 32]
                    db.execute("DELETE FROM events WHERE id >= ? AND id < ?", span)
                    db.execute("DELETE FROM runs WHERE log = ?", [id])
                    db.execute("DELETE FROM kept WHERE log = ?", [log])
                    db.execute("DELETE FROM logs WHERE id = ?", [id])
                    gone.append(log)
            return gone

        if gone := await self._db.write(work):
            await self._db.scrub()
        return gone

    def _look(self, work: Callable[[Connection], T], slow: bool = False) -> Awaitable[T]:
        return self._db.read(lambda db: work(db.execute("BEGIN").connection))

    def _change(self, work: Callable[[Connection], T], key: str) -> Awaitable[T]:
        return self._db.write(work)

    async def _rows(self, statement: str, *values: Any, sync: bool = False) -> list[Any]:
        """Short reads go this way too, at a tenth of the cost of a connection of their own."""
        return await self._db.write(lambda db: db.execute(statement, values).fetchall(), sync)

    def close(self) -> None:
        _close(self._db, self._presence)


def _close(db: Database, presence: Presence) -> None:
    db.close()
    presence.leave()
