import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from journeyman import Agent
from journeyman.errors import ToolError, UsageError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import Database

SHOP = """
CREATE TABLE people (id integer PRIMARY KEY, name text, photo bytea);
CREATE TABLE orders (person integer REFERENCES people(id));
INSERT INTO people VALUES (1, 'O''Neil, Bo', NULL), (2, '100% Ana', NULL);
"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT"


@pytest.fixture(scope="module")
def postgres():
    programs = os.environ.get("POSTGRES_BIN") or Path(shutil.which("postgres")).resolve().parent
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        init = [f"{programs}/initdb", "-D", folder, "-Uadmin", "-Atrust", "-EUTF8", "-N"]
        subprocess.run(init, check=True, **options)
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        start = [f"{programs}/postgres", "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(start, stderr=subprocess.DEVNULL, **options) as server:
            try:
                url = f"postgresql://{{}}@127.0.0.1:{port}/postgres"
                while True:
                    try:
                        db = psycopg.connect(url.format("admin"))
                        break
                    except psycopg.OperationalError:
                        assert server.poll() is None
                        time.sleep(0.1)
                with db:  # the role may write, so only the transaction can stop it
                    db.execute(f"{SHOP} CREATE SEQUENCE s; CREATE ROLE clerk LOGIN;")
                    db.execute("GRANT ALL ON people, orders, s TO clerk")
                    db.execute("GRANT ALL ON SCHEMA public TO clerk; CREATE TABLE private (a int)")
                yield url
            finally:
                server.terminate()


@pytest.fixture
def file(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "my shop?.db")) as db:
        db.executescript(SHOP)
    return path


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.heavy)])
def target(request):
    if request.param == "sqlite":
        return request.getfixturevalue("file")
    return request.getfixturevalue("postgres").format("clerk")


async def test_an_agent_sees_the_tables_and_gets_csv(target):
    sql = "SELECT * FROM people WHERE name LIKE '%o' ORDER BY id; "
    model = ScriptedModel(call("describe_database"), call("query_database", sql=sql), "Done.")
    run = await Agent(model, tools=[Database(target)]).run("Who?")
    tables, rows = run.messages[2].text, run.messages[4]
    assert all(part in tables for part in ("name text", "REFERENCES people(id)"))
    assert "private" not in tables
    assert (rows.text, rows.untrusted) == ('id,name,photo\n1,"O\'Neil, Bo",NULL\n(1 row)', True)


async def test_a_parameter_stays_text(target):
    query = Database(target).query_database
    sql = "SELECT id FROM people WHERE name = " + ("$1" if isinstance(target, str) else "?")
    assert await query(sql, ["x' OR '1'='1"]) == "id\n(0 rows)"
    assert await query(sql, ["100% Ana"]) == "id\n2\n(1 row)"


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM people",
        "DROP TABLE orders",
        "CREATE TEMP TABLE t (a int)",
        "UPDATE people SET name = 'x' RETURNING id",
        "WITH gone AS (DELETE FROM people RETURNING id) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM people",
        "SELECT * INTO copy FROM people",
        "SELECT nextval('s')",
        "SELECT set_config('transaction_read_only', 'off', false)",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "ATTACH '{}/new.db' AS new",
        "VACUUM INTO '{}/new.db'",
        "",
    ],
)
async def test_the_database_refuses_every_change(target, tmp_path, sql):
    query = Database(target).query_database
    with pytest.raises(ToolError):
        await query(sql.format(tmp_path))
    assert await query("SELECT max(name) AS m FROM people") == 'm\n"O\'Neil, Bo"\n(1 row)'
    assert not (tmp_path / "new.db").exists()


async def test_an_endless_query_is_cut_by_rows_or_by_time(target):
    text = await Database(target, max_rows=2).query_database(f"{ENDLESS} i FROM n")
    assert text.startswith("i\n1\n2\n(Only the first 2 rows.")
    with pytest.raises(ToolError, match=r"stopped after 0\.2 s"):
        await Database(target, timeout=0.2).query_database(f"{ENDLESS} max(i) FROM n")


async def test_a_mistake_is_named(target):
    query = Database(target).query_database
    for sql in ("SELECT nmae FROM people", """SELECT count(*) FROM people WHERE "nmae" = 'Bo'"""):
        with pytest.raises(ToolError, match="nmae"):
            await query(sql)
    quoted = """SELECT 'it''s "so"' AS "a""`'b" /* " */, "id" FROM people WHERE id = 1 -- '"""
    assert await query(quoted) == """"a""`'b",id\n"it's ""so""\",1\n(1 row)"""


async def test_huge_values_are_shortened_or_refused(file):
    query = Database(file).query_database
    text = await query("SELECT zeroblob(9) AS a, hex(zeroblob(50000)) AS b")
    assert text == f"a,b\n<9 bytes>,{'0' * 10_000}… (100000 characters)\n(1 row)"


async def test_a_query_cannot_take_the_memory_of_the_machine(target):
    value = "repeat(repeat('x', 15000), 1000)" if isinstance(target, str) else "zeroblob(15000000)"
    with pytest.raises(ToolError, match="memory"):
        await Database(target).query_database(f"SELECT {', '.join([value] * 20)}")


async def test_one_slow_function_call_is_stopped_too(file):
    sql = "SELECT instr(hex(zeroblob(8000000)), hex(zeroblob(4000000)) || 'x')"
    with pytest.raises(ToolError, match=r"stopped after 0\.2 s"):
        await Database(file, timeout=0.2).query_database(sql)


async def test_full_text_search_and_table_pragmas_count_as_reading(file):
    with closing(sqlite3.connect(file)) as db:
        db.executescript("CREATE VIRTUAL TABLE t USING fts5(a); INSERT INTO t VALUES ('red hat')")
    query = Database(file).query_database
    assert await query("SELECT a FROM t WHERE t MATCH 'hat'") == "a\nred hat\n(1 row)"
    assert await query("SELECT name FROM pragma_table_info('t')") == "name\na\n(1 row)"


async def test_a_wrong_file_is_named_and_none_is_made(tmp_path):
    with pytest.raises(UsageError, match="neither a SQLite file"):
        Database(tmp_path / "missing.db")
    (tmp_path / "a.csv").write_text("a,b\n" * 100)
    with pytest.raises(ToolError, match="not a database"):
        await Database(tmp_path / "a.csv").describe_database()
    assert [one.name for one in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.heavy
async def test_a_superuser_is_refused_with_the_way_out(postgres):
    with pytest.raises(UsageError, match="CREATE ROLE reader"):
        await Database(postgres.format("admin")).query_database("SELECT 1")


@pytest.mark.parametrize("options", [{"max_rows": 0}, {"timeout": None}])
def test_unusable_limits_are_refused(file, options):
    with pytest.raises(UsageError, match="must be a number above 0"):
        Database(file, **options)
