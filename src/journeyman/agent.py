"""A model, instructions and tools, run in a loop."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, Unpack

from msgspec import UNSET
from typing_extensions import TypeForm, TypeVar

from journeyman import events as e
from journeyman import secrets, steps
from journeyman.brief import Brief, Guard, add_tools
from journeyman.context import Callback, Context, refuse_if_replayed
from journeyman.history import History, Prompt, opening
from journeyman.jobs import Job, drive
from journeyman.journal import JournalTarget
from journeyman.limits import Limits
from journeyman.loop import converse
from journeyman.messages import Json
from journeyman.model import Middleware, Model, Settings
from journeyman.models import resolve
from journeyman.output import Output
from journeyman.run import Run
from journeyman.runnable import Deps, Out, Runnable
from journeyman.scope import Scope, active
from journeyman.stream import Stream
from journeyman.threads import block_on
from journeyman.toolkit import Tool, ToolSet

if TYPE_CHECKING:
    from journeyman.memory import Memory

ToolLike: TypeAlias = "Callable[..., Any] | ToolSet | Agent[Any, Any]"
T = TypeVar("T", bound=ToolLike)


class RunOptions(TypedDict, Generic[Deps], total=False):
    """What `run`, `run_sync` and `stream` take.

    Attributes:
        conversation: Runs with the same name see each other's messages.
        run_id: The same id twice is the same run, so a client may safely retry.
        user: Whose run it is, for budgets and listings.
        deps: Any object for tools to use, as `ctx.deps`. It is never stored.
        history: Messages that come before the prompt, such as worked examples.
        metadata: JSON data to keep with the run.
    """

    conversation: str | None
    run_id: str | None
    user: str | None
    deps: Deps
    history: History
    metadata: Json


class Agent(Runnable[Deps, Out]):
    """A model that works on a prompt with tools until it has a valid answer.

        agent = Agent("local", tools=[calculator])
        print(agent.run_sync("What is 17% of 2,340?").output)

    Args:
        model: A name or a `Model`. `None` means `JOURNEYMAN_MODEL`, or else "local".
        instructions: Text, or a function of the context that gives it.
        tools: Functions, `@tool` functions, tool sets and other agents.
        output: The type of the answer.
        validate: A function of the answer, and optionally first of the context. It raises
            `ValueError` with what the model should correct.
        guards: Checks on the prompt and the answer. A plain function checks the prompt.
        approve: A function of a `Pending` that answers approvals and questions on the spot.
        memory: Long-term memory for each user: `True`, or a `Memory`.
        journal: Where runs are kept: a path, a `Journal` or, by default, memory.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        name: str = "agent",
        instructions: str | Callable[[Context[Deps]], str | Awaitable[str]] = "",
        tools: Iterable[ToolLike] = (),
        output: TypeForm[Out] = str,  # type: ignore[assignment]
        validate: Callable[..., object] | None = None,
        settings: Settings | None = None,
        limits: Limits | None = None,
        guards: Iterable[Guard | Callable[..., object]] = (),
        approve: Callable[..., object] | None = None,
        middleware: Sequence[Middleware] = (),
        memory: "bool | Memory" = False,
        journal: JournalTarget = None,
    ) -> None:
        checks = [guard if isinstance(guard, Guard) else Guard(guard) for guard in guards]
        super().__init__(name, journal)
        self.brief = Brief(
            name,
            resolve(model),
            Callback(instructions, 0) if callable(instructions) else instructions,
            settings or Settings(),
            limits or Limits(),
            Output(output),
            validate and Callback(validate, 1),
            approve and Callback(approve, 1, blocks=True),
            tuple(middleware),
            [guard for guard in checks if guard.on == "input"],
            [guard for guard in checks if guard.on == "output"],
        )
        for tool in tools:
            self.tool(tool)
        if memory is True:
            from journeyman.memory import Memory

            memory = Memory.beside(self.journal, name)
        self.memory = self.tool(memory) if memory else None

    @staticmethod
    def from_file(
        path: str | PathLike[str], *, model: str | Model | None = None
    ) -> "Agent[Any, Any]":
        """The agent that a YAML or JSON file describes."""
        from journeyman.agent_file import load_agent_file

        return load_agent_file(path, model=model)

    @property
    def model(self) -> Model:
        return self.brief.model

    def __repr__(self) -> str:
        return f"<Agent {self.name} on {self.model.id}>"

    def tool(self, tool: T) -> T:
        """Add a tool. This works as a decorator too."""
        if isinstance(tool, Agent):
            add_tools(self.brief.tools, [tool.as_tool()])
        elif not isinstance(tool, Tool) and callable(getattr(tool, "tools", None)):
            self.brief.add_set(tool)  # type: ignore[arg-type]
        else:
            add_tools(self.brief.tools, [tool if isinstance(tool, Tool) else Tool(tool)])  # type: ignore[arg-type]
        return tool

    def as_tool(self, name: str | None = None, description: str | None = None) -> Tool:
        """This agent as another's tool. It works in the caller's run, under the caller's limits."""

        async def delegate(task: str) -> Out:
            """Give a task to another agent.

            Args:
                task: All that it needs to know, since it sees nothing of this conversation.
            """
            return await self(task)

        brief = delegate.brief = self.brief  # type: ignore[attr-defined]
        only_reads = not brief.tool_sets and all(t.effect == "read" for t in brief.tools.values())
        role = brief.instructions[:300] if isinstance(brief.instructions, str) else ""
        return Tool(
            delegate,
            name=name or re.sub(r"[^\w-]", "_", self.name, flags=re.ASCII),
            description=description or f"Give a task to the {self.name} agent. {role}".strip(),
            effect="read" if only_reads else "idempotent",
            harmless=True,  # its own calls are recorded and checked one by one
            internal=True,
            timeout=None,
        )

    async def run(self, prompt: Prompt, **options: Unpack[RunOptions[Deps]]) -> Run[Out]:
        """Run until finished or paused. Any other end raises a `JourneymanError` with the run."""
        return await drive(self.job_for(prompt, **options))

    def run_sync(self, prompt: Prompt, **options: Unpack[RunOptions[Deps]]) -> Run[Out]:
        """`run` for blocking code and notebooks. Ctrl-C leaves the run resumable."""
        return block_on(self.run(prompt, **options))

    def stream(self, prompt: Prompt, **options: Unpack[RunOptions[Deps]]) -> Stream[Out]:
        """`run`, as events that end in `RunFinished` or `RunPaused`."""
        return Stream(partial(drive, self.job_for(prompt, **options)))

    async def __call__(self, prompt: Prompt, *, deps: Deps | None = None) -> Out:
        """Just the output. In a workflow or a tool, it is a recorded step of that run."""
        if (scope := active()) is None:
            return (await self.run(prompt, deps=deps)).output  # type: ignore[arg-type]
        messages, fresh = opening(prompt), list[Out]()
        digest = steps.digest(messages)
        key = steps.next_key(scope, self.name, digest, "idempotent")

        async def work(inner: Scope) -> None:
            secrets.watch(deps)
            inner.deps = inner.deps if deps is None else deps
            if not inner.state.prompted:
                inner.note(e.Prompted(messages))
            fresh.append(await converse(self.brief, inner))

        if not steps.recorded(scope, key):
            await steps.perform(scope, e.StepStarted(key, self.name, digest), work)
            return fresh[0]
        answer = scope.child(key).state.answer
        assert answer
        return self._read(answer.message.text)

    def job_for(
        self,
        prompt: Prompt,
        *,
        conversation: str | None = None,
        run_id: str | None = None,
        user: str | None = None,
        deps: Deps | None = None,
        history: History = (),
        metadata: Json | None = None,
    ) -> Job:
        """For servers: a new run, to hand to `jobs.accept` or `jobs.drive`."""
        refuse_if_replayed(self.name, "agent")
        started = e.RunStarted(
            self.name, conversation, user, steps.plain(metadata) if metadata else {}
        )
        return self.job(run_id, None, deps, (started, e.Prompted(opening(prompt, history))))

    async def _work(self, scope: Scope) -> tuple[Out, Any]:
        return await converse(self.brief, scope), UNSET

    def _load(self, stored: str) -> Any:
        return self.brief.output.parse(stored)
