"""For peers.sh: saves the medians of the samples in a file that the shared benchmark wrote."""

import json
import sys
from pathlib import Path
from statistics import median

from benchmarks import report

PEERS = {
    "pydantic_ai": "pydantic-ai",
    "openai_agents": "openai-agents",
    "langgraph": "LangGraph",
    "agno": "agno",
    "smolagents": "smolagents",
    "strands": "Strands",
}
MEASURES = {
    "cpu_ms_per_step": "CPU ms a step",
    "runs_per_cpu_s": "runs a CPU-second",
    "cpu_us_per_chunk": "CPU µs a chunk",
    "process_cpu_ms": "CPU ms",
    "wall_ms": "wall ms",
    "disk_kb_per_run": "KB on disk a run",
}
ROWS = [  # the workload, its measure, what it is, and its label if it is in the chart
    ("short", "cpu_ms_per_step", "3 tool rounds", "A short run"),
    ("long", "cpu_ms_per_step", "100 rounds", "A run of 100 steps"),
    ("concurrent", "runs_per_cpu_s", "500 runs", "500 runs at once"),
    ("stream", "cpu_us_per_chunk", "a burst", "Streaming, in a burst"),
    ("stream_paced", "cpu_us_per_chunk", "4 ms apart", "Streaming, at a model's pace"),
    ("cold", "process_cpu_ms", "start and one run", "Start and one run"),
    ("overlap", "wall_ms", "ideally 1,300", None),
    ("durable_short", "cpu_ms_per_step", "SQLite", "A short run, in SQLite"),
    ("durable_long", "cpu_ms_per_step", "SQLite", "100 steps, in SQLite"),
    ("durable_short", "disk_kb_per_run", "SQLite", None),
    ("durable_long", "disk_kb_per_run", "SQLite", None),
]


def compare(samples, workload, measure, about, label):
    found = samples[workload]
    medians = {name: median(x[measure] for x in own) for name, own in found.items() if own[0]}
    sign = -1 if measure == "runs_per_cpu_s" else 1
    best = min(PEERS.keys() & medians, key=lambda name: medians[name] ** sign)
    ours, peer = medians["journeyman"], medians[best]
    return {
        "workload": f"`{workload}`: {about}",
        "measure": MEASURES[measure],
        "label": label,
        "ours": ours,
        "peer": peer,
        "peer_name": PEERS[best],
        "ratio": (peer / ours) ** sign,
        "floor": medians["floor"],
    }


if __name__ == "__main__":
    samples = json.loads(Path(sys.argv[1]).read_bytes())["samples"]
    everyone = {*PEERS, "floor", "journeyman"}
    if all(samples.get(workload, {}).keys() >= everyone for workload, *_ in ROWS):
        report.save("peers", [compare(samples, *row) for row in ROWS])
    else:
        print("Not every workload ran on every library, so nothing is saved.", file=sys.stderr)
