"""300 runs that write, on 3 workers that are killed and frozen while PostgreSQL crashes too.

It needs what .ci/services/postgres.sh and temporal.sh install in .services.
"""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from cluster.rig import Cluster, chaos
from services import Postgres, Temporal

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
    print(f"Faults, 7 s apart: {', '.join(FAULTS)}")
    print(f"Runs: {finished} finished, {unknown} unknown, {RUNS - finished - unknown} otherwise")
    print("Writes: {writes} made, {repeated} twice, {missing} missing".format(**outcome))
    for name in ("takeovers", "starts"):
        waits = outcome[name]
        median = statistics.median(waits)
        print(f"{len(waits)} {name}: median {median:.2f} s, longest {max(waits):.2f} s")


if __name__ == "__main__":
    main()
