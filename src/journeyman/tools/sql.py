"""Questions to a SQLite or PostgreSQL database, which the database itself keeps read-only."""

import json
import os
import subprocess
import sys
from os import PathLike
from pathlib import Path
from typing import TypeAlias
from urllib.parse import quote

from pydantic import SecretStr

from journeyman import secrets
from journeyman.errors import ToolError, UsageError, needs_extra
from journeyman.threads import in_thread
from journeyman.tools.toolbox import Toolbox, one_line, require_positive

Value: TypeAlias = str | int | float | bool | None
_SQLITE_TABLES = """SELECT sql FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name"""
_POSTGRES_TABLES = """SELECT c.oid::regclass || '(' || concat_ws(', ',
      (SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', '
        ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
        AND NOT attisdropped AND has_column_privilege(c.oid, attnum, 'SELECT')),
      (SELECT string_agg(pg_get_constraintdef(oid), ', ' ORDER BY contype DESC, conname)
        FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'f'))) || ')'
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND NOT relispartition
      AND nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(n.oid, 'USAGE')
      AND has_any_column_privilege(c.oid, 'SELECT') ORDER BY 1"""


class Database(Toolbox):
    """Lets an agent see the tables of a database and query them.

        Agent(model, tools=[Database("shop.db")])

    Args:
        target: A SQLite file or a `postgresql://` URL.
        max_rows: The most that one query gives.
        timeout: Seconds for one query.
        untrusted: Whether the database may hold a stranger's words.
    """

    def __init__(
        self,
        target: str | PathLike[str],
        *,
        max_rows: int = 200,
        timeout: float = 30,
        untrusted: bool = True,
    ) -> None:
        require_positive(max_rows=max_rows, timeout=timeout)
        if (target := str(target)).startswith(("postgresql://", "postgres://")):
            self._url, self._tables, self._password = target, _POSTGRES_TABLES, _password(target)
            dialect = "PostgreSQL, with $1, $2 for parameters"
        else:
            self._url, self._tables = _file_url(target), _SQLITE_TABLES
            dialect = "SQLite, with ? for each parameter"
        self._max_rows, self._timeout = max_rows, timeout
        self._offer(self.describe_database, effect="read", untrusted=untrusted)
        self._offer(
            self.query_database,
            description=f"Run one read-only SELECT in {dialect}. Gives CSV. "
            "Use describe_database first.",
            effect="read",
            untrusted=untrusted,
            timeout=timeout + 60,
        )

    async def describe_database(self) -> str:
        """List the tables and views of the database, with their columns and keys."""
        tables = await self._run(self._tables, [], None)
        return tables or "The database has no tables that can be read."

    async def query_database(self, sql: str, parameters: list[Value] | None = None) -> str:
        """Run one read-only SELECT.

        Args:
            parameters: The values for the placeholders.
        """
        return await self._run(sql, parameters or [], self._max_rows)

    async def _run(self, sql: str, values: list[Value], rows: int | None) -> str:
        command = [sys.executable, "-P", Path(__file__).with_name("sql_guest.py")]
        request = json.dumps([self._url, sql, values, rows, self._timeout])
        done = await in_thread(
            subprocess.run, command, input=request, capture_output=True, text=True, errors="replace"
        )
        match json.loads(done.stdout) if done.returncode == 0 else ["crashed"]:
            case ["done", str(text)]:
                return text
            case ["error", text]:
                raise ToolError(one_line(secrets.scrub(text), 600))
            case ["slow", _]:
                raise ToolError(f"The query was stopped after {self._timeout:g} s. Ask for less.")
            case ["powerful", _]:
                raise UsageError(
                    "This PostgreSQL role is too powerful to be kept read-only. Connect as one "
                    "made by: CREATE ROLE reader LOGIN PASSWORD '...' IN ROLE pg_read_all_data"
                )
        raise ToolError(
            f"The query broke off with status {done.returncode}. {one_line(done.stderr[-200:])}"
        )


def _file_url(path: str) -> str:
    file = Path(path.removeprefix("sqlite:///")).expanduser().resolve()
    if not file.is_file():
        name = "That" if "://" in path else path  # another database's URL may hold a password
        raise UsageError(f"{name} is neither a SQLite file nor a postgresql:// URL.")
    return f"file:{quote(os.fsencode(file))}"  # SQLite refuses the host that as_uri gives a share


def _password(url: str) -> SecretStr:
    """It is masked for as long as it is held."""
    with needs_extra("tools"):
        import psycopg.conninfo
    try:
        return secrets.api_key(str(psycopg.conninfo.conninfo_to_dict(url).get("password") or ""))
    except psycopg.Error:
        raise UsageError("Give a URL such as postgresql://user:password@host/name.") from None
