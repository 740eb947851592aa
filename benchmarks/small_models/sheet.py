"""The command line, the lines of results and the summary that all the runners share."""

import argparse
import json
from pathlib import Path
from statistics import median


def parser(description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = made.add_argument
    add("--model", default="local:HuggingFaceTB/SmolLM2-1.7B-Instruct", help="or MODULE:NAME")
    add("--base-url")
    add("--split", choices=["tuning", "held-out"], default="tuning")
    add("--first", type=int, metavar="N", help="any prefix is balanced by kind")
    add("--only", metavar="KINDS,IDS", help="separated by commas")
    add("--concurrency", type=int, default=1)
    add("--out", type=Path, help="JSON lines; cases that are already there are skipped")
    return made


class Sheet:
    """The results of the chosen cases. `todo` has those that `--out` lacks."""

    def __init__(self, cases: list[dict], options: argparse.Namespace) -> None:
        if options.only:
            only = set(options.only.split(","))
            if odd := only - {case[key] for case in cases for key in ("id", "kind")}:
                raise SystemExit(f"{min(odd)} is no kind or id of the {options.split} cases.")
            cases = [case for case in cases if only & {case["id"], case["kind"]}]
        self.cases, self.out = cases[: options.first], options.out
        self.is_blind = options.split == "held-out"
        lines = self.out.read_bytes().splitlines() if self.out and self.out.exists() else []
        self.rows = {row["id"]: row for row in map(json.loads, lines)}
        self.todo = [case for case in self.cases if case["id"] not in self.rows]

    def add(self, case: dict, why: str | None, **facts: object) -> None:
        """Record a case, which passed if there is no `why`. Held-out wording is not printed."""
        row = {key: case[key] for key in ("id", "kind", "question")} | facts
        row = self.rows[case["id"]] = row | {"pass": not why, "why": why}
        if self.out:
            with self.out.open("a", encoding="utf-8") as file:
                print(json.dumps(row, ensure_ascii=False, default=str), file=file)
        lines = [f"{'FAIL' if why else 'pass'} {row['id']} {row['seconds']:.1f} s"]
        if why and not self.is_blind:
            lines += [f"asked: {row['question']}", *(f"call: {call}" for call in row["calls"])]
            lines += [f"said: {row['answer']!r}", f"expected: {row['expected']}", f"why: {why}"]
        print("\n    ".join(line[:400] for line in lines), flush=True)

    def summarise(self) -> None:
        rows = [self.rows[case["id"]] for case in self.cases if case["id"] in self.rows]
        if len(rows) < len(self.cases):
            print(f"{len(self.cases) - len(rows)} cases have no result. Run the command again.")
        for kind in [*sorted({row["kind"] for row in rows}), "all"] if rows else []:
            some = [row for row in rows if kind in (row["kind"], "all")]
            passed = sum(row["pass"] for row in some)
            print(
                f"{kind:12} {passed:3} of {len(some):3} {passed / len(some):6.1%}"
                f"  invalid calls {sum(row['invalid'] for row in some)}"
                f"  median {median(row['seconds'] for row in some):.1f} s"
            )
