"""The tables of an index in SQLite, and the changes that keep them in step."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from journeyman.index.items import Condition, Item
from journeyman.index.words import terms
from journeyman.stores.database import Connection

APPLICATION_ID = 0x4A4D4958
# Keys are never used twice, so one that is held in memory cannot come to mean something else.
MIGRATIONS = [
    [
        """CREATE TABLE partitions (key INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL UNIQUE, embedder TEXT, width INTEGER,
            items INTEGER NOT NULL DEFAULT 0, terms INTEGER NOT NULL DEFAULT 0,
            version INTEGER NOT NULL DEFAULT 0)""",
        """CREATE TABLE items (key INTEGER PRIMARY KEY AUTOINCREMENT, part INTEGER NOT NULL,
            source TEXT, id TEXT NOT NULL, text TEXT NOT NULL, metadata TEXT NOT NULL,
            title TEXT NOT NULL, terms TEXT NOT NULL, UNIQUE (part, id))""",
        "CREATE INDEX items_by_source ON items (part, source)",
        """CREATE TABLE sources (part INTEGER, name TEXT, stamp TEXT NOT NULL,
            PRIMARY KEY (part, name)) WITHOUT ROWID""",
        """CREATE TABLE labels (part INTEGER, name TEXT, value, item INTEGER,
            PRIMARY KEY (part, name, value, item)) WITHOUT ROWID""",
        "CREATE TABLE vectors (item INTEGER PRIMARY KEY, part INTEGER NOT NULL, data BLOB)",
        "CREATE INDEX embedded ON vectors (part) WHERE data IS NOT NULL",
        "CREATE INDEX unembedded ON vectors (part) WHERE data IS NULL",
        "CREATE VIRTUAL TABLE postings USING fts5(terms, content='', tokenize='ascii')",
        "CREATE VIRTUAL TABLE vocabulary USING fts5vocab(postings, row)",
    ]
]
_NUMERAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
EACH = "(SELECT value FROM json_each(?))"


class Partition(NamedTuple):
    key: int = 0  # no row has it, so a partition that does not exist is empty
    embedder: str | None = None
    width: int | None = None  # of a vector, in bytes
    items: int = 0
    terms: int = 0
    version: int = 0


class Row(NamedTuple):
    id: str
    text: str
    metadata: str
    title: str
    terms: str


def partition(db: Connection, name: str, create: bool = False) -> Partition:
    """`create` is for a change, and so raises the version."""
    if create:
        db.execute("INSERT INTO partitions (name) VALUES (?) ON CONFLICT DO NOTHING", [name])
        db.execute("UPDATE partitions SET version = version + 1 WHERE name = ?", [name])
    sql = f"SELECT {', '.join(Partition._fields)} FROM partitions WHERE name = ?"
    return Partition(*db.execute(sql, [name]).fetchone() or ())


def rows(items: Sequence[Item]) -> list[Row]:
    found: list[Row] = []
    for start in range(0, len(items), 500):
        some = items[start : start + 500]
        for one, words in zip(some, terms([f"{i.title}\n{i.text}" for i in some]), strict=True):
            metadata = msgspec.json.encode(one.metadata).decode()
            found.append(Row(one.id, one.text, metadata, one.title, " ".join(words)))
    return found


def item(id: str, text: str, metadata: str, title: str) -> Item:
    return Item(id, text, msgspec.json.decode(metadata), title)


def tokens(part: int, terms: str) -> str:
    """Each partition has a vocabulary of its own, so that it shares no match and no statistic."""
    return terms and f"{part}x{terms.replace(' ', f' {part}x')}"


def swap(
    db: Connection, part: int, old: Collection[int], new: Sequence[tuple[str | None, Row]] = ()
) -> None:
    """Remove items by key, and add rows with their sources. Texts that stay keep their vectors."""
    kept, wanted, size = {}, {(row.title, row.text) for _, row in new}, 0
    for key in sorted(old):  # FTS5 writes a new segment whenever a key is lower than the last
        sql = """SELECT title, text, metadata, terms, data FROM items, vectors
            WHERE key = ? AND item = key"""
        title, text, metadata, words, vector = db.execute(sql, [key]).fetchone()
        if (title, text) in wanted:
            kept[title, text] = vector
        size -= len(words.split())
        sql = "INSERT INTO postings (postings, rowid, terms) VALUES ('delete', ?, ?)"
        db.execute(sql, [key, tokens(part, words)])
        sql = "DELETE FROM labels WHERE (part, name, value, item) = (?, ?, ?, ?)"
        db.executemany(sql, labels(part, metadata, key))
        db.execute("DELETE FROM vectors WHERE item = ?", [key])
        db.execute("DELETE FROM items WHERE key = ?", [key])
    for source, row in new:
        sql = "INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        key = db.execute(sql, [part, source, *row]).lastrowid or 0
        size += len(row.terms.split())
        sql = "INSERT INTO postings (rowid, terms) VALUES (?, ?)"
        db.execute(sql, [key, tokens(part, row.terms)])
        sql = "INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?)"
        db.executemany(sql, labels(part, row.metadata, key))
        sql = "INSERT INTO vectors VALUES (?, ?, ?)"
        db.execute(sql, [key, part, kept.get((row.title, row.text))])
    sql = "UPDATE partitions SET items = items + ?, terms = terms + ? WHERE key = ?"
    db.execute(sql, [len(new) - len(old), size, part])


def keys(db: Connection, part: int, column: str, values: Sequence[str]) -> set[int]:
    sql = f"SELECT key FROM items WHERE part = ? AND {column} = ?"
    return {key for value in values for (key,) in db.execute(sql, [part, value])}


def matching(db: Connection, part: int, where: Sequence[Condition]) -> set[int] | None:
    """The keys of the items that meet every condition, or `None` if there is no condition."""
    found: set[int] | None = None
    for name, operator, values in where:
        test, given = "value = ?", [[label(value)] for value in values]
        if operator == "prefix":
            test, given = "value >= ? AND value < ?", [[values[0], f"{values[0]}\U0010ffff"]]
        elif operator != "in":  # SQLite holds any text to be greater than any number
            text = isinstance(values[0], str)
            test = f"value {operator} ? AND typeof(value) {'=' if text else '!='} 'text'"
        sql = f"SELECT json_group_array(item) FROM labels WHERE part = ? AND name = ? AND {test}"
        lists = (db.execute(sql, [part, name, *one]).fetchone()[0] for one in given)
        these = {key for text in lists for key in json.loads(text)}
        found = these if found is None else found & these
    return found


def labels(part: int, metadata: str, key: int) -> Iterator[tuple[int, str, Any, int]]:
    for name, values in msgspec.json.decode(metadata).items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, str | int | float):
                yield part, name, label(value), key
            if isinstance(value, str) and _NUMERAL.fullmatch(value):  # a table's cells are all text
                yield part, name, float(value), key


def label(value: str | int | float) -> str | int | float:
    if isinstance(value, int) and abs(value) >= 1 << 63:
        value = str(value)
    if isinstance(value, str) and len(value) > 300:
        return value[:300] + hashlib.sha256(value.encode()).hexdigest()[:32]
    return value
