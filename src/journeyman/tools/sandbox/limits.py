"""How far a sandboxed program may go, and what the model hears when it ends."""

from dataclasses import asdict, dataclass

from journeyman.errors import ToolError
from journeyman.tools.toolbox import require_positive

MAX_CODE_CHARS = 200_000
MONTY_DIALECT = (
    "It has no files, network, `yield` or `del`. Generator expressions are not lazy. The clock is "
    "in UTC. It can import math, statistics, decimal, random, datetime, time, re, json, csv, "
    "collections, itertools, functools, bisect, dataclasses, base64, hashlib and asyncio, but not "
    "numpy or pandas."
)
SILENT = "The program printed nothing, and its last line has no value."


@dataclass(frozen=True)
class Caps:
    seconds: float = 10
    memory_mb: int = 256
    output_chars: int = 200_000

    def __post_init__(self) -> None:
        require_positive(**asdict(self))

    @property
    def memory(self) -> int:
        return int(self.memory_mb * 2**20)

    @property
    def too_slow(self) -> str:
        return f"The program was stopped after {self.seconds:g} s."

    @property
    def too_hungry(self) -> str:
        return f"The program was stopped: it needed more than {self.memory_mb} MB of memory."

    @property
    def too_wordy(self) -> str:
        return f"The program was stopped: its output passed {self.output_chars:,} characters."


def check_length(code: str) -> None:
    if len(code) > MAX_CODE_CHARS:
        raise ToolError(f"The program is longer than {MAX_CODE_CHARS:,} characters.")


def shortened(text: str, most: int = 2000) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [{len(text) - most:,} characters left out] {text[-most // 2 :]}"


def failure(cause: str, printed: str = "") -> ToolError:
    before = f"\nIt printed:\n{shortened(printed.rstrip())}" if printed.strip() else ""
    return ToolError(shortened(cause.strip()) + before)
