#!/usr/bin/env bash
# Runs the shared agent benchmark on Journeyman and its peers. Arguments go to its run.py.
# Every sample stays in results.json, and a whole run rewrites docs/performance.md and its chart.
set -euo pipefail
cd "$(dirname "$0")/.."
.venv/bin/python -m compileall -q src
.venv/bin/python ../shared/bench/run.py -x journeyman=.venv/bin/python:benchmarks/bench_adapter.py "$@" --json results.json
.venv/bin/python -m benchmarks.comparison results.json
