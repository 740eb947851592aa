#!/usr/bin/env bash
# Runs the shared agent benchmark on Journeyman and its peers. Arguments go to its run.py.
# Every sample stays in results.json, and a whole run rewrites docs/performance.md and its chart.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each peer has an environment of its own, so Journeyman gets one too, with only the core install.
own=$(mktemp -d)
trap 'rm -rf "$own"' EXIT
uv venv -q -p 3.11 "$own"
uv pip install -q -p "$own" --compile-bytecode --refresh-package journeyman -c constraints.txt .

ours=journeyman=$own/bin/python:benchmarks/bench_adapter.py
.venv/bin/python ../shared/bench/run.py -x "$ours" "$@" --json results.json
.venv/bin/python -m benchmarks.comparison results.json
