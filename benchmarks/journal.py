"""Times the resumption of a long run, and the turns of a long conversation."""

import asyncio
import tempfile
import time
from pathlib import Path

from journeyman import Agent, Limits, tool
from journeyman.messages import Assistant
from journeyman.model import Model, Reply
from journeyman.testing import ScriptedModel, call

look = tool(lambda: "a result " * 20, name="look", effect="read")
pay = tool(lambda: "paid", name="pay", approval=True)


class Talker(Model):
    window = 8000

    async def complete(self, call):
        return Reply(Assistant("An answer of some length. " * 4))


async def resume(path, events):
    def agent(*script):
        return Agent(ScriptedModel(*script), tools=[look, pay], limits=Limits(None), journal=path)

    first = agent(*[[call("look")] * 10] * (events // 21 + 1), call("pay"))
    run = await first.run("go")
    await first.journal.approve(run.pending[0].id)
    began = time.perf_counter()
    assert (await agent("done").resume(run.id)).output == "done"
    print(f"resume after {len(run.events):,} events: {(time.perf_counter() - began) * 1e3:.0f} ms")


async def converse(path):
    agent, marks = Agent(Talker(), journal=path), []
    for turn in range(2001):
        if turn % 500 == 0:
            marks.append(time.process_time())
        await agent.run(f"This is turn {turn}. " * 5, conversation="long")
    quarters = [f"{(marks[n + 1] - marks[n]) * 2:.2f}" for n in range(4)]
    print(f"CPU ms a turn by quarter of 2,000, {'SQLite' if path else 'in memory'}:", *quarters)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        for events in (10_000, 100_000):
            await resume(Path(folder, f"{events}.db"), events)
        for path in (None, Path(folder, "turns.db")):
            await converse(path)


asyncio.run(main())
