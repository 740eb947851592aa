"""All that the loop needs to know about an agent."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from journeyman.context import Callback, Context
from journeyman.errors import Blocked, UsageError
from journeyman.events import Listed
from journeyman.limits import Limits
from journeyman.model import Middleware, Model, Settings
from journeyman.output import Output
from journeyman.scope import Scope
from journeyman.toolkit import Tool, ToolSet

Side: TypeAlias = Literal["input", "output"]


class Guard:
    """A function of the prompt's or the answer's text, and optionally first of the context.

    It returns `True` or `None` to let the text pass, and `False` or a reason to block it.

        Guard(lambda text: "DROP TABLE" not in text, on="output")
    """

    def __init__(
        self, check: Callable[..., Any], *, on: Side = "input", name: str | None = None
    ) -> None:
        if on not in ("input", "output"):
            raise UsageError(f"A guard is on 'input' or 'output', not {on!r}.")
        self.on, self.name = on, name or getattr(check, "__name__", "guard")
        self._check = Callback(check, 1, blocks=True)

    async def __call__(self, context: Context, text: str) -> None:
        verdict = await self._check(context, text)
        if verdict is not None and verdict is not True:
            reason = f": {verdict}" if verdict and isinstance(verdict, str) else "."
            raise Blocked(f"The guard {self.name} blocked the {self.on}{reason}")


@dataclass(eq=False)
class Handoff(Tool):
    """A tool whose call gives the conversation to another agent."""

    target: "Brief | None" = field(default=None, kw_only=True)


@dataclass(eq=False, slots=True)
class Brief:
    name: str
    model: Model
    instructions: str | Callback
    settings: Settings
    limits: Limits
    output: Output
    validate: Callback | None
    approver: Callback | None
    middleware: Sequence[Middleware]
    input_guards: Sequence[Guard]
    output_guards: Sequence[Guard]
    tools: dict[str, Tool] = field(default_factory=dict)
    tool_sets: list[ToolSet] = field(default_factory=list)
    reminders: list[tuple[str, Callable[..., Awaitable[str | None]]]] = field(default_factory=list)

    def add_set(self, tool_set: ToolSet) -> None:
        self.tool_sets.append(tool_set)
        if middleware := getattr(tool_set, "middleware", None):
            self.middleware = (*self.middleware, middleware)
        if reminder := getattr(tool_set, "reminder", None):
            self.reminders.append(
                (f"{type(tool_set).__name__}{len(self.reminders) or ''}", reminder)
            )

    async def all_tools(self, context: Context, scope: Scope | None = None) -> dict[str, Tool]:
        tools = dict(self.tools)
        for number, tool_set in enumerate(self.tool_sets):
            if scope and getattr(tool_set, "remote", False):
                source = f"{self.name}.{number}"
                listed = await scope.look_up("tools", source, tool_set.tools, context)
                scope.note(Listed(source, tuple(tool.name for tool in listed)), show=False)
            else:
                listed = await tool_set.tools(context)
            if handoffs := [tool.name for tool in listed if isinstance(tool, Handoff)]:
                raise UsageError(f"Give {handoffs[0]} to the agent itself, and not in a tool set.")
            add_tools(tools, listed)
        choice = self.settings.tool_choice
        if choice not in (None, "auto", "none", "required", *tools):
            raise UsageError(f"tool_choice names {choice!r}, but there is no such tool.")
        return tools

    def handed_to(self, name: str | None) -> "Brief":
        """The named agent's part, still under this one's output type, limits and guards."""
        team = [self] if name else []
        for member in team:
            targets = (tool.target for tool in member.tools.values() if isinstance(tool, Handoff))
            team += dict.fromkeys(target for target in targets if target and target not in team)
        if len({member.name for member in team}) < len(team):
            raise UsageError("Two agents of this team have the same name. Give each its own.")
        for member in team:
            if member.name == name and member is not self:
                return replace(
                    member,
                    limits=self.limits,
                    output=self.output,
                    validate=self.validate,
                    middleware=list(dict.fromkeys([*self.middleware, *member.middleware])),
                    input_guards=[*self.input_guards, *member.input_guards],
                    output_guards=[*self.output_guards, *member.output_guards],
                )
        return self


def add_tools(tools: dict[str, Tool], more: Iterable[Tool]) -> None:
    for tool in more:
        if tool.spec.name in tools:
            raise UsageError(
                f"Two tools are named {tool.name}. Rename one with tool(function, name=...)."
            )
        tools[tool.name] = tool
