"""An index's storage in PostgreSQL: full text for keywords, and pgvector for meaning."""

import json
import weakref
from array import array
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from journeyman.index import tables
from journeyman.index.items import Condition
from journeyman.index.ranking import rarity
from journeyman.index.storage import SCORED, Connection, Storage, T, Terms
from journeyman.index.tables import Partition, Row, tokens
from journeyman.stores.postgres_database import PostgresDatabase, Session, Url

MIGRATIONS = [
    """CREATE EXTENSION IF NOT EXISTS vector SCHEMA public;
    CREATE TABLE partitions (key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name text NOT NULL UNIQUE, embedder text, width int, items bigint NOT NULL DEFAULT 0,
        terms bigint NOT NULL DEFAULT 0, version bigint NOT NULL DEFAULT 0);
    CREATE TABLE items (key bigserial PRIMARY KEY, part bigint NOT NULL, source text,
        id text NOT NULL, text text NOT NULL, metadata text NOT NULL, title text NOT NULL,
        terms text NOT NULL, UNIQUE (part, id));
    CREATE INDEX ON items (part, source);
    CREATE TABLE sources (part bigint, name text, stamp text NOT NULL, PRIMARY KEY (part, name));
    CREATE TABLE labels (part bigint, name text, text text COLLATE "C", number numeric,
        item bigint);
    CREATE INDEX ON labels (part, name, text, number);
    CREATE INDEX ON labels (item);
    CREATE TABLE vectors (item bigint PRIMARY KEY, part bigint NOT NULL, data vector);
    ALTER TABLE vectors ALTER data SET STORAGE MAIN;
    CREATE INDEX ON vectors (part);
    CREATE INDEX ON vectors (part) WHERE data IS NULL;
    CREATE TABLE postings (item bigint PRIMARY KEY, size int NOT NULL, words tsvector NOT NULL);
    CREATE INDEX ON postings USING gin (words) WITH (gin_pending_list_limit = 512);
    CREATE TABLE vocabulary (term text COLLATE "C" PRIMARY KEY, items int NOT NULL)"""
]
# A large change takes its time between statements. Partitions differ too much to share a plan.
_UNHURRIED = """SET LOCAL idle_in_transaction_session_timeout = '45s';
    SET LOCAL plan_cache_mode = force_custom_plan"""
_REMOVE = """WITH a AS (DELETE FROM labels WHERE item = ANY(?1)),
        b AS (DELETE FROM postings WHERE item = ANY(?1)),
        c AS (DELETE FROM items WHERE key = ANY(?1) RETURNING key, title, text, terms)
    DELETE FROM vectors USING c WHERE item = key RETURNING title, text, terms, data::text"""
_COUNT = """INSERT INTO vocabulary AS v SELECT * FROM unnest(?::text[], ?::int[])
    ON CONFLICT (term) DO UPDATE SET items = v.items + excluded.items"""
# Close to BM25, which then orders the candidates: ts_rank alone knows nothing of rarity.
_BEST = f"""SELECT item FROM (SELECT * FROM postings WHERE words @@ ?1::tsquery
        AND (?2::bigint[] IS NULL OR item = ANY(?2)) LIMIT {SCORED}) AS matches
    ORDER BY (SELECT sum(weight * ts_rank(words, term))
        FROM unnest(?3::tsquery[], ?4::float8[]) AS query (term, weight))
        / (size + ?5::float8) DESC LIMIT ?6"""
_NEAREST = """(SELECT item, data <#> ?1::vector AS distance FROM vectors WHERE part = ?2
        AND data IS NOT NULL AND (?4::bigint[] IS NULL OR item = ANY(?4)) ORDER BY 2 LIMIT ?3)
    UNION SELECT item, data <#> ?1 FROM vectors
        WHERE item = ANY(?5::bigint[]) AND data IS NOT NULL"""


class PostgresStorage(Storage):
    def __init__(self, url: str) -> None:
        self._database = PostgresDatabase(Url(url), "search index", "journeyman_index", MIGRATIONS)
        weakref.finalize(self, self._database.close)

    def close(self) -> None:
        self._database.close()

    async def scrub(self) -> None:
        sql = "VACUUM partitions, items, sources, labels, vectors, postings, vocabulary"
        await self._database.run(lambda db: db.execute(sql), slow=True)

    def _read(self, name: str, work: Callable[[Connection, Partition], T]) -> Awaitable[T]:
        def at_one_moment(db: Connection) -> T:
            with db.raw.transaction():
                db.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_UNHURRIED}")
                return work(db, tables.partition(db, name))

        return self._database.run(at_one_moment)

    def _write(
        self, name: str, work: Callable[[Connection, Partition], T], create: bool = True
    ) -> Awaitable[T]:
        def change(db: Connection) -> T:
            db.execute(_UNHURRIED)
            return work(db, tables.partition(db, name, create))

        return self._database.write(change, name)

    def _among(self, keys: set[int]) -> tuple[str, object]:
        return "key = ANY(?::bigint[])", _array(keys)

    def _vector(self, data: bytes) -> str:
        return json.dumps(array("f", data).tolist())

    def _keys(self, db: Session, part: int, column: str, values: Sequence[str]) -> set[int]:
        sql = f"SELECT key FROM items WHERE part = ? AND {column} = ANY(?)"
        return {key for (key,) in db.execute(sql, [part, list(values)])}

    def _swap(
        self,
        db: Session,
        part: int,
        old: Collection[int],
        new: Sequence[tuple[str | None, Row]] = (),
    ) -> None:
        kept, counts, size = {}, Counter[str](), 0
        for title, text, terms, vector in db.execute(_REMOVE, [_array(old)]):
            kept[title, text] = vector
            counts.subtract(set(words := tokens(part, terms).split()))
            size -= len(words)
        sql = "SELECT nextval('items_key_seq') FROM generate_series(1, ?::int)"
        rows: dict[str, list[Any]] = {"items": [], "vectors": [], "postings": [], "labels": []}
        for (key,), (source, row) in zip(db.execute(sql, [len(new)]), new, strict=True):
            counts.update(set(words := tokens(part, row.terms).split()))
            size += len(words)
            places = " ".join(f"{word}:{place}" for place, word in enumerate(words, 1))
            rows["items"].append((key, part, source, *row))
            rows["vectors"].append((key, part, kept.get((row.title, row.text))))
            rows["postings"].append((key, len(words), places))
            for _, name, value, _ in tables.labels(part, row.metadata, key):
                rows["labels"].append((part, name, *_typed(value), key))
        for table in filter(rows.get, rows):
            with db.raw.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for values in rows[table]:
                    copy.write_row(values)
        db.execute(_COUNT, [list(counts), list(counts.values())])
        db.execute("DELETE FROM vocabulary WHERE term = ANY(?) AND items = 0", [list(-counts)])
        sql = "UPDATE partitions SET items = items + ?, terms = terms + ? WHERE key = ?"
        db.execute(sql, [len(new) - len(old), size, part])

    def _matching(self, db: Session, part: int, where: Sequence[Condition]) -> set[int] | None:
        found = []
        for name, operator, values in where:
            typed = [_typed(tables.label(value)) for value in values]
            given: list[Any] = [[text for text, _ in typed], [number for _, number in typed]]
            sign = "=" if operator == "in" else operator
            test = f"text {sign} ANY(?::text[]) OR number {sign} ANY(?::numeric[])"
            if operator == "prefix":
                test, given = "text >= ? AND text < ?", [values[0], f"{values[0]}\U0010ffff"]
            sql = f"SELECT json_agg(item) FROM labels WHERE part = ? AND name = ? AND ({test})"
            found.append(set(db.execute(sql, [part, name, *given]).fetchone()[0] or ()))
        return set.intersection(*found) if found else None

    def _frequencies(self, db: Session, part: int, terms: Sequence[str]) -> dict[str, int]:
        sql = "SELECT term, items FROM vocabulary WHERE term = ANY(?)"
        found = dict(db.execute(sql, [[tokens(part, term) for term in terms]]))
        return {term: found.get(tokens(part, term), 0) for term in terms}

    def _by_keywords(
        self, db: Session, part: Partition, terms: Terms, among: set[int] | None, most: int
    ) -> set[int]:
        words = [tokens(part.key, term) for term in terms.frequencies]
        weights = [rarity(having, part.items) for having in terms.frequencies.values()]
        match, usual_size = (" & " if terms.all else " | ").join(words), part.terms / part.items
        values = [match, _array(among), words, weights, 1.5 * usual_size, most]
        return {key for (key,) in db.execute(_BEST, values)}

    def _nearest(
        self,
        db: Session,
        part: Partition,
        vector: bytes,
        most: int,
        among: set[int] | None,
        also: set[int],
    ) -> dict[int, float]:
        values = [self._vector(vector), part.key, most, _array(among), _array(also)]
        return {key: -distance for key, distance in db.execute(_NEAREST, values)}


def _typed(value: str | float) -> tuple[str | None, str | None]:
    """As a label's text and number."""
    return (value, None) if isinstance(value, str) else (None, str(value + 0))  # True is 1


def _array(keys: Collection[int] | None) -> str | None:
    return None if keys is None else f"{{{','.join(map(str, keys))}}}"
