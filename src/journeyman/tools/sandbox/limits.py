"""How far a sandboxed program may go, and what the model hears when it ends."""

import math
from dataclasses import asdict, dataclass

from journeyman.errors import ToolError, UsageError

MAX_CODE_CHARS = 200_000
SILENT = "The program printed nothing, and its last line has no value."


@dataclass(frozen=True)
class Caps:
    seconds: float = 10
    memory_mb: int = 256
    output_chars: int = 200_000

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_positive(name, value)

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


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, int | float) and 0 < value < math.inf):
        raise UsageError(f"{name} must be a number above 0, not {value!r}.")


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
