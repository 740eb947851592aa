"""The options that choose a journal, an agent and what to record about it."""

import asyncio
import dataclasses
import functools
import hashlib
import inspect
import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from journeyman.cli import debugging
from journeyman.cli.environment import load_env
from journeyman.cli.terminal import say
from journeyman.errors import NotFound, UsageError
from journeyman.home import home
from journeyman.journal import Journal

if TYPE_CHECKING:
    from journeyman.agent import Agent
    from journeyman.model import Model
    from journeyman.workflows import Workflow

F = TypeVar("F", bound=Callable[..., Any])
OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
journal_option = click.option(
    "--journal", metavar="PATH", help="By default journal.db under JOURNEYMAN_HOME."
)
endpoint_options = together(
    click.option("--base-url", metavar="URL", help="The endpoint that serves the model."),
    *debugging.OPTIONS,
)
folder_options = together(
    click.option("--files", metavar="FOLDER", help="Let the agent read this folder."),
    click.option("--docs", metavar="FOLDER", help="Answer from these documents, with sources."),
)
agent_options = together(
    click.option("--agent", metavar="FILE", help="An agent file, or MODULE:NAME in Python."),
    click.option("--model", "-m", help="By default JOURNEYMAN_MODEL, or else 'local'."),
    endpoint_options,
    folder_options,
    journal_option,
)


def open_journal(path: str | None, must_exist: bool = True) -> Journal:
    if path and must_exist and not ("://" in path or os.path.exists(os.path.expanduser(path))):
        raise NotFound(f"There is no journal at {path}.")
    return Journal(path or home() / "journal.db")


def on_journal(creates: bool | Callable[[dict[str, Any]], bool] = False) -> Callable[[Any], Any]:
    """Make a command of an async function, which takes first the journal that --journal names."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def command(journal: str | None, **given: Any) -> None:
            may_create = creates(given) if callable(creates) else creates
            with closing(open_journal(journal, not may_create)) as opened, looking_in(opened):
                asyncio.run(function(opened, **given))

        return journal_option(command)

    return decorate


@contextmanager
def looking_in(journal: Journal) -> Iterator[None]:
    """What seems to be missing is often in the journal that an agent names for itself."""
    try:
        yield
    except NotFound as error:
        where = journal.path or "PostgreSQL"
        raise NotFound(f"{error} That is in {where}; for another, pass --journal.") from None


def journal_flag(journal: Journal) -> list[object]:
    """What a later command needs to find this journal. A URL may hold a password."""
    is_usual = journal.path and journal.path.resolve() == (home() / "journal.db").resolve()
    return [] if is_usual else ["--journal", journal.path or "URL"]


def choose_model(model: str | None, base_url: str | None) -> "Model":
    from journeyman.models import resolve

    if not (model or base_url or os.environ.get("JOURNEYMAN_MODEL")):
        say(
            "No model is chosen, so a local one answers: Qwen3-4B, a 2.5 GB download the first "
            "time. For a hosted one, pass --model openai:NAME, anthropic:NAME or gemini:NAME, "
            "or set JOURNEYMAN_MODEL.",
            dim=True,
        )
    return resolve(model, base_url=base_url)


def load_agent(
    journal: str | None,
    agent: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    files: str | None = None,
    docs: str | None = None,
    *,
    for_chat: bool = False,
) -> "Agent[Any, Any] | Workflow[Any, Any]":
    """The agent that the options describe. Its runs always go to a file."""
    from journeyman.agent import Agent

    found: Any
    if agent and _is_here(agent):
        load_env(trusted=True)
    if docs:
        from journeyman.cli.documents import documents_agent

        if agent:
            raise UsageError("--docs makes its own agent. Give yours a Knowledge as a tool.")
        found = documents_agent(docs, choose_model(model, base_url))
    elif agent is None:
        from journeyman.cli.chat_assistant import default_agent

        found = default_agent(choose_model(model, base_url), for_chat)
    elif agent.lower().endswith((".yaml", ".yml", ".json")):
        from journeyman.agent_file import load_agent_file

        chosen = choose_model(model, base_url) if model or base_url else None
        found = load_agent_file(agent, model=chosen)
    else:
        found = _imported(agent)
        if (model or base_url or files) and not isinstance(found, Agent):
            raise UsageError("A workflow takes no --model, --base-url or --files.")
        if model or base_url:
            found.brief = dataclasses.replace(found.brief, model=choose_model(model, base_url))
    keeps_own = not (journal or found.journal.forgetful)
    equip(found, files, found.journal if keeps_own else open_journal(journal, must_exist=False))
    return found  # type: ignore[no-any-return]


def equip(agent: Any, files: str | None, journal: Journal) -> None:
    if files:
        from journeyman.tools import Files

        agent.tool(Files(files))
    agent.journal = journal
    if memory := getattr(agent, "memory", None):
        memory.follow(journal)


def _is_here(agent: str) -> bool:
    """Whether the agent's file, module or package is in or under the current folder."""
    name = os.path.expanduser(agent.rpartition(":")[0] or agent)
    places = [name, f"{name}.py"]
    if (package := name.partition(".")[0]).isidentifier():
        places += [package, f"src/{package}"]
    return any(one.exists() and Path.cwd() in one.resolve().parents for one in map(Path, places))


def journal_of(journal: str | None, choice: dict[str, Any]) -> Journal:
    """Where the chosen agent keeps its runs."""
    if journal or not choice["agent"]:
        return open_journal(journal)
    return load_agent(None, choice["agent"], choice["model"], choice["base_url"]).journal


def to_keep(choice: dict[str, Any]) -> dict[str, str]:
    """The options for a run's metadata. A URL with a password or a query is never stored."""
    kept = {name: value for name, value in choice.items() if value}
    for name in kept.keys() & {"files", "docs"}:
        kept[name] = os.path.abspath(os.path.expanduser(kept[name]))
    if {"@", "?"} & set(kept.get("base_url", "")):
        kept["base_url"] = ""
    with suppress(OSError):  # then they have to be given again
        _receipt(kept).parent.mkdir(parents=True, exist_ok=True)
        _receipt(kept).touch()
    return kept


def as_before(choice: dict[str, Any], kept: object) -> dict[str, Any]:
    """The options, filled in from `to_keep`. A journal never decides which code is loaded."""
    kept = kept if isinstance(kept, dict) else {}
    is_ours = _receipt(kept).exists()
    names = ["files", "docs"] if is_ours else []
    if not (choice["model"] or choice["base_url"]):
        if not is_ours and kept.keys() - {"agent"}:
            raise UsageError(
                "This run's options were not typed here, so they are not used. "
                f"Pass --model, and any others that you want of {json.dumps(kept)}."
            )
        if kept.get("base_url") == "":
            raise UsageError("The run's URL was not stored. Pass --model and --base-url again.")
        names += ["model", "base_url"]
    return choice | {name: choice[name] or kept.get(name) for name in names}


def _receipt(kept: dict[str, Any]) -> Path:
    """Or a stranger's run could choose a folder to read, and a URL to send it to."""
    text = json.dumps(kept, sort_keys=True)
    return home() / "options" / hashlib.sha256(text.encode()).hexdigest()


def _imported(spec: str) -> Any:
    """An agent or a workflow, or what a function with no arguments makes."""
    from journeyman.agent import Agent
    from journeyman.usercode import imported
    from journeyman.workflows import Workflow

    if ":" not in spec:
        raise UsageError(f"--agent takes FILE.yaml or MODULE:NAME, not {spec!r}.")
    if inspect.isfunction(found := imported(spec, Path())):
        try:
            found = asyncio.run(found()) if inspect.iscoroutinefunction(found) else found()
        except Exception as error:
            raise UsageError(f"Cannot call {spec}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Agent | Workflow):
        raise UsageError(f"{spec} is a {type(found).__name__}, not an agent or a workflow.")
    return found
