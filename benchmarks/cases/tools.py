"""Tools, the sandbox, MCP and the command's start"""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import date, timedelta
from functools import partial

import pexpect
from support import Response, Server

from benchmarks import ROOT, serving
from benchmarks.timing import Unavailable, case, lasting
from benchmarks.workloads import UNLIMITED, look, rows, scripted, toolbox, words
from journeyman import Agent, tools
from journeyman.testing import call

CODE = "import math\nsum(math.isqrt(n) for n in range(100))"


def using(tool, name, times=1, /, **arguments):
    """A function that runs an agent, which calls the tool and answers with the last result."""
    model = scripted(*[call(name, **arguments)] * times, lambda asked: asked.messages[-1].text)
    return partial(Agent(model, tools=[tool], limits=UNLIMITED), "Go ahead.")


def has(text):
    return {"expected": text, "read": lambda answer: text if text in answer else answer}


@case("Making an agent with {n:,} tools, and its first run", 50)
async def making(trial, n):
    model = scripted(lambda asked: asked.tools[1].name)
    await trial.time(lambda: Agent(model, tools=toolbox(n))("Region r7"), "look_7")


@case("{n:,} calls in one reply", 100)
async def many_calls(trial, n):
    model = scripted([call("look", key=k) for k in range(n)], lambda asked: len(asked.messages))
    await trial.time(partial(Agent(model, tools=[look]), "Go."), str(n + 2))


@case("{n:,} calls of a blocking tool", 30)
async def blocking(trial, n):
    def count(text: str) -> int:
        return len(text)

    await trial.time(using(count, "count", n, text="four"), "4")


@case("{n:,} calls of run_python", 30)
async def python(trial, n):
    await trial.time(using(tools.run_python, "run_python", n, code=CODE), "615")


@case("{n:,} calls of full CPython", 1)
async def full_python(trial, n):
    if not shutil.which("bwrap"):
        raise Unavailable("it needs bubblewrap")
    (folder := trial.new("")).mkdir()
    await trial.time(
        using(tools.Python(full=True, folder=folder), "run_python", n, code=CODE), "615"
    )


@case("{n:,} calls in code mode", 50)
async def code_mode(trial, n):
    code = f"len([await look(key) for key in range({n})])"
    await trial.time(using(tools.CodeMode([look]), "run_code", code=code), str(n))


@case("Code mode over {n:,} tools", 50)
async def code_mode_tools(trial, n):
    work = using(tools.CodeMode(toolbox(n)), "run_code", code="await look_7(7)")
    await work()  # which builds the schemas
    await trial.time(work, **has("record7"))


@case("Searching {n:,} files", 200)
async def files(trial, n):
    (folder := trial.new("")).mkdir()
    for k in range(n):
        (folder / f"{k}.txt").write_text(f"{words(10)}\n" * 50 + f"line{k}.")
    work = using(tools.Files(folder), "search_files", text=f"line{n - 1}.")
    await trial.time(work, **has(f"{n - 1}.txt"))
    await trial.floor("reading them", lambda: [one.read_text().lower() for one in folder.iterdir()])


@case("A query of {n:,} rows", 10_000)
async def database(trial, n):
    sql = "SELECT count(*) FROM parcels WHERE note LIKE '%rain%'"
    with closing(sqlite3.connect(path := trial.new())) as db:
        db.execute("CREATE TABLE parcels (id, city, note, price)")
        db.executemany("INSERT INTO parcels VALUES (:id, :city, :note, :price)", rows(n))
        db.commit()
        await trial.time(using(tools.Database(path), "query_database", sql=sql), **has(str(n)))
        await trial.floor("SQLite", partial(db.execute, sql))


@case("A week of a calendar of {n:,} events", 200)
async def calendar(trial, n):
    one = "BEGIN:VEVENT\nUID:{0}\nDTSTART:{1:%Y%m%d}T090000Z\nSUMMARY:Talk {0}.\nEND:VEVENT\n"
    events = "".join(one.format(k, date(2026, 1, 1) - timedelta(k)) for k in range(n))
    (file := trial.new(".ics")).write_text(f"BEGIN:VCALENDAR\nVERSION:2.0\n{events}END:VCALENDAR\n")
    work = using(tools.Calendar(file), "list_events", start="2025-12-25", end="2026-01-01")
    await trial.time(work, **has("Talk 3."))


@case("Fetching a page of {n:,} KB", 100)
async def fetching(trial, n):
    page = f"<h2>Part</h2><p>{words(120)} <a href='/more'>more</a></p>" * n
    with Server() as server:
        server.default = Response(page, headers={"Content-Type": "text/html"})
        web = partial(tools.Web, private_networks=["127.0.0.1/32"])
        await trial.time(lambda: using(web(), "fetch_url", url=server.url)(), **has("word119"))


@lasting
async def shop(n):
    line = sys.executable, "-m", "benchmarks.mcp_shop", str(n)
    ours = tools.MCP(list(line), cwd=ROOT, trusted=True)
    await using(ours, "echo_0", text="Hello.")()
    yield ours, await serving.mcp_client(*line)
    await ours.close()


async def calls_mcp(count, times, text, trial):
    ours, sdk = await shop(count)
    await trial.time(using(ours, "echo_0", times, text=text), **has(text))

    async def bare():
        await sdk.list_tools()
        for _ in range(times):
            await sdk.call_tool("echo_0", {"text": text})

    await trial.floor("the SDK's client", bare)


case("{n:,} calls of a server", 10, "MCP")(lambda trial, n: calls_mcp(1, n, "Hello.", trial))
case("A server of {n:,} tools", 50, "MCP")(lambda trial, n: calls_mcp(n, 1, "Hello.", trial))
case("{n:,} KB to a server and back", 100, "MCP")(lambda t, n: calls_mcp(1, 1, words(n * 127), t))


@case("Listing and calling {n:,} served tools", 50, "MCP")
async def serving_tools(trial, n):
    options = "--tools", *serving.agent_options([f"tools_{n}"])
    client = await serving.mcp_client(*serving.JOURNEYMAN, "mcp", *options)

    async def use():
        result = await client.call_tool("look_7", {"key": 7})
        return len((await client.list_tools()).tools), result.content[0].text[:7]

    await trial.time(use, (n, "record7"))


@case("Its help", 0, "command")
async def shows_help(trial, _):
    await trial.time(partial(serving.command, "--help"), **has("Usage:"))
    await trial.floor("Python", partial(subprocess.run, [sys.executable, "-c", ""], check=True))


@case("The chat's prompt, with a remote model", 0, "command")
async def shows_prompt(trial, _):
    line = [*serving.JOURNEYMAN, "chat", "--model=any", "--base-url=http://127.0.0.1:1"]
    with ExitStack() as chats:  # no message is typed, so nothing is sent

        def start():
            chat = pexpect.spawn(line[0], line[1:], env=os.environ | {"TERM": "xterm"})
            return chats.enter_context(chat).expect(["›".encode(), pexpect.EOF])

        await trial.time(start, 0)
