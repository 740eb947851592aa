"""The server's keys, and the limits of its tenants."""

import typing

import click
from msgspec.structs import replace

from journeyman.cli.options import json_option, on_journal
from journeyman.cli.terminal import say, when, write, write_json
from journeyman.cli.upkeep import budget_line
from journeyman.errors import UsageError
from journeyman.journal import Journal
from journeyman.server.keys import RIGHTS, Keys, Right, prefix_of
from journeyman.store import Period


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
@on_journal(creates=True)
async def create(
    journal: Journal, tenant: str | None, operator: bool, can: tuple[Right, ...], link: str | None
) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    if operator == (tenant is not None):
        raise UsageError("Name a tenant, or pass --operator.")
    write(secret := await Keys(journal).create(tenant, can or (RIGHTS if operator else ["chat"])))
    if link:
        write(f"{link.rstrip('/')}/signin?token={await Keys(journal).link(secret)}")
    where = journal.path or "that database"
    say(f"It opens only servers whose journal is {where}. For another, pass --journal.", dim=True)


@keys.command("list")
@json_option
@on_journal()
async def list_keys(journal: Journal, as_json: bool) -> None:
    """Show each key's id, age, rights and tenant."""
    found = await Keys(journal).all()
    if as_json:
        write_json(found)
    for key in () if as_json else found:
        rights = "revoked" if key.revoked else ",".join(key.rights)
        write(f"{key.id}  {when(key.created)}  {rights:18}  {key.tenant or '(operator)'}")


@keys.command()
@click.argument("id")
@on_journal()
async def revoke(journal: Journal, id: str) -> None:
    """End a key, given its id or the key itself, and its sessions in the console."""
    await Keys(journal).revoke(id)


@keys.command()
@click.argument("tenant")
@click.option("--rate", type=click.IntRange(0), help="Requests a minute.")
@click.option("--concurrency", type=click.IntRange(0), help="Active runs at a time.")
@click.option("--budget", type=float, metavar="USD", help="For all of its users together.")
@click.option("--per", type=click.Choice(typing.get_args(Period)), help="By default month.")
@click.option("--no-budget", is_flag=True, help="Remove the budget.")
@on_journal()
async def limit(
    journal: Journal,
    tenant: str,
    budget: float | None,
    per: Period | None,
    no_budget: bool,
    **counts: int | None,
) -> None:
    """Show a tenant's limits, after changing those that are given."""
    if (per and budget is None) or (no_budget and budget is not None):
        raise UsageError("--per needs --budget, and --no-budget takes neither.")
    kept, given = Keys(journal), {name: n for name, n in counts.items() if n is not None}
    allowed = replace(await kept.allowance(tenant), **given)
    if all(key.tenant != tenant for key in await kept.all()):
        raise UsageError(f"{tenant} has no key. Check the name, or create one first.")
    if no_budget or budget is not None:
        await journal.set_budget(prefix_of(tenant), budget, per or "month")
    await kept.allow(tenant, allowed)
    write(f"{allowed.rate:,} requests a minute, {allowed.concurrency:,} active runs")
    write(budget_line(await journal.budget(prefix_of(tenant))))
