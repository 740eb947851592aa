"""The weather adviser's stages are plain functions. A workflow makes them one run to evaluate."""

import sys
from pathlib import Path
from typing import Literal

from journeyman import workflow

sys.path.append(str(Path(__file__).parent.parent))
import weather_adviser


@workflow
async def advise(stage: Literal["rules", "live"], text: str) -> str:
    return await getattr(weather_adviser, stage)(text)
