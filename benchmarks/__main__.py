"""Times every feature, through each interface, at a size and at ten times that size.

With no WORD, it also saves the figures and rewrites the tables of docs/performance.md.
"""

import argparse
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context

from benchmarks import cases, report
from benchmarks.running import run_group

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("words", nargs="*", metavar="WORD", help="only cases whose names have them all")
words = parser.parse_args().words
groups = [module.name for module in pkgutil.iter_modules(cases.__path__)]
groups = [group for group in groups if f"{group}:" in words] or groups
with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
    rows = [row for found in pool.map(run_group, groups, repeat(words)) for row in found]
if not rows:
    sys.exit(f"No case has {' and '.join(map(repr, words))} in its name.")
timed = [row for row in rows if "cpu" in row]
print(f"## By growth\n\n{report.ranked(timed)}")
if floored := [row for row in timed if "floor" in row]:
    print(f"\n## By distance from the floor\n\n{report.ranked(floored, report.over_floor)}")
if sized := [row for row in timed if "megabytes" in row]:
    print(f"\n## Memory\n\n{report.resident(sized)}")
for reason in dict.fromkeys(row["skipped"] for row in rows if "skipped" in row):
    print(f"\nSome cases were skipped: {reason}.")
if timed and not words:
    report.save("features", timed)
if failed := [row["case"] for row in rows if "failed" in row]:
    sys.exit("\n".join(["These failed:", *failed]))
