"""What goes wrong between a process and its database."""

import asyncio
import gc
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest
from services import PASSWORD, free_port, until
from support import of

from journeyman import Agent, Journal, tool, workflow
from journeyman import events as e
from journeyman.errors import Busy, JournalError, UsageError
from journeyman.index import Index, Item
from journeyman.knowledge import Knowledge
from journeyman.memory import Memory, places
from journeyman.stores import postgres_database
from journeyman.testing import ScriptedModel, call

heavy = pytest.mark.heavy


@pytest.fixture
def url(postgres_server, monkeypatch):
    monkeypatch.setenv("JOURNEYMAN_EMBEDDER", "none")
    return postgres_server.empty()


def shop(journal, paid, **options):
    pay = tool(lambda: paid.append(1) or "paid", name="pay", **options)

    def reply(request):
        return "Done." if hasattr(request.messages[-1], "call_id") else call("pay")

    return Agent(ScriptedModel(*[reply] * 9), tools=[pay], journal=journal)


class Line:
    """A way to the database that loses the reply to the first commit after `marker` is sent."""

    def __init__(self, server, marker, then=lambda: None):
        self.server, self.marker, self.then, self.losses = server, marker, then, 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        port = self.listener.getsockname()[1]
        self.url = server.url.replace(f":{server.port}/", f":{port}/")

    def __enter__(self):
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", self.server.port))
                marked = threading.Event()
                for ends in ((client, server, marked, True), (server, client, marked, False)):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, sink, marked, is_request):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                if is_request and self.marker in data:
                    marked.set()
                is_committed = data.endswith(b"Z\0\0\0\5I") and b"C\0\0\0" in data
                if not is_request and marked.is_set() and is_committed and not self.losses:
                    self.losses += 1
                    self.then()
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@heavy
@pytest.mark.parametrize(
    "marker", [b"INSERT INTO logs AS l", b"RunStarted", b"ToolStarted", b"Answered", b"RunFinished"]
)
async def test_a_commit_whose_reply_is_lost_counts_once(postgres_server, url, marker):
    with Line(postgres_server, marker if b" " in marker else marker.hex().encode()) as line:
        agent = shop(line.url, paid := [], approval=True)
        run = await agent.run("Pay")
        await agent.journal.approve(run.pending[0].id)
        assert (await agent.resume(run.id)).output == "Done."
        events = (await agent.journal.get(run.id)).events
        kinds = e.RunStarted, e.ToolStarted, e.Answered, e.RunFinished
        assert [len(of(kind, events)) for kind in kinds] == [1, 1, 1, 1]
        assert (line.losses, paid) == (1, [1])
        agent.journal.close()


@heavy
async def test_no_write_begins_if_the_run_was_taken_while_its_reply_was_lost(postgres_server, url):
    def take():
        postgres_server.sql("UPDATE journeyman.logs SET epoch = epoch + 99, driver = NULL")

    with Line(postgres_server, b"ToolStarted".hex().encode(), take) as line:
        agent = shop(line.url, paid := [])
        with pytest.raises(Busy):
            await agent.run("Pay", run_id="r")
        assert (await agent.resume("r")).pending[0].kind == "unknown_outcome"
        assert not paid
        agent.journal.close()


@heavy
async def test_a_charge_whose_reply_is_lost_is_not_made_twice(postgres_server, url):
    with Line(postgres_server, b"INSERT INTO charges") as line:
        store = Journal(line.url).store
        with pytest.raises(JournalError, match="being committed"):
            await store.charge("ann", 1, 2, 0, 9)
        assert await store.spent("ann", 0) == 2
        store.close()


@contextmanager
def driver(url, before=""):
    """A process that is about to pay, and then says how its run ended."""
    code = f"""
import os, signal, sys, time
from journeyman import Agent, JourneymanError
from journeyman.memory import Memory, places
from journeyman.stores.postgres_database import Session
from journeyman.testing import ScriptedModel, call
def pay():
    print("paying", flush=True)
    time.sleep(60)
def freeze_after(words):
    execute = Session.execute
    def frozen(self, sql, values=()):
        cursor = execute(self, sql, values)
        if words in repr(values):
            Session.execute = execute
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(0.2)
        return cursor
    Session.execute = frozen
{before}
try:
    Agent(ScriptedModel(call("pay")), tools=[pay], journal=sys.argv[1]).run_sync("Pay", run_id="r")
except JourneymanError as error:
    print(type(error).__name__)
"""
    with subprocess.Popen([sys.executable, "-c", code, url], stdout=-1, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def is_frozen(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process.pid)], capture_output=True)
    return state.stdout.startswith(b"T")


def taken_over(agent):
    with suppress(Busy):
        return agent.run_sync("Pay", run_id="r")


@heavy
def test_a_killed_drivers_run_is_free_while_its_lease_still_runs(postgres_server, url):
    agent = shop(url, paid := [])
    with driver(url) as process:
        assert process.stdout.readline() == "paying\n"
        with pytest.raises(Busy):
            agent.resume_sync("r")
    postgres_server.sql("UPDATE journeyman.logs SET renewed = now() + interval '1 hour'")
    assert (until(lambda: taken_over(agent)).pending[0].kind, paid) == ("unknown_outcome", [])


@heavy
def test_a_driver_that_froze_after_a_writes_start_wakes_to_write_nothing(url):
    agent = shop(url, paid := [])
    with driver(url, "freeze_after('ToolStarted')") as process:
        until(lambda: is_frozen(process))
        assert until(lambda: taken_over(agent)).pending[0].kind == "unknown_outcome"
        process.send_signal(signal.SIGCONT)
        assert (process.stdout.readline(), paid) == ("Busy\n", [])


@heavy
def test_a_driver_that_froze_with_its_row_locked_is_replaced(url):
    agent = shop(url, paid := [])
    with driver(url, "freeze_after('RunStarted')") as process:
        until(lambda: is_frozen(process))
        assert until(lambda: taken_over(agent)).output == "Done."
        process.send_signal(signal.SIGCONT)
        assert (process.stdout.readline(), paid) == ("Busy\n", [1])


@heavy
async def test_a_run_keeps_its_claim_through_a_crash_of_the_database(postgres_server, url):
    def pay():
        postgres_server.stop()
        postgres_server.start()
        return "paid"

    agent = Agent(ScriptedModel(call("pay"), "Done."), tools=[pay], journal=url)
    assert (await agent.run("Pay")).output == "Done."


@heavy
async def test_an_outage_that_outlasts_all_patience_fails_no_run(postgres_server, url, monkeypatch):
    monkeypatch.setattr(postgres_database, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr("journeyman.driver.POLL_SECONDS", 999)
    with Line(postgres_server, b"ToolFinished".hex().encode()) as line:
        agent = shop(line.url, paid := [])
        with pytest.raises(JournalError):
            await agent.run("Pay", run_id="r")
        assert (await agent.journal.get("r")).status == "interrupted"
        assert ((await agent.resume("r")).output, paid) == ("Done.", [1])
        agent.journal.close()


@heavy
async def test_a_claim_that_is_cancelled_is_given_back(url):
    store = Journal(url).store
    claiming = asyncio.create_task(store.claim("log"))
    await asyncio.sleep(0)
    claiming.cancel()
    await asyncio.wait([claiming])
    assert (await store.claim("log")).start == 0


@heavy
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        ("UPDATE journeyman.format SET version = 99", "format 99"),
        ("DELETE FROM journeyman.events WHERE position = 2", "damaged"),
        ("UPDATE journeyman.events SET data = data || ' '::bytea", "damaged"),
    ],
)
async def test_a_spoilt_journal_runs_no_write(postgres_server, url, spoil, cause):
    agent = shop(url, paid := [], approval=True)
    run = await agent.run("Pay")
    await agent.journal.approve(run.pending[0].id)
    postgres_server.sql(spoil)
    with pytest.raises(JournalError, match=cause):
        await shop(url, paid).resume(run.id)
    assert not paid


@heavy
async def test_memories_and_documents_live_in_the_journals_database(postgres_server, url, tmp_path):
    model = ScriptedModel(call("remember", fact="Is vegetarian."), "ok")
    await Agent(model, memory=True, journal=url).run("I eat no meat", user="ada")
    (tmp_path / "leave.md").write_text("Staff get 25 days of holiday.")
    await Knowledge(url).add(tmp_path)
    assert "25 days" in (await Knowledge(url).search("holidays"))[0].text
    stored = postgres_server.sql("SELECT text FROM journeyman_index.items ORDER BY key")
    assert stored == [("Is vegetarian.",), ("Staff get 25 days of holiday.",)]


@heavy
async def test_a_memory_that_a_workflow_meets_is_in_the_database_and_found_there(url):
    @workflow(journal=url)
    async def intake() -> str:
        model = ScriptedModel(call("remember", fact="Is vegetarian."), "ok")
        return await Agent(model, memory=True)("I eat no meat")

    await intake.run(user="ada")
    gc.collect()
    [index], lost = await places.recorded(Journal(url))
    assert (index.path, lost, PASSWORD in index.place[0]) == (None, [], False)
    assert await Memory(index).erase(user="ada") == 1


@heavy
async def test_text_that_postgresql_cannot_hold_comes_back_whole(url):
    odd = "a\0b\1\2\1\\'\"{?},%s"
    await (index := Index(url)).put([item := Item(odd, odd, {odd: odd}, odd)])
    assert [await index.get(odd), *await index.items(where={odd: {"prefix": "a\0"}})] == [item] * 2
    agent = Agent(ScriptedModel("ok"), name=odd, journal=url)
    await agent.run("Hello")
    assert [info.name for info in await agent.journal.runs()] == [odd]
    assert await agent.journal.find(odd) is None


@heavy
async def test_a_role_needs_only_a_schema_of_its_own(postgres_server, url):
    postgres_server.sql(f"CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'")
    postgres_server.sql("CREATE SCHEMA journeyman AUTHORIZATION plain")
    agents = [shop(url.replace("admin", "plain"), []) for _ in range(3)]
    runs = await asyncio.gather(*(agent.run("Pay") for agent in agents))
    assert [run.output for run in runs] == ["Done."] * 3
    await agents[0].journal.delete(runs[0].id)


@heavy
async def test_a_wrong_password_is_named_as_the_cause_and_not_shown(url):
    with pytest.raises(JournalError, match=r"admin@127.*password authentication") as caught:
        await Journal(url.replace(PASSWORD, "open-sesame")).runs()
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:sesame@127.0.0.1:{}/shop",
        "postgres://127.0.0.1:{}/shop?user=ann&password=sesame",
        "postgresql://ann:open@sesame@127.0.0.1:{}/shop",
        "postgresql://ann:open/sesame@127.0.0.1:{}/shop",
        "postgresql://ann:sesame%zz@127.0.0.1:{}/shop",
        "postgresql+psycopg://ann:sesame@127.0.0.1:{}/shop",
        "postgresql:/ann:sesame@127.0.0.1:{}/shop",
    ],
)
@pytest.mark.parametrize("use", [lambda url: Journal(url).runs(), lambda url: Index(url).count()])
async def test_no_error_shows_the_password(url, use):
    with pytest.raises((JournalError, UsageError), match="postgresql://") as caught:
        await use(url.format(free_port()))
    assert "sesame" not in f"{caught.value} {caught.value.__context__}"
