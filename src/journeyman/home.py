"""Where the command keeps its journal, and where converted models live."""

import os
from pathlib import Path


def home() -> Path:
    """`JOURNEYMAN_HOME`, or else the platform's data folder. It may not exist yet."""
    if chosen := os.environ.get("JOURNEYMAN_HOME"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_data_path("journeyman", appauthor=False)
