"""The tool that an agent gains once a result is too long to show whole."""

from journeyman.effects import Runner
from journeyman.errors import ToolError
from journeyman.state import page
from journeyman.toolkit import Tool


def read_result(runner: Runner) -> Tool:
    state = runner.scope.state

    async def read_result(call_id: str, start: int = 0, find: str = "") -> str:
        """Read on in a result that was cut.

        Args:
            call_id: As the notice at the cut gives it.
            start: The position of the first character.
            find: Skip ahead to the line where this text next occurs.
        """
        if (text := state.long_results.get(call_id)) is None:
            raise ToolError(f"The results that were cut are: {', '.join(state.long_results)}.")
        if not 0 <= start < len(text):
            raise ToolError(f"start must be from 0 to {len(text) - 1}.")
        if find:
            if (found := text.find(find, start)) < 0:
                raise ToolError(f"{find[:100]!r} does not occur after character {start}.")
            start = max(text.rfind("\n", 0, found) + 1, found - 200)
        return page(call_id, text, start, runner.result_chars or len(text))

    return Tool(read_result, effect="read")
