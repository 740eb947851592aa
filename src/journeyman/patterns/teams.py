"""Handing a conversation to another agent."""

from typing import Any

from journeyman import events as e
from journeyman.agent import Agent
from journeyman.brief import Handoff
from journeyman.context import Context
from journeyman.errors import ToolError, UsageError
from journeyman.scope import active
from journeyman.toolkit import Tool

MAX_HANDOFFS = 8  # for one message
_PREFIX = "transfer_to_"


def handoff(agent: Agent[Any, Any], description: str | None = None) -> Tool:
    """A tool that gives the conversation to `agent`, for the rest of this turn and for later ones.

    That agent sees all messages, and works with its own model, instructions and tools. The output
    type, limits and guards of the agent that was run still hold.

        desk = Agent(name="desk", tools=[handoff(billing)])
        billing.tool(handoff(desk))
    """
    if agent.name == "agent":
        raise UsageError("An agent needs a name to be handed a conversation: Agent(name=...).")

    async def transfer(context: Context) -> str:
        if not ((call := active()) and call.runner):
            raise UsageError(f"Only an agent's model can hand over to {agent.name}.")
        caller = call.runner.scope
        state = caller.state
        # A call that came later might pause, and then resume under the other agent's tools.
        if list(state.open)[-1:] != [call.path.rpartition("/")[2]] or not state.prompted:
            raise ToolError("Nothing was transferred: a transfer must be your reply's last call.")
        ended = (attempt.finished for attempt in state.attempts.values())
        results = (event.result for event in ended if isinstance(event, e.ToolFinished))
        if sum(one.name.startswith(_PREFIX) and not one.error for one in results) >= MAX_HANDOFFS:
            raise ToolError(
                f"This message has been transferred {MAX_HANDOFFS} times, which is the limit. "
                "Answer it yourself, or say that nobody here can."
            )
        call.quiet = True
        for guard in agent.brief.input_guards:
            await guard(context, state.prompted.messages[-1].text)
        caller.note(e.HandedOff(agent.name))
        return f"Transferred. You are now {agent.name}: go on with the user's request."

    instructions = agent.brief.instructions
    role = instructions[:300] if isinstance(instructions, str) else ""
    return Handoff(
        transfer,
        name=_PREFIX + agent.as_tool().name,
        description=description or f"Hand the conversation to {agent.name}. {role}".strip(),
        effect="idempotent",
        harmless=True,  # the other agent's calls are checked one by one
        internal=True,
        timeout=None,
        target=agent.brief,
    )
