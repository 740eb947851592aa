"""Times every feature, through each interface, at a size and at ten times that size.

Each group that runs whole, with no wrong result, rewrites its table in docs/performance.md.
"""

import argparse
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import cases, report
from benchmarks.running import run_group

GROUPS = [module.name for module in pkgutil.iter_modules(cases.__path__)]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
parser.add_argument("-k", default="", metavar="TEXT", help="only cases with this in their name")
options = parser.parse_args()
if unknown := set(options.groups) - set(GROUPS):
    parser.error(f"There is no group {unknown.pop()!r}. There are {', '.join(GROUPS)}.")

rows = []
for group in options.groups or GROUPS:
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        rows += (found := fresh.submit(run_group, group, options.k).result())
    if not options.k and not any("failed" in row for row in found):
        report.save(group, [row for row in found if "cpu" in row])
if not rows:
    sys.exit(f"No case has {options.k!r} in its name.")

timed = [row for row in rows if "cpu" in row]
print(f"## By growth\n\n{report.ranked(timed)}")
if floored := [row for row in timed if "floor" in row]:
    print(f"\n## By distance from the floor\n\n{report.ranked(floored, report.over_floor)}")
if sized := [row for row in timed if "megabytes" in row]:
    print(f"\n## Memory\n\n{report.resident(sized)}")
for reason in dict.fromkeys(row["skipped"] for row in rows if "skipped" in row):
    print(f"\nSome cases were skipped: {reason}.")
if failed := [row["case"] for row in rows if "failed" in row]:
    sys.exit("\n".join(["These failed:", *failed]))
