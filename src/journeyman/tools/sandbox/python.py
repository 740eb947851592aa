"""`run_python`: one program, in Monty or in full CPython."""

from os import PathLike

from journeyman.errors import UsageError, needs_extra
from journeyman.toolkit import Tool
from journeyman.tools.sandbox.jail import Jail
from journeyman.tools.sandbox.limits import MONTY_DIALECT, Caps
from journeyman.tools.toolbox import Toolbox

_ABOUT = (
    "Run a Python program, and get what it prints and the value of its last line. "
    "Variables do not last from one call to the next."
)


class Python(Toolbox):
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

    run_python: Tool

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

        async def run_python(code: str) -> str:
            with needs_extra("sandbox"):
                from journeyman.tools.sandbox.monty import Program
            return await Program(caps).run(code)

        if folder is None:
            about = f"{_ABOUT} {MONTY_DIALECT}"
            self._offer(run_python, description=about, effect="read", timeout=None)
        else:
            jail = Jail(folder, caps, overwrite)
            self._offer(
                jail.run_python,
                description=f"{_ABOUT} {jail.about}",
                untrusted=untrusted,
                harmless=not overwrite,  # all that it can do is add files to its own folder
                timeout=None,
            )


run_python = Python().run_python
