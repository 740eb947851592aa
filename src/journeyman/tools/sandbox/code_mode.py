"""Code mode: the model writes one program that makes many tool calls."""

from collections.abc import Iterable, Sequence

from journeyman.agent import Agent, ToolLike
from journeyman.context import Context
from journeyman.errors import UsageError, needs_extra
from journeyman.messages import Media
from journeyman.model import chain
from journeyman.toolkit import Tool, ToolSet, tool
from journeyman.tools.sandbox.functions import Functions
from journeyman.tools.sandbox.limits import MONTY_DIALECT, Caps
from journeyman.tools.toolbox import require_positive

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
        require_positive(calls=calls)
        if not isinstance(tools, Iterable):
            raise UsageError("CodeMode takes a list of tools, as in CodeMode([get_order]).")
        self._name, self._calls, self._caps = name, calls, Caps(seconds, memory_mb, output_chars)
        given = [one.as_tool() if isinstance(one, Agent) else one for one in tools]
        self._sets = [one for one in given if isinstance(one, ToolSet)]
        self._own = [tool(one) for one in given if not isinstance(one, ToolSet)]
        if layers := [layer for one in self._sets if (layer := getattr(one, "middleware", None))]:
            self.middleware = lambda call, next: chain(layers, next)(call)
        self.remote = any(getattr(one, "remote", False) for one in self._sets)
        self._last: tuple[list[Tool], Tool] | None = None

    async def tools(self, context: Context) -> Sequence[Tool]:
        inner = [*self._own, *[each for one in self._sets for each in await one.tools(context)]]
        if not self._last or self._last[0] != inner:
            self._last = inner, self._tool(Functions(inner))
        return [self._last[1]]

    def _tool(self, functions: Functions) -> Tool:
        async def run_code(code: str) -> list[str | Media] | str:
            with needs_extra("sandbox"):
                from journeyman.tools.sandbox.tool_program import ToolProgram
            return await ToolProgram(self._caps, self._calls, functions).outcome(code)

        return Tool(
            run_code,
            name=self._name,
            description=f"{_ABOUT} {MONTY_DIALECT}\n\n{functions.stubs}",
            effect="idempotent",
            harmless=True,  # its own calls are recorded and checked one by one
            internal=True,
            timeout=None,
        )
