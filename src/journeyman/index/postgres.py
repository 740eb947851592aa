"""An index's storage in PostgreSQL: full text for keywords, and pgvector for meaning."""

import json
import weakref
from array import array
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence

from journeyman.index.ranking import rarity
from journeyman.index.tables import EACH, SCORED, Partition, T, listed, schema
from journeyman.stores.postgres_database import PostgresDatabase, Session, Url

# The type and the function are what SQLite has built in, so that both can share SQL.
_TABLES = f"""CREATE EXTENSION IF NOT EXISTS vector SCHEMA public;
    CREATE TYPE label AS (text text COLLATE "C", number numeric);
    CREATE FUNCTION json_each(text) RETURNS TABLE (value bigint) IMMUTABLE LANGUAGE sql
        AS $$ SELECT unnest(translate($1, '[]', '{{}}')::bigint[]) $$;
    {";".join(schema("bigint PRIMARY KEY", "GENERATED ALWAYS AS IDENTITY", "label", "vector"))};
    ALTER TABLE vectors ALTER data SET STORAGE MAIN;
    CREATE TABLE postings (item bigint PRIMARY KEY, size int NOT NULL, words tsvector NOT NULL);
    CREATE INDEX ON postings USING gin (words) WITH (gin_pending_list_limit = 512);
    CREATE TABLE vocabulary (term text COLLATE "C" PRIMARY KEY, items int NOT NULL)"""
# A large change takes its time between statements. Partitions differ too much to share a plan.
_UNHURRIED = """SET LOCAL idle_in_transaction_session_timeout = '45s';
    SET LOCAL plan_cache_mode = force_custom_plan"""
_COUNT = """INSERT INTO vocabulary AS v SELECT * FROM unnest(?::text[], ?::int[])
    ON CONFLICT (term) DO UPDATE SET items = v.items + excluded.items"""
_AMONG = f"(?::text IS NULL OR item IN {EACH})"
# Close to BM25, which then orders the candidates: ts_rank alone knows nothing of rarity.
_BEST = f"""SELECT item FROM (SELECT * FROM postings WHERE words @@ ?::tsquery AND {_AMONG}
        LIMIT {SCORED}) AS matches
    ORDER BY (SELECT sum(weight * ts_rank(words, term))
        FROM unnest(?::tsquery[], ?::float8[]) AS query (term, weight))
        / (size + ?::float8) DESC LIMIT ?"""
_NEAREST = f"""(SELECT item, data <#> ?::vector FROM vectors
        WHERE part = ? AND data IS NOT NULL AND {_AMONG} ORDER BY 2 LIMIT ?)
    UNION SELECT item, data <#> ?1 FROM vectors WHERE data IS NOT NULL AND item IN {EACH}"""


class PostgresStorage:
    label_mark = "?::label"

    def __init__(self, url: str) -> None:
        self.url = Url(url)
        self._database = PostgresDatabase(self.url, "search index", "journeyman_index", [_TABLES])
        weakref.finalize(self, self._database.close)

    def read(self, work: Callable[[Session], T]) -> Awaitable[T]:
        def at_one_moment(db: Session) -> T:
            with db.raw.transaction():
                db.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_UNHURRIED}")
                return work(db)

        return self._database.run(at_one_moment)

    def write(self, work: Callable[[Session], T], partition: str) -> Awaitable[T]:
        def change(db: Session) -> T:
            db.execute(_UNHURRIED)
            return work(db)

        return self._database.write(change, partition)

    async def scrub(self) -> None:
        sql = "VACUUM partitions, items, sources, labels, vectors, postings, vocabulary"
        await self._database.run(lambda db: db.execute(sql), slow=True)

    def close(self) -> None:
        self._database.close()

    def label(self, value: str | float) -> tuple[str, float]:
        """Every number sorts before any text, as in SQLite."""
        return (f"t{value}", 0) if isinstance(value, str) else ("", value + 0)  # True is 1

    def vector(self, data: bytes) -> str:
        return json.dumps(array("f", data).tolist())

    def post(self, db: Session, old: Mapping[int, str], new: Mapping[int, str]) -> None:
        counts = Counter(word for words in new.values() for word in set(words.split()))
        counts.subtract(word for words in old.values() for word in set(words.split()))
        db.execute(f"DELETE FROM postings WHERE item IN {EACH}", [listed(old)])
        with db.raw.cursor().copy("COPY postings FROM STDIN") as copy:
            for key, words in new.items():
                places = [f"{word}:{place}" for place, word in enumerate(words.split(), 1)]
                copy.write_row((key, len(places), " ".join(places)))
        db.execute(_COUNT, [list(counts), list(counts.values())])
        db.execute("DELETE FROM vocabulary WHERE term = ANY(?) AND items = 0", [list(-counts)])

    def frequencies(self, db: Session, words: Sequence[str]) -> dict[str, int]:
        return dict(db.execute("SELECT term, items FROM vocabulary WHERE term = ANY(?)", [words]))

    def by_keywords(
        self, part: Partition, words: dict[str, int], all: bool, among: set[int] | None, most: int
    ) -> set[int]:
        weights = [rarity(having, part.items) for having in words.values()]
        match, usual_size = (" & " if all else " | ").join(words), part.terms / part.items
        values = [match, *[listed(among)] * 2, list(words), weights, 1.5 * usual_size, most]
        return {key for (key,) in part.db.execute(_BEST, values)}

    def nearest(
        self, part: Partition, vector: bytes, most: int, among: set[int] | None, also: set[int]
    ) -> dict[int, float]:
        values = [self.vector(vector), part.key, *[listed(among)] * 2, most, listed(also)]
        return {key: -distance for key, distance in part.db.execute(_NEAREST, values)}
