#!/usr/bin/env bash
# Runs the shared agent benchmark on Journeyman and its peers. Arguments go to its run.py.
set -euo pipefail
cd "$(dirname "$0")/.."
.venv/bin/python -m compileall -q src
exec .venv/bin/python ../shared/bench/run.py -x journeyman=.venv/bin/python:benchmarks/bench_adapter.py "$@"
