"""Finds texts by their words and, with an embedder, by their meaning."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from journeyman.errors import UsageError, needs_extra
from journeyman.index.embedders import Embedder, resolve
from journeyman.index.items import Hit, Item, Source, Where, conditions
from journeyman.index.ranking import ranked
from journeyman.index.sqlite import SQLiteStorage
from journeyman.index.tables import Partition, Storage, T, rows
from journeyman.secrets import scrub
from journeyman.stores import in_postgres
from journeyman.threads import in_thread

EmbedderChoice: TypeAlias = str | Embedder | None
MAX_QUERY = 4000  # characters; the rest of a query is left out
_BATCH = 64


class Index:
    """Texts with ids and metadata, in a file that many processes may share, or in memory.

        facts = Index("facts.db").partition("ada")
        await facts.put([Item("diet", "Ada is vegetarian.", {"kind": "preference"})])
        hits = [hit for hit in await facts.search("vegetarian recipes") if hit.relevant]

    Args:
        path: A file, which is made at first use, or a `postgresql://` URL. `None` means memory.
        embedder: `None` searches by keywords alone. "auto" means `JOURNEYMAN_EMBEDDER`, or else
            "local" if the `knowledge` extra is installed. See `embedders.resolve` for names.
    """

    def __init__(
        self, path: str | PathLike[str] | None = None, *, embedder: EmbedderChoice = "auto"
    ) -> None:
        self.path: Path | None = None
        self.embedder, self._partition = resolve(embedder), ""
        if in_postgres(path):
            from journeyman.index.postgres import PostgresStorage

            database = PostgresStorage(str(path))
            self._storage: Storage = database
            where = database.url.address
        else:
            self.path = None if path is None else Path(path).expanduser().absolute()
            self._storage, where = SQLiteStorage(self.path), str(self.path or "")
        self.place: tuple[str, ...] = (where,)  # and then each partition's name

    def partition(self, name: str) -> "Index":
        """A view of the same storage, with its own items, ids and word statistics. It is cheap."""
        view = copy.copy(self)
        # The escapes keep every name apart from every other, and from the parent's.
        view._partition = f"{self._partition}/{name!a}"
        view.place = (*self.place, name)
        return view

    async def put(self, items: Iterable[Item]) -> None:
        """Add items, in place of those with the same ids. All are stored, or none.

        If embedding then fails they stay, and are embedded before the next search.
        """
        await self._missing()
        await self.replace(await in_thread(_own_sources, list(items)))
        await self.embed()

    async def get(self, id: str) -> Item | None:
        found = await self._read(lambda part: part.select(part.keys("id", [scrub(id)]), 1))
        return found[0][2] if found else None

    async def items(self, *, where: Where | None = None, limit: int | None = None) -> list[Item]:
        """In the order in which they were put."""
        wanted, most = conditions(scrub(where)), 1 << 62 if limit is None else max(limit, 0)
        found = await self._read(lambda part: part.select(part.matching(wanted), most))
        return [item for _, _, item in found]

    async def count(self) -> int:
        return await self._read(lambda part: part.items)

    async def delete(self, *ids: str) -> int:
        """Returns how many there were. Their bytes may stay in the file until `scrub`."""

        def delete(part: Partition) -> int:
            part.swap(old := part.keys("id", scrub(ids)))
            return len(old)

        return await self._write(delete)

    async def erase(self) -> int:
        """Delete all of this partition, and `scrub`. Returns how many items it had."""

        def erase(part: Partition) -> int:
            part.swap([key for (key,) in part.execute("SELECT key FROM items WHERE part = ?")])
            part.execute("DELETE FROM sources WHERE part = ?")
            part.execute("DELETE FROM partitions WHERE key = ?")
            return part.items

        count = await self._write(erase)
        await self.scrub()
        return count

    async def scrub(self) -> None:
        """Rewrite the whole file, so that no trace is left of what was deleted or replaced."""
        await self._storage.scrub()

    async def search(self, query: str, k: int = 10, *, where: Where | None = None) -> list[Hit]:
        """The `k` best items, best first. The query is plain text, with no operators.

        With an embedder something is always nearest, so look at `Hit.relevant`.
        """
        if not isinstance(query, str) or not isinstance(k, int) or k < 1:
            raise UsageError("A search takes a text, and a k of 1 or more.")
        query, wanted, vector = scrub(query).strip()[:MAX_QUERY], conditions(scrub(where)), None
        if not query:
            return []
        if missing := await self._missing():
            await self.embed()
        if missing is not None:
            [vector] = await self._vectors([query], is_query=True)
        floor = self.embedder.floor if self.embedder else 1

        def search(part: Partition) -> list[Hit]:
            _check_width(part, vector)
            return ranked(part, query, vector, part.matching(wanted), k, floor)

        return await self._read(search)

    async def stamps(self) -> dict[str, str]:
        """The stamp of each source that `replace` was given."""
        sql = "SELECT name, stamp FROM sources WHERE part = ?"
        return await self._read(lambda part: dict(part.execute(sql)))

    async def replace(self, sources: Mapping[str, Source | None]) -> None:
        """Swap all items of these sources at once. `None` removes one. Nothing is embedded yet."""
        new = await in_thread(rows, sources)

        def replace(part: Partition) -> None:
            changed = [name for name, one in sources.items() if not one or one.items is not None]
            part.swap(part.keys("source", changed) | part.keys("id", [row.id for row in new]), new)
            sql = "DELETE FROM sources WHERE part = ? AND name = ?"
            part.db.executemany(sql, [(part.key, name) for name in sources])
            stamps = [(part.key, name, x.stamp) for name, x in sources.items() if x and x.stamp]
            part.db.executemany("INSERT INTO sources VALUES (?, ?, ?)", stamps)

        await self._write(replace, create=True)

    async def embed(self, progress: Callable[[int, int], object] | None = None) -> int:
        """Embed the items that lack a vector, which is all of them if the embedder has changed.

        `progress` hears how many are done, and of how many. Returns that number.
        """
        if not self.embedder:
            return 0
        name, done = self.embedder.name, 0

        def begin(part: Partition) -> None:
            if part.embedder != name:
                part.execute("UPDATE vectors SET data = NULL WHERE part = ? AND data IS NOT NULL")
                part.update(embedder=name, width=None)

        def batch(part: Partition) -> dict[int, str]:
            sql = """SELECT key, title, text FROM vectors CROSS JOIN items
                WHERE vectors.part = ? AND data IS NULL AND key = item LIMIT ?"""
            found = part.execute(sql, _BATCH)
            return {key: f"{title}\n{text}".lstrip("\n") for key, title, text in found}

        def save(keys: Iterable[int], vectors: list[bytes], part: Partition) -> None:
            if part.key and part.embedder != name:
                raise UsageError(f"Another program is embedding this index with {part.embedder}.")
            _check_width(part, vectors[0])
            values = zip(map(part.storage.vector, vectors), keys, strict=True)
            part.db.executemany("UPDATE vectors SET data = ? WHERE item = ?", values)
            part.update(width=len(vectors[0]))

        part, total = await self._read(_unembedded)
        if part.items and part.embedder != name:
            await self._write(begin)
            total = part.items
        while done < total and (texts := await self._read(batch)):
            await self._write(partial(save, texts, await self._vectors(list(texts.values()))))
            done += len(texts)
            if progress:
                progress(done, max(done, total))
        return done

    def close(self) -> None:
        """Let go of the file, for all partitions. It is optional, and the next use reopens it."""
        self._storage.close()

    def _read(self, work: Callable[[Partition], T]) -> Awaitable[T]:
        storage = self._storage
        return storage.read(lambda db: work(Partition.open(storage, db, self._partition)))

    def _write(self, work: Callable[[Partition], T], create: bool = False) -> Awaitable[T]:
        def change(db: Any) -> T:
            if create:
                sql = "INSERT INTO partitions (name) VALUES (?) ON CONFLICT DO NOTHING"
                db.execute(sql, [self._partition])
            return work(Partition.open(self._storage, db, self._partition))

        return self._storage.write(change, self._partition)

    async def _missing(self) -> int | None:
        """How many items lack a vector, or `None` if there is no item or no embedder."""
        if not self.embedder:
            return None
        part, missing = await self._read(_unembedded)
        if part.items and part.embedder not in (None, self.embedder.name):
            raise UsageError(
                f"{self.path or 'The index'} was embedded with {part.embedder}, not "
                f"{self.embedder.name}. Use that model, "
                "or embed it again with `Knowledge.add` or `Index.embed`."
            )
        return missing if part.items else None

    async def _vectors(self, texts: Sequence[str], is_query: bool = False) -> list[bytes]:
        assert self.embedder
        given = await (self.embedder.embed_queries if is_query else self.embedder.embed)(texts)
        return await in_thread(_packed, given, len(texts), self.embedder.name)


def _own_sources(items: Sequence[Item]) -> dict[str, Source]:
    return {scrub(str(item.id)): Source("", [item]) for item in items}


def _unembedded(part: Partition) -> tuple[Partition, int]:
    sql = "SELECT count(*) FROM vectors WHERE part = ? AND data IS NULL"
    return part, part.execute(sql).fetchone()[0]


def _packed(vectors: object, count: int, embedder: str) -> list[bytes]:
    with needs_extra("knowledge"):
        from journeyman.index.vectors import packed
    return packed(vectors, count, embedder)


def _check_width(part: Partition, vector: bytes | None) -> None:
    if vector and part.width not in (None, len(vector)):
        raise UsageError(
            f"{part.embedder} now gives vectors of another length than the index holds. "
            "Give the changed model a new name, and the index is embedded again."
        )
