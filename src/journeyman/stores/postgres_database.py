"""One schema in PostgreSQL, reached by a few threads that outlast a restart of the server."""

import asyncio
import itertools
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from journeyman.errors import JournalError, UsageError, needs_extra
from journeyman.secrets import api_key
from journeyman.threads import deliver

with needs_extra("cluster"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.types.string import StrDumperUnknown, TextLoader

T = TypeVar("T")
_Job: TypeAlias = tuple[Callable[["Session"], Any], "asyncio.Future[Any]", float]
PATIENCE_SECONDS = 20.0  # for a server that has gone away
_THREADS = 4  # for work that is in order, and as many for the rest
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 5, "tcp_user_timeout": 10_000}
# The time-outs free the locks of a process that is frozen or cut off.
_SETTINGS = """SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '10s';
    SET lock_timeout = '60s'; SET default_transaction_isolation = 'read committed'; SET jit = off;
    SELECT set_config('search_path', '{}, ' || current_setting('search_path'), false);
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'"""
_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended(?, 0))"


class Url:
    """A database's address, which shows no password."""

    def __init__(self, text: str) -> None:
        try:
            parts = {name: str(value) for name, value in conninfo_to_dict(text).items()}
        except (psycopg.Error, UnicodeError):  # its message would quote the password
            parts = {"port": "?"}
        user, host, port, name = (parts.get(key, "") for key in ("user", "host", "port", "dbname"))
        if "@" in host + name or port.strip("0123456789,"):
            raise UsageError(
                "A database's URL is postgresql://USER:PASSWORD@HOST:PORT/NAME, with signs such "
                "as @, / and % in the password percent-encoded."
            )
        self.reveal: Callable[[], str] = lambda: text
        self._masked = api_key(parts.get("password", ""))
        self.address = f"postgresql://{host}{port and ':' + port}/{name}"  # whoever logs in
        self._shown = self.address.replace("//", f"//{user and user + '@'}", 1)

    def __repr__(self) -> str:
        return self._shown


# PostgreSQL's text cannot hold a NUL. This escape keeps both order and prefixes.
class _Escaper(StrDumperUnknown):
    def dump(self, obj: str) -> bytes:
        return obj.replace("\1", "\1\2").replace("\0", "\1\1").encode()


class _Unescaper(TextLoader):
    def load(self, data: Any) -> str:
        return str(data, "utf-8").replace("\1\1", "\0").replace("\1\2", "\1")


class Session:
    """A connection that takes SQLite's placeholders, `?` and `?1`, so that both can share SQL."""

    def __init__(self, url: Url, schema: str, name: str) -> None:
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url.reveal())
        options |= {"application_name": name, "client_encoding": "utf8"}
        self.raw = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **options)
        self.raw.adapters.register_dumper(str, _Escaper)
        self.raw.adapters.register_loader("text", _Unescaper)
        self.raw.execute(_SETTINGS.format(schema))

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Any:
        return self.raw.execute(_numbered(sql), values)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.raw.cursor().executemany(_numbered(sql), rows)


@lru_cache(512)
def _numbered(sql: str) -> str:
    count = itertools.count(1)
    return re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(count)}", sql)


class PostgresDatabase:
    """`migrations[n]` is the script that takes the schema from format n to format n + 1."""

    def __init__(self, url: Url, kind: str, schema: str, migrations: Sequence[str]) -> None:
        self.url, self._kind, self._schema, self._migrations = url, kind, schema, migrations
        self._lanes: list[queue.SimpleQueue[_Job | None]] = []
        self._starting = threading.Lock()
        self._process, self._name, self._opened = 0, "", False

    def run(
        self, work: Callable[[Session], T], key: str | None = None, slow: bool = False
    ) -> "asyncio.Future[T]":
        """Do `work`, and again if the connection breaks. Work with one `key` is done in order.

        It goes ahead even if the future is cancelled. `slow` work delays only its own kind.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._starting:
            if self._process != os.getpid():  # also after a fork
                self._process, self._name = os.getpid(), f"journeyman {os.urandom(8).hex()}"
                self._lanes = [queue.SimpleQueue() for _ in range(_THREADS + 1)]
                self._lanes += [queue.SimpleQueue()] * _THREADS
                for lane in self._lanes:
                    threading.Thread(target=self._serve, args=[lane], daemon=True).start()
            shared = _THREADS if slow else -1
            lane = self._lanes[shared if key is None else hash(key) % _THREADS]
            lane.put((work, future, time.monotonic() + PATIENCE_SECONDS))
        return future

    def write(self, work: Callable[[Session], T], key: str) -> "asyncio.Future[T]":
        """Do `work` atomically and at most once, while no other process works on `key`."""
        committing = False

        def once(db: Session) -> T:
            nonlocal committing
            if committing:
                raise JournalError(f"{self.url} went away while a change was being committed.")
            with db.raw.transaction():
                db.execute(_LOCK, [f"{self._schema} {key}"])
                result = work(db)
                committing = True
            return result

        return self.run(once, key)

    def close(self) -> None:
        with self._starting:
            while self._lanes:
                self._lanes.pop().put(None)
            self._process = 0

    def _serve(self, lane: "queue.SimpleQueue[_Job | None]") -> None:
        db = None
        while job := lane.get():
            db = self._attempt(db, *job)
            del job  # or it would keep the database's owner alive
        if db:
            db.raw.close()

    def _attempt(
        self, db: Session | None, work: Callable[[Session], Any], future: Any, deadline: float
    ) -> Session | None:
        """Settle the future. Gives the session for the next job."""
        while True:
            try:
                db = db or self.connect()
                deliver(future, work(db), None)
            except (psycopg.Error, UnicodeError) as error:
                db = None if db and db.raw.closed else db
                if not db and self._opened and time.monotonic() < deadline:
                    time.sleep(0.1)
                    continue
                cause = " ".join(str(error).split())
                text = f"Cannot use the {self._kind} {self.url}: {cause}"
                deliver(future, None, JournalError(text))
            except Exception as error:
                deliver(future, None, error)
            return db

    def connect(self) -> Session:
        db = Session(self.url, self._schema, self._name)
        try:
            if not self._opened:
                self._migrate(db)
        except BaseException:
            db.raw.close()
            raise
        self._opened = True
        return db

    def _migrate(self, db: Session) -> None:
        table, newest = f"{self._schema}.format", len(self._migrations)
        with db.raw.transaction():
            db.execute(_LOCK, [self._schema])
            # IF NOT EXISTS would need the right to create, even where there is nothing to do.
            exists = "SELECT FROM pg_namespace WHERE nspname = ?"
            if not db.execute(exists, [self._schema]).rowcount:
                db.execute(f"CREATE SCHEMA {self._schema}")
            exists = "SELECT FROM pg_tables WHERE schemaname = ? AND tablename = 'format'"
            if not db.execute(exists, [self._schema]).rowcount:
                db.execute(f"CREATE TABLE {table} AS SELECT 0 AS version")
            [version] = db.execute(f"SELECT version FROM {table}").fetchone()
            if version > newest:
                raise JournalError(
                    f"The {self._kind} {self.url} has format {version}, and this release reads "
                    f"up to {newest}. Upgrade Journeyman."
                )
            for script in self._migrations[version:]:
                db.execute(f"{script}; UPDATE {table} SET version = version + 1")
