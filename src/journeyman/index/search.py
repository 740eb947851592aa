"""Finds texts by their words and, with an embedder, by their meaning."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from journeyman.errors import UsageError, needs_extra
from journeyman.index.embedders import Embedder, resolve
from journeyman.index.items import Hit, Item, Source, Where, conditions
from journeyman.index.ranking import rank
from journeyman.index.sqlite import SQLiteStorage
from journeyman.index.storage import Storage
from journeyman.index.words import query_terms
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

            self._storage: Storage = PostgresStorage(str(path))
        else:
            self.path = None if path is None else Path(path).expanduser().absolute()
            self._storage = SQLiteStorage(self.path)
        where = without_login(str(path)) if in_postgres(path) else str(self.path or "")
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
        unique = {item.id: item for item in await in_thread(_storable, list(items))}
        await self._storage.put(self._partition, list(unique.values()))
        await self.embed()

    async def get(self, id: str) -> Item | None:
        return next(iter(await self._storage.select(self._partition, [scrub(id)], (), 1)), None)

    async def items(self, *, where: Where | None = None, limit: int | None = None) -> list[Item]:
        """In the order in which they were put."""
        most = -1 if limit is None else limit
        return await self._storage.select(self._partition, None, conditions(scrub(where)), most)

    async def count(self) -> int:
        return await self._storage.count(self._partition)

    async def delete(self, *ids: str) -> int:
        """Returns how many there were. Their bytes may stay in the file until `scrub`."""
        return await self._storage.delete(self._partition, scrub(ids))

    async def erase(self) -> int:
        """Delete all of this partition, and `scrub`. Returns how many items it had."""
        count = await self._storage.clear(self._partition)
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
        terms = await in_thread(query_terms, query)
        found = await self._storage.find(self._partition, terms, vector, wanted, max(2 * k, 100))
        floor = self.embedder.floor if self.embedder else 1
        return (await in_thread(rank, terms, found, floor))[:k]

    async def stamps(self) -> dict[str, str]:
        """The stamp of each source that `replace` was given."""
        return await self._storage.stamps(self._partition)

    async def replace(self, sources: Mapping[str, Source | None]) -> None:
        """Swap all items of these sources at once. `None` removes one. Nothing is embedded yet."""

        def checked() -> dict[str, Source | None]:
            return {
                name: one and Source(one.stamp, one.items and _storable(one.items))
                for name, one in sources.items()
            }

        await self._storage.replace(self._partition, await in_thread(checked))

    async def embed(self, progress: Callable[[int, int], object] | None = None) -> int:
        """Embed the items that lack a vector, which is all of them if the embedder has changed.

        `progress` hears how many are done, and of how many. Returns that number.
        """
        storage, partition, done = self._storage, self._partition, 0
        if not (self.embedder and (state := await storage.embedding(partition))):
            return 0
        if state[0] != self.embedder.name:
            await storage.use_embedder(partition, self.embedder.name)
            state = None, await storage.count(partition)
        while done < state[1] and (texts := await storage.unembedded(partition, _BATCH)):
            vectors = dict(zip(texts, await self._vectors(list(texts.values())), strict=True))
            await storage.save_vectors(partition, self.embedder.name, vectors)
            done += len(texts)
            if progress:
                progress(done, max(done, state[1]))
        return done

    def close(self) -> None:
        """Let go of the file, for all partitions. It is optional, and the next use reopens it."""
        self._storage.close()

    async def _missing(self) -> int | None:
        """How many items lack a vector, or `None` if there is no item or no embedder."""
        if not (self.embedder and (state := await self._storage.embedding(self._partition))):
            return None
        if state[0] not in (None, self.embedder.name):
            raise UsageError(
                f"{self.path or 'The index'} was embedded with {state[0]}, not "
                f"{self.embedder.name}. Use that model, "
                "or embed it again with `Knowledge.add` or `Index.embed`."
            )
        return state[1]

    async def _vectors(self, texts: Sequence[str], is_query: bool = False) -> list[bytes]:
        assert self.embedder
        given = await (self.embedder.embed_queries if is_query else self.embedder.embed)(texts)
        return await in_thread(_packed, given, len(texts), self.embedder.name)


def _packed(vectors: object, count: int, embedder: str) -> list[bytes]:
    with needs_extra("knowledge"):
        from journeyman.index.vectors import packed
    return packed(vectors, count, embedder)


def _storable(items: Sequence[Item]) -> list[Item]:
    """With secrets masked and broken Unicode mended."""
    found = []
    for item in items:
        if not all(isinstance(text, str) for text in (item.id, item.text, item.title)):
            raise UsageError(f"The id, text and title of item {item.id!r} must be text.")
        try:
            found.append(Item(*scrub((item.id, item.text, dict(item.metadata), item.title))))
        except (TypeError, RecursionError) as error:
            raise UsageError(f"The metadata of item {item.id!r} is not JSON: {error}") from None
    return found


def without_login(url: str) -> str:
    return re.sub(r"(?<=//).*@|\?.*", "", url)
