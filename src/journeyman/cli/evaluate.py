"""`eval` and `fixture`: runs as tests."""

import asyncio
import copy
import dataclasses
import itertools
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from journeyman import steps
from journeyman.agent import Agent
from journeyman.cli import options
from journeyman.cli.options import OUTPUT
from journeyman.cli.terminal import say, write
from journeyman.display import one_line, safe
from journeyman.errors import NotFound, UsageError
from journeyman.evals import Result, evaluate, load_cases
from journeyman.evals.report import format_of
from journeyman.home import home
from journeyman.journal import new_id
from journeyman.userfiles import read_text


@click.command()
@click.argument("cases", type=click.Path(path_type=Path))
@click.option("--agent", multiple=True, metavar="FILE", help="An agent file, or MODULE:NAME.")
@click.option("--model", "-m", multiple=True, help="In place of the agent's model.")
@click.option("--instructions", multiple=True, metavar="FILE", help="In place of the agent's.")
@options.endpoint_options
@options.folder_options
@click.option("--judge", metavar="MODEL", help="For rubrics. By default the first agent's model.")
@click.option("--repeat", type=click.IntRange(1, 1000), default=1, help="Attempts at each case.")
@click.option("--concurrency", "-j", type=click.IntRange(1), default=8, show_default=True)
@click.option("--allow", multiple=True, metavar="TOOL", help="Really execute this tool's writes.")
@click.option("--allow-writes", is_flag=True, help="Really execute all writes.")
@click.option("--baseline", metavar="FILE", help="A saved .json report. Only regressions fail.")
@click.option("--output", "-o", multiple=True, type=OUTPUT, help="Save as .json, .xml or .html.")
@click.option("--resume", is_flag=True, help="Go on with this command's unfinished evaluation.")
@options.json_option
def eval(
    cases: Path,
    output: tuple[Path, ...],
    resume: bool,
    as_json: bool,
    allow: tuple[str, ...],
    allow_writes: bool,
    **given: Any,
) -> None:
    """Run an agent on CASES, a YAML, JSON, JSON Lines or CSV file, and check the results.

    Give --agent, --model or --instructions more than once to compare them. Only tools that are
    declared as reads are executed. The exit status is 1 if a case fails.
    """
    inputs = {Path(name).resolve() for name in (cases, *given["agent"])}
    for path in output:
        format_of(path)
        if path.resolve() in inputs:
            raise UsageError(f"The report would replace {path}. Give it another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
    listed = load_cases(cases)
    names = "agent", "model", "instructions", "base_url", "docs", "files"
    choice = {name: given.pop(name) for name in names}
    agents = _contenders(**choice)
    folder, key = home() / "evaluations", steps.digest([str(cases.resolve()), choice])
    earlier = max(folder.glob(f"{key}-*.db"), key=lambda one: one.stat().st_mtime, default=None)
    if resume and not earlier:
        raise NotFound("This command has no unfinished evaluation. Run it without --resume.")
    checkpoint = earlier if resume and earlier else folder / f"{key}-{new_id()}.db"
    allowed = allow_writes or allow
    try:
        report = asyncio.run(
            evaluate(
                agents, listed, allow_writes=allowed, checkpoint=checkpoint, progress=_show, **given
            )
        )
    except KeyboardInterrupt:
        say("\nInterrupted. To go on, add --resume to the same command.")
        raise
    write(report.json() if as_json else str(report))
    for path in output:
        report.save(path)
    if report.outages:
        say("A model could not be asked. To try only those cases again, add --resume.", "yellow")
    else:
        for path in folder.glob(f"{checkpoint.name}*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    sys.exit(0 if report.passed else 1)


def _contenders(
    agent: tuple[str, ...], model: tuple[str, ...], instructions: tuple[str, ...], **rest: Any
) -> dict[str, Any]:
    """An agent for each combination, named by what sets it apart."""
    found, axes = {}, (agent, model, instructions)
    for spec, name, file in itertools.product(*(axis or [None] for axis in axes)):
        one = copy.copy(options.load_agent(None, spec, name, **rest))
        if file and not isinstance(one, Agent):
            raise UsageError("A workflow takes no --instructions.")
        if file and isinstance(one, Agent):
            one.brief = dataclasses.replace(one.brief, instructions=read_text(file).strip())
        parts = [part for part, axis in zip((spec, name, file), axes, strict=True) if axis[1:]]
        found[", ".join(map(str, parts)) or one.name] = one
    return found


def _show(done: int, total: int, result: Result) -> None:
    """A terminal gets a live count, and a log gets at most twenty lines."""
    line = f"{done:,} of {total:,}  {'✓' if result.passed else '✗'} {one_line(result.case, 50)}"
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{safe(line) if done < total else ''}", err=True, nl=False)
    elif done * 20 // total > (done - 1) * 20 // total:
        say(line)
