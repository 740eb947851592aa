"""All that SQLite and PostgreSQL do alike. They differ in how a log is claimed and added to."""

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from journeyman.errors import Busy, JournalError
from journeyman.events import STATUS_AFTER, Answered, AnyRecorded, Recorded, RunStarted
from journeyman.store import Period, Query, RunInfo, mentions, tenant_of

T = TypeVar("T")
_decode = msgspec.json.Decoder(AnyRecorded).decode
_SPENT = 'SELECT coalesce(sum(usd), 0) FROM charges WHERE "user" = ? AND day >= ?'
_PAGE = 500


class LogRow(NamedTuple):
    id: int = 0
    length: int = 0
    epoch: int = 0
    driver: str | None = None
    updated: float = 0.0


def find_log(db: Any, name: str) -> LogRow:
    query = "SELECT id, length, epoch, driver, updated FROM logs WHERE name = ?"
    return LogRow(*db.execute(query, [name]).fetchone() or ())


class SqlStore(ABC):
    place: object  # for messages
    _EVENTS: ClassVar[str]  # the crc and data of the log ?1, from position ?2 to before ?3
    _DRIVER: ClassVar[str]  # what `_is_driven` needs to know of the log `l`
    _ACTIVE: ClassVar[str] = "runs"  # the table, with any hint that keeps other runs unread

    @abstractmethod
    def _is_driven(self, log: str, driver: Any) -> bool: ...

    @abstractmethod
    def _look(self, work: Callable[[Any], T], slow: bool = False) -> Awaitable[T]:
        """Read, without delaying any run."""

    @abstractmethod
    def _change(self, work: Callable[[Any], T], key: str) -> Awaitable[T]:
        """Write atomically, while nobody else works on `key`."""

    @abstractmethod
    async def _rows(self, statement: str, *values: Any, sync: bool = False) -> list[Any]:
        """One short statement. With `sync`, what it writes survives a power cut."""

    async def read(self, log: str, start: int = 0) -> Sequence[Recorded]:
        def work(db: Any) -> Sequence[Recorded]:
            row = find_log(db, log)
            return self._events(db, row.id, min(start, row.length), row.length)

        return await self._look(work)

    def _events(self, db: Any, log: int, start: int, end: int) -> list[Recorded]:
        """A lost or altered event could make a write run again, so each is checked."""
        rows = db.execute(self._EVENTS, [log, start, end]) if end > start else ()
        try:
            events = [_decode(data) for crc, data in rows if zlib.crc32(data) == crc]
        except (msgspec.DecodeError, TypeError):
            events = []
        if len(events) == end - start:
            return events
        if not db.execute("SELECT 1 FROM logs WHERE id = ?", [log]).fetchone():
            return []  # it was deleted just now
        raise JournalError(
            f"The journal {self.place} is damaged: events are missing or altered. "
            "It was left as it is. Restore a backup."
        )

    async def runs(self, query: Query) -> list[RunInfo]:
        stored = "running" if query.status == "interrupted" else query.status
        wanted = {"r.id": query.id, "l.name": query.log, "r.user": query.user, "r.status": stored}
        wanted["r.tenant"] = query.tenant
        wanted = {column: value for column, value in wanted.items() if value is not None}
        where = "".join(f"{column} = ? AND " for column in wanted)
        values = list(wanted.values())
        if query.prefix:
            where += "r.id >= ? AND r.id < ? AND "
            values += query.prefix, f"{query.prefix}\U0010ffff"
        if stored == "running":
            where += f"r.id IN (SELECT id FROM {self._ACTIVE} WHERE active = 1) AND "
        if query.latest:
            where += "l.name NOT LIKE '~%' AND "
            where += "r.first = (SELECT max(first) FROM runs WHERE log = r.log) AND "
        page = f"""SELECT r.id, l.name, r.name, r.user, r.status, r.started, r.updated,
                {self._DRIVER}, l.id, r.first, coalesce(
                    (SELECT min(first) FROM runs WHERE log = r.log AND first > r.first), l.length)
            FROM runs r JOIN logs l ON l.id = r.log WHERE {where}(r.started, r.id) < (?, ?)
            ORDER BY r.started DESC, r.id DESC LIMIT ?"""
        size = _PAGE if query.text or stored == "running" else query.limit or _PAGE

        def matches(db: Any) -> Iterator[RunInfo]:
            before = query.before or (float("inf"), "")
            while True:
                rows = db.execute(page, [*values, *before, size]).fetchall()
                for *fields, driver, log, first, end in rows:
                    info = RunInfo(*fields)
                    before = info.started, info.id
                    if info.status == "running" and not self._is_driven(info.log, driver):
                        info = replace(info, status="interrupted")
                    if query.status in (None, info.status) and (
                        not query.text or self._mention(db, [log, first, end], query.text)
                    ):
                        yield info
                if len(rows) < size:
                    return

        return await self._look(lambda db: [*islice(matches(db), query.limit)], bool(query.text))

    def _mention(self, db: Any, span: list[int], text: str) -> bool:
        """Most runs lack the text even in their bytes, and are never decoded."""
        stored = b"".join([data for _, data in db.execute(self._EVENTS, span)])
        spelt = json.dumps(text.casefold(), ensure_ascii=False)[1:-1]
        return spelt in stored.decode(errors="replace").casefold() and any(
            mentions(event, text) for event in self._events(db, *span)
        )

    async def set_budget(self, user: str, budget: tuple[float, Period] | None) -> None:
        keep = """INSERT INTO budgets VALUES (?1, ?2, ?3)
            ON CONFLICT ("user") DO UPDATE SET usd = ?2, period = ?3"""
        drop = 'DELETE FROM budgets WHERE "user" = ?'
        await self._rows(keep if budget else drop, user, *(budget or ()), sync=True)

    async def budget(self, user: str) -> tuple[float, Period] | None:
        query = """SELECT usd, period FROM budgets WHERE "user" IN (?, '') ORDER BY "user" DESC"""
        return next(iter(await self._rows(query, user)), None)

    async def spent(self, user: str, since: int) -> float:
        return float((await self._rows(_SPENT, user, since))[0][0])

    async def charge(self, user: str, day: int, usd: float, since: int, cap: float) -> bool:
        add = """INSERT INTO charges VALUES (?1, ?2, ?3)
            ON CONFLICT ("user", day) DO UPDATE SET usd = charges.usd + ?3"""

        def work(db: Any) -> bool:
            if fits := bool(db.execute(_SPENT, [user, since]).fetchone()[0] + usd <= cap):
                db.execute(add, [user, day, float(usd)])
            return fits

        return await self._change(work, user)

    async def keep(self, key: str, value: bytes | None, log: str | None = None) -> None:
        if value is None:
            await self._rows("DELETE FROM kept WHERE key = ?", key, sync=True)
        else:
            put = """INSERT INTO kept VALUES (?1, ?2, ?3)
                ON CONFLICT (key) DO UPDATE SET value = ?2, log = ?3"""
            await self._rows(put, key, value, log, sync=True)

    async def kept(self, prefix: str) -> dict[str, bytes]:
        query = "SELECT key, value FROM kept WHERE key >= ? AND key < ?"
        return dict(await self._rows(query, prefix, f"{prefix}\U0010ffff"))

    async def tally(self, key: str, window: int) -> int:
        add = """INSERT INTO tallies AS t VALUES (?1, CAST(?2 AS bigint), 1) ON CONFLICT (key)
            DO UPDATE SET count = CASE WHEN ?2 > t.latest THEN 1 ELSE t.count + 1 END,
            latest = CASE WHEN ?2 > t.latest THEN ?2 ELSE t.latest END RETURNING count"""
        return int((await self._rows(add, key, window))[0][0])

    async def active(self, tenant: str | None = None) -> list[str]:
        query = f"SELECT id FROM {self._ACTIVE} WHERE active = 1"
        query, values = (query, []) if tenant is None else (f"{query} AND tenant = ?", [tenant])
        return [id for (id,) in await self._rows(query, *values)]


def list_runs(db: Any, log: int, events: Iterable[tuple[int, Recorded]]) -> None:
    """Keep the table of runs in step with events."""
    for position, event in events:
        if isinstance(event, RunStarted):
            row = [event.run, log, position, event.name, event.user, event.time, event.time]
            add = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, 'running', ?, ?, ?, 1)
                ON CONFLICT DO NOTHING"""
            if not db.execute(add, [*row, tenant_of(event.run)]).rowcount:
                raise Busy.taken(event.run)
        elif status := STATUS_AFTER.get(type(event)):
            change = "UPDATE runs SET status = ?, active = ?, updated = ? WHERE id = ?"
            db.execute(change, [status, int(status == "running"), event.time, event.run])
        elif isinstance(event, Answered):
            db.execute("UPDATE runs SET active = 1 WHERE id = ? AND status = 'paused'", [event.run])
