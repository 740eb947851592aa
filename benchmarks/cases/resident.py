"""Whether many runs leave a process's memory flat."""

import asyncio
import gc
import os
from functools import partial
from pathlib import Path

from benchmarks.timing import case
from benchmarks.workloads import look, scripted
from journeyman import Agent
from journeyman.testing import call

AT_ONCE, MOST_GROWTH_MB = 50, 3  # which a leak of 32 bytes a run would pass
agents, first = {}, {}


def megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def reply(request):
    return request.messages[-1].text[:7] if request.messages[1:] else call("look", key=1)


async def many_runs(is_durable, trial, n):
    model, journal = (scripted("record1"), trial.new()) if is_durable else (scripted(reply), None)
    new = Agent(model, tools=[look], journal=journal)
    agent = agents.setdefault(is_durable, new)

    async def lane(number):
        right = 0
        for k in range(n // AT_ONCE):
            name = f"{n}-{number}-{k}"
            run = await agent.run(f"Go, {name}.", conversation=name if is_durable else None)
            right += run.output == "record1"
        return right

    await trial.time(lambda: asyncio.gather(*map(lane, range(AT_ONCE))), n, read=sum, once=True)
    now = megabytes()
    before = first.setdefault(is_durable, now)
    assert now - before < MOST_GROWTH_MB, f"Memory grew from {before:.1f} to {now:.1f} MB."
    trial.figures |= {"small_megabytes": before, "megabytes": now}


case("{n:,} runs in one process", 10_000, "the default journal")(partial(many_runs, False))
case("{n:,} runs in one process", 10_000, "SQLite")(partial(many_runs, True))
