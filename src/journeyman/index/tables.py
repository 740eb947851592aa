"""An index's tables, and the SQL that keeps them in step in either database."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from journeyman.errors import UsageError
from journeyman.index.items import Condition, Item, Source
from journeyman.index.words import terms
from journeyman.secrets import scrub

if TYPE_CHECKING:
    from journeyman.index.postgres import PostgresStorage
    from journeyman.index.sqlite import SQLiteStorage

Storage: TypeAlias = "SQLiteStorage | PostgresStorage"  # all in which the databases differ
T = TypeVar("T")
EACH = "(SELECT value FROM json_each(?))"
SCORED = 8000  # how many keyword matches one statement scores
_CURRENCY = "$€£¥₹ \xa0"
_NUMERALS = [  # what parts the thousands, and the pattern. So 1,250 and 1.250 are read as English.
    (mark, re.compile(rf"(0|[1-9]\d{{0,14}}|[1-9]\d?\d?({mark}\d{{3}}){{1,4}})({point}\d+)?", re.A))
    for mark, point in [("[,'’ \xa0\u202f]", r"\."), ("[. \xa0\u202f]", ",")]
]


def schema(key: str, serial: str, label: str, vector: str, compact: str = "") -> list[str]:
    """With a database's own types. No key is used twice, so one held in memory stays true."""
    return [
        f"""CREATE TABLE partitions (key {key} {serial}, name TEXT NOT NULL UNIQUE, embedder TEXT,
            width INT, items BIGINT NOT NULL DEFAULT 0, terms BIGINT NOT NULL DEFAULT 0,
            version BIGINT NOT NULL DEFAULT 0)""",
        f"""CREATE TABLE items (key {key} {serial}, part BIGINT NOT NULL, source TEXT,
            id TEXT NOT NULL, text TEXT NOT NULL, metadata TEXT NOT NULL, title TEXT NOT NULL,
            terms TEXT NOT NULL, UNIQUE (part, id))""",
        "CREATE INDEX items_by_source ON items (part, source)",
        f"""CREATE TABLE sources (part BIGINT, name TEXT, stamp TEXT NOT NULL,
            PRIMARY KEY (part, name)) {compact}""",
        f"""CREATE TABLE labels (part BIGINT, name TEXT, value {label}, item BIGINT,
            PRIMARY KEY (part, name, value, item)) {compact}""",
        f"CREATE TABLE vectors (item {key}, part BIGINT NOT NULL, data {vector})",
        "CREATE INDEX embedded ON vectors (part) WHERE data IS NOT NULL",
        "CREATE INDEX unembedded ON vectors (part) WHERE data IS NULL",
    ]


class Row(NamedTuple):
    source: str
    id: str
    text: str
    metadata: str
    title: str
    terms: str = ""


@dataclass(slots=True)
class Partition:
    """One partition, within one transaction."""

    storage: Storage
    db: Any
    key: int = 0  # no row has it, so a partition that does not exist is empty
    embedder: str | None = None
    width: int | None = None  # of a vector, in bytes
    items: int = 0
    terms: int = 0
    version: int = 0

    @classmethod
    def open(cls, storage: Storage, db: Any, name: str) -> "Partition":
        sql = "SELECT key, embedder, width, items, terms, version FROM partitions WHERE name = ?"
        return cls(storage, db, *db.execute(sql, [name]).fetchone() or ())

    def execute(self, sql: str, *values: object) -> Any:
        """The first placeholder stands for the partition."""
        return self.db.execute(sql, [self.key, *values])

    def update(self, **fields: object) -> None:
        changes = "".join(f", {name} = ?" for name in fields)
        sql = f"UPDATE partitions SET version = version + 1{changes} WHERE key = ?"
        self.db.execute(sql, [*fields.values(), self.key])

    def tokens(self, terms: str) -> str:
        """Each partition has a vocabulary of its own, so it shares no match and no statistic."""
        return terms and f"{self.key}x{terms.replace(' ', f' {self.key}x')}"

    def keys(self, column: str, values: Sequence[str]) -> set[int]:
        sql = f"SELECT key FROM items WHERE part = ? AND {column} IN (%s)"
        found = (self.execute(sql % ",".join("?" * len(some)), *some) for some in _batches(values))
        return {key for rows in found for (key,) in rows}

    def matching(self, where: Sequence[Condition]) -> set[int] | None:
        """The keys of the items that meet every condition, or `None` if there is no condition."""
        found, mark = [], self.storage.label_mark
        for name, first, second, bounds in where:
            sql = f"""SELECT item FROM labels WHERE part = ? AND name = ?
                AND value {first} {mark} AND value {second} {mark}"""
            each = (self.execute(sql, _short(name), *map(self._label, pair)) for pair in bounds)
            found.append({key for rows in each for (key,) in rows})
        return set.intersection(*found) if found else None

    def select(self, keys: Collection[int] | None, limit: int) -> list[tuple[int, str, Item]]:
        """Each item with its key and its terms, oldest first."""
        test, given = ("part = ?", self.key) if keys is None else (f"key IN {EACH}", listed(keys))
        sql = f"""SELECT key, terms, id, text, metadata, title FROM items WHERE {test}
            ORDER BY key LIMIT ?"""
        return [
            (key, words, Item(id, text, msgspec.json.decode(metadata), title))
            for key, words, id, text, metadata, title in self.db.execute(sql, [given, limit])
        ]

    def swap(self, old: Collection[int], new: Sequence[Row] = ()) -> None:
        """Remove items by key, and add rows. Texts that stay keep their vectors."""
        db, mark = self.db, self.storage.label_mark
        vectors = dict.fromkeys((row.title, row.text) for row in new)
        # FTS5 writes a new segment whenever a key is lower than the last.
        for keys in map(listed, _batches(sorted(old))):
            sql = f"""SELECT key, data, {", ".join(Row._fields)} FROM items, vectors
                WHERE key IN {EACH} AND item = key ORDER BY key"""
            gone = {}
            for key, vector, *fields in db.execute(sql, [keys]):
                gone[key] = row = Row(*fields)
                if (row.title, row.text) in vectors:
                    vectors[row.title, row.text] = vector
            sql = f"DELETE FROM labels WHERE part = ? AND name = ? AND value = {mark} AND item = ?"
            db.executemany(sql, self._labels(gone))
            db.execute(f"DELETE FROM vectors WHERE item IN {EACH}", [keys])
            db.execute(f"DELETE FROM items WHERE key IN {EACH}", [keys])
            self.storage.post(db, self._counted(gone, -1), {})
        for some in _batches(new):
            sql = f"INSERT INTO items (part, {', '.join(Row._fields)}) VALUES (?, ?, ?, ?, ?, ?, ?)"
            db.executemany(sql, ((self.key, *row) for row in some))
            come = dict(zip(sorted(self.keys("id", [row.id for row in some])), some, strict=True))
            db.executemany(f"INSERT INTO labels VALUES (?, ?, {mark}, ?)", self._labels(come))
            kept = ((key, self.key, vectors[row.title, row.text]) for key, row in come.items())
            db.executemany("INSERT INTO vectors VALUES (?, ?, ?)", kept)
            self.storage.post(db, {}, self._counted(come, 1))
        self.update(items=self.items + len(new) - len(old), terms=self.terms)

    def _counted(self, rows: Mapping[int, Row], sign: int) -> dict[int, str]:
        self.terms += sign * sum(len(row.terms.split()) for row in rows.values())
        return {key: self.tokens(row.terms) for key, row in rows.items()}

    def _labels(self, rows: Mapping[int, Row]) -> Iterator[tuple[int, object, object, int]]:
        for key, row in rows.items():
            for name, given in msgspec.json.decode(row.metadata).items():
                labels = set()
                for value in given if isinstance(given, list) else [given]:
                    if isinstance(value, str | int | float):
                        labels.add(self._label(value))
                    if isinstance(value, str) and (number := _number(value)) is not None:
                        labels.add(self._label(number))
                yield from ((self.key, _short(name), label, key) for label in labels)

    def _label(self, value: str | float) -> object:
        return self.storage.label(_short(value))


def rows(sources: Mapping[str, Source | None]) -> list[Row]:
    """For `swap`, with secrets masked and broken Unicode mended. Of one id, the last counts."""
    found = {}
    for source, item in ((n, i) for n, one in sources.items() if one for i in one.items or ()):
        if not all(isinstance(text, str) for text in (item.id, item.text, item.title)):
            raise UsageError(f"The id, text and title of item {item.id!r} must be text.")
        try:
            metadata = msgspec.json.encode(scrub(dict(item.metadata))).decode()
        except (TypeError, RecursionError) as error:
            raise UsageError(f"The metadata of item {item.id!r} is not JSON: {error}") from None
        id, text, title = scrub((item.id, item.text, item.title))
        found[id] = Row(source, id, text, metadata, title)
    return [
        row._replace(terms=" ".join(words))
        for some in _batches(list(found.values()))
        for row, words in zip(some, terms([f"{r.title}\n{r.text}" for r in some]), strict=True)
    ]


def listed(keys: Collection[int] | None) -> str | None:
    """For `EACH`."""
    return None if keys is None else json.dumps(sorted(keys))


def _batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """SQLite before 3.32 takes at most 999 values in a statement."""
    return (values[start : start + 900] for start in range(0, len(values), 900))


def _number(cell: str) -> float | None:
    """The number that a table shows as this text, such as "-$1,250.00" or "1.250,00 €"."""
    signed = cell.strip(_CURRENCY)
    digits = signed.removeprefix("-").lstrip(_CURRENCY)
    for mark, numeral in _NUMERALS:
        if numeral.fullmatch(digits):
            size = float(re.sub(mark, "", digits).replace(",", "."))
            return -size if signed[0] == "-" else size
    return None


def _short(value: str | float) -> str | float:
    if isinstance(value, int) and abs(value) >= 1 << 63:
        value = str(value)
    if isinstance(value, str) and len(value) > 300:
        return value[:300] + hashlib.sha256(value.encode()).hexdigest()[:32]
    return value
