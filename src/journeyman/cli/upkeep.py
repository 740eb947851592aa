"""Looking after the journal."""

import asyncio
import json
import typing
from datetime import timedelta
from typing import BinaryIO

import click

from journeyman.cli.options import journal_option, open_journal
from journeyman.cli.terminal import say, write
from journeyman.store import Period


@click.group()
def journal() -> None:
    """Export, import, fork, delete or prune runs, and set budgets."""


@journal.command()
@click.argument("run_id")
@journal_option
def export(run_id: str, journal: str | None) -> None:
    """Print a run, with the conversation before it, as JSON Lines."""
    for line in asyncio.run(open_journal(journal).export(run_id)).splitlines():
        click.echo(json.dumps(json.loads(line)))  # in ASCII, which no terminal acts on


@journal.command("import")
@click.argument("file", type=click.File("rb"))
@journal_option
def load(file: BinaryIO, journal: str | None) -> None:
    """Add an exported run, and print its id."""
    write(asyncio.run(open_journal(journal, must_exist=False).load(file.read())))


@journal.command()
@click.argument("run_id")
@click.option("--at", type=int, help="The last event to keep, as `show` numbers them.")
@journal_option
def fork(run_id: str, at: int | None, journal: str | None) -> None:
    """Copy a run into a new conversation, and print the id to resume."""
    write(asyncio.run(open_journal(journal).fork(run_id, at)))


@journal.command()
@click.argument("run_id", required=False)
@click.option("--conversation", "-c", help="Erase this conversation, with all its runs.")
@journal_option
def delete(run_id: str | None, conversation: str | None, journal: str | None) -> None:
    """Erase a run or a conversation from the file."""
    if bool(run_id) == bool(conversation):
        raise click.UsageError("Give either a run's id or --conversation.")
    asyncio.run(open_journal(journal).delete(run_id, conversation=conversation))
    say("Erased.")


@journal.command()
@click.option("--days", type=click.FloatRange(0, 100_000), required=True)
@journal_option
def prune(days: float, journal: str | None) -> None:
    """Erase conversations that have been idle so many days, unless a run in them is unfinished."""
    count = asyncio.run(open_journal(journal).prune(timedelta(days=days)))
    say(f"Conversations erased: {count}.")


@journal.command()
@click.argument("user")
@click.argument("usd", type=float, required=False)
@click.option("--per", type=click.Choice(typing.get_args(Period)), default="month")
@journal_option
def budget(user: str, usd: float | None, per: Period, journal: str | None) -> None:
    """Show what USER has spent, after setting the budget to USD if that is given."""
    book = open_journal(journal, must_exist=usd is None)
    if usd is not None:
        asyncio.run(book.set_budget(user, usd, per))
    found = asyncio.run(book.budget(user))
    write(f"${found.spent:.4f} of ${found.usd:g} ({found.period})" if found else "No budget.")
