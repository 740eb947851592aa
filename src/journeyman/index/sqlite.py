"""An index's storage in SQLite, as a file or in memory."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from journeyman.index.tables import EACH, SCORED, Partition, T, listed, schema
from journeyman.stores.database import Connection, Database
from journeyman.threads import in_thread

if TYPE_CHECKING:
    from journeyman.index.vectors import Vectors

_APPLICATION_ID = 0x4A4D4958
_TABLES = [
    *schema("INTEGER PRIMARY KEY", "AUTOINCREMENT", "", "BLOB", "WITHOUT ROWID"),
    "CREATE VIRTUAL TABLE postings USING fts5(terms, content='', tokenize='ascii')",
    "CREATE VIRTUAL TABLE vocabulary USING fts5vocab(postings, row)",
]
_PARTITIONS_IN_MEMORY = 256


class _InMemory:
    """What `Database` offers, on one connection."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._lock = threading.RLock()
        self._db.executescript(";".join(_TABLES))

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
        if self._lock.acquire(timeout=1):  # an exit need not wait for a long change
            self._db.close()
            self._lock.release()


class SQLiteStorage:
    """A vector is float32, of length one. A read sees one moment."""

    label_mark = "?"

    def __init__(self, path: Path | None) -> None:
        self._database = (
            Database(path, "search index", _APPLICATION_ID, [_TABLES]) if path else _InMemory()
        )
        self._vectors: dict[tuple[int, str | None], Vectors] = {}
        self._loading = threading.Lock()
        weakref.finalize(self, self._database.close)

    def read(self, work: Callable[[Connection], T]) -> Awaitable[T]:
        def at_one_moment(db: Connection) -> T:
            with db:
                db.execute("BEGIN")
                return work(db)

        return self._database.read(at_one_moment)

    def write(self, work: Callable[[Connection], T], partition: str) -> Awaitable[T]:
        return self._database.write(work)

    async def scrub(self) -> None:
        self._vectors.clear()
        # FTS5 deletes a word by writing it once more, until its segments merge.
        merge = "INSERT INTO postings (postings) VALUES ('optimize')"
        await self._database.write(lambda db: db.execute(merge).rowcount)
        await self._database.scrub()

    def close(self) -> None:
        self._vectors.clear()
        if isinstance(self._database, Database):
            self._database.close()

    def label(self, value: object) -> object:
        return value

    vector = label

    def post(self, db: Connection, old: Mapping[int, str], new: Mapping[int, str]) -> None:
        """Take the words of some keys out of the full-text index, and put others in."""
        sql = "INSERT INTO postings (postings, rowid, terms) VALUES ('delete', ?, ?)"
        db.executemany(sql, old.items())
        db.executemany("INSERT INTO postings (rowid, terms) VALUES (?, ?)", new.items())

    def frequencies(self, db: Connection, words: Sequence[str]) -> dict[str, int]:
        sql = "SELECT term, doc FROM vocabulary WHERE term = ?"
        return dict(row for word in words for row in db.execute(sql, [word]))

    def by_keywords(
        self, part: Partition, words: dict[str, int], all: bool, among: set[int] | None, most: int
    ) -> set[int]:
        """The best items with any of these words, or `all`. Each comes with its frequency."""
        test, given = ("", []) if among is None else (f"AND +rowid IN {EACH}", [listed(among)])
        sql = f"""SELECT key FROM (SELECT rowid AS key, bm25(postings) AS score FROM postings
            WHERE postings MATCH ? {test} LIMIT {SCORED}) ORDER BY score LIMIT ?"""
        match = (" AND " if all else " OR ").join(f'"{word}"' for word in words)
        return {key for (key,) in part.db.execute(sql, [match, *given, most])}

    def nearest(self, part: Partition, *query: Any) -> dict[int, float]:
        from journeyman.index.vectors import Vectors

        def load(keys: list[int]) -> list[bytes]:
            sql = f"SELECT data FROM vectors WHERE item IN {EACH} ORDER BY item"
            return [data for (data,) in part.db.execute(sql, [listed(keys)])]

        with self._loading:
            held = self._vectors.pop((part.key, part.embedder), None) or Vectors()
            if held.version != part.version:
                sql = "SELECT json_group_array(item) FROM vectors WHERE part = ? AND data NOT NULL"
                held = held.updated(part.version, json.loads(part.execute(sql).fetchone()[0]), load)
            self._vectors[part.key, part.embedder] = held
            for stale in list(self._vectors)[:-_PARTITIONS_IN_MEMORY]:
                self._vectors.pop(stale, None)
        return held.nearest(*query)
