"""Looking at the runs in the journal, and saving one as a test."""

import typing
from pathlib import Path
from typing import Any

import click

from journeyman import events as e
from journeyman import timeline
from journeyman.cli.answers import describe_pending
from journeyman.cli.debugging import describe_request, requests
from journeyman.cli.options import OUTPUT, json_option, on_journal
from journeyman.cli.terminal import say, when, write, write_json
from journeyman.display import dollars, one_line, safe
from journeyman.errors import NotFound, UsageError
from journeyman.journal import Journal
from journeyman.messages import Json, Usage
from journeyman.run import Run, cost_of

_MARKS = {"call": "→", "step": "→", "result": "←", "error": "✗"}
_DECIDED = {"approve": "approved", "deny": "denied", "resolve": "resolved"}


def summary(run: Run[Any]) -> Json:
    """What --json prints about a run."""
    calls: dict[tuple[str, str], Json] = {}
    for event in run.events:
        if isinstance(event, e.ToolStarted):
            call = {"tool": event.name, "arguments": event.arguments, "result": None}
            calls[event.scope, event.call_id] = call
        elif isinstance(event, e.ToolFinished):
            call = calls.get((event.scope, event.result.call_id), {})
            call |= {"result": event.result.text, "error": event.result.error}
    return {**timeline.summary(run), "calls": list(calls.values())}


def spent(usage: Usage, usd: float | None) -> str:
    cost = dollars(usd, "price unknown")
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out · {cost}"


async def latest(journal: Journal, conversation: str | None = None) -> str:
    for info in await journal.runs(conversation=conversation, limit=1):
        return info.id
    raise NotFound("Nothing has been said yet." if conversation else "The journal has no runs.")


@click.command()
@click.argument("text", nargs=-1)
@click.option("--status", type=click.Choice(typing.get_args(e.Status)))
@click.option("--conversation", "-c")
@click.option("--user")
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True)
@json_option
@on_journal()
async def runs(journal: Journal, text: tuple[str, ...], as_json: bool, **filters: Any) -> None:
    """List runs, newest first. With TEXT, only those in which it was said."""
    found = await journal.runs(text=" ".join(text) or None, **filters)
    if as_json:
        names = "id", "name", "status", "conversation", "user", "started", "updated"
        return write_json([{name: getattr(info, name) for name in names} for info in found])
    logs = timeline.logs_of(journal, found)
    tasks = {info.id: timeline.task_of(log.events) async for info, log in logs}
    for info in found:
        name, task = one_line(info.name, 20), one_line(tasks.get(info.id, ""), 50)
        write(f"{info.id}  {when(info.started)}  {info.status:<11}  {name}  {task}")
    return None if found else say("No runs.")


@click.command()
@click.argument("run_id", required=False)
@click.option("--full", is_flag=True, help="Do not shorten long text.")
@click.option("--prompts", is_flag=True, help="Show the whole request of each step.")
@json_option
@on_journal()
async def show(journal: Journal, run_id: str, full: bool, prompts: bool, as_json: bool) -> None:
    """Show each step of a run, by default the latest, with its time, tokens and cost."""
    run_id = run_id or await latest(journal)
    if prompts:
        made = requests((await journal.history(run_id))[1], run_id)
        if as_json:
            write_json(list(made))
        for number, request in enumerate(() if as_json else made, 1):
            write(f"=== Request {number} ===\n{describe_request(request)}\n")
        return
    run = await journal.get(run_id)
    if as_json:
        write_json({**summary(run), "cost": run.cost, "events": run.events})
        return
    began = run.events[0].time
    write(f"Run {run.id} of {run.name}, {when(began)}")
    for number, event in enumerate(run.events):
        if line := _line(event, None if full else 100):
            indent = "  " * len(event.scope.split("/")) if event.scope else ""
            write(f"{number:>4} {event.time - began:>8.2f}s  {indent}{line}")
    write(f"{run.status.capitalize()}: {run.usage.requests} requests, {spent(run.usage, run.cost)}")
    for pending in run.pending:
        write(describe_pending(pending))


def _line(event: e.Recorded, most: int | None) -> str | None:
    if isinstance(event, e.RunFinished):
        return f"finished: {one_line(event.output, most)}"
    if not (told := timeline.told(event)):
        return "resumed" if isinstance(event, e.RunResumed) else None
    kind, name, value = told
    label = f"{_MARKS.get(kind, kind)} {name}"
    facts = f"{event.seconds:.2f}s" if hasattr(event, "seconds") else ""
    if isinstance(event, e.ModelReplied):
        value = value or f"calls {', '.join(call.name for call in event.message.calls)}"
        label, facts = event.model, f"{facts}, {spent(event.usage, cost_of(event))}"
    elif isinstance(event, e.Answered):
        label = f"{_DECIDED[kind]} by {event.by}"
    text = "" if value is None else one_line(value, most)
    return f"{one_line(label)}{text and f': {text}'}{facts and f'  ({facts})'}"


@click.command()
@click.argument("run_id", required=False)
@click.option("--output", "-o", type=OUTPUT, help="By default it is printed.")
@on_journal()
async def fixture(journal: Journal, run_id: str | None, output: Path | None) -> None:
    """Save a run, by default the latest, as a fixture that a test can replay."""
    from journeyman.replay import export_fixture

    text = await export_fixture(journal, run_id or await latest(journal))
    _save(safe(text).encode(), output)  # YAML reads those escapes


def _save(fixture: bytes, output: Path | None) -> None:
    if not output:
        click.echo(fixture, nl=False)
        return
    if output.exists() and b"journeyman_fixture" not in output.read_bytes()[:1000]:
        raise UsageError(f"{output} is no fixture, and would be lost. Give another name.")
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(fixture)
    say(f"Saved. In a test: journeyman.replay.replay_sync(agent, {str(output)!r})")
