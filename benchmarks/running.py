"""Runs the cases of one group."""

import asyncio
import gc
import importlib
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import ROOT, report, timing


async def measure(case, folder):
    row = {"case": case.title.format(n=case.size * 10), "through": case.through, "flat": case.flat}
    gc.collect()
    if case.size:
        await case.function(small := timing.Trial(folder, is_large=False), case.size)
        row["small"] = small.figures["cpu"]
    await case.function(large := timing.Trial(folder, is_large=True), case.size * 10)
    return row | large.figures


async def measure_all(group, text, folder):
    importlib.import_module(f"benchmarks.cases.{group}")
    rows = []
    async with timing.running:
        for case in timing.CASES:
            if text.lower() not in case.name.lower():
                continue
            began = time.perf_counter()
            try:
                rows.append(await measure(case, folder))
                outcome = f"{report.both_sizes(rows[-1])} ms"
            except timing.Unavailable as error:
                rows.append({"case": case.name, "skipped": (outcome := str(error))})
            except Exception:
                rows.append({"case": case.name, "failed": (outcome := traceback.format_exc(-2))})
            print(f"[{time.perf_counter() - began:4.1f} s] {case.name}: {outcome}", file=sys.stderr)
    return rows


def run_group(group, text):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(JOURNEYMAN_HOME=folder, JOURNEYMAN_EMBEDDER="none", PYTHONPATH=str(ROOT))
        os.chdir(folder)  # away from any .env
        rows = asyncio.run(measure_all(group, text, Path(folder)))
        gc.collect()
        return rows
