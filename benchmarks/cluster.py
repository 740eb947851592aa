"""300 runs that write, on 3 workers that are killed and frozen while PostgreSQL crashes too.

    python -m benchmarks.cluster

It needs what .ci/services/postgres.sh and temporal.sh install in .services.
"""

import statistics
import tempfile
from pathlib import Path

from cluster.rig import Cluster, chaos
from services import Postgres, Temporal

from benchmarks import report

RUNS = 300
FAULTS = ["kill", "freeze", "kill", "restart", "freeze", "kill", "freeze", "kill"]


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(fsync=True) as postgres,
        Temporal() as temporal,
        Cluster(postgres, temporal, Path(folder)) as cluster,
    ):
        outcome = chaos(cluster, RUNS, FAULTS, seconds_between=7)
    finished, unknown = outcome["finished"], outcome["unknown"]
    figures = {
        "Runs that finished": finished,
        "Runs paused with an unknown outcome": unknown,
        "Runs that ended otherwise": RUNS - finished - unknown,
        "Writes made": outcome["writes"],
        "Writes made twice": outcome["repeated"],
        "Writes missing from a finished run": outcome["missing"],
    }
    for name, waits in ("start", outcome["starts"]), ("takeover", outcome["takeovers"]):
        figures[f"Median {name}"] = f"{statistics.median(waits):.2f} s"
        figures[f"Longest {name}"] = f"{max(waits):.2f} s"
    rows = [{"What": what, "Figure": str(figure)} for what, figure in figures.items()]
    print(report.plain(rows))
    report.save("cluster", rows)


if __name__ == "__main__":
    main()
