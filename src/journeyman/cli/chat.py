"""`chat`: a conversation at the terminal, in which each message is a durable run."""

import asyncio
import dataclasses
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from journeyman import archive
from journeyman import events as e
from journeyman.agent import Agent
from journeyman.cli import options
from journeyman.cli.ask import attend
from journeyman.cli.chat_assistant import default_agent
from journeyman.cli.debugging import step_option
from journeyman.cli.runs import latest, spent
from journeyman.cli.terminal import say, when, write
from journeyman.context import Context
from journeyman.display import one_line
from journeyman.errors import JourneymanError, NotFound, UsageError, needs_extra
from journeyman.home import home
from journeyman.journal import Journal, new_id
from journeyman.messages import Usage
from journeyman.run import cost_of
from journeyman.store import Query, RunInfo
from journeyman.stream import Stream
from journeyman.timeline import total

COMMANDS = {
    "/tools": "List the tools.",
    "/memory": "List what is remembered. Also /memory add TEXT and /memory forget NUMBER.",
    "/save": "Write the conversation to a file: /save FILE.",
    "/load": "List earlier chats, or go on with one: /load NAME or /load FILE.",
    "/new": "Start a new conversation.",
    "/model": "Show the model, or change it: /model NAME [URL].",
    "/cost": "Show the tokens and cost of this conversation.",
    "/resume": "Go on with a turn that was stopped, failed or waits.",
    "/help": "Show this.",
    "/quit": "Leave. So do quit, exit and Ctrl-D.",
}
_KEYS = "Alt-Enter or Ctrl-J: new line · ↑ and Ctrl-R: history · Ctrl-C: stop the turn"


@click.command()
@options.agent_options
@click.option("--continue", "go_on", is_flag=True, help="Go on with the latest chat.")
@click.option("--conversation", "-c", help="Start or go on with the chat of this name.")
@click.option("--user", help="Whose runs and memories these are.")
@step_option
def chat(
    go_on: bool,
    conversation: str | None,
    user: str | None,
    journal: str | None,
    step: bool,
    **choice: Any,
) -> None:
    """Talk with an agent. Type /help there for its commands."""
    with needs_extra("chat"):
        import prompt_toolkit  # noqa: F401
        import rich  # noqa: F401
    with asyncio.Runner() as runner:
        if go_on:
            book = options.journal_of(journal, choice)
            conversation, choice = runner.run(_last_chat(book, conversation, user, choice))
        agent = options.load_agent(journal, **choice, for_chat=True)
        if not isinstance(agent, Agent):
            raise UsageError("A workflow keeps no conversation. Run it with `journeyman ask`.")
        _Chat(runner, agent, choice, user, step).talk(conversation)


async def _chats(journal: Journal, user: str | None) -> list[RunInfo]:
    """The latest run of each of the user's recent conversations."""
    found = await journal.store.runs(Query(user=user, latest=True, limit=2000))
    return [info for info in found if info.conversation and info.user == user]


async def _last_chat(
    journal: Journal, name: str | None, user: str | None, choice: dict[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """The last chat with this agent, and its options."""
    for info in await _chats(journal, user):
        kept = (await journal.get(info.id)).metadata if name in (None, info.log) else {}
        if kept.get("chat") == _mark(info.log, choice):
            return info.log, options.as_before(choice, kept.get("command"))
    say("There is no such chat yet, so this is a new one.", dim=True)
    return name, choice


class _Chat:
    def __init__(
        self,
        runner: asyncio.Runner,
        agent: Agent[Any, Any],
        choice: dict[str, Any],
        user: str | None,
        step: bool,
    ) -> None:
        self.runner, self.agent, self.journal = runner, agent, agent.journal
        self.choice, self.user, self.step = choice, user, step
        self.conversation, self.saved = _new_name(), set[Path]()

    def talk(self, conversation: str | None) -> None:
        read = self._reader()
        say(f"{self.agent.name} on {self.agent.model.id}", color="cyan")
        say("/help lists the commands, and Ctrl-D leaves.\n", dim=True)
        if conversation:
            self.runner.run(self._enter(conversation))
        while True:
            try:
                if (line := read().strip()).lower() in ("quit", "exit", "/quit", "/exit"):
                    return
            except EOFError:
                return
            except UnicodeDecodeError:
                raise UsageError("The piped input is not UTF-8 text.") from None
            except click.Abort:  # Ctrl-C clears the line
                continue
            try:
                if line:
                    self._act(line)
            except (KeyboardInterrupt, click.Abort):
                say("\nStopped. /resume goes on from there.\n", color="yellow")
            except BrokenPipeError:
                raise
            except (JourneymanError, OSError) as error:
                say(f"Error: {error}\n", color="red")

    def _reader(self) -> Callable[[], str]:
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            return lambda: input().removeprefix("\ufeff")
        from journeyman.cli.chat_prompt import prompt

        session = prompt(home() / "chat-history", COMMANDS)
        return lambda: self.runner.run(session.prompt_async())

    def _act(self, line: str) -> None:
        word, *rest = line.split(maxsplit=1)
        if word == "/resume":
            self._attend(
                self.agent.resume_stream(self.runner.run(latest(self.journal, self.conversation)))
            )
        elif word in COMMANDS:
            self.runner.run(getattr(self, f"do_{word[1:]}")("".join(rest)))
            write("")
        elif word[0] == "/" and word[1:].isalpha():  # a path such as /etc/hosts is a message
            raise UsageError(f"There is no command {word}. They are: {', '.join(COMMANDS)}.")
        else:
            kept = options.to_keep(self.choice)
            metadata = {"chat": _mark(self.conversation, self.choice), "command": kept}
            stream = self.agent.stream(
                line, conversation=self.conversation, user=self.user, metadata=metadata
            )
            self._attend(stream)

    def _attend(self, stream: Stream[Any]) -> None:
        from journeyman.cli.chat_screen import Screen

        write("")
        if load := getattr(self.agent.model, "load", None):  # its download has a display of its own
            self.runner.run(load())
        screen = Screen(bool(self.agent.brief.output.schema), animated=not self.step)
        began = time.monotonic()
        run = attend(self.runner, self.agent, stream, screen.show, self.step)
        if run.status == "paused":
            reasons = " ".join(pending.reason for pending in run.pending)
            say(f"Paused. {reasons} /resume asks again, and a new message says no.\n", "yellow")
        else:
            say(f"{time.monotonic() - began:.1f} s · {spent(run.usage, run.cost)}\n", dim=True)

    async def _enter(self, conversation: str) -> None:
        self.conversation = conversation
        for info in await self.journal.runs(conversation=conversation, limit=1):
            say(f"Going on with {conversation}. It ended with:", dim=True)
            messages = (await self.journal.get(info.id)).messages
            for message in [one for one in messages if one.text and not hasattr(one, "name")][-4:]:
                say(f"  {type(message).__name__}: {one_line(message.text, 160)}", dim=True)
            if info.status != "finished":
                say(f"Its last turn is {info.status}. /resume goes on with it.", color="yellow")

    async def do_help(self, _: str) -> None:
        write("\n".join([*(f"{name:<8} {about}" for name, about in COMMANDS.items()), _KEYS]))

    async def do_tools(self, _: str) -> None:
        found = await self.agent.brief.all_tools(Context(None, "", self.conversation, self.user))
        width = max(map(len, found), default=0)
        for name, tool in found.items():
            effect = "asks first" if tool.approval else tool.effect
            about = one_line(tool.spec.description, max(64 - width, 30))
            write(f"{name:<{width}}  {effect:<10}  {about}")
        if not found:
            write("This agent has no tools.")

    async def do_memory(self, words: str) -> None:
        if not (memory := self.agent.memory):
            raise UsageError("This agent has no long-term memory. Give it `memory: true`.")
        facts, (action, _, what) = await memory.facts(user=self.user), words.partition(" ")
        if action == "add":
            await memory.add(what, user=self.user, source="chat")
        elif action == "forget" and what.strip() in map(str, range(1, len(facts) + 1)):
            await memory.forget(facts[int(what) - 1].id, user=self.user)
        elif action:
            raise UsageError("Use /memory add TEXT, or /memory forget and a number from the list.")
        facts = await memory.facts(user=self.user)
        lines = (f"{n}. {one_line(fact.text, None)}" for n, fact in enumerate(facts, 1))
        write("\n".join(lines) or "Nothing is remembered yet.")

    async def do_save(self, name: str) -> None:
        data = await self.journal.export(await latest(self.journal, self.conversation))
        path = _path(name or f"{self.conversation}.jsonl")
        try:
            mode = "wb" if path in self.saved else "xb"
            with open(path, mode, opener=lambda to, flags: os.open(to, flags, 0o600)) as file:  # noqa: ASYNC230
                file.write(data)
        except FileExistsError:
            raise UsageError(f"{path} exists already. Give another name.") from None
        self.saved.add(path)
        write(f"Saved to {path}.")

    async def do_load(self, name: str) -> None:
        chats = [
            one for one in await _chats(self.journal, self.user) if one.name == self.agent.name
        ]
        if not name:
            for info in chats[:15]:
                said = (await self.journal.get(info.id)).messages[0].text
                write(f"{info.log}  {when(info.updated)}  {one_line(said, 45)}")
            write("/load NAME goes on with one of these." if chats else "There are no chats yet.")
        elif any(info.log == name for info in chats):
            await self._enter(name)
        elif _path(name).is_file():  # as a copy, since the journal may hold the original
            events = archive.load(_path(name).read_bytes())
            copy = archive.fork(events, None, name := _new_name(), new_id)
            await self.journal.load(archive.dump(copy))
            await self._enter(name)
        else:
            raise NotFound(f"There is no chat and no file {name}. /load lists the chats.")

    async def do_new(self, _: str) -> None:
        self.conversation = _new_name()
        write("This is a new conversation.")

    async def do_model(self, words: str) -> None:
        if words:
            name, _, url = words.partition(" ")
            # Another model of the same server needs no URL, but a provider's name means its own.
            chosen = {"model": name, "base_url": url.strip() or None}
            if not (url or ":" in name or name == "local"):
                chosen["base_url"] = self.choice["base_url"]
            model = options.choose_model(**chosen)
            if not (self.choice["agent"] or self.choice["docs"]):  # its tools suit its model
                self.agent = default_agent(model, for_chat=True)
                options.equip(self.agent, self.choice["files"], self.journal)
            self.agent.brief = dataclasses.replace(self.agent.brief, model=model)
            self.choice |= chosen
        write(f"The model is {self.agent.model.id}.")

    async def do_cost(self, _: str) -> None:
        events = (await self.journal.history(await latest(self.journal, self.conversation)))[1]
        replies = [event for event in events if isinstance(event, e.ModelReplied)]
        usage, cost = sum((one.usage for one in replies), Usage()), total(map(cost_of, replies))
        write(f"{usage.requests} requests · {spent(usage, cost)}")


def _mark(conversation: str, choice: dict[str, Any]) -> list[str]:
    """It fits neither a copy under another name, nor the agent.yaml of another folder."""
    return [conversation, os.path.abspath(choice["agent"]) if choice["agent"] else ""]


def _new_name() -> str:
    return f"chat-{new_id()[:8]}"


def _path(typed: str) -> Path:
    return Path(os.path.expanduser(typed.strip("'\""))).absolute()
