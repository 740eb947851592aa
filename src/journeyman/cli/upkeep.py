"""Looking after the journal."""

import json
import typing
from datetime import timedelta
from typing import BinaryIO

import click

from journeyman.cli.options import on_journal
from journeyman.cli.terminal import say, write
from journeyman.journal import Budget, Journal
from journeyman.store import Period


@click.group()
def journal() -> None:
    """Export, import, fork, delete or prune runs, and set budgets."""


@journal.command()
@click.argument("run_id")
@on_journal()
async def export(journal: Journal, run_id: str) -> None:
    """Print a run, with the conversation before it, as JSON Lines."""
    for line in (await journal.export(run_id)).splitlines():
        write(json.dumps(json.loads(line)))  # in ASCII, which no terminal acts on


@journal.command("import")
@click.argument("file", type=click.File("rb"))
@on_journal(creates=True)
async def load(journal: Journal, file: BinaryIO) -> None:
    """Add an exported run, and print its id."""
    write(await journal.load(file.read()))


@journal.command()
@click.argument("run_id")
@click.option("--at", type=int, help="The last event to keep, as `show` numbers them.")
@on_journal()
async def fork(journal: Journal, run_id: str, at: int | None) -> None:
    """Copy a run into a new conversation, and print the id to resume."""
    write(await journal.fork(run_id, at))


@journal.command()
@click.argument("run_id", required=False)
@click.option("--conversation", "-c", help="Erase this conversation, with all its runs.")
@on_journal()
async def delete(journal: Journal, run_id: str | None, conversation: str | None) -> None:
    """Erase a run or a conversation from the file."""
    if bool(run_id) == bool(conversation):
        raise click.UsageError("Give either a run's id or --conversation.")
    await journal.delete(run_id, conversation=conversation)
    say("Erased.")


@journal.command()
@click.option("--days", type=click.FloatRange(0, 100_000), required=True)
@on_journal()
async def prune(journal: Journal, days: float) -> None:
    """Erase conversations that have been idle so many days, unless a run in them is unfinished."""
    say(f"Conversations erased: {await journal.prune(timedelta(days=days))}.")


@journal.command()
@click.argument("user")
@click.argument("usd", type=float, required=False)
@click.option("--per", type=click.Choice(typing.get_args(Period)), default="month")
@on_journal(creates=lambda given: given["usd"] is not None)
async def budget(journal: Journal, user: str, usd: float | None, per: Period) -> None:
    """Show what USER has spent, after setting the budget to USD if that is given."""
    if usd is not None:
        await journal.set_budget(user, usd, per)
    write(budget_line(await journal.budget(user)))


def budget_line(found: Budget | None) -> str:
    return f"${found.spent:.4f} spent of ${found.usd:g} ({found.period})" if found else "No budget."
