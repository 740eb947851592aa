"""A store in one file, which the processes of one machine can share."""

import asyncio
import time
import weakref
import zlib
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from journeyman.errors import Busy, JournalError
from journeyman.events import STATUS_AFTER, Answered, AnyRecorded, Recorded, RunStarted
from journeyman.store import Claim, Period, Query, RunInfo, mentions, tenant_of
from journeyman.stores.database import Connection, Database
from journeyman.stores.presence import Presence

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
        "CREATE INDEX runs_active ON runs (tenant, active) WHERE active = 1",
        "CREATE TABLE kept (key TEXT PRIMARY KEY, value BLOB NOT NULL, log TEXT) WITHOUT ROWID",
        "CREATE INDEX kept_by_log ON kept (log)",
        "CREATE TABLE tallies (key TEXT PRIMARY KEY, latest INTEGER, count INTEGER) WITHOUT ROWID",
        "CREATE TABLE budgets (user TEXT PRIMARY KEY, usd REAL NOT NULL, period TEXT NOT NULL)",
        """CREATE TABLE charges (user TEXT, day INTEGER, usd REAL NOT NULL,
            PRIMARY KEY (user, day)) WITHOUT ROWID""",
    ],
]
_decode = msgspec.json.Decoder(AnyRecorded).decode
_SPENT = "SELECT total(usd) FROM charges WHERE user = ? AND day >= ?"


class SQLiteStore:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = file = Path(path).expanduser().resolve()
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
            id, size, last, driver, _ = _log(db, log)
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
        self,
        log: str,
        events: Sequence[Recorded],
        *,
        after: int,
        epoch: int | None = None,
        release: bool = False,
        sync: bool = True,
    ) -> Sequence[Recorded]:
        encoded = [msgspec.json.encode(event) for event in events]

        def work(db: Connection) -> Sequence[Recorded]:
            for stale in list(self._unreleased):
                self._release(db, stale, self._unreleased.pop(stale))
            id, size, last, *_ = _log(db, log)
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
            if release and epoch:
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

    async def read(self, log: str, start: int = 0) -> Sequence[Recorded]:
        def work(db: Connection) -> Sequence[Recorded]:
            db.execute("BEGIN")
            id, size, *_ = _log(db, log)
            return self._events(db, id, min(start, size), size)

        return await self._db.read(work)

    def _events(self, db: Connection, log: int, start: int, end: int) -> list[Recorded]:
        query = "SELECT crc, data FROM events WHERE id >= ? AND id < ? ORDER BY id"
        rows = db.execute(query, [(log << 32) + start, (log << 32) + end]) if end > start else ()
        return decoded(rows, end - start, self._db.path)

    async def runs(self, query: Query) -> list[RunInfo]:
        stored = "running" if query.status == "interrupted" else query.status
        wanted = {"r.id": query.id, "l.name": query.log, "r.user": query.user, "r.status": stored}
        wanted["r.tenant"] = query.tenant
        wanted = {column: value for column, value in wanted.items() if value is not None}
        where = " AND ".join(f"{column} = ?" for column in wanted) or "1"
        where += " AND (r.started, r.id) < (?, ?)" if query.before else ""
        if query.latest:
            where += " AND l.name NOT LIKE '~%'"
            where += " AND r.first = (SELECT max(first) FROM runs WHERE log = r.log)"

        def work(db: Connection) -> list[RunInfo]:
            found: list[RunInfo] = []
            rows = db.execute(
                "SELECT r.id, l.name, r.name, r.user, r.status, r.started, r.updated, l.driver, "
                "l.id, r.first, coalesce((SELECT min(first) FROM runs WHERE log = r.log AND "
                "first > r.first), l.length) FROM runs r JOIN logs l ON l.id = r.log "
                f"WHERE {where} ORDER BY r.started DESC, r.id DESC",
                [*wanted.values(), *(query.before or ())],
            )
            for *fields, driver, log, first, end in rows:
                if len(found) == query.limit:
                    break
                info = RunInfo(*fields)
                if info.status == "running" and not self._is_driven(info.log, driver):
                    info = replace(info, status="interrupted")
                if query.status in (None, info.status) and (
                    not query.text
                    or any(mentions(e, query.text) for e in self._events(db, log, first, end))
                ):
                    found.append(info)
            return found

        return await self._db.read(work)

    async def active(self, tenant: str | None = None) -> list[str]:
        query = "SELECT id FROM runs INDEXED BY runs_active WHERE active = 1"
        query, values = (query, []) if tenant is None else (f"{query} AND tenant = ?", [tenant])
        return [id for (id,) in await self._rows(query, *values, sync=False)]

    async def delete(self, logs: dict[str, float]) -> list[str]:
        def work(db: Connection) -> list[str]:
            gone = []
            for log, latest in logs.items():
                id, _, _, driver, updated = _log(db, log)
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

    async def set_budget(self, user: str, budget: tuple[float, Period] | None) -> None:
        keep, drop = "REPLACE INTO budgets VALUES (?, ?, ?)", "DELETE FROM budgets WHERE user = ?"
        await self._one(keep if budget else drop, user, *(budget or ()))

    async def budget(self, user: str) -> tuple[float, Period] | None:
        query = "SELECT usd, period FROM budgets WHERE user IN (?, '') ORDER BY user DESC"
        row = await self._one(query, user)
        return row and (row[0], row[1])

    async def spent(self, user: str, since: int) -> float:
        return float((await self._one(_SPENT, user, since))[0])

    async def charge(self, user: str, day: int, usd: float, since: int, cap: float) -> bool:
        def work(db: Connection) -> bool:
            if db.execute(_SPENT, [user, since]).fetchone()[0] + usd > cap:
                return False
            add = "INSERT INTO charges VALUES (?, ?, ?3) ON CONFLICT DO UPDATE SET usd = usd + ?3"
            db.execute(add, [user, day, usd])
            return True

        return await self._db.write(work)

    async def keep(self, key: str, value: bytes | None, log: str | None = None) -> None:
        if value is None:
            await self._one("DELETE FROM kept WHERE key = ?", key)
        else:
            await self._one("REPLACE INTO kept VALUES (?, ?, ?)", key, value, log)

    async def kept(self, prefix: str) -> dict[str, bytes]:
        query = "SELECT key, value FROM kept WHERE key >= ?1 AND key < ?1 || x'ff'"
        return dict(await self._rows(query, prefix, sync=False))

    async def tally(self, key: str, window: int) -> int:
        add = """INSERT INTO tallies VALUES (?, ?2, 1) ON CONFLICT DO UPDATE
            SET count = iif(?2 > latest, 1, count + 1), latest = max(?2, latest) RETURNING count"""
        return int((await self._rows(add, key, window, sync=False))[0][0])

    async def _rows(self, statement: str, *values: object, sync: bool = True) -> list[Any]:
        """Short reads go this way too, at a tenth of the cost of a connection of their own."""
        return await self._db.write(lambda db: db.execute(statement, values).fetchall(), sync)

    async def _one(self, statement: str, *values: object) -> Any:
        return next(iter(await self._rows(statement, *values)), None)

    def close(self) -> None:
        _close(self._db, self._presence)


def decoded(rows: Iterable[tuple[int, bytes]], count: int, journal: object) -> list[Recorded]:
    """A lost or altered event could make a write run again, so each is checked."""
    try:
        events = [_decode(data) for crc, data in rows if zlib.crc32(data) == crc]
    except (msgspec.DecodeError, TypeError):
        events = []
    if len(events) != count:
        raise JournalError(
            f"The journal {journal} is damaged: events are missing or altered. "
            "It was left as it is. Restore a backup."
        )
    return events


def _log(db: Connection, name: str) -> tuple[int, int, int, str | None, float]:
    query = "SELECT id, length, epoch, driver, updated FROM logs WHERE name = ?"
    return db.execute(query, [name]).fetchone() or (0, 0, 0, None, 0.0)


def _close(db: Database, presence: Presence) -> None:
    db.close()
    presence.leave()


def list_runs(db: Any, log: int, events: Iterable[tuple[int, Recorded]]) -> None:
    """Keep the table of runs in step with events, in SQL that PostgreSQL takes too."""
    for position, event in events:
        if isinstance(event, RunStarted):
            row = [event.run, log, position, event.name, event.user, event.time, event.time]
            add = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, 'running', ?, ?, ?, 1)
                ON CONFLICT DO NOTHING"""
            if not db.execute(add, [*row, tenant_of(event.run)]).rowcount:
                raise Busy(f"The journal already has a run {event.run!r}.")
        elif status := STATUS_AFTER.get(type(event)):
            change = "UPDATE runs SET status = ?, active = ?, updated = ? WHERE id = ?"
            db.execute(change, [status, int(status == "running"), event.time, event.run])
        elif isinstance(event, Answered):
            db.execute("UPDATE runs SET active = 1 WHERE id = ? AND status = 'paused'", [event.run])
