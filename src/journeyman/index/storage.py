"""All that an index asks of the place where it is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from journeyman.index.items import Condition, Item, Source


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


class Storage(Protocol):
    """Each method is atomic, and sees one partition. A vector is float32, of length one."""

    async def put(self, partition: str, items: Sequence[Item]) -> None: ...

    async def replace(self, partition: str, sources: Mapping[str, Source | None]) -> None: ...

    async def stamps(self, partition: str) -> dict[str, str]: ...

    async def select(
        self, partition: str, ids: Sequence[str] | None, where: Sequence[Condition], limit: int
    ) -> list[Item]: ...

    async def count(self, partition: str) -> int: ...

    async def delete(self, partition: str, ids: Sequence[str]) -> int: ...

    async def clear(self, partition: str) -> int: ...

    async def scrub(self) -> None: ...

    async def embedding(self, partition: str) -> tuple[str | None, int] | None:
        """The embedder's name and how many items lack a vector, or `None` if there is no item."""

    async def use_embedder(self, partition: str, name: str) -> None:
        """Drop the vectors of any other."""

    async def unembedded(self, partition: str, limit: int) -> dict[int, str]: ...

    async def save_vectors(self, partition: str, name: str, vectors: Mapping[int, bytes]) -> None:
        """Under the keys that `unembedded` gave, unless the embedder has changed since."""

    async def find(
        self,
        partition: str,
        terms: Sequence[str],
        vector: bytes | None,
        where: Sequence[Condition],
        most: int,
    ) -> Found:
        """About `most` candidates by keywords, and as many by meaning."""

    def close(self) -> None: ...
