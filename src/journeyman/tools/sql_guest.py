"""The script that runs one query. Only a process of its own can be held to a time and a size.

It reads a request as JSON and prints `[kind, text]`. It imports nothing of ours, to start quickly.
"""

import csv
import io
import json
import os
import re
import sqlite3
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, NoReturn

Rows = tuple[list[str], Iterable[Sequence[Any]]]
MAX_CELL, MAX_CHARACTERS, MAX_MEMORY, MAX_TEMPORARY_FILE = 10_000, 1_000_000, 256 << 20, 4 << 30
_READ_ONLY = "The database is read-only. Give one SELECT statement."
_PRAGMAS = re.compile(r"(?i)table_(x?info|list)|foreign_key_list|index_(list|info)|data_version")
_QUOTED = re.compile(r"""'[^']*'|`[^`]*`|\[[^\]]*|--[^\n]*|/\*.*?(?:\*/|$)|((?:"[^"]*")+)""", re.S)
# Functions can write files, end sessions and open connections even in a read-only transaction.
_PREPARE = """SELECT set_config('statement_timeout', $1, true), EXISTS (SELECT FROM pg_roles
    WHERE (rolsuper OR rolreplication OR rolname = 'pg_signal_backend')
      AND pg_has_role(session_user, oid, 'MEMBER'))"""
_ending = threading.Lock()


def _end(kind: str, text: str = "") -> NoReturn:
    with _ending:
        print(json.dumps([kind, text]), flush=True)
        os._exit(0)


def _end_after(seconds: float) -> None:
    threading.Timer(seconds, _end, ["slow"]).start()


def _authorize(action: int, name: str | None, *_: str | None) -> int:
    # `mode=ro` covers the file. ATTACH and VACUUM INTO make others, and pragmas reach further.
    is_setting = action == sqlite3.SQLITE_PRAGMA and not _PRAGMAS.fullmatch(str(name))
    is_denied = is_setting or action == sqlite3.SQLITE_ATTACH
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK


def _strict_name(token: re.Match[str]) -> str:
    """SQLite takes a misspelt "name" for a string, and gives a wrong answer. Not so a `name`."""
    if not token[1]:
        return token[0]
    return "`" + token[1][1:-1].replace('""', '"').replace("`", "``") + "`"


@contextmanager
def _sqlite(url: str, sql: str, values: list[Any], limit: int, seconds: float) -> Iterator[Rows]:
    _end_after(seconds)
    try:
        db = sqlite3.connect(f"{url}?mode=ro", uri=True)
        db.execute("PRAGMA query_only = ON")
        db.execute(f"PRAGMA hard_heap_limit = {MAX_MEMORY}")
        db.set_authorizer(_authorize)
        db.text_factory = lambda data: data.decode(errors="replace")
        cursor = db.execute(_QUOTED.sub(_strict_name, sql), values)
        if not cursor.description:
            _end("error", _READ_ONLY)
        yield [column[0] for column in cursor.description], cursor
    except (sqlite3.Error, OverflowError, UnicodeError) as error:
        is_write = getattr(error, "sqlite_errorname", "") in ("SQLITE_READONLY", "SQLITE_AUTH")
        _end("error", _READ_ONLY if is_write else str(error))


@contextmanager
def _postgres(url: str, sql: str, values: list[Any], limit: int, seconds: float) -> Iterator[Rows]:
    import psycopg

    try:  # there is no commit, so nothing of it lasts
        with closing(psycopg.connect(url, connect_timeout=10)) as db:
            _end_after(seconds + 1)  # by then the server has stopped the query, if it is there
            db.read_only = True
            cursor = psycopg.RawCursor(db)
            if cursor.execute(_PREPARE, [str(max(1, round(seconds * 1000)))]).fetchall()[0][1]:
                _end("powerful")
            # A cursor can be declared only for one query, so no COMMIT, SET or COPY gets in.
            with psycopg.RawServerCursor(db, "answer") as declared:
                declared.execute(sql, values)
                rows: Any = cursor.stream(f"FETCH {limit} FROM answer")
                with closing(rows):
                    yield [column.name for column in declared.description or ()], rows
    except psycopg.errors.QueryCanceled:
        _end("slow")
    except (psycopg.Error, UnicodeError) as error:
        found = getattr(error, "diag", None)
        words = found and " ".join(filter(None, [found.message_primary, found.message_hint]))
        advice = _READ_ONLY * (getattr(error, "sqlstate", "") in ("25006", "42601", "0A000"))
        _end("error", f"{(words or str(error))[:500]} {advice}")


def _cell(value: object) -> str:
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, dict | list):
        value = json.dumps(value, default=str, ensure_ascii=False)
    text = "NULL" if value is None else str(value)
    return text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}… ({len(text)} characters)"


def _table(columns: list[str], rows: Iterable[Sequence[Any]], most: int) -> str:
    writer = csv.writer(table := io.StringIO(), lineterminator="\n")
    writer.writerow(columns)
    count = 0
    for row in rows:
        if count == most or table.tell() > MAX_CHARACTERS:
            advice = "For the rest, filter, aggregate, or use OFFSET."
            return f"{table.getvalue()}(Only the first {count} rows. {advice})"
        writer.writerow(map(_cell, row))
        count += 1
    return f"{table.getvalue()}({count} row{'s' * (count != 1)})"


def _main() -> None:
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # the limits are lower already
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
            resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_TEMPORARY_FILE, MAX_TEMPORARY_FILE))
    url, sql, values, most, seconds = json.load(sys.stdin)
    run = _sqlite if url.startswith("file:") else _postgres
    try:
        with run(url, sql, values, (most or 100_000) + 1, seconds) as (columns, rows):
            lines = (" ".join(row[0].split()) for row in rows)
            text = "\n".join(lines) if most is None else _table(columns, rows, most)
    except MemoryError:
        _end("error", f"The query needs more than {MAX_MEMORY >> 20} MB of memory. Ask for less.")
    _end("done", text)


if __name__ == "__main__":
    _main()
