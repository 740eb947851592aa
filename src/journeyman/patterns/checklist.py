"""A to-do list with which an agent plans as it goes."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from journeyman import events as e
from journeyman.context import Context
from journeyman.messages import Message
from journeyman.scope import active
from journeyman.tools.toolbox import Toolbox

MAX_ITEMS = 50
MAX_CHILDREN = 64  # every change saves all lists, so those of earlier children are dropped


class Item(BaseModel):
    goal: str = Field(min_length=1, max_length=500)
    status: e.TaskStatus = "waiting"


class _Checklists(BaseModel):
    by_agent: dict[str, list[Item]] = {}  # child agents share the conversation's scratchpads


class Checklist(Toolbox):
    """A tool set with `update_plan`. The list lasts for the conversation, and outlives summaries.

    Agent(model, tools=[Checklist(), web_search])
    """

    def __init__(self) -> None:
        self._offer(update_plan, effect="idempotent", harmless=True, internal=True)

    async def reminder(self, context: Context, messages: Sequence[Message]) -> str | None:
        items = context.scratchpad(_Checklists).by_agent.get(_agent_at(context.scope, context))
        lines = [f"{n}. ({item.status}) {item.goal}" for n, item in enumerate(items or (), 1)]
        return "\n".join(["[Your plan]", *lines]) if lines else None


async def update_plan(
    context: Context, items: Annotated[list[Item], Field(max_length=MAX_ITEMS)]
) -> str:
    """Write down your plan for a task of several steps, and update it as each one starts or ends.

    Args:
        items: The whole list, in order. It replaces the last one.
    """
    lists = context.scratchpad(_Checklists).by_agent
    lists[_agent_at(context.scope.rpartition("/")[0], context)] = items
    for agent in list(filter(None, lists))[:-MAX_CHILDREN]:
        del lists[agent]
    if (call := active()) and call.runner:
        tasks = (e.Task(str(n), item.goal, (), item.status) for n, item in enumerate(items, 1))
        call.runner.scope.note(e.Planned(tuple(tasks)))
    return f"{sum(item.status == 'done' for item in items)} of {len(items)} done."


def _agent_at(scope: str, context: Context) -> str:
    """Only the outermost agent lasts beyond a run. The next run may use a child's scope again."""
    return scope and f"{context.run_id}/{scope}"
