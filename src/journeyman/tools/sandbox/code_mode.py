"""Code mode: the model writes one program that makes many tool calls."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from journeyman.agent import Agent, ToolLike
from journeyman.brief import Handoff, add_tools
from journeyman.context import Context
from journeyman.errors import UsageError
from journeyman.messages import Json, Media
from journeyman.model import chain
from journeyman.toolkit import Tool, ToolSet
from journeyman.tools.sandbox.limits import Caps, require_positive
from journeyman.tools.sandbox.monty import DIALECT
from journeyman.tools.sandbox.stubs import python_name, result_schema, stubs
from journeyman.tools.sandbox.tool_program import ToolProgram, unambiguous

_ABOUT = (
    "Run a Python program that calls the functions below, and get what it prints and the value "
    "of its last line. Do as much as you can in one program, and print only what you need. "
    "`await` each call; asyncio.gather makes several at once. Results are plain dicts, lists and "
    "values, and a failed call raises RuntimeError. Variables do not last to the next program."
)


class CodeMode:
    """Offers `tools` as functions that the model calls from a sandboxed program.

        Agent(model, tools=[CodeMode([list_orders, get_order, refund])])

    Each call is journaled, and needs the same approvals as if the model had made it directly.

    Args:
        tools: Functions, `@tool` functions, tool sets and agents.
        name: Of the one tool that the model sees.
        calls: How many calls one program may make.
        seconds: The program's own running time, which leaves out the time that tools take.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike],
        *,
        name: str = "run_code",
        calls: int = 500,
        seconds: float = Caps.seconds,
        memory_mb: int = Caps.memory_mb,
        output_chars: int = Caps.output_chars,
    ) -> None:
        require_positive("calls", calls)
        if not isinstance(tools, Iterable):
            raise UsageError("CodeMode takes a list of tools, as in CodeMode([get_order]).")
        self._name, self._calls, self._caps = name, calls, Caps(seconds, memory_mb, output_chars)
        self._own: list[Tool] = []
        self._sets: list[ToolSet] = []
        for one in tools:
            if isinstance(one, ToolSet):
                self._sets.append(one)
            elif isinstance(one, Agent):
                self._own.append(one.as_tool())
            else:
                self._own.append(one if isinstance(one, Tool) else Tool(one))
        if layers := [layer for one in self._sets if (layer := getattr(one, "middleware", None))]:
            self.middleware = lambda call, next: chain(layers, next)(call)
        self.remote = any(getattr(one, "remote", False) for one in self._sets)
        self._last: tuple[list[Tool], Tool] | None = None

    async def tools(self, context: Context) -> Sequence[Tool]:
        inner = [*self._own, *[tool for one in self._sets for tool in await one.tools(context)]]
        if not self._last or self._last[0] != inner:
            self._last = inner, self._tool(inner)
        return [self._last[1]]

    def _tool(self, inner: Sequence[Tool]) -> Tool:
        add_tools({}, inner)
        functions: dict[str, tuple[Tool, Json]] = {}
        for tool in inner:
            if isinstance(tool, Handoff):
                raise UsageError(f"{tool.name} is a handoff. Put it beside CodeMode, not in it.")
            if (name := python_name(tool.name)) in functions:
                raise UsageError(f"Two tools are named {name} in Python. Rename {tool.name}.")
            result = result_schema(tool)
            functions[name] = (tool if _is_text(result) else _exact(tool)), result
        tools = {name: tool for name, (tool, _) in functions.items()}
        texts = {tool.name for tool, result in functions.values() if _is_text(result)}

        async def run_code(code: str) -> list[str | Media] | str:
            return await ToolProgram(self._caps, self._calls, tools, texts).outcome(code)

        return Tool(
            run_code,
            name=self._name,
            description=f"{_ABOUT} {DIALECT}\n\n{stubs(functions)}",
            effect="idempotent",
            harmless=True,  # its own calls are recorded and checked one by one
            internal=True,
            timeout=None,
        )


def _is_text(schema: Json) -> bool:
    """Dates and enums are strings too, but their results are recorded as JSON."""
    return schema == {"type": "string"}


def _exact(tool: Tool) -> Tool:
    """A copy whose recorded text tells the string "12" from the number 12."""

    async def invoke(values: Json, context: Context) -> Any:
        return unambiguous(await tool.invoke(values, context))

    exact = copy.copy(tool)
    exact.invoke = invoke  # type: ignore[method-assign]
    return exact
