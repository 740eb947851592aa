"""The server, and the workers of a cluster."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import click

from journeyman.cli import options
from journeyman.cli.options import load_agent, open_journal
from journeyman.cli.terminal import say, typed, write
from journeyman.errors import UsageError, needs_extra
from journeyman.journal import Journal
from journeyman.server.catalog import Served
from journeyman.server.keys import RIGHTS, Keys
from journeyman.server.service import DRAIN_SECONDS, MAX_RUNS

_served_options = options.together(
    click.option(
        "--agent",
        "specs",
        metavar="FILE",
        multiple=True,
        help="An agent file, or MODULE:NAME in Python. Repeat it for more.",
    ),
    click.option("--model", "-m", help="In place of each agent's own."),
    options.endpoint_options,
    options.journal_option,
    click.option(
        "--drain",
        default=DRAIN_SECONDS,
        type=click.FloatRange(0),
        show_default=True,
        help="Seconds that runs get to end after SIGTERM.",
    ),
)


def _load_served(
    specs: tuple[str, ...], journal: str | None, model: str | None, base_url: str | None
) -> tuple[list[Served], Journal]:
    """The agents and their one journal. A model with no agent gets the command's own."""
    named = specs or [None] * bool(model or base_url)
    agents = [load_agent(journal, spec, model, base_url) for spec in named]
    if not journal and len({agent.journal.path for agent in agents}) > 1:
        raise UsageError("These agents name different journals. Choose one with --journal.")
    return agents, agents[0].journal if agents else open_journal(journal, must_exist=False)


@click.command()
@_served_options
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, type=click.IntRange(0, 65535), show_default=True)
@click.option("--max-runs", default=MAX_RUNS, type=click.IntRange(1), show_default=True)
@click.option("--temporal", metavar="ADDRESS", help="Hand runs to workers through Temporal.")
def serve(
    host: str, port: int, max_runs: int, drain: float, temporal: str | None, **choice: Any
) -> None:
    """Serve agents over HTTP, with a web console. With no agent, show the local journal."""
    with needs_extra("server"):
        import uvicorn

        from journeyman.server.app import create_app
        from journeyman.server.runner import InProcess

    runner: Any = InProcess
    if temporal:
        with needs_extra("cluster"):
            from journeyman.cluster import temporal_runner
        runner = temporal_runner(temporal)
    agents, journal = _load_served(**choice)
    app = create_app(agents, journal, max_runs=max_runs, runner=runner)
    allow_many_sockets()
    # With many runs open, the collector's defaults take a third of the time, and find little.
    gc.freeze()
    gc.set_threshold(20_000, 10, 2)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or asyncio's replies lag
    shown = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    url = f"http://{shown}:{listener.getsockname()[1]}"

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await _welcome(journal, url)
            await super().startup(sockets)
            names = ", ".join(agent.name for agent in agents) or "the journal"
            say(f"Serving {names} at {url}, with the API described at {url}/docs")

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            say(f"Stopping. Runs have {drain:g} seconds to end; the next start resumes the rest.")
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            await app.state.service.close(drain)
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        log_level=logging.WARNING,
        access_log=False,  # it would hold the sign-in link
        ws="none",
        backlog=max(2048, max_runs),
        limit_concurrency=max(1000, 4 * max_runs),
        timeout_graceful_shutdown=3,
    )
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again once it has drained
    with listener:
        Server(config).run([listener])


async def _welcome(journal: Journal, url: str) -> None:
    """After the first start, a link goes only to a terminal, and so into no log."""
    keys = Keys(journal)
    if is_first := not await keys.all():
        write(f"The operator's key, which is shown only now: {await keys.create(None, RIGHTS)}")
    if (is_first or sys.stdout.isatty()) and (token := await keys.operator_link()):
        write(f"Sign in within an hour: {url}/signin?token={token}")
    more = typed("journeyman", "keys", "create", *options.journal_flag(journal), "TENANT")
    say(f"For more keys: {more}", dim=True)


def allow_many_sockets() -> None:
    """A run takes two, and the usual soft limit is 1,024 or 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for most in (10_240, 65_536, hard):  # macOS grants less than its hard limit says
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


@click.command()
@_served_options
@click.option("--temporal", metavar="ADDRESS", required=True, help="Such as localhost:7233.")
@click.option("--max-runs", default=200, type=click.IntRange(1), show_default=True)
def worker(temporal: str, max_runs: int, drain: float, **choice: Any) -> None:
    """Drive runs that servers hand to Temporal. Give it the same agents and journal as them."""
    from journeyman.cluster import work

    agents, journal = _load_served(**choice)
    if not agents:
        raise UsageError("A worker needs the servers' agents: pass --agent or --model.")
    names = ", ".join(agent.name for agent in agents)
    ready = partial(say, f"Driving {names} for Temporal at {temporal}")
    with asyncio.Runner() as runner, suppress(asyncio.CancelledError):
        loop = runner.get_loop()
        task = loop.create_task(
            work(agents, journal, temporal, max_runs=max_runs, drain=drain, ready=ready)
        )
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        runner.run(asyncio.wait_for(task, None))
