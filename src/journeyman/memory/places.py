"""Which memories the runs of a journal have used, so that an erasure can reach them all."""

import json
import os
from functools import reduce
from weakref import WeakKeyDictionary, WeakSet

from journeyman.index import Index
from journeyman.journal import Journal

_KEY = "memory/"
# The index of each memory in this process, and the journals that know of it.
alive: WeakKeyDictionary[Index, WeakSet[Journal]] = WeakKeyDictionary()


async def record(index: Index, journal: Journal) -> None:
    if journal not in (knowing := alive.setdefault(index, WeakSet())):
        if index.place[0]:
            await journal.store.keep(f"{_KEY}{json.dumps(index.place)}", b"used")
        knowing.add(journal)


async def recorded(journal: Journal) -> tuple[list[Index], list[str]]:
    """The indexes, and the journal's keys of those that this process cannot reach."""
    found = [index for index, knowing in list(alive.items()) if journal in knowing]
    at_hand, lost = {index.place: index for index in list(alive)}, []
    url = getattr(journal.store, "url", None)
    for key in await journal.store.kept(_KEY):
        where, *partitions = place = tuple(json.loads(key.removeprefix(_KEY)))
        if place in at_hand:
            found.append(at_hand[place])
        elif (is_shared := url and where == url.address) or os.path.isfile(where):  # noqa: ASYNC240
            whole = Index(url.reveal() if url and is_shared else where, embedder=None)
            found.append(reduce(Index.partition, partitions, whole))
        elif url or "://" in where:  # with a journal on one machine, a missing file holds nothing
            lost.append(key)
    return list(dict.fromkeys(found)), lost
