import asyncio
import random
import sqlite3
import stat
from contextlib import closing
from datetime import timedelta

import pytest
from support import told

from journeyman import Agent, Journal, tool
from journeyman import errors as x
from journeyman import events as e
from journeyman.stores import database, sqlite
from journeyman.testing import ScriptedModel, call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(paid):
    def make(journal, *script, **options):
        pay = tool(lambda note="": paid.append(1) or "a receipt", name="pay", **options)
        return Agent(ScriptedModel(*script or [call("pay"), "done"]), tools=[pay], journal=journal)

    return make


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def on_disk(path):
    return b"".join(file.read_bytes() for file in path.parent.glob("runs.db*") if file.is_file())


async def test_the_file_is_private_and_holds_each_message_once(path, shop):
    agent = shop(path, call("pay", note="an argument"), "an answer")
    await agent.run("a prompt", deps={"held": "in deps"})
    agent.journal.close()
    texts = [b"a prompt", b"an argument", b"a receipt", b"an answer", b"in deps"]
    assert [on_disk(path).count(text) for text in texts] == [1, 1, 1, 1, 0]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


async def test_two_journals_on_one_file_see_each_others_turns(path):
    one, other = (Agent(ScriptedModel(text, repeat=True), journal=path) for text in "ab")
    for agent in (one, other, one):
        run = await agent.run("?", conversation="c")
    assert "".join(message.text for message in run.messages) == "?a?b?a"


async def test_an_export_resumes_in_another_journal(journal, shop, paid):
    run = await shop(journal, approval=True).run("go")
    exported, other = await journal.export(run.id), Journal()
    assert await other.load(b"\xef\xbb\xbf" + exported.replace(b"\n", b"\r\n\r\n")) == run.id
    await other.approve(run.pending[0].id)
    assert ((await shop(other, "done").resume(run.id)).output, paid) == ("done", [1])
    with pytest.raises(x.Busy, match="already has"):
        await journal.load(exported)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda lines: lines[:-1], "not whole"),
        (lambda lines: [*lines[:2], b"{", *lines[3:]], "line 3"),
        (lambda lines: [lines[0], *lines[2:]], "no run that has started"),
        (lambda lines: [lines[0].replace(b":1,", b":99,"), *lines[1:]], "newer format"),
        (lambda lines: [], "no export"),
    ],
)
async def test_a_spoilt_export_is_refused_whole(journal, shop, spoil, cause):
    agent = shop(Journal())
    lines = (await agent.journal.export((await agent.run("go")).id)).splitlines()
    with pytest.raises(x.JournalError, match=cause):
        await journal.load(b"\n".join(spoil(lines)))
    assert await journal.runs() == []


async def test_a_fork_goes_on_from_its_event_and_leaves_the_original(journal, shop, paid):
    run = await shop(journal).run("go")
    at = [type(event) for event in run.events].index(e.ToolFinished)
    agent = shop(journal, "otherwise")
    assert (await agent.resume(await journal.fork(run.id, at))).output == "otherwise"
    assert (paid, told(agent.model)) == ([1], ["a receipt"])
    in_flight = await agent.resume(await journal.fork(run.id, at - 1))
    assert in_flight.pending[0].kind == "unknown_outcome"
    assert (await journal.get(run.id)).events == run.events


async def test_a_fork_does_not_copy_an_unused_approval(journal, shop, paid):
    agent = shop(journal, approval=True)
    run = await agent.run("go")
    await journal.approve(run.pending[0].id)
    assert ((await agent.resume(await journal.fork(run.id))).status, paid) == ("paused", [])


async def test_what_is_deleted_is_gone_from_the_file(path):
    rng, journal = random.Random(1), Journal(path)
    agent = Agent(ScriptedModel("ok", repeat=True), journal=journal)
    for number in range(60):
        name = rng.choice(["private", "public"])
        await agent.run(
            f"{name}-words " * rng.randrange(1, 900),
            conversation=name,
            user=name,
            run_id=f"{name}{number}",
        )
    with pytest.raises(x.UsageError, match="Delete the conversation"):
        await journal.delete((await journal.runs())[0].id)
    await journal.delete(conversation="private")
    assert (b"private" in on_disk(path), b"public" in on_disk(path)) == (False, True)
    assert len((await agent.run("again", conversation="private")).messages) == 2


async def test_prune_keeps_what_is_recent_or_waits(journal, shop):
    old, waiting = await shop(journal).run("go"), await shop(journal, approval=True).run("go")
    assert await journal.prune(timedelta(days=1)) == 0
    assert await journal.prune(timedelta(0)) == 1
    assert [info.id for info in await journal.runs()] == [waiting.id]
    with pytest.raises(x.NotFound):
        await journal.get(old.id)


def truncate(path):
    path.write_bytes(path.read_bytes()[:6000])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("My notes. " * 50), "another kind of file"),
        (lambda path: path.write_text("x"), "not a journal"),
        (lambda path: path.unlink() or sql(path, "CREATE TABLE orders (id)"), "not a journal"),
        (lambda path: sql(path, "PRAGMA user_version=99"), "format 99.*Upgrade"),
        (truncate, "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'"pay"', b'"pax"')), "damaged"),
        (lambda path: sql(path, "DELETE FROM events WHERE id % 8 = 2"), "damaged"),
    ],
)
async def test_a_bad_file_runs_no_write_and_is_left_as_it_is(path, shop, paid, spoil, cause):
    first = shop(path, approval=True)
    await first.run("go", conversation="c")
    first.journal.close()
    spoil(path)
    before, agent = path.read_bytes(), shop(path)
    with pytest.raises(x.JournalError, match=cause):
        await agent.run("go", conversation="c")
    agent.journal.close()
    assert (paid, path.read_bytes()) == ([], before)


async def test_a_locked_file_runs_no_write_and_the_run_goes_on_later(path, shop, paid, monkeypatch):
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.1)
    await Journal(path).runs()
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        agent = shop(
            path, lambda _: other.execute("BEGIN IMMEDIATE") and call("pay"), call("pay"), "ok"
        )
        with pytest.raises(x.JournalError, match="keeps it locked"):
            await agent.run("go", run_id="r")
    assert paid == []
    assert ((await agent.resume("r")).output, paid) == ("ok", [1])


async def test_a_migration_runs_once_and_whole_or_not_at_all(path, shop, monkeypatch):
    run = await shop(path).run("go")
    added = "ALTER TABLE runs ADD COLUMN note"
    monkeypatch.setattr(sqlite, "MIGRATIONS", [*sqlite.MIGRATIONS, [added, "nonsense"]])
    with pytest.raises(x.JournalError):
        await Journal(path).runs()
    assert sql(path, "PRAGMA user_version") == [(1,)]
    sqlite.MIGRATIONS[-1] = [added]
    runs = await asyncio.gather(*(Journal(path).get(run.id) for _ in range(4)))
    assert ([one.output for one in runs], sql(path, "PRAGMA user_version")) == (
        ["done"] * 4,
        [(2,)],
    )
