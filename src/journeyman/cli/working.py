"""The worker of a cluster."""

import asyncio
import signal
from contextlib import suppress
from functools import partial
from typing import Any

import click

from journeyman.cli.serving import drain_option, load_served, served_options
from journeyman.cli.terminal import say
from journeyman.errors import UsageError


@click.command()
@served_options
@click.option("--temporal", metavar="ADDRESS", required=True, help="Such as localhost:7233.")
@click.option("--max-runs", default=200, type=click.IntRange(1), show_default=True)
@drain_option
def worker(temporal: str, max_runs: int, drain: float, **choice: Any) -> None:
    """Drive runs that servers hand to Temporal. Give it the same agents and journal as them."""
    from journeyman.cluster import work

    agents, journal = load_served(**choice)
    if not agents:
        raise UsageError("A worker needs the servers' agents: pass --agent or --model.")
    names = ", ".join(agent.name for agent in agents)
    ready = partial(say, f"Driving {names} for Temporal at {temporal}")

    async def until_stopped() -> None:
        loop = asyncio.get_running_loop()
        task = loop.create_task(
            work(agents, journal, temporal, max_runs=max_runs, drain=drain, ready=ready)
        )
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(until_stopped())
