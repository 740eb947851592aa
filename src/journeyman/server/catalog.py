"""The agents and workflows that a server or a worker offers, all on one journal."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from journeyman import events as e
from journeyman import prices, secrets
from journeyman.agent import Agent
from journeyman.brief import Brief, Handoff
from journeyman.context import settled
from journeyman.errors import NotFound, UsageError
from journeyman.history import History, Prompt
from journeyman.jobs import Job, drive
from journeyman.journal import Journal
from journeyman.memory import Memory, places
from journeyman.messages import Json
from journeyman.run import Run
from journeyman.scope import Scope
from journeyman.server.keys import prefix_of
from journeyman.store import RunInfo, tenant_of
from journeyman.stream import Feed
from journeyman.workflows import Workflow

Served: TypeAlias = Agent[Any, Any] | Workflow[Any, Any]
Deps: TypeAlias = Callable[[str, str | None], Any]


class Catalog:
    """`deps` is a function of the tenant and its user, called whenever a run starts or resumes."""

    def __init__(
        self, agents: Iterable[Served], journal: Journal, deps: Deps | None = None
    ) -> None:
        self.journal, self._deps = journal, deps
        self.agents: dict[str, Served] = {}
        for agent in agents:
            if self.agents.setdefault(agent.name, agent) is not agent:
                raise UsageError(f"Two agents are named {agent.name!r}. Give each its own name.")
        briefs = [one.brief for one in self.agents.values() if isinstance(one, Agent)]
        sets = (one for brief in _team(briefs, with_children=True) for one in brief.tool_sets)
        self._memories = list(dict.fromkeys(one for one in sets if isinstance(one, Memory)))
        for memory in self._memories:
            memory.follow(journal)
        if not self.agents and journal.path:  # the memory of the command
            self._memories = [Memory.beside(journal)]
        prices.window("openai:")  # loads the price list, which would hold up the first requests

    async def memories(self) -> tuple[list[Memory], list[str]]:
        """The served agents' and all that runs have used, and the keys of those out of reach."""
        indexes, lost = await places.recorded(self.journal)
        own = {memory.index for memory in self._memories}
        return [*self._memories, *(Memory(one) for one in indexes if one not in own)], lost

    def find(self, name: str | None) -> Served:
        if name is None and len(self.agents) == 1:
            [name] = self.agents
        if name not in self.agents:
            raise NotFound(f"Name one of the agents here: {', '.join(self.agents) or 'none'}.")
        return self.agents[name]

    def opening(self, agent: Served, given: Prompt | Json, history: History) -> Job:
        """A job for a prompt, or for a workflow's arguments."""
        if not isinstance(agent, Agent):
            return replace(agent.job_from_json(given), journal=self.journal)
        if isinstance(given, dict):
            raise UsageError(f"{agent.name} is an agent: give it a prompt, not arguments.")
        return replace(agent.job_for(given, history=history), journal=self.journal)

    async def drive(self, info: RunInfo, feed: Feed | None = None) -> Run[Any]:
        """Take a run that is in the journal as far as it can go."""
        agent, tenant = self.find(info.name), tenant_of(info.id)
        user = info.user and info.user.removeprefix(prefix_of(tenant))
        job = agent.job(info.id, self.journal)

        async def work(scope: Scope) -> tuple[Any, Any]:
            if self._deps and job.deps is None:  # in the run, so that a failure ends it
                job.deps = await settled(self._deps(tenant, user or None))
                secrets.watch(job.deps)
            scope.deps = job.deps
            return await job.work(scope)

        return await drive(replace(job, work=work), feed)

    def streams(self, started: e.RunStarted) -> bool:
        """Whether a run's text may be shown before it is known to be a valid answer."""
        agent = self.agents.get(started.name)
        if not isinstance(agent, Agent) or agent.brief.output.schema or agent.brief.validate:
            return False
        return not any(member.output_guards for member in _team([agent.brief]))


def _team(team: list[Brief], with_children: bool = False) -> list[Brief]:
    """These agents, and all that they can hand over to or, `with_children`, call as tools."""
    for member in team:
        for tool in member.tools.values():
            child = getattr(tool.function, "brief", None) if with_children else None
            if (other := tool.target if isinstance(tool, Handoff) else child) and other not in team:
                team.append(other)
    return team
