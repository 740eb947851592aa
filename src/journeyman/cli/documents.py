"""`index`, and the parts of `ask --docs`."""

import asyncio
import dataclasses
import sys
import time
from pathlib import Path

import click

from journeyman.agent import Agent
from journeyman.agent_file import index_of
from journeyman.cli import options
from journeyman.cli.terminal import say, write, write_json
from journeyman.errors import UsageError
from journeyman.knowledge import Answer, Knowledge, Report
from journeyman.model import Model


@click.command()
@click.argument("folder")
@click.option("--index", "file", metavar="PATH", help="By default a file under JOURNEYMAN_HOME.")
@click.option("--forget", is_flag=True, help="Erase FOLDER from the index, not from the disk.")
@options.json_option
def index(folder: str, file: str | None, forget: bool, as_json: bool) -> None:
    """Index FOLDER, or catch up with its changes. JOURNEYMAN_EMBEDDER chooses the model."""
    knowledge = Knowledge(file or index_of(folder))
    if forget:
        count = asyncio.run(knowledge.remove(folder))
        write_json({"removed": count}) if as_json else write(f"Files: {count:,} removed.")
        return
    report, path = _update(knowledge, folder), knowledge.index.path
    if as_json:
        write_json({**dataclasses.asdict(report), "index": str(path)})
    else:
        write(f"{report}\nIndex: {path}")


def documents_agent(folder: str, model: Model) -> Agent[None, Answer]:
    """Bring the folder's index up to date, and give the agent that answers from it."""
    knowledge = Knowledge(index_of(folder), search_first=True)
    report = _update(knowledge, folder)
    if report.added or report.changed or report.removed:
        say(str(report), dim=True)
    return Agent(model, name="documents", tools=[knowledge], output=Answer)


def _update(knowledge: Knowledge, folder: str) -> Report:
    live, shown = sys.stderr.isatty(), time.monotonic()

    def progress(what: str, done: int, total: int) -> None:
        nonlocal shown
        if live or time.monotonic() > shown + 5:  # a log keeps every line
            shown = time.monotonic()
            line = f"{'Read' if what == 'files' else 'Embedded'} {done:,} of {total:,} {what}"
            click.echo(f"\r{line}\x1b[K" if live else line, err=True, nl=not live or done == total)

    try:
        report = asyncio.run(knowledge.add(folder, progress=progress))
    except KeyboardInterrupt:
        say("\nInterrupted. The same command goes on from here.")
        raise
    for name, reason in report.skipped.items():
        say(f"Skipped {name}: {reason}.", color="yellow")
    for name, gap in report.incomplete.items():
        say(f"Read only part of {name}: {gap}.", color="yellow")
    if kinds := sorted({Path(name).suffix.lower() or "no suffix" for name in report.ignored}):
        say(f"Ignored, since there is no reader for them: {', '.join(kinds[:20])}", dim=True)
    if not (report.added or report.changed or report.unchanged or report.removed):
        raise UsageError(f"{folder} has no document that can be read.")
    return report
