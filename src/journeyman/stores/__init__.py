"""The places where a journal can be kept."""

from os import PathLike, fspath

from journeyman.errors import UsageError
from journeyman.store import Store
from journeyman.stores.memory import MemoryStore


def in_postgres(target: str | PathLike[str] | None) -> bool:
    """Whether a target is a database's URL, and not a file's path."""
    text = fspath(target or "").strip()
    if isinstance(target, str) and target.startswith(("postgresql://", "postgres://")):
        return True
    # Anything else of the kind would become a folder with a password for its name.
    if "://" in text or text.lower().startswith(("postgresql:/", "postgres:/")):
        raise UsageError("Give the path of a SQLite file, or text that starts with postgresql://.")
    return False


def open_store(target: str | PathLike[str] | None) -> Store:
    if target is None or target == ":memory:":
        return MemoryStore()
    if not fspath(target).strip():
        raise UsageError("A journal is the path of a SQLite file, such as 'runs.db', or a URL.")
    if in_postgres(target):
        from journeyman.stores.postgres import PostgresStore

        return PostgresStore(str(target))
    from journeyman.stores.sqlite import SQLiteStore

    return SQLiteStore(target)
