import json
import signal
import subprocess
import sys
import textwrap

import pytest
from support import ROOT, chat

from journeyman import Journal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

SHOP = """
import asyncio, sys, time
from journeyman import Agent, tool
from journeyman.errors import AlreadyAnswered, Busy
from journeyman.messages import ToolResult
from journeyman.testing import ScriptedModel, call

def pay(amount: int) -> str:
    with open("payments", "a") as file:
        file.write(f"{amount}\\n")
    print("paying", flush=True)
    time.sleep(WAIT)
    return "paid"

def reply(request):
    return "done" if isinstance(request.messages[-1], ToolResult) else call("pay", amount=5)

def shop(**options):
    model = ScriptedModel(reply, repeat=True)
    return Agent(model, tools=[tool(pay, **options)], journal="runs.db")
"""


def start(folder, code, wait=0):
    source = f"WAIT = {wait}\n{SHOP}\n{textwrap.dedent(code)}"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", source], cwd=folder, text=True, **pipes)


def finish(folder, code):
    output, errors = start(folder, code).communicate()
    assert not errors
    return output.split()


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("arguments", "kills"),
    [("everywhere agent", 45), ("everywhere workflow", 50), ("seeded 15", 40)],
)
def test_no_write_happens_twice_and_no_result_is_lost(arguments, kills):
    command = [sys.executable, ROOT / "tests/crashes.py", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    totals = json.loads(done.stdout)
    assert totals["kills"] >= kills
    assert totals["unknown_outcome"] > 0


def test_eight_processes_that_approve_and_resume_at_once_pay_once(tmp_path):
    [pending] = finish(
        tmp_path, "print(shop(approval=True).run_sync('go', run_id='r').pending[0].id)"
    )
    code = f"""
        async def main():
            agent = shop(approval=True)
            print("ready", flush=True)
            input()
            try:
                await agent.journal.approve({pending!r})
                print("won")
            except AlreadyAnswered:
                pass
            try:
                print((await agent.resume("r")).output)
            except Busy:
                print("busy")
        asyncio.run(main())
    """
    processes = [start(tmp_path, code, wait=0.2) for _ in range(8)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
    for process in processes:
        print(file=process.stdin, flush=True)
    outputs, errors = zip(*(process.communicate() for process in processes), strict=True)
    words = " ".join(outputs).split()
    assert not any(errors)
    assert (words.count("won"), words.count("done") + words.count("busy")) == (1, 8)
    assert "done" in words
    assert (tmp_path / "payments").read_text() == "5\n"


@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT", "SIGTERM"])
async def test_a_live_driver_is_busy_and_a_dead_ones_write_is_unknown(tmp_path, how):
    process = start(tmp_path, "shop().run_sync('go', run_id='r')", wait=100)
    assert process.stdout.readline() == "paying\n"
    journal = Journal(tmp_path / "runs.db")
    assert (await journal.get("r")).status == "running"
    assert "Busy" in start(tmp_path, "shop().resume_sync('r')").communicate()[1]
    process.send_signal(getattr(signal, how))
    errors = process.communicate(timeout=30)[1]
    assert ("KeyboardInterrupt" in errors) == (how == "SIGINT")
    assert [run.id for run in await journal.runs(status="interrupted")] == ["r"]
    assert finish(tmp_path, "print(shop().resume_sync('r').pending[0].kind)") == ["unknown_outcome"]
    assert (tmp_path / "payments").read_text() == "5\n"


def test_a_full_disk_runs_no_write_and_the_run_goes_on_when_there_is_room(tmp_path):
    code = """
        import os, resource, signal
        from journeyman.errors import JournalError
        from journeyman.toolkit import ToolCall
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

        async def fill_the_disk(call, next):
            if isinstance(call, ToolCall):
                resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("runs.db-wal"), -1))
            return await next(call)

        model = ScriptedModel(reply)
        agent = Agent(model, tools=[pay], journal="runs.db", middleware=[fill_the_disk])
        try:
            agent.run_sync("go", run_id="r")
        except JournalError as error:
            print("disk is full" in str(error), error.run.status, os.path.exists("payments"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(shop().resume_sync("r").output)
    """
    assert finish(tmp_path, code) == ["True", "interrupted", "False", "paying", "done"]


def test_a_read_only_journal_runs_no_write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    finish(folder, "shop(approval=True).run_sync('go')")
    (folder / "runs.db").chmod(0o444)
    before = (folder / "runs.db").read_bytes()
    code = """
        import os
        agent = shop()
        Agent(ScriptedModel("warm")).run_sync("imports are done while they are allowed")
        if os.geteuid() == 0:
            os.setuid(65534)
        try:
            agent.run_sync("go")
        except Exception as error:
            print(type(error).__name__)
    """
    assert finish(folder, code) == ["JournalError"]
    assert (folder / "runs.db").read_bytes() == before
    assert not (folder / "payments").exists()


@pytest.mark.parametrize(
    "code",
    [
        "agent.run_sync('hi')",
        "asyncio.run(agent.run('hi')); asyncio.run(agent.run('hi'))",
        "loop = asyncio.new_event_loop(); loop.run_until_complete(agent.run('hi')); loop.close()",
    ],
)
def test_nothing_is_printed_at_exit(tmp_path, server, monkeypatch, code):
    server.default = chat("hello")
    monkeypatch.setenv("PYTHONWARNINGS", "" if "new_event_loop" in code else "always")
    setup = f"""
        from journeyman.models import OpenAIChat
        agent = Agent(OpenAIChat("m", base_url={server.url!r}), journal="runs.db")
        {code}
    """
    assert finish(tmp_path, setup) == []
    assert sorted(p.name for p in tmp_path.rglob("*") if p.is_file()) == ["runs.db"]
