"""All that an index asks of the place where it is kept, in the SQL that its databases share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from journeyman.errors import UsageError
from journeyman.index import tables
from journeyman.index.items import Condition, Item, Source
from journeyman.index.tables import Partition
from journeyman.threads import in_thread

T = TypeVar("T")
Connection: TypeAlias = Any  # SQLite's, or a PostgreSQL session
SCORED = 8000  # how many keyword matches one statement scores


@dataclass(frozen=True, slots=True)
class Candidate:
    item: Item
    terms: list[str]
    similarity: float | None


@dataclass(frozen=True, slots=True)
class Found:
    """Likely answers to a query, with the statistics of their partition alone."""

    candidates: list[Candidate] = field(default_factory=list)
    frequencies: Mapping[str, int] = field(default_factory=dict)  # items with each query term
    items: int = 0
    terms: int = 0


class Terms(NamedTuple):
    """Matches the items that have any of these terms, or `all`."""

    frequencies: Mapping[str, int]
    all: bool


class Storage(ABC):
    """Each method is atomic, and sees one partition. A vector is float32, of length one."""

    async def put(self, partition: str, items: Sequence[Item]) -> None:
        rows = await in_thread(tables.rows, items)

        def put(db: Connection, part: Partition) -> None:
            old = self._keys(db, part.key, "id", [row.id for row in rows])
            self._swap(db, part.key, old, [(None, row) for row in rows])

        await self._write(partition, put)

    async def replace(self, partition: str, sources: Mapping[str, Source | None]) -> None:
        changed = [name for name, one in sources.items() if not one or one.items is not None]
        new = {i.id: (name, i) for name, one in sources.items() if one for i in one.items or ()}
        rows = await in_thread(tables.rows, [item for _, item in new.values()])

        def replace(db: Connection, part: Partition) -> None:
            old = self._keys(db, part.key, "source", changed)
            old |= self._keys(db, part.key, "id", list(new))
            self._swap(db, part.key, old, [(new[row.id][0], row) for row in rows])
            for name, source in sources.items():
                if source:
                    sql = """INSERT INTO sources VALUES (?1, ?2, ?3)
                        ON CONFLICT (part, name) DO UPDATE SET stamp = ?3"""
                    db.execute(sql, [part.key, name, source.stamp])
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
            keys = self._matching(db, part.key, where)
            if ids is not None:
                keys = self._keys(db, part.key, "id", ids)
            test, given = ("part = ?", part.key) if keys is None else self._among(keys)
            sql = f"SELECT id, text, metadata, title FROM items WHERE {test} ORDER BY key LIMIT ?"
            most = limit if limit >= 0 else part.items
            return [tables.item(*row) for row in db.execute(sql, [given, most])]

        return await self._read(partition, select)

    async def count(self, partition: str) -> int:
        return await self._read(partition, lambda _, part: part.items)

    async def delete(self, partition: str, ids: Sequence[str]) -> int:
        def delete(db: Connection, part: Partition) -> int:
            if old := self._keys(db, part.key, "id", ids):
                self._swap(db, tables.partition(db, partition, create=True).key, old)
            return len(old)

        return await self._write(partition, delete, create=False)

    async def clear(self, partition: str) -> int:
        def clear(db: Connection, part: Partition) -> int:
            old = db.execute("SELECT key FROM items WHERE part = ?", [part.key])
            self._swap(db, part.key, [key for (key,) in old])
            db.execute("DELETE FROM sources WHERE part = ?", [part.key])
            db.execute("DELETE FROM partitions WHERE key = ?", [part.key])
            return part.items

        return await self._write(partition, clear, create=False)

    async def embedding(self, partition: str) -> tuple[str | None, int] | None:
        """The embedder's name and how many items lack a vector, or `None` if there is no item."""

        def embedding(db: Connection, part: Partition) -> tuple[str | None, int] | None:
            sql = "SELECT count(*) FROM vectors WHERE part = ? AND data IS NULL"
            missing = db.execute(sql, [part.key]).fetchone()[0]
            return (part.embedder, missing) if part.items else None

        return await self._read(partition, embedding)

    async def use_embedder(self, partition: str, name: str) -> None:
        """Drop the vectors of any other."""

        def use(db: Connection, part: Partition) -> None:
            if part.embedder != name:
                sql = "UPDATE vectors SET data = NULL WHERE part = ? AND data IS NOT NULL"
                db.execute(sql, [part.key])
                sql = "UPDATE partitions SET embedder = ?, width = NULL, version = ? WHERE key = ?"
                db.execute(sql, [name, part.version + 1, part.key])

        await self._write(partition, use, create=False)

    async def unembedded(self, partition: str, limit: int) -> dict[int, str]:
        sql = """SELECT key, ltrim(title || ?3 || text, ?3) FROM vectors CROSS JOIN items
            WHERE vectors.part = ?1 AND data IS NULL AND key = item LIMIT ?2"""
        given = limit, "\n"
        return await self._read(partition, lambda db, p: dict(db.execute(sql, [p.key, *given])))

    async def save_vectors(self, partition: str, name: str, vectors: Mapping[int, bytes]) -> None:
        """Under the keys that `unembedded` gave, unless the embedder has changed since."""

        def save(db: Connection, part: Partition) -> None:
            if not part.key:
                return
            if part.embedder != name:
                raise UsageError(f"Another program is embedding this index with {part.embedder}.")
            width = _checked_width(part, next(iter(vectors.values())))
            sql = "UPDATE vectors SET data = ? WHERE item = ?"
            db.executemany(sql, [(self._vector(data), key) for key, data in vectors.items()])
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
        """About `most` candidates by keywords, and as many by meaning."""

        def find(db: Connection, part: Partition) -> Found:
            among = self._matching(db, part.key, where)
            frequencies = self._frequencies(db, part.key, list(dict.fromkeys(terms)))
            keys, near = self._proposed(db, part, frequencies, among, most), {}
            if vector:
                _checked_width(part, vector)
                near = self._nearest(db, part, vector, most, among, keys)
            test, given = self._among(keys.union(near))
            sql = f"SELECT key, terms, id, text, metadata, title FROM items WHERE {test}"
            candidates = [
                Candidate(tables.item(*rest), words.split(), near.get(key))
                for key, words, *rest in db.execute(sql, [given])
            ]
            return Found(candidates, frequencies, part.items, part.terms)

        return await self._read(partition, find)

    def _proposed(
        self,
        db: Connection,
        part: Partition,
        frequencies: Mapping[str, int],
        among: set[int] | None,
        most: int,
    ) -> set[int]:
        """Scoring every item that has a common word would take too long, and change little.

        So rare words propose candidates, and common ones do only where they all come together.
        """
        rare, common, matches = list[str](), list[str](), 0
        is_small = among is not None and len(among) <= SCORED
        for term in sorted(filter(frequencies.get, frequencies), key=frequencies.__getitem__):
            matches += frequencies[term]
            (rare if is_small or matches <= SCORED or not rare else common).append(term)

        def best(words: Sequence[str], all: bool = False) -> set[int]:
            terms = Terms({word: frequencies[word] for word in words}, all)
            return self._by_keywords(db, part, terms, among, most) if words else set()

        keys = best(rare)
        if common:
            keys |= best([rare[-1], *common[:2]], all=True)
        return keys | best(common) if len(keys) < most else keys

    def _vector(self, data: bytes) -> object:
        return data

    @abstractmethod
    def _read(self, name: str, work: Callable[[Connection, Partition], T]) -> Awaitable[T]: ...

    @abstractmethod
    def _write(
        self, name: str, work: Callable[[Connection, Partition], T], create: bool = True
    ) -> Awaitable[T]: ...

    @abstractmethod
    async def scrub(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    # Each database has its own SQL for these.
    _among: Callable[..., tuple[str, object]]
    _keys: Callable[..., set[int]]
    _swap: Callable[..., None]
    _matching: Callable[..., set[int] | None]
    _frequencies: Callable[..., dict[str, int]]
    _by_keywords: Callable[..., set[int]]
    _nearest: Callable[..., dict[int, float]]


def _checked_width(part: Partition, vector: bytes) -> int:
    if part.width not in (None, len(vector)):
        raise UsageError(
            f"{part.embedder} now gives vectors of another length than the index holds. "
            "Give the changed model a new name, and the index is embedded again."
        )
    return len(vector)
