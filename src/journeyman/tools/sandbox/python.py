"""`run_python`: a model's code runs in a sandbox, and never in this process."""

from collections.abc import Sequence
from os import PathLike

from journeyman.context import Context
from journeyman.errors import UsageError
from journeyman.messages import Media
from journeyman.toolkit import Tool
from journeyman.tools.sandbox.limits import Caps
from journeyman.tools.sandbox.monty import DIALECT, Program

_ABOUT = (
    "Run a Python program, and get what it prints and the value of its last line. "
    "Variables do not last from one call to the next."
)


class Python:
    """The `run_python` tool with your own limits, or in full CPython.

        Agent(model, tools=[Python(seconds=30)])
        Agent(model, tools=[Python(full=True, folder="work")])

    Args:
        full: Use this Python and its installed packages, under bubblewrap, in place of Monty.
        folder: With `full`, the one folder that programs may read and add to. It is made if needed.
        overwrite: With `full`, whether programs may also change and delete what is there. Then
            they need approval after untrusted content.
        untrusted: With `full`, whether the folder's files may hold a stranger's words.
        seconds: For each program. By default 10, or 60 with `full`.
        memory_mb: By default 256, or 2048 with `full`.
        output_chars: A program that prints more is stopped.

    Attributes:
        run_python: The tool itself, as for `tool(python.run_python, approval=True)`.
    """

    def __init__(
        self,
        *,
        full: bool = False,
        folder: str | PathLike[str] | None = None,
        overwrite: bool = False,
        untrusted: bool = True,
        seconds: float | None = None,
        memory_mb: int | None = None,
        output_chars: int = Caps.output_chars,
    ) -> None:
        if full != (folder is not None):
            raise UsageError(
                "Only full CPython has files, and it needs a folder of its own: "
                "Python(full=True, folder='work')."
            )
        usual = Caps(60, 2048) if full else Caps()
        caps = Caps(
            usual.seconds if seconds is None else seconds,
            usual.memory_mb if memory_mb is None else memory_mb,
            output_chars,
        )
        self.run_python = (
            _monty(caps) if folder is None else _cpython(caps, folder, overwrite, untrusted)
        )

    async def tools(self, context: Context) -> Sequence[Tool]:
        return [self.run_python]


def _monty(caps: Caps) -> Tool:
    async def run_python(code: str) -> str:
        return await Program(caps).run(code)

    return Tool(run_python, description=f"{_ABOUT} {DIALECT}", effect="read", timeout=None)


def _cpython(caps: Caps, folder: str | PathLike[str], overwrite: bool, untrusted: bool) -> Tool:
    from journeyman.tools.sandbox.jail import Jail

    jail = Jail(folder, caps, overwrite)

    async def run_python(code: str) -> list[str | Media] | str:
        return await jail.run(code)

    return Tool(
        run_python,
        description=f"{_ABOUT} {jail.about}",
        untrusted=untrusted,
        harmless=not overwrite,  # all that it can do is add files to its own folder
        timeout=None,
    )


run_python = Python().run_python
