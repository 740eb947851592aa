"""An index's storage in SQLite, as a file or in memory."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from journeyman.errors import UsageError
from journeyman.index import tables
from journeyman.index.items import Condition, Item, Source
from journeyman.index.storage import Candidate, Found
from journeyman.index.tables import EACH, Partition
from journeyman.stores.database import Connection, Database
from journeyman.threads import in_thread

if TYPE_CHECKING:
    from journeyman.index.vectors import Vectors

T = TypeVar("T")
_SCORED = 8000  # how many keyword matches one statement scores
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


class SQLiteStorage:
    """See `Storage` for the contract."""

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

    async def put(self, partition: str, items: Sequence[Item]) -> None:
        rows = await in_thread(tables.rows, items)

        def put(db: Connection, part: Partition) -> None:
            old = tables.keys(db, part.key, "id", [row.id for row in rows])
            tables.swap(db, part.key, old, [(None, row) for row in rows])

        await self._write(partition, put)

    async def replace(self, partition: str, sources: Mapping[str, Source | None]) -> None:
        changed = [name for name, one in sources.items() if not one or one.items is not None]
        new = {i.id: (name, i) for name, one in sources.items() if one for i in one.items or ()}
        rows = await in_thread(tables.rows, [item for _, item in new.values()])

        def replace(db: Connection, part: Partition) -> None:
            old = tables.keys(db, part.key, "source", changed)
            old |= tables.keys(db, part.key, "id", list(new))
            tables.swap(db, part.key, old, [(new[row.id][0], row) for row in rows])
            for name, source in sources.items():
                if source:
                    db.execute(
                        "REPLACE INTO sources VALUES (?, ?, ?)", [part.key, name, source.stamp]
                    )
                else:
                    db.execute("DELETE FROM sources WHERE part = ? AND name = ?", [part.key, name])

        await self._write(partition, replace)

    async def stamps(self, partition: str) -> dict[str, str]:
        sql = "SELECT name, stamp FROM sources WHERE part = ?"
        return await self._read(partition, lambda db, part: dict(db.execute(sql, [part.key])))

    async def select(
        self, partition: str, ids: Sequence[str] | None, where: Sequence[Condition], limit: int
    ) -> list[Item]:
        def select(db: Connection, part: Partition) -> list[Item]:
            keys = tables.matching(db, part.key, where)
            if ids is not None:
                keys = tables.keys(db, part.key, "id", ids)
            test, given = ("part = ?", part.key) if keys is None else (f"key IN {EACH}", _all(keys))
            sql = f"SELECT id, text, metadata, title FROM items WHERE {test} ORDER BY key LIMIT ?"
            return [tables.item(*row) for row in db.execute(sql, [given, limit])]

        return await self._read(partition, select)

    async def count(self, partition: str) -> int:
        return await self._read(partition, lambda _, part: part.items)

    async def delete(self, partition: str, ids: Sequence[str]) -> int:
        def delete(db: Connection, part: Partition) -> int:
            if old := tables.keys(db, part.key, "id", ids):
                tables.swap(db, tables.partition(db, partition, create=True).key, old)
            return len(old)

        return await self._write(partition, delete, create=False)

    async def clear(self, partition: str) -> int:
        def clear(db: Connection, part: Partition) -> int:
            old = db.execute("SELECT key FROM items WHERE part = ?", [part.key])
            tables.swap(db, part.key, [key for (key,) in old])
            db.execute("DELETE FROM sources WHERE part = ?", [part.key])
            db.execute("DELETE FROM partitions WHERE key = ?", [part.key])
            return part.items

        return await self._write(partition, clear, create=False)

    async def scrub(self) -> None:
        self._vectors.clear()
        # FTS5 deletes a word by writing it once more, until its segments merge.
        merge = "INSERT INTO postings (postings) VALUES ('optimize')"
        await self._database.write(lambda db: db.execute(merge).rowcount)
        await self._database.scrub()

    async def embedding(self, partition: str) -> tuple[str | None, int] | None:
        def embedding(db: Connection, part: Partition) -> tuple[str | None, int] | None:
            sql = "SELECT count(*) FROM vectors WHERE part = ? AND data IS NULL"
            missing = db.execute(sql, [part.key]).fetchone()[0]
            return (part.embedder, missing) if part.items else None

        return await self._read(partition, embedding)

    async def use_embedder(self, partition: str, name: str) -> None:
        def use(db: Connection, part: Partition) -> None:
            if part.embedder != name:
                sql = "UPDATE vectors SET data = NULL WHERE part = ? AND data IS NOT NULL"
                db.execute(sql, [part.key])
                sql = "UPDATE partitions SET embedder = ?, width = NULL, version = ? WHERE key = ?"
                db.execute(sql, [name, part.version + 1, part.key])

        await self._write(partition, use, create=False)

    async def unembedded(self, partition: str, limit: int) -> dict[int, str]:
        sql = """SELECT key, ltrim(title || char(10) || text, char(10))
            FROM vectors CROSS JOIN items
            WHERE vectors.part = ? AND data IS NULL AND key = item LIMIT ?"""
        return await self._read(partition, lambda db, p: dict(db.execute(sql, [p.key, limit])))

    async def save_vectors(self, partition: str, name: str, vectors: Mapping[int, bytes]) -> None:
        def save(db: Connection, part: Partition) -> None:
            if not part.key:
                return
            if part.embedder != name:
                raise UsageError(f"Another program is embedding this index with {part.embedder}.")
            width = _checked_width(part, next(iter(vectors.values())))
            sql = "UPDATE vectors SET data = ? WHERE item = ?"
            db.executemany(sql, [(data, key) for key, data in vectors.items()])
            sql = "UPDATE partitions SET width = ?, version = version + 1 WHERE key = ?"
            db.execute(sql, [width, part.key])

        await self._write(partition, save, create=False)

    async def find(
        self,
        partition: str,
        terms: Sequence[str],
        vector: bytes | None,
        where: Sequence[Condition],
        most: int,
    ) -> Found:
        def find(db: Connection, part: Partition) -> Found:
            among = tables.matching(db, part.key, where)
            sql = "SELECT coalesce(max(doc), 0) FROM vocabulary WHERE term = ?"
            frequencies = {
                term: db.execute(sql, [tables.tokens(part.key, term)]).fetchone()[0]
                for term in dict.fromkeys(terms)
            }
            keys, near = _by_keywords(db, part.key, frequencies, among, most), {}
            if vector:
                _checked_width(part, vector)
                near = self._vectors_of(db, part).nearest(vector, most, among, keys)
            sql = f"SELECT key, terms, id, text, metadata, title FROM items WHERE key IN {EACH}"
            candidates = [
                Candidate(tables.item(*rest), words.split(), near.get(key))
                for key, words, *rest in db.execute(sql, [_all(keys.union(near))])
            ]
            return Found(candidates, frequencies, part.items, part.terms)

        return await self._read(partition, find)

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


def _by_keywords(
    db: Connection, part: int, frequencies: Mapping[str, int], among: set[int] | None, most: int
) -> set[int]:
    """Scoring every item that has a common word would take too long, and change little.

    So the rare words propose candidates, and the common ones do only where they all come together.
    """
    rare, common, matches = list[str](), list[str](), 0
    is_small = among is not None and len(among) <= _SCORED
    for term in sorted(filter(frequencies.get, frequencies), key=frequencies.__getitem__):
        matches += frequencies[term]
        chosen = rare if is_small or matches <= _SCORED or not rare else common
        chosen.append(f'"{tables.tokens(part, term)}"')
    test, given = ("", []) if among is None else (f"AND +rowid IN {EACH}", [_all(among)])
    sql = f"""SELECT key FROM (SELECT rowid AS key, bm25(postings) AS score FROM postings
        WHERE postings MATCH ? {test} LIMIT {_SCORED}) ORDER BY score LIMIT ?"""

    def best(operator: str, words: Sequence[str]) -> set[int]:
        found = db.execute(sql, [operator.join(words), *given, most]) if words else ()
        return {key for (key,) in found}

    keys = best(" OR ", rare)
    if common:
        keys |= best(" AND ", [rare[-1], *common[:2]])
    return keys | best(" OR ", common) if len(keys) < most else keys


def _checked_width(part: Partition, vector: bytes) -> int:
    if part.width not in (None, len(vector)):
        raise UsageError(
            f"{part.embedder} now gives vectors of another length than the index holds. "
            "Give the changed model a new name, and the index is embedded again."
        )
    return len(vector)


def _all(keys: set[int]) -> str:
    return json.dumps(sorted(keys))
