"""The options that choose a journal and an agent."""

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from journeyman.cli.terminal import say
from journeyman.errors import NotFound, UsageError
from journeyman.home import home
from journeyman.journal import Journal

if TYPE_CHECKING:
    from journeyman.agent import Agent
    from journeyman.model import Model
    from journeyman.workflows import Workflow

F = TypeVar("F", bound=Callable[..., Any])
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
journal_option = click.option(
    "--journal", metavar="PATH", help="By default journal.db under JOURNEYMAN_HOME."
)


def agent_options(command: F) -> F:
    for option in (
        click.option("--docs", metavar="FOLDER", help="Answer from these documents, with sources."),
        click.option("--files", metavar="FOLDER", help="Let the agent read this folder."),
        click.option("--agent", metavar="MODULE:NAME", help="Your own agent or workflow."),
        click.option("--base-url", metavar="URL", help="The endpoint that serves the model."),
        click.option("--model", "-m", help="By default JOURNEYMAN_MODEL, or else 'local'."),
    ):
        command = option(command)
    return command


def open_journal(path: str | None, must_exist: bool = True) -> Journal:
    if path and must_exist and not os.path.exists(os.path.expanduser(path)):
        raise NotFound(f"There is no journal at {path}.")
    return Journal(path or home() / "journal.db")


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
) -> "Agent[Any, Any] | Workflow[Any, Any]":
    """The agent that the options describe. Its runs go to a file, whatever it says itself."""
    from journeyman.agent import Agent
    from journeyman.tools import Files, calculator, current_time

    found: Any
    if docs:
        from journeyman.cli.documents import documents_agent

        if agent:
            raise UsageError("--docs makes its own agent. Give yours a Knowledge as a tool.")
        found = documents_agent(docs, choose_model(model, base_url))
    elif agent is None:
        found = Agent(choose_model(model, base_url), tools=[calculator, current_time])
    else:
        found = _imported(agent)
        if (model or base_url or files) and not isinstance(found, Agent):
            raise UsageError("A workflow takes no --model, --base-url or --files.")
        if model or base_url:
            found.brief = dataclasses.replace(found.brief, model=choose_model(model, base_url))
    if files:
        found.tool(Files(files))
    if journal or found.journal.forgetful:
        found.journal = open_journal(journal, must_exist=False)
    return found  # type: ignore[no-any-return]


def _imported(spec: str) -> Any:
    from journeyman.agent import Agent
    from journeyman.workflows import Workflow

    module, _, name = spec.rpartition(":")
    if not (module and name):
        raise UsageError(f"--agent takes MODULE:NAME, such as support:agent, not {spec!r}.")
    folder, file = os.path.split(module.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    try:
        found = getattr(importlib.import_module(file), name)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot load {spec}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Agent | Workflow):
        raise UsageError(f"{spec} is a {type(found).__name__}, not an agent or a workflow.")
    return found
