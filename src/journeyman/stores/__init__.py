"""The places where a journal can be kept."""

from os import PathLike, fspath

from journeyman.errors import UsageError
from journeyman.store import Store
from journeyman.stores.memory import MemoryStore


def open_store(target: str | PathLike[str] | None) -> Store:
    if target is None or target == ":memory:":
        return MemoryStore()
    if not fspath(target).strip() or "://" in fspath(target):
        raise UsageError("A journal is the path of a SQLite file, such as 'runs.db'.")
    from journeyman.stores.sqlite import SQLiteStore

    return SQLiteStore(target)
