"""A store that many machines share. A claim is a lease, timed by the database's clock alone."""

import asyncio
import time
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any

import msgspec

from journeyman.errors import Busy
from journeyman.events import STATUS_AFTER, Answered, Recorded
from journeyman.store import Claim, Period, Query, RunInfo, mentions
from journeyman.stores.postgres_database import PostgresDatabase, Session, Url
from journeyman.stores.sqlite import decoded, list_runs

LEASE_SECONDS = 8
MIGRATIONS = [
    """CREATE SEQUENCE epochs;
    CREATE TABLE logs (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name text NOT NULL UNIQUE, length int NOT NULL DEFAULT 0, epoch bigint NOT NULL DEFAULT 0,
        driver text, renewed timestamptz, updated float8 NOT NULL DEFAULT 0) WITH (fillfactor = 70);
    CREATE TABLE events (log bigint REFERENCES logs ON DELETE CASCADE, position int,
        crc bigint NOT NULL, data bytea NOT NULL, PRIMARY KEY (log, position));
    CREATE TABLE runs (id text COLLATE "C" PRIMARY KEY,
        log bigint NOT NULL REFERENCES logs ON DELETE CASCADE, first int NOT NULL,
        name text NOT NULL, "user" text, status text NOT NULL, started float8 NOT NULL,
        updated float8 NOT NULL, tenant text NOT NULL, active int NOT NULL);
    CREATE INDEX ON runs (started, id);
    CREATE INDEX ON runs (log, first);
    CREATE INDEX ON runs (tenant, started, id);
    CREATE INDEX ON runs (status, tenant) WHERE status IN ('running', 'paused');
    CREATE INDEX ON runs (tenant) WHERE active = 1;
    CREATE TABLE kept (key text COLLATE "C" PRIMARY KEY, value bytea NOT NULL, log text);
    CREATE INDEX ON kept (log);
    CREATE UNLOGGED TABLE tallies (key text PRIMARY KEY, latest bigint, count int);
    CREATE TABLE budgets (payer text PRIMARY KEY, usd float8 NOT NULL, period text NOT NULL);
    CREATE TABLE charges (payer text, day int, usd float8 NOT NULL, PRIMARY KEY (payer, day))"""
]
# A driver with no connection left is dead at once. A restart of the server breaks them all, so
# then each has a few seconds to come back.
_DRIVEN = f"""(l.driver IS NOT NULL
    AND now() < greatest(l.renewed + '{LEASE_SECONDS} s', pg_postmaster_start_time() + '4 s')
    AND (l.renewed < pg_postmaster_start_time()
        OR EXISTS (SELECT FROM pg_stat_get_activity(NULL) WHERE application_name = l.driver)))"""
_CLAIM = f"""INSERT INTO logs AS l (name, epoch, driver, renewed)
    VALUES (?1, ?2, current_setting('application_name'), now())
    ON CONFLICT (name) DO UPDATE SET epoch = ?2, driver = excluded.driver, renewed = now()
    WHERE l.epoch = ?2 OR l.epoch = ?3 AND NOT {_DRIVEN} RETURNING id, length"""
# One statement, so that a frozen driver holds no lock. With no events it only renews the lease,
# and need not wait for the disk.
_APPEND = """WITH log AS (
        UPDATE logs SET length = length + cardinality(?5::bytea[]), updated = coalesce(?7, updated),
            renewed = CASE WHEN epoch = ?3::bigint THEN now() ELSE renewed END,
            driver = CASE WHEN epoch = ?3 AND ?4 THEN NULL ELSE driver END
        WHERE name = ?1 AND length = ?2 AND epoch = coalesce(?3, epoch) RETURNING id
    ), added AS (
        INSERT INTO events SELECT id, ?2 + n - 1, crc, data
        FROM log, unnest(?5, ?6::bigint[]) WITH ORDINALITY AS new (data, crc, n)
    )
    SELECT id, CASE WHEN ?5 = '{}' THEN set_config('synchronous_commit', 'off', true) END
    FROM log"""
_RUNS = f"""SELECT * FROM (
    SELECT r.id, l.name AS log, r.name, r.user, CASE WHEN r.status = 'running' AND NOT {_DRIVEN}
        THEN 'interrupted' ELSE r.status END AS shown, r.started, r.updated, l.id AS log_id,
        r.first, coalesce((SELECT min(first) FROM runs WHERE log = r.log AND first > r.first),
        l.length), r.status, r.tenant FROM runs r JOIN logs l ON l.id = r.log) AS r"""
_SPENT = "SELECT coalesce(sum(usd), 0) FROM charges WHERE payer = ? AND day >= ?"


class PostgresStore:
    def __init__(self, url: str) -> None:
        self.url = Url(url)
        self.database = PostgresDatabase(self.url, "journal", "journeyman", MIGRATIONS)
        weakref.finalize(self, self.database.close)

    async def claim(self, log: str, epoch: int = 0, length: int = 0) -> Claim:
        mine = last = 0

        def work(db: Session) -> Claim:
            nonlocal mine, last
            if not mine:  # so that a repeat knows a claim that went through for its own
                query = "SELECT nextval('epochs'), (SELECT epoch FROM logs WHERE name = ?)"
                mine, last = db.execute(query, [log]).fetchone()
            if not (row := db.execute(_CLAIM, [log, mine, last]).fetchone()):
                raise Busy.driven(log)
            start = min(length, row[1]) if last == epoch else 0
            return Claim(mine, start, self._events(db, row[0], start, row[1]))

        try:
            return await self.database.run(work, log)
        except Busy:
            raise
        except BaseException:  # the claim may go ahead all the same, so undo it
            self.database.run(lambda db: _release(db, log, mine), log).cancel()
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
        data = [msgspec.json.encode(event) for event in events]
        values = [log, after, epoch, release, data, [*map(zlib.crc32, data)]]
        values.append(events[-1].time if events else None)
        is_listed = any(type(one) in STATUS_AFTER or type(one) is Answered for one in events)
        began, tries = time.monotonic(), 0

        def work(db: Session) -> Sequence[Recorded]:
            nonlocal tries
            tries += 1
            with db.raw.transaction() if is_listed else nullcontext():
                if events and not after and epoch is None:
                    db.execute("INSERT INTO logs (name) VALUES (?) ON CONFLICT DO NOTHING", [log])
                if row := db.execute(_APPEND, values).fetchone():
                    list_runs(db, row[0], enumerate(events, after))
                    return ()
            id, size, last = _log(db, log)
            missed = self._events(db, id, min(after, size), size)
            # The commit of an earlier try may have gone through, and its reply been lost.
            landed = tries > 1 and data and [*map(msgspec.json.encode, missed[: len(data)])] == data
            is_current = epoch in (None, last)
            if landed and (is_current or release):
                return ()
            if not is_current or (not missed and (events or size < after)):
                raise Busy.lost(log)
            return missed

        missed = await self.database.run(work, log)
        if events and epoch and not (missed or release) and time.monotonic() > began + 2:
            # This process may have been frozen since the commit, and a write may be next.
            await self.append(log, (), after=after + len(events), epoch=epoch)
        return missed

    async def release(self, log: str, epoch: int) -> None:
        released = self.database.run(lambda db: _release(db, log, epoch), log)
        try:
            await asyncio.wait([released], timeout=LEASE_SECONDS)  # by then it has lapsed anyway
        finally:
            _ = released.cancel() or released.exception()

    async def read(self, log: str, start: int = 0) -> Sequence[Recorded]:
        def work(db: Session) -> Sequence[Recorded]:
            id, size, _ = _log(db, log)
            return self._events(db, id, min(start, size), size)

        return await self.database.run(work)

    def _events(self, db: Session, log: int, start: int, end: int) -> list[Recorded]:
        query = """SELECT crc, data FROM events WHERE log = ? AND position >= ? AND position < ?
            ORDER BY position"""
        rows = db.execute(query, [log, start, end]).fetchall() if end > start else []
        exists = "SELECT FROM logs WHERE id = ?"
        if len(rows) < end - start and not db.execute(exists, [log]).rowcount:
            return []  # it was deleted just now
        return decoded(rows, end - start, self.url)

    async def runs(self, query: Query) -> list[RunInfo]:
        stored = "running" if query.status == "interrupted" else query.status
        wanted = {"id": query.id, "log": query.log, "user": query.user, "tenant": query.tenant}
        wanted |= {"status": stored, "shown": query.status}
        wanted = {column: value for column, value in wanted.items() if value is not None}
        where = "".join(f"r.{column} = ? AND " for column in wanted)
        if query.latest:
            where += """log NOT LIKE '~%'
                AND first >= (SELECT max(first) FROM runs WHERE log = log_id) AND """
        page = f"""{_RUNS} WHERE {where}(started, id) < (?, ?)
            ORDER BY started DESC, id DESC LIMIT ?"""
        size = 500 if query.text or query.limit is None else query.limit

        def matches(db: Session) -> Iterator[RunInfo]:
            before = query.before or (float("inf"), "")
            while True:
                rows = db.execute(page, [*wanted.values(), *before, size]).fetchall()
                for *fields, log, first, end, _, _ in rows:
                    info = RunInfo(*fields)
                    before = info.started, info.id
                    said = self._events(db, log, first, end) if query.text else ()
                    if not query.text or any(mentions(event, query.text) for event in said):
                        yield info
                if len(rows) < size:
                    return

        is_slow = bool(query.text)
        return await self.database.run(lambda db: [*islice(matches(db), query.limit)], slow=is_slow)

    async def active(self, tenant: str | None = None) -> list[str]:
        query = "SELECT id FROM runs WHERE active = 1"
        query, values = (query, []) if tenant is None else (f"{query} AND tenant = ?", [tenant])
        return await self.database.run(lambda db: [id for (id,) in db.execute(query, values)])

    async def delete(self, logs: dict[str, float]) -> list[str]:
        erase = f"""WITH gone AS (
                DELETE FROM logs l USING unnest(?::text[], ?::float8[]) AS given (name, latest)
                WHERE l.name = given.name AND updated <= latest AND NOT {_DRIVEN} RETURNING l.name
            ), theirs AS (DELETE FROM kept WHERE log IN (SELECT name FROM gone))
            SELECT name FROM gone"""
        values = [list(logs), list(map(float, logs.values()))]
        if gone := await self.database.write(lambda db: db.execute(erase, values).fetchall(), ""):
            vacuum = "VACUUM logs, events, runs, kept"
            await self.database.run(lambda db: db.execute(vacuum), slow=True)
        return [name for (name,) in gone]

    async def set_budget(self, user: str, budget: tuple[float, Period] | None) -> None:
        keep = """INSERT INTO budgets VALUES (?1, ?2, ?3)
            ON CONFLICT (payer) DO UPDATE SET usd = ?2, period = ?3"""
        drop = "DELETE FROM budgets WHERE payer = ?"
        await self._one(keep if budget else drop, user, *(budget or ()))

    async def budget(self, user: str) -> tuple[float, Period] | None:
        query = "SELECT usd, period FROM budgets WHERE payer IN (?, '') ORDER BY payer DESC"
        row = await self._one(query, user)
        return row and (row[0], row[1])

    async def spent(self, user: str, since: int) -> float:
        return float((await self._one(_SPENT, user, since))[0])

    async def charge(self, user: str, day: int, usd: float, since: int, cap: float) -> bool:
        add = """INSERT INTO charges VALUES (?1, ?2, ?3)
            ON CONFLICT (payer, day) DO UPDATE SET usd = charges.usd + ?3"""

        def work(db: Session) -> bool:
            if fits := bool(db.execute(_SPENT, [user, since]).fetchone()[0] + usd <= cap):
                db.execute(add, [user, day, float(usd)])
            return fits

        return await self.database.write(work, user)

    async def keep(self, key: str, value: bytes | None, log: str | None = None) -> None:
        if value is None:
            await self._one("DELETE FROM kept WHERE key = ?", key)
        else:
            put = """INSERT INTO kept VALUES (?1, ?2, ?3)
                ON CONFLICT (key) DO UPDATE SET value = ?2, log = ?3"""
            await self._one(put, key, value, log)

    async def kept(self, prefix: str) -> dict[str, bytes]:
        query = "SELECT key, value FROM kept WHERE key >= ? AND key < ?"
        span = [prefix, f"{prefix}\U0010ffff"]
        return await self.database.run(lambda db: dict(db.execute(query, span).fetchall()))

    async def tally(self, key: str, window: int) -> int:
        add = """INSERT INTO tallies AS t VALUES (?1, ?2::bigint, 1) ON CONFLICT (key) DO UPDATE
            SET count = CASE WHEN ?2 > t.latest THEN 1 ELSE t.count + 1 END,
            latest = greatest(?2, t.latest) RETURNING count"""
        return int((await self._one(add, key, window))[0])

    async def _one(self, statement: str, key: str, *values: object) -> Any:
        def work(db: Session) -> Any:
            cursor = db.execute(statement, [key, *values])
            return cursor.description and cursor.fetchone()

        return await self.database.run(work, key)

    def close(self) -> None:
        self.database.close()


def _log(db: Session, name: str) -> tuple[int, int, int]:
    query = "SELECT id, length, epoch FROM logs WHERE name = ?"
    return db.execute(query, [name]).fetchone() or (0, 0, 0)


def _release(db: Session, log: str, epoch: int) -> None:
    db.execute("UPDATE logs SET driver = NULL WHERE name = ? AND epoch = ?", [log, epoch])
