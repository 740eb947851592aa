"""An index's storage in SQLite, as a file or in memory."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from journeyman.index import tables
from journeyman.index.storage import SCORED, Storage, Terms
from journeyman.index.tables import EACH, Partition
from journeyman.stores.database import Connection, Database
from journeyman.threads import in_thread

if TYPE_CHECKING:
    from journeyman.index.vectors import Vectors

T = TypeVar("T")
_PARTITIONS_IN_MEMORY = 256


class _InMemory:
    """What `Database` offers, on one connection."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._lock = threading.RLock()
        self._db.executescript(";".join(sql for step in tables.MIGRATIONS for sql in step))

    def read(self, work: Callable[[Connection], T]) -> Awaitable[T]:
        def alone() -> T:
            with self._lock, self._db:
                return work(self._db)

        return in_thread(alone)

    def write(self, work: Callable[[Connection], T]) -> Awaitable[T]:
        return self.read(lambda db: work(db.execute("BEGIN").connection))

    async def scrub(self) -> None:
        await self.read(lambda db: db.execute("VACUUM"))

    def close(self) -> None:
        with self._lock:
            self._db.close()


class SQLiteStorage(Storage):
    _keys = staticmethod(tables.keys)
    _swap = staticmethod(tables.swap)
    _matching = staticmethod(tables.matching)

    def __init__(self, path: Path | None) -> None:
        self._database = (
            Database(path, "search index", tables.APPLICATION_ID, tables.MIGRATIONS)
            if path
            else _InMemory()
        )
        self._vectors: dict[tuple[int, str | None], Vectors] = {}
        self._loading = threading.Lock()
        weakref.finalize(self, self._database.close).atexit = bool(path)

    def close(self) -> None:
        self._vectors.clear()
        if isinstance(self._database, Database):
            self._database.close()

    def _read(self, name: str, work: Callable[[Connection, Partition], T]) -> Awaitable[T]:
        def at_one_moment(db: Connection) -> T:
            db.execute("BEGIN")
            return work(db, tables.partition(db, name))

        return self._database.read(at_one_moment)

    def _write(
        self, name: str, work: Callable[[Connection, Partition], T], create: bool = True
    ) -> Awaitable[T]:
        return self._database.write(lambda db: work(db, tables.partition(db, name, create)))

    async def scrub(self) -> None:
        self._vectors.clear()
        # FTS5 deletes a word by writing it once more, until its segments merge.
        merge = "INSERT INTO postings (postings) VALUES ('optimize')"
        await self._database.write(lambda db: db.execute(merge).rowcount)
        await self._database.scrub()

    def _among(self, keys: set[int]) -> tuple[str, str]:
        return f"key IN {EACH}", _all(keys)

    def _frequencies(self, db: Connection, part: int, terms: Sequence[str]) -> dict[str, int]:
        sql = "SELECT coalesce(max(doc), 0) FROM vocabulary WHERE term = ?"
        return {term: db.execute(sql, [tables.tokens(part, term)]).fetchone()[0] for term in terms}

    def _by_keywords(
        self, db: Connection, part: Partition, terms: Terms, among: set[int] | None, most: int
    ) -> set[int]:
        test, given = ("", []) if among is None else (f"AND +rowid IN {EACH}", [_all(among)])
        sql = f"""SELECT key FROM (SELECT rowid AS key, bm25(postings) AS score FROM postings
            WHERE postings MATCH ? {test} LIMIT {SCORED}) ORDER BY score LIMIT ?"""
        words = [f'"{tables.tokens(part.key, term)}"' for term in terms.frequencies]
        match = (" AND " if terms.all else " OR ").join(words)
        return {key for (key,) in db.execute(sql, [match, *given, most])}

    def _nearest(self, db: Connection, part: Partition, *query: Any) -> dict[int, float]:
        return self._vectors_of(db, part).nearest(*query)

    def _vectors_of(self, db: Connection, part: Partition) -> "Vectors":
        from journeyman.index.vectors import Vectors

        def load(keys: list[int]) -> list[bytes]:
            sql = f"SELECT data FROM vectors WHERE item IN {EACH} ORDER BY item"
            return [data for (data,) in db.execute(sql, [json.dumps(keys)])]

        with self._loading:
            held = self._vectors.pop((part.key, part.embedder), None) or Vectors()
            if held.version != part.version:
                sql = "SELECT json_group_array(item) FROM vectors WHERE part = ? AND data NOT NULL"
                keys = json.loads(db.execute(sql, [part.key]).fetchone()[0])
                held = held.updated(part.version, keys, load)
            self._vectors[part.key, part.embedder] = held
            for stale in list(self._vectors)[:-_PARTITIONS_IN_MEMORY]:
                self._vectors.pop(stale, None)
            return held


def _all(keys: set[int]) -> str:
    return json.dumps(sorted(keys))
