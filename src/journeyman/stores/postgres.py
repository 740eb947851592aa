"""A store that many machines share. A claim is a lease, timed by the database's clock alone."""

import asyncio
import time
import weakref
import zlib
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import msgspec

from journeyman.errors import Busy
from journeyman.store import LISTED, Claim, Events, ends_drive
from journeyman.stores.postgres_database import PostgresDatabase, Session, Url
from journeyman.stores.sql import SqlStore, find_log, list_runs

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
    CREATE INDEX ON runs ("user", started, id) WHERE "user" IS NOT NULL;
    CREATE INDEX ON runs (status, tenant) WHERE status IN ('running', 'paused');
    CREATE INDEX ON runs (tenant) WHERE active = 1;
    CREATE TABLE kept (key text COLLATE "C" PRIMARY KEY, value bytea NOT NULL, log text);
    CREATE INDEX ON kept (log);
    CREATE UNLOGGED TABLE tallies (key text PRIMARY KEY, latest bigint, count int);
    CREATE TABLE budgets ("user" text PRIMARY KEY, usd float8 NOT NULL, period text NOT NULL);
    CREATE TABLE charges ("user" text, day int, usd float8 NOT NULL, PRIMARY KEY ("user", day))"""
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
T = TypeVar("T")


class PostgresStore(SqlStore):
    _EVENTS = """SELECT crc, data FROM events
        WHERE log = ?1 AND position >= ?2 AND position < ?3 ORDER BY position"""
    _DRIVER = f"r.status = 'running' AND {_DRIVEN}"

    def __init__(self, url: str) -> None:
        self.url = self.place = Url(url)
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
        self, log: str, events: Events, *, after: int, epoch: int | None = None, sync: bool = True
    ) -> Events:
        data, release = [msgspec.json.encode(event) for event in events], ends_drive(events)
        values = [log, after, epoch, release, data, [*map(zlib.crc32, data)]]
        values.append(events[-1].time if events else None)
        is_listed = any(type(one) in LISTED for one in events)
        began, tries = time.monotonic(), 0

        def work(db: Session) -> Events:
            nonlocal tries
            tries += 1
            with db.raw.transaction() if is_listed else nullcontext():
                if events and not after and epoch is None:
                    db.execute("INSERT INTO logs (name) VALUES (?) ON CONFLICT DO NOTHING", [log])
                if row := db.execute(_APPEND, values).fetchone():
                    list_runs(db, row[0], enumerate(events, after))
                    return ()
            id, size, last, *_ = find_log(db, log)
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

    def _is_driven(self, log: str, driver: Any) -> bool:
        return bool(driver)

    def _look(self, work: Callable[[Session], T], slow: bool = False) -> Awaitable[T]:
        return self.database.run(work, slow=slow)

    def _change(self, work: Callable[[Session], T], key: str) -> Awaitable[T]:
        return self.database.write(work, key)

    async def _rows(self, statement: str, *values: Any, sync: bool = False) -> list[Any]:
        def work(db: Session) -> list[Any]:
            cursor = db.execute(statement, values)
            return list(cursor) if cursor.description else []

        return await self.database.run(work, values[0] if sync else None)

    def close(self) -> None:
        self.database.close()


def _release(db: Session, log: str, epoch: int) -> None:
    db.execute("UPDATE logs SET driver = NULL WHERE name = ? AND epoch = ?", [log, epoch])
