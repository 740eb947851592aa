"""A journal of many runs"""

import asyncio
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import timedelta
from functools import partial

from msgspec import json

from benchmarks import serving
from benchmarks.timing import case, lasting
from benchmarks.workloads import look, scripted
from journeyman import Agent, Journal, tool
from journeyman.testing import call

OLDEST, RARE = "run0", "Zanzibar"
TALKER = serving.agent_options(["talker"])
pay = tool(lambda: "Paid.", name="pay", approval=True)


def clerk(journal=None):
    model = scripted(call("look", key=1), "It is on its way.")
    return Agent(model, tools=[look], journal=journal)


@lasting
async def stored(n):
    """Copies of one run, a second apart. Only the oldest is `RARE`, and is the user ada's."""
    agent, journal = clerk(), Journal(path := serving.home(f"stored{n}.db"))
    await agent.run("Where is my parcel?", run_id="RUN", conversation="LOG", user="USER")
    header, *events = json.Decoder().decode_lines(await agent.journal.export("RUN"))
    template = json.Encoder().encode_lines([header, *(one | {"time": "TIME"} for one in events)])

    def copy(k):
        text = template.decode().replace('"TIME"', str(time.time() - n + k - 60))
        text = text.replace("RUN", f"run{k}").replace("LOG", f"log{k}")
        text = text.replace("USER", f"user{k % 1000}" if k else "ada")
        return journal.load(text if k else text.replace("parcel", RARE))

    for start in range(0, n, 1000):
        await asyncio.gather(*map(copy, range(start, start + 1000)))
    await Agent(scripted(call("pay")), tools=[pay], journal=journal).run("Pay.", run_id="waits")
    journal.close()
    yield path


def among(title, through="async", flat=True):
    return case(f"{title} among {{n:,}} runs", 10_000, through, flat=flat)


def scan(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("SELECT count(*) FROM events WHERE instr(data, CAST(? AS BLOB))", [RARE])


@among("A new run")
async def new_run(trial, n):
    await trial.time(partial(clerk(await stored(n)), "Where is it?"), "It is on its way.")


@among("A new run", "HTTP")
async def new_served_run(trial, n):
    client = await serving.server(await stored(n), *TALKER)
    work = partial(client.json, "/v1/runs", "POST", prompt="Hello.")
    await trial.time(work, "finished", read=lambda run: run["status"])


@among("A new run", "MCP")
async def new_mcp_run(trial, n):
    line = *serving.JOURNEYMAN, "mcp", *TALKER, "--journal", await stored(n)
    work = partial((await serving.mcp_client(*line)).call_tool, "talker", {"task": "Hello."})
    await trial.time(work, True, read=lambda result: "some length" in result.content[0].text)


async def lists(query, expected, trial, n):
    def read(runs):
        return len(runs) if isinstance(expected, int) else [one.id for one in runs]

    path = await stored(n)
    await trial.time(partial(Journal(path).runs, **query), expected, read=read)
    if "text" in query:
        await trial.floor("a SQLite scan", partial(scan, path))


async def prints(arguments, expected, trial, n):
    work = partial(serving.command, *arguments, "--journal", await stored(n))
    await trial.time(work, True, read=lambda text: expected in text)


async def serves(path, expected, trial, n):
    client = await serving.server(await stored(n), *TALKER)
    await client.read("/signin")
    work = partial(client.read, path)  # the overview keeps its figures, so it gets one sample
    await trial.time(work, True, read=lambda body: expected.encode() in body, once=path == "/")


for title, query, expected in [
    ("The latest", {}, 50),
    ("One user's", {"user": "ada"}, [OLDEST]),
    ("The paused", {"status": "paused"}, ["waits"]),
    ("The interrupted", {"status": "interrupted"}, []),
    ("The failed", {"status": "failed"}, []),
    ("A word", {"text": RARE}, [OLDEST]),
]:
    among(title, flat="text" not in query)(partial(lists, query, expected))

for title, arguments, expected in [
    ("The latest", ["runs"], "finished"),
    ("One", ["show", OLDEST], RARE),
    ("A word", ["runs", RARE], OLDEST),
]:
    among(title, "command", title != "A word")(partial(prints, arguments, expected))

for title, through, path, expected in [
    ("The latest", "HTTP", "/v1/runs", "finished"),
    ("The last page", "HTTP", "/v1/runs?before=run1", OLDEST),
    ("One user's", "HTTP", "/v1/runs?user=ada", OLDEST),
    ("The paused", "HTTP", "/v1/pending", "waits"),
    ("The conversations", "HTTP", "/v1/conversations", "log"),
    ("One", "HTTP", f"/v1/runs/{OLDEST}", "on its way"),
    ("Metrics", "HTTP", "/metrics", "journeyman_active_runs"),
    ("The first overview", "console", "/", "finished"),
    ("The latest", "console", "/runs", "finished"),
    ("The paused", "console", "/inbox", "waits"),
    ("One", "console", f"/runs/{OLDEST}", RARE),
    ("Memories", "console", "/memories", "user999"),
    ("A word", "console", f"/runs?text={RARE}", OLDEST),
]:
    among(title, through, title != "A word")(partial(serves, path, expected))


async def copied(trial, n):
    with closing(sqlite3.connect(await stored(n))) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return shutil.copy(await stored(n), trial.new())


@among("Erasing one", flat=False)
async def erase(trial, n):
    journal = Journal(path := await copied(trial, n))
    await trial.time(
        partial(journal.delete, OLDEST), None, read=lambda _: journal.find(OLDEST), once=True
    )
    with closing(sqlite3.connect(path)) as db:
        await trial.floor("VACUUM", partial(db.execute, "VACUUM"))


@among("Pruning half", flat=False)
async def prune(trial, n):
    journal = Journal(await copied(trial, n))
    age = timedelta(seconds=time.time() - (await journal.find(f"run{n // 2}")).started + 0.5)
    await trial.time(
        partial(journal.prune, age), True, read=lambda k: 0 <= k - n // 2 < 60, once=True
    )
