"""The server, and its keys."""

import asyncio
import gc
import logging
import shlex
import signal
import socket
import sys
import typing
from contextlib import suppress
from datetime import datetime
from typing import Any

import click
from msgspec.structs import replace

from journeyman.cli import debugging
from journeyman.cli.options import journal_option, json_option, load_agent, open_journal
from journeyman.cli.terminal import say, write, write_json
from journeyman.errors import UsageError, needs_extra
from journeyman.journal import Journal
from journeyman.server.catalog import Served, prefix_of
from journeyman.server.keys import RIGHTS, Keys, Right
from journeyman.server.service import DRAIN_SECONDS, MAX_RUNS
from journeyman.store import Period

drain_option = click.option(
    "--drain",
    default=DRAIN_SECONDS,
    type=click.FloatRange(0),
    show_default=True,
    help="Seconds that runs get to end after SIGTERM.",
)


def served_options(command: Any) -> Any:
    for option in (
        *debugging.OPTIONS,
        journal_option,
        click.option("--base-url", metavar="URL", help="The endpoint that serves the model."),
        click.option("--model", "-m", help="In place of each agent's own."),
        click.option(
            "--agent",
            "specs",
            metavar="FILE",
            multiple=True,
            help="An agent file, or MODULE:NAME in Python. Repeat it for more.",
        ),
    ):
        command = option(command)
    return command


def load_served(
    specs: tuple[str, ...], journal: str | None, model: str | None, base_url: str | None
) -> tuple[list[Served], Journal]:
    """The agents and their one journal. A model with no agent gets the command's own."""
    named = specs or [None] * bool(model or base_url)
    agents = [load_agent(journal, spec, model, base_url) for spec in named]
    if not journal and len({agent.journal.path for agent in agents}) > 1:
        raise UsageError("These agents name different journals. Choose one with --journal.")
    return agents, agents[0].journal if agents else open_journal(journal, must_exist=False)


@click.command()
@served_options
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, type=click.IntRange(0, 65535), show_default=True)
@click.option("--max-runs", default=MAX_RUNS, type=click.IntRange(1), show_default=True)
@drain_option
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
    agents, journal = load_served(**choice)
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
    where = shlex.quote(str(journal.path or "URL"))
    say(f"For more keys: journeyman keys create --journal {where} TENANT", dim=True)


def allow_many_sockets() -> None:
    """A run takes two, and the usual soft limit is 1,024 or 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            most = 65_536 if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


@click.group()
def keys() -> None:
    """Create, list and revoke the server's keys, and limit its tenants."""


@keys.command()
@click.argument("tenant", required=False)
@click.option("--operator", is_flag=True, help="In place of TENANT: a key that sees all runs.")
@click.option(
    "--can",
    type=click.Choice(RIGHTS),
    multiple=True,
    help="Repeat it for more. By default chat, or all for an operator.",
)
@click.option("--link", metavar="URL", help="Also print a link that signs in to this server.")
@journal_option
def create(
    tenant: str | None,
    operator: bool,
    can: tuple[Right, ...],
    link: str | None,
    journal: str | None,
) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    if operator == (tenant is not None):
        raise UsageError("Name a tenant, or pass --operator.")
    kept = Keys(open_journal(journal, must_exist=False))
    write(secret := asyncio.run(kept.create(tenant, can or (RIGHTS if operator else ["chat"]))))
    if link:
        write(f"{link.rstrip('/')}/signin?token={asyncio.run(kept.link(secret))}")


@keys.command("list")
@json_option
@journal_option
def list_keys(as_json: bool, journal: str | None) -> None:
    """Show each key's id, age, rights and tenant."""
    found = asyncio.run(Keys(open_journal(journal)).all())
    if as_json:
        write_json(found)
        return
    for key in found:
        rights = "revoked" if key.revoked else ",".join(key.rights)
        created = datetime.fromtimestamp(key.created)
        write(f"{key.id}  {created:%Y-%m-%d %H:%M}  {rights:18}  {key.tenant or '(operator)'}")


@keys.command()
@click.argument("id")
@journal_option
def revoke(id: str, journal: str | None) -> None:
    """End a key, given its id or the key itself, and its sessions in the console."""
    asyncio.run(Keys(open_journal(journal)).revoke(id))


@keys.command()
@click.argument("tenant")
@click.option("--rate", type=click.IntRange(0), help="Requests a minute.")
@click.option("--concurrency", type=click.IntRange(0), help="Active runs at a time.")
@click.option("--budget", type=float, metavar="USD", help="For all of its users together.")
@click.option("--per", type=click.Choice(typing.get_args(Period)), help="By default month.")
@click.option("--no-budget", is_flag=True, help="Remove the budget.")
@journal_option
def limit(
    tenant: str,
    budget: float | None,
    per: Period | None,
    no_budget: bool,
    journal: str | None,
    **counts: int | None,
) -> None:
    """Show a tenant's limits, after changing those that are given."""
    if (per and budget is None) or (no_budget and budget is not None):
        raise UsageError("--per needs --budget, and --no-budget takes neither.")

    async def change(opened: Journal) -> None:
        given = {name: count for name, count in counts.items() if count is not None}
        allowed = replace(await Keys(opened).allowance(tenant), **given)
        if all(key.tenant != tenant for key in await Keys(opened).all()):
            raise UsageError(f"{tenant} has no key. Check the name, or create one first.")
        if no_budget or budget is not None:
            await opened.set_budget(prefix_of(tenant), budget, per or "month")
        await Keys(opened).allow(tenant, allowed)
        write(f"{allowed.rate:,} requests a minute, {allowed.concurrency:,} active runs")
        if money := await opened.budget(prefix_of(tenant)):
            write(f"${money.spent:.4f} spent of ${money.usd:g} ({money.period})")

    asyncio.run(change(open_journal(journal)))
