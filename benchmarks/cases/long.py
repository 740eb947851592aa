"""One long run or conversation"""

import sqlite3
from contextlib import closing
from functools import partial

from msgspec import json

from benchmarks import serving
from benchmarks.serving import home
from benchmarks.timing import case, lasting
from benchmarks.workloads import UNLIMITED, look, scripted, steps, talker
from journeyman import Agent, Journal, tool
from journeyman.replay import export_fixture, replay
from journeyman.testing import call

pay = tool(lambda: "Paid.", name="pay", approval=True)


def payer(journal, *script):
    return Agent(scripted(*script), tools=[look, pay], limits=UNLIMITED, journal=journal)


@lasting
async def paused(n):
    """A journal whose one run waits for approval, after about `n` events."""
    rounds = [[call("look", key=key) for key in range(10)]] * (n // 21)
    agent = payer(home(f"paused{n}.db"), *rounds, call("pay"))
    await agent.run("Go ahead.", run_id="long")
    yield agent.journal


@lasting
async def talked(n):
    """A journal whose one conversation has about `n` events, and its last run."""
    agent = Agent(talker.model, limits=talker.brief.limits, journal=home(f"talked{n}.db"))
    for turn in range(n // 4):
        run = await agent.run(f"This is turn {turn}. " * 5, conversation="long")
    yield agent.journal, run.id


def decode(path):
    with closing(sqlite3.connect(path)) as db:
        for (data,) in db.execute("SELECT data FROM events"):
            json.decode(data)


@case("Resuming a run of {n:,} events", 10_000)
async def resume(trial, n):
    exported = await (source := await paused(n)).export("long")

    async def approved():
        journal = Journal(path := trial.new())
        await journal.approve((await journal.get(await journal.load(exported))).pending[0].id)
        return payer(path, "Done.")

    work = lambda agent: agent.resume("long")  # noqa: E731
    await trial.time(work, "Done.", before=approved, read=lambda run: run.output)
    await trial.floor("SQLite and JSON", partial(decode, source.path))


@case("Exporting {n:,} events", 1000)
async def export(trial, n):
    journal = await paused(n)
    lines = len((await journal.get("long")).events) + 1
    await trial.time(partial(journal.export, "long"), lines, read=lambda data: data.count(b"\n"))
    await trial.floor("SQLite and JSON", partial(decode, journal.path))


@case("Importing {n:,} events", 1000)
async def load(trial, n):
    exported = await (await paused(n)).export("long")
    await trial.time(lambda one: one.load(exported), "long", before=lambda: Journal(trial.new()))


@case("Forking {n:,} events", 1000)
async def fork(trial, n):
    await (journal := Journal(trial.new())).load(await (await paused(n)).export("long"))

    async def name(id):
        return (await journal.find(id)).name

    await trial.time(partial(journal.fork, "long"), "agent", read=name)


@case("Saving {n:,} events as a fixture", 1000)
async def fixture(trial, n):
    work = partial(export_fixture, await paused(n), "long")
    await trial.time(work, n // 21, read=lambda text: text.count("record9 "))


@case("Replaying {n:,} steps", 100)
async def replays(trial, n):
    await (agent := steps(n).agent()).run("Go ahead.", run_id="long")
    (file := trial.new(".yaml")).write_text(await export_fixture(agent.journal, "long"), "utf-8")
    await trial.time(partial(replay, agent, file), "Done.", read=lambda run: run.output)


async def prints(arguments, expected, trial, n):
    work = partial(serving.command, *arguments, "long", "--journal", (await paused(n)).path)
    await trial.time(work, True, read=lambda text: expected in text)


async def serves(path, expected, trial, n):
    if "{run}" in path or "chat" in path or "conversation" in path:
        journal, run = await talked(n)
    else:
        journal, run = await paused(n), "long"
    client = await serving.server(journal.path)
    work = partial(client.read, path.format(run=run))
    await client.read("/signin")
    is_cached = path.startswith("/?")  # the overview keeps the figures of runs that have ended
    expected = expected.format(run=run).encode()
    await trial.time(work, True, read=lambda body: expected in body, once=is_cached)
    if not path.startswith("/v1/runs?"):  # a list reads no events
        await trial.floor("SQLite and JSON", partial(decode, journal.path))


case("Showing {n:,} events", 1000, "command")(partial(prints, ["show"], "pay"))
case("Exporting {n:,} events", 1000, "command")(partial(prints, ["journal", "export"], "RunPaused"))
for title, through, path, expected in [
    ("A run of {n:,} events", "HTTP", "/v1/runs/long", "paused"),
    ("The trace of {n:,} events", "HTTP", "/v1/runs/long/trace", "RunPaused"),
    ("The stream of {n:,} events", "HTTP", "/v1/runs/long/events", "RunPaused"),
    ("The trace of {n:,} events", "console", "/runs/long", "record9"),
    ("The inbox, with a run of {n:,} events", "console", "/inbox", "pay"),
    ("The last turn of {n:,} events", "HTTP", "/v1/runs/{run}", "some length"),
    ("The turns of {n:,} events", "HTTP", "/v1/runs?conversation=long", "{run}"),
    ("The turns of {n:,} events", "console", "/chat?conversation=long", "some length"),
    ("The first overview, with turns of {n:,} events", "console", "/?conversation", "{run}"),
]:
    case(title, 1000, through)(partial(serves, path, expected))
