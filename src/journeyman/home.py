"""Where the command keeps its journal, and where converted models live."""

import os
import sys
from pathlib import Path


def home() -> Path:
    """`JOURNEYMAN_HOME`, or else the platform's data folder. It may not exist yet."""
    if chosen := os.environ.get("JOURNEYMAN_HOME"):
        return Path(chosen).expanduser()
    variable, usual = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_DATA_HOME", "~/Library/Application Support"),
    }.get(sys.platform, ("XDG_DATA_HOME", "~/.local/share"))
    given = os.environ.get(variable, "")  # a relative one would change with the current folder
    return Path(given if os.path.isabs(given) else usual, "journeyman").expanduser()
