"""What Journeyman costs. `python -m benchmarks --help` tells how to measure it."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))  # for its scripted providers, PostgreSQL and Temporal
