"""Looking at the journal."""

import asyncio
import typing
from datetime import datetime
from typing import Any

import click
import msgspec

from journeyman import archive
from journeyman import events as e
from journeyman.cli.answers import describe_pending
from journeyman.cli.debugging import describe_request, requests
from journeyman.cli.options import journal_option, json_option, open_journal
from journeyman.cli.terminal import one_line, say, write, write_json
from journeyman.journal import Journal
from journeyman.messages import Json
from journeyman.run import Run, cost_of
from journeyman.store import RunInfo


def summary(run: Run[Any]) -> Json:
    """What --json prints about a run."""
    calls = [
        {"tool": started.name, "arguments": started.arguments, "result": None}
        | ({"result": done.result.text, "error": done.result.error} if done else {})
        for started, done in _calls(run)
    ]
    return {
        "id": run.id,
        "conversation": run.conversation,
        "status": run.status,
        "output": run.output if run.status == "finished" else None,
        "error": run.error,
        "pending": [msgspec.structs.asdict(pending) for pending in run.pending],
        "calls": calls,
        "usage": msgspec.structs.asdict(run.usage),
    }


def _calls(run: Run[Any]) -> list[tuple[e.ToolStarted, e.ToolFinished | None]]:
    started = {(x.scope, x.call_id): x for x in run.events if isinstance(x, e.ToolStarted)}
    done = {(x.scope, x.result.call_id): x for x in run.events if isinstance(x, e.ToolFinished)}
    return [(event, done.get(key)) for key, event in started.items()]


@click.command()
@click.argument("text", nargs=-1)
@click.option("--status", type=click.Choice(typing.get_args(e.Status)))
@click.option("--conversation", "-c")
@click.option("--user")
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True)
@journal_option
@json_option
def runs(text: tuple[str, ...], journal: str | None, as_json: bool, **filters: Any) -> None:
    """List runs, newest first. With TEXT, only those in which it was said."""
    book = open_journal(journal)
    found = asyncio.run(book.runs(text=" ".join(text) or None, **filters))
    if as_json:
        write_json([_listed(info) for info in found])
    elif not found:
        say("No runs.")
    else:
        for info, task in zip(found, asyncio.run(_tasks(book, found)), strict=True):
            when = f"{datetime.fromtimestamp(info.started):%Y-%m-%d %H:%M}"
            write(f"{info.id}  {when}  {info.status:<11}  {one_line(info.name, 20)}  {task}")


def _listed(info: RunInfo) -> Json:
    fields = msgspec.structs.asdict(info) | {"conversation": info.conversation}
    del fields["log"]
    return fields


async def _tasks(journal: Journal, infos: list[RunInfo]) -> list[str]:
    tasks = []
    for info in infos:
        match (await journal.get(info.id)).events:
            case [e.RunStarted(arguments=None), e.Prompted(messages=messages), *_]:
                tasks.append(one_line(messages[-1].text, 50))
            case [first, *_]:
                tasks.append(one_line(getattr(first, "arguments", ""), 50))
    return tasks


@click.command()
@click.argument("run_id", required=False)
@click.option("--full", is_flag=True, help="Do not shorten long text.")
@click.option("--prompts", is_flag=True, help="Show the whole request of each step.")
@journal_option
@json_option
def show(run_id: str | None, full: bool, prompts: bool, journal: str | None, as_json: bool) -> None:
    """Show each step of a run, by default the latest, with its time, tokens and cost."""
    book = open_journal(journal)
    if not run_id and not (run_id := next((x.id for x in asyncio.run(book.runs(limit=1))), None)):
        say("No runs.")
        return
    if prompts:
        made = requests(archive.load(asyncio.run(book.export(run_id))), run_id)
        if as_json:
            write_json(list(made))
        for number, request in enumerate(() if as_json else made, 1):
            write(f"=== Request {number} ===\n{describe_request(request)}\n")
        return
    run = asyncio.run(book.get(run_id))
    if as_json:
        write_json({**summary(run), "cost": run.cost, "events": run.events})
        return
    began = run.events[0].time
    write(f"Run {run.id} of {run.name}, {datetime.fromtimestamp(began):%Y-%m-%d %H:%M:%S}")
    for number, event in enumerate(run.events):
        if described := _describe(event):
            label, text, facts = described
            depth = "  " * len(event.scope.split("/")) if event.scope else ""
            line = f"{depth}{label} {one_line(text, None if full else 100)}".rstrip()
            write(f"{number:>4} {event.time - began:>8.2f}s  {line}{facts and f'  ({facts})'}")
    usage = run.usage
    write(
        f"{run.status.capitalize()}: {usage.requests} requests, {usage.input_tokens:,} tokens in, "
        f"{usage.output_tokens:,} out, {dollars(run.cost)}"
    )
    for pending in run.pending:
        write(describe_pending(pending))


def dollars(usd: float | None) -> str:
    return "price unknown" if usd is None else f"${usd:.4f}"


def _describe(event: e.Recorded) -> tuple[str, Any, str] | None:
    """A label, the text that may be shortened, and measurements."""
    match event:
        case e.Prompted():
            return "prompt:", event.messages[-1].text, ""
        case e.ModelReplied(message=message, usage=usage):
            said = message.text or f"calls {', '.join(call.name for call in message.calls)}"
            tokens = f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"
            facts = f"{event.seconds:.2f}s, {tokens}, {dollars(cost_of(event))}"
            return f"{event.model}:", said, facts
        case e.ToolStarted():
            return f"→ {event.name}", event.arguments, ""
        case e.ToolFinished(result=result):
            arrow = "✗" if result.error else "←"
            return f"{arrow} {result.name}:", result.text, f"{event.seconds:.2f}s"
        case e.StepStarted():
            return "→", event.call_id, ""
        case e.StepFinished():
            label = f"{'✗' if event.error else '←'} {event.call_id}:"
            return label, event.error or event.result, f"{event.seconds:.2f}s"
        case e.Asked(pending=pending):
            return f"waits ({pending.kind}):", pending.reason, ""
        case e.Answered():
            return f"{event.decision}, by {one_line(event.by)}", event.value or "", ""
        case e.ScratchpadSaved() if event.name.startswith("~"):
            return None
        case e.RunStarted(arguments=None) | e.Briefed() | e.Listed() | e.Charged() | e.RunPaused():
            return None
    fields = msgspec.structs.asdict(event)
    said = " ".join(one_line(v, None) for k, v in fields.items() if v and k not in _STAMPS)
    return type(event).__name__, said, ""


_STAMPS = ("run", "scope", "time", "metadata")
