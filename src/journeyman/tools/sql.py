"""Questions to a SQLite or PostgreSQL database, which the database itself keeps read-only."""

import csv
import io
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from journeyman import secrets
from journeyman.errors import ToolError, UsageError, needs_extra
from journeyman.threads import in_thread
from journeyman.tools.toolbox import Toolbox, one_line

Value: TypeAlias = str | int | float | bool | None
Rows: TypeAlias = tuple[list[str], Iterable[Sequence[Any]]]
MAX_CELL, MAX_CHARACTERS, MAX_SQLITE_VALUE = 10_000, 1_000_000, 16 << 20
_READ_ONLY = "The database is read-only. Give one SELECT statement."


class Database(Toolbox):
    """Lets an agent see the tables of a database and query them.

        Agent(model, tools=[Database("shop.db")])

    Args:
        target: A SQLite file or a `postgresql://` URL.
        max_rows: The most that one query gives.
        timeout: Seconds for one query.
        untrusted: Whether the rows may hold a stranger's words.
    """

    def __init__(
        self,
        target: str | PathLike[str],
        *,
        max_rows: int = 200,
        timeout: float = 30,
        untrusted: bool = True,
    ) -> None:
        is_server = str(target).startswith(("postgresql://", "postgres://"))
        self._source = (_PostgreSQL if is_server else _SQLite)(str(target), timeout)
        self._max_rows = max_rows
        self._offer(self.describe_database, effect="read")
        self._offer(
            self.query_database,
            description=f"Run one read-only SELECT in {self._source.dialect}. Gives CSV. "
            "Use describe_database first.",
            effect="read",
            untrusted=untrusted,
            timeout=2 * timeout + 15,
        )

    async def describe_database(self) -> str:
        """List the tables and views of the database, with their columns and keys."""

        def describe() -> str:
            with self._source.run(self._source.tables, [], 100_000) as (_, rows):
                return "\n".join(one_line(row[0], 20_000) for row in rows)

        return await in_thread(describe) or "The database has no tables that can be read."

    async def query_database(self, sql: str, parameters: list[Value] | None = None) -> str:
        """Run one read-only SELECT.

        Args:
            parameters: The values for the placeholders.
        """

        def query() -> str:
            with self._source.run(sql, parameters or [], self._max_rows + 1) as (columns, rows):
                writer = csv.writer(table := io.StringIO(), lineterminator="\n")
                writer.writerow(columns)
                count = 0
                for row in rows:
                    if count == self._max_rows or table.tell() > MAX_CHARACTERS:
                        return (
                            f"{table.getvalue()}(Only the first {count} rows. For the rest, "
                            "filter, aggregate, or use OFFSET.)"
                        )
                    writer.writerow(map(_cell, row))
                    count += 1
            return f"{table.getvalue()}({count} row{'s' * (count != 1)})"

        return await in_thread(query)


def _cell(value: object) -> str:
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, dict | list):
        value = json.dumps(value, default=str, ensure_ascii=False)
    text = "NULL" if value is None else str(value)
    return text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}… ({len(text)} characters)"


class _SQLite:
    dialect = "SQLite, with ? for each parameter"
    tables = """SELECT sql FROM sqlite_master
        WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name"""
    _harmless = (
        "table_info",
        "table_xinfo",
        "table_list",
        "foreign_key_list",
        "index_list",
        "index_info",
        "data_version",
    )

    def __init__(self, path: str, timeout: float) -> None:
        self._file, self._timeout = (
            Path(path.removeprefix("sqlite:///")).expanduser().resolve(),
            timeout,
        )
        if not self._file.is_file():
            name = "That" if "://" in path else path  # another database's URL may hold a password
            raise UsageError(f"{name} is neither a SQLite file nor a postgresql:// URL.")

    def _authorize(self, action: int, name: str | None, *_: str | None) -> int:
        # `mode=ro` covers the file. ATTACH and VACUUM INTO make others, and pragmas reach further.
        is_setting = action == sqlite3.SQLITE_PRAGMA and str(name).lower() not in self._harmless
        return (
            sqlite3.SQLITE_DENY
            if is_setting or action == sqlite3.SQLITE_ATTACH
            else sqlite3.SQLITE_OK
        )

    @contextmanager
    def run(self, sql: str, parameters: list[Value], limit: int) -> Iterator[Rows]:
        deadline = time.monotonic() + self._timeout
        try:
            with closing(sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True)) as db:
                db.execute("PRAGMA query_only = ON")
                db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_SQLITE_VALUE)
                db.set_authorizer(self._authorize)
                db.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
                db.text_factory = lambda data: data.decode(errors="replace")
                with closing(db.execute(sql, parameters)) as cursor:
                    if not cursor.description:
                        raise ToolError(_READ_ONLY)
                    yield [column[0] for column in cursor.description], cursor
        except (sqlite3.Error, OverflowError, UnicodeError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_INTERRUPT":
                raise _too_slow(self._timeout) from None
            is_write = name in ("SQLITE_READONLY", "SQLITE_AUTH")
            raise ToolError(_READ_ONLY if is_write else one_line(error, 500)) from None


class _PostgreSQL:
    dialect = "PostgreSQL, with $1, $2 for parameters"
    tables = """SELECT c.oid::regclass || '(' || concat_ws(', ',
          (SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', '
            ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
            AND NOT attisdropped AND has_column_privilege(c.oid, attnum, 'SELECT')),
          (SELECT string_agg(pg_get_constraintdef(oid), ', ' ORDER BY contype DESC, conname)
            FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'f'))) || ')'
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND NOT relispartition
          AND nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(n.oid, 'USAGE')
          AND has_any_column_privilege(c.oid, 'SELECT') ORDER BY 1"""
    # Functions can write files, end sessions and open connections even in a read-only transaction.
    _prepare = """SELECT set_config('statement_timeout', $1, true), EXISTS (SELECT FROM pg_roles
        WHERE (rolsuper OR rolreplication OR rolname = 'pg_signal_backend')
          AND pg_has_role(session_user, oid, 'MEMBER'))"""

    def __init__(self, url: str, timeout: float) -> None:
        with needs_extra("tools"):
            import psycopg.conninfo
        try:
            password = psycopg.conninfo.conninfo_to_dict(url).get("password") or ""
        except psycopg.Error:
            raise UsageError("Give a URL such as postgresql://user:password@host/name.") from None
        self._url, self._timeout, self._password = url, timeout, secrets.api_key(str(password))

    @contextmanager
    def run(self, sql: str, parameters: list[Value], limit: int) -> Iterator[Rows]:
        import psycopg

        try:  # a new connection for each query, and no commit, so that nothing of it lasts
            with closing(psycopg.connect(self._url, connect_timeout=10)) as db:
                db.read_only = True
                cursor = psycopg.RawCursor(db)
                milliseconds = str(max(1, round(self._timeout * 1000)))
                if cursor.execute(self._prepare, [milliseconds]).fetchall()[0][1]:
                    raise UsageError(
                        "This PostgreSQL role is too powerful to be kept read-only. Connect as one "
                        "made by: CREATE ROLE reader LOGIN PASSWORD '...' IN ROLE pg_read_all_data"
                    )
                # A cursor can be declared only for one query, so no COMMIT, SET or COPY gets in.
                with psycopg.RawServerCursor(db, "answer") as declared:
                    declared.execute(sql, parameters)
                    rows: Any = cursor.stream(f"FETCH {limit} FROM answer")
                    with closing(rows):
                        yield [column.name for column in declared.description or ()], rows
        except psycopg.errors.QueryCanceled:
            raise _too_slow(self._timeout) from None
        except (psycopg.Error, UnicodeError) as error:
            found = getattr(error, "diag", None)
            words = found and " ".join(filter(None, [found.message_primary, found.message_hint]))
            advice = _READ_ONLY * (getattr(error, "sqlstate", "") in ("25006", "42601", "0A000"))
            raise ToolError(
                f"{one_line(secrets.scrub(words or str(error)), 500)} {advice}".strip()
            ) from None


def _too_slow(seconds: float) -> ToolError:
    return ToolError(f"The query was stopped after {seconds:g} s. Ask for less.")
