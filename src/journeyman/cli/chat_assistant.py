"""The agent that answers when the user names none."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from journeyman import tools
from journeyman.agent import Agent
from journeyman.context import Context
from journeyman.model import Model
from journeyman.toolkit import Tool

_INSTRUCTIONS = (
    "You are a helpful assistant in a terminal that shows Markdown. Be brief. Use a tool where it "
    "knows better than you, and say so when you do not know."
)
# Each tool has the module that it needs, if the core install lacks that.
_READS = {
    "web_search": None,
    "wikipedia": None,
    "weather": None,
    "forecast": None,
    "exchange_rate": None,
    "fetch_url": "markdownify",
    "run_python": "pydantic_monty",
}


def default_agent(model: Model, for_chat: bool) -> Agent[Any, Any]:
    """A model on this machine gets few tools: it chooses better, and nothing leaves the machine."""
    basic: list[Tool] = [tools.calculator, tools.current_time]
    if not for_chat:
        return Agent(model, tools=basic)
    from journeyman.memory import Memory

    agent = Agent(model, name="assistant", instructions=_INSTRUCTIONS, tools=basic)
    agent.memory = Memory.beside(agent.journal, agent.name)
    if model.provider in ("local", "ollama", "llamacpp", "lmstudio"):
        agent.brief.reminders.append(("Memory", agent.memory.reminder))
    else:
        agent.tool(agent.memory)
        agent.tool(_Reads())
    return agent


class _Reads:
    """The built-in reads that work here. They load at the first message, for a quick start."""

    async def tools(self, context: Context) -> Sequence[Tool]:
        usable = (name for name, module in _READS.items() if not module or find_spec(module))
        return [getattr(tools, name) for name in usable]
