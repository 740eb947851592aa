"""`ask` and `resume`: drive a run, show what it does, and put its questions to the person."""

import asyncio
import select
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import click

from journeyman import events as e
from journeyman.agent import Agent
from journeyman.cli import options
from journeyman.cli.answers import ask_at_terminal, describe_pending
from journeyman.cli.debugging import step_option, stepping
from journeyman.cli.runs import summary
from journeyman.cli.terminal import say, typed, write, write_json
from journeyman.display import one_line
from journeyman.errors import JourneymanError, UsageError
from journeyman.journal import new_id
from journeyman.run import Run
from journeyman.runnable import Runnable
from journeyman.stream import Stream

MAX_INPUT = 10 << 20
PAUSED = 3
MARKS = {"waiting": "·", "running": "→", "done": "✓", "failed": "✗"}


@click.command()
@click.argument("question", nargs=-1)
@options.agent_options
@click.option("--conversation", "-c", help="Runs with the same name see each other's messages.")
@click.option("--user", help="Whose run it is.")
@options.json_option
@step_option
def ask(
    question: tuple[str, ...],
    conversation: str | None,
    user: str | None,
    journal: str | None,
    as_json: bool,
    step: bool,
    **choice: Any,
) -> None:
    """Answer QUESTION, to which piped input is added. Progress goes to stderr."""
    words = " ".join(word for word in question if word != "-")
    piped = _piped(wait=not words or "-" in question)
    if not (prompt := f"{words}\n\n{piped}".strip()):
        raise UsageError('The prompt is empty. Try: journeyman ask "What is 17% of 2,340?"')
    agent, run_id = options.load_agent(journal, **choice), new_id()
    kept = options.to_keep(choice)
    more: dict[str, Any] = {"conversation": conversation} if conversation else {}
    stream = agent.stream(prompt, run_id=run_id, user=user, metadata={"command": kept}, **more)
    _follow(agent, stream, run_id, as_json, step, choice["agent"])


@click.command()
@click.argument("run_id")
@options.agent_options
@options.json_option
@step_option
def resume(run_id: str, journal: str | None, as_json: bool, step: bool, **choice: Any) -> None:
    """Continue a run. One that began with --agent, or in a program, needs --agent here too."""
    with options.looking_in(opened := options.journal_of(journal, choice)):
        metadata = asyncio.run(opened.get(run_id)).metadata
    began = metadata["command"] if isinstance(metadata.get("command"), dict) else None
    if not choice["agent"] and (began is None or "agent" in began):
        spec = typed(began["agent"]) if began else "MODULE:NAME"
        raise UsageError(f"This run needs its own agent: pass --agent {spec}.")
    choice = options.as_before(choice, began)
    agent = options.load_agent(journal, **choice, for_chat="chat" in metadata)
    _follow(agent, agent.resume_stream(run_id), run_id, as_json, step, choice["agent"])


def _piped(wait: bool) -> str:
    if not sys.stdin or sys.stdin.isatty():
        return ""
    if not wait and sys.platform != "win32" and not select.select([sys.stdin], [], [], 2)[0]:
        say("Waiting for piped input. If there is none, run with </dev/null.", dim=True)
    data = sys.stdin.buffer.read(MAX_INPUT + 1)
    if len(data) > MAX_INPUT:
        raise UsageError(f"The piped input is larger than {MAX_INPUT >> 20} MB.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise UsageError("The piped input is not UTF-8 text.") from None


def attend(
    runner: asyncio.Runner,
    agent: Runnable[Any, Any],
    stream: Stream[Any],
    show: Callable[[Stream[Any]], Coroutine[Any, Any, Run[Any]]],
    step: bool,
) -> Run[Any]:
    """Show a run and put its questions to the person, until it ends or they leave one open."""
    context = stepping(step)
    while (run := runner.run(show(stream), context=context)).status == "paused":
        answered = False
        for pending in run.pending:
            if answer := ask_at_terminal(pending):
                runner.run(agent.journal.answer(pending.id, *answer))
                answered = True
        if not answered:
            break
        stream = agent.resume_stream(run.id)
    return run


def _follow(
    agent: Runnable[Any, Any],
    stream: Stream[Any],
    run_id: str,
    as_json: bool,
    step: bool,
    spec: str | None,
) -> None:
    where = options.journal_flag(agent.journal)
    again = typed("journeyman", "resume", run_id, *(["--agent", spec] if spec else []), *where)
    is_typed = not isinstance(agent, Agent) or bool(agent.brief.output.schema)
    try:
        with asyncio.Runner() as runner:
            show = partial(_show, as_json=as_json, is_typed=is_typed)
            run = attend(runner, agent, stream, show, step)
    except (KeyboardInterrupt, click.Abort):
        say(f"\nInterrupted. To go on: {again}")
        raise
    except JourneymanError as error:
        if as_json:
            known = summary(error.run) if error.run else {}
            write_json(
                {"status": "failed", **known, "error": str(error), "code": type(error).__name__}
            )
        raise
    if as_json:
        write_json(summary(run))
    if run.status == "paused":
        for pending in run.pending:
            say(describe_pending(pending), color="yellow")
            say(f"  {typed('journeyman', *_answering(pending), *where)}")
        say(f"Paused. Answer as above, or with `deny`. Then: {again}")
        sys.exit(PAUSED)


def _answering(pending: e.Pending) -> list[str]:
    if pending.kind in ("question", "unknown_outcome"):
        return ["resolve", pending.id, "RESULT"]
    if pending.kind == "budget" and "user" in pending.arguments:
        return ["journal", "budget", pending.arguments["user"], "USD"]
    return ["approve", pending.id]


async def _show(stream: Stream[Any], as_json: bool, is_typed: bool) -> Run[Any]:
    """A terminal gets text as it comes. A pipe gets only the answer, once that is known good."""
    live, written = sys.stdout.isatty() and not (as_json or is_typed), False

    def end_line() -> None:
        nonlocal written
        if written:
            write("")
        written = False

    try:
        async for event in stream:
            match event:
                case e.TextDelta(scope="") if live:
                    write(event.text, end="")
                    written = True
                case e.RunFinished(output=output) if not (as_json or written):
                    write_json(output) if (text := output_text(output)) is None else write(text)
                case _ if line := progress(event):
                    end_line()
                    say(line, dim=True)
    finally:
        end_line()
    return stream.run


def output_text(output: object) -> str | None:
    """The answer as words, unless it is data."""
    if hasattr(output, "citations") and type(output).__module__.startswith("journeyman."):
        return str(output)
    return output if isinstance(output, str) else None


def task_line(task: e.Task) -> str:
    after = f" (after {', '.join(task.needs)})" if task.needs else ""
    return one_line(f"{MARKS[task.status]} {task.name}: {task.goal}{after}")


def progress(event: e.Event) -> str | None:
    match event:
        case e.ToolStarted():
            return f"→ {event.name} {one_line(event.arguments)}"
        case e.ToolFinished(result=result):
            return f"{'✗' if result.error else '←'} {one_line(result.text)}"
        case e.StepStarted() if "/" not in event.scope:  # or a map would print each input
            return None if event.name in ("parallel", "plan", "task") else f"→ {event.name}"
        case e.Planned():
            title = f"New plan, since {one_line(event.reason)}" if event.reason else "Plan:"
            return "\n".join([title, *(f"  {task_line(task)}" for task in event.tasks)])
        case e.TaskChanged():
            return f"{MARKS[event.status]} {event.name}: {one_line(event.detail)}"
        case e.Progressed():
            failed = f", {event.failed:,} failed" if event.failed else ""
            return f"{event.done:,} of {event.total:,} done{failed}"
        case e.HandedOff():
            return f"⇒ {event.to}"
        case e.ReplyDiscarded() | e.AnswerRejected():
            return f"✗ Discarded: {one_line(event.reason)}"
    return None
