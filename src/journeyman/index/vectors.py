"""Vectors in memory, where a scan is quick enough to need no approximation."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from journeyman.errors import UsageError

_BLOCK = 2048


@dataclass(frozen=True, slots=True)
class Vectors:
    """One version of a partition's vectors. Versions share the blocks that did not change."""

    version: int = -1
    blocks: Sequence[tuple[Any, Any]] = ()  # keys, and a row for each

    def updated(
        self, version: int, keys: Iterable[int], load: Callable[[list[int]], list[bytes]]
    ) -> "Vectors":
        missing, blocks = set(keys), []
        for block in self.blocks:
            if len(held := block[0].tolist()) == _BLOCK and missing.issuperset(held):
                missing.difference_update(held)
                blocks.append(block)
        todo = sorted(missing)
        for start in range(0, len(todo), _BLOCK):
            some = todo[start : start + _BLOCK]
            rows = np.frombuffer(b"".join(load(some)), "<f4").reshape(len(some), -1)
            blocks.append((np.array(some), rows))
        return Vectors(version, blocks)

    def nearest(
        self, vector: bytes, most: int, among: Collection[int] | None, also: Collection[int]
    ) -> dict[int, float]:
        """The similarity of the `most` nearest keys, and of those in `also`."""
        if not self.blocks:
            return {}
        query = np.frombuffer(vector, "<f4")
        keys = np.concatenate([keys for keys, _ in self.blocks])
        # A matrix product would wake a thread for every core, which is slow on a busy machine.
        scores = np.concatenate([np.vecdot(rows, query) for _, rows in self.blocks])
        if among is not None:
            allowed = np.isin(keys, list(among))
            keys, scores = keys[allowed], scores[allowed]
        chosen = np.isin(keys, list(also))
        chosen[np.argpartition(-scores, most)[:most] if most < len(keys) else slice(None)] = True
        return dict(zip(keys[chosen].tolist(), scores[chosen].tolist(), strict=True))


def packed(vectors: object, count: int, embedder: str) -> list[bytes]:
    """What an embedder gave, checked and scaled to length one."""
    try:
        rows = np.asarray(vectors, "<f4")
    except (ValueError, TypeError):
        rows = np.empty(0, "<f4")
    if rows.ndim != 2 or len(rows) != count or not rows.size or not np.isfinite(rows).all():
        raise UsageError(f"{embedder} must give each text one list of numbers, all equally long.")
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return [row.tobytes() for row in rows]
