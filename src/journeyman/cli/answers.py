"""Answering what a run waits for."""

import json
import sys
from typing import Any, Literal

import click

from journeyman.cli.options import on_journal, together
from journeyman.cli.terminal import has_person, say
from journeyman.display import exact
from journeyman.errors import UsageError
from journeyman.events import Pending
from journeyman.journal import Journal

Decision = Literal["approve", "deny", "resolve"]
_deciding = together(click.option("--by", help="Who decides. By default you."), on_journal())


def describe_pending(pending: Pending) -> str:
    """The arguments are never cut short, since a person approves exactly these."""
    lines = [f"[{pending.id}] {pending.reason}"]
    if pending.kind in ("approval", "unknown_outcome"):
        lines.append(f"  {pending.tool} {exact(pending.arguments)}")
    return "\n".join(lines)


def ask_at_terminal(pending: Pending) -> tuple[Decision, Any] | None:
    """The answer of the person at the terminal, if there is one who gives one."""
    if not has_person() or (pending.kind == "budget" and "user" in pending.arguments):
        return None

    def prompt(question: str, **more: Any) -> Any:
        return click.prompt(question, err=True, show_default=False, **{"default": "", **more})

    _drop_typed_ahead()
    say(describe_pending(pending), color="yellow")
    if pending.kind == "question":
        return ("resolve", text) if (text := prompt("Your answer (Enter: later)")) else None
    question, words = {
        "approval": ("Run it? [y]es, [n]o, [e]dit", "yes no edit"),
        "unknown_outcome": ("[s]upply its result, [r]un it again, [g]ive up", "supply run give"),
        "budget": ("Allow as much again? [y]es, [n]o", "yes no"),
    }[pending.kind]
    known = ["", *words.split(), *(word[0] for word in words.split())]
    while (key := prompt(f"{question}, Enter: later").strip().lower()) not in known:
        pass
    key = key[:1]
    if key == "e":
        return "approve", prompt(
            "Arguments to change, as JSON", value_proc=_arguments, default=None
        )
    if key == "s":
        return "resolve", _result(prompt("Result", default=None))
    if key in ("n", "g"):
        return "deny", prompt("Reason (optional)") or None
    return ("approve", None) if key else None


def _drop_typed_ahead() -> None:
    """It was not meant as an answer."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _arguments(text: str) -> dict[str, Any]:
    if not isinstance(value := _result(text), dict):
        raise click.BadParameter('Give a JSON object, such as {"amount": 20}.')
    return value


def _result(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


async def _answer(
    journal: Journal, id: str, decision: Decision, value: Any, by: str | None
) -> None:
    if await journal.find(id):
        waiting = [one.id for one in (await journal.get(id)).pending]
        raise UsageError(f"That is a run. It waits for: {', '.join(waiting) or 'nothing'}.")
    await journal.answer(id, decision, value, by)
    say(f"Recorded. Resume run {id.rpartition('.')[0]} to go on.")


@click.command()
@click.argument("pending_id")
@click.option("--arguments", metavar="JSON", type=_arguments, help="Arguments to change first.")
@_deciding
async def approve(journal: Journal, pending_id: str, arguments: Any, by: str | None) -> None:
    """Let a waiting call run once. For an unknown outcome, this runs it again."""
    await _answer(journal, pending_id, "approve", arguments, by)


@click.command()
@click.argument("pending_id")
@click.argument("reason", nargs=-1)
@_deciding
async def deny(journal: Journal, pending_id: str, reason: tuple[str, ...], by: str | None) -> None:
    """Refuse a waiting call, or give up on an unknown outcome. The model hears the REASON."""
    await _answer(journal, pending_id, "deny", " ".join(reason) or None, by)


@click.command()
@click.argument("pending_id")
@click.argument("result")
@_deciding
async def resolve(journal: Journal, pending_id: str, result: str, by: str | None) -> None:
    """Answer a question, or supply the RESULT, as text or JSON, of an unknown outcome."""
    await _answer(journal, pending_id, "resolve", _result(result), by)


@click.command()
@click.argument("run_id")
@click.argument("reason", nargs=-1)
@_deciding
async def cancel(journal: Journal, run_id: str, reason: tuple[str, ...], by: str | None) -> None:
    """End a run for good."""
    await journal.cancel(run_id, " ".join(reason), by=by)
    say(f"Run {run_id} is cancelled.")
