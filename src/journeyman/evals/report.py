"""The results of an evaluation, as scores, regressions, text, JSON, JUnit XML and HTML."""

import json
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from importlib import resources
from os import PathLike
from pathlib import Path
from types import ModuleType
from xml.etree import ElementTree

import msgspec

from journeyman.display import as_text, dollars, one_line, safe
from journeyman.errors import UsageError, needs_extra
from journeyman.evals.results import Result
from journeyman.timeline import total
from journeyman.userfiles import suggest

FORMAT = 1
FORMATS = {".json": "json", ".xml": "junit", ".html": "html"}
Outcomes = dict[str, dict[str, list[bool]]]  # by agent, and then by case
_Z = 1.96


class Score(msgspec.Struct, frozen=True):
    """A pass rate with its 95% interval. `always` is the share of cases that never failed."""

    passes: int
    attempts: int
    rate: float
    low: float
    high: float
    always: float

    def __str__(self) -> str:
        return f"{self.passes:,} of {self.attempts:,}"


def score(cases: Iterable[Sequence[bool]]) -> Score:
    """Wilson's interval. Repeats count for less as far as they merely agree with each other."""
    groups = list(cases)
    passes, attempts = sum(map(sum, groups)), sum(map(len, groups))
    rate, n = passes / attempts, float(attempts)
    if 1 < len(groups) < attempts:
        spread = statistics.variance(sum(one) / len(one) for one in groups) / len(groups)
        n = min(max(rate * (1 - rate) / (spread or 1e-12), len(groups)), attempts)
    middle = (rate + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    always = sum(map(all, groups)) / len(groups)
    return Score(passes, attempts, rate, max(middle - half, 0), min(middle + half, 1), always)


class _Outcome(msgspec.Struct):
    agent: str
    case: str
    passed: bool


class _Saved(msgspec.Struct):
    journeyman_evaluation: int
    results: list[_Outcome]


def _outcomes(results: Iterable[Result | _Outcome]) -> Outcomes:
    found: Outcomes = defaultdict(lambda: defaultdict(list))
    for result in results:
        found[result.agent][result.case].append(result.passed)
    return found


def read_baseline(path: str | PathLike[str], agents: list[str], cases: Collection[str]) -> Outcomes:
    """What each agent is held against: its own earlier results, or the only ones there are."""
    try:
        saved = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=_Saved)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not an evaluation's JSON report: {error}") from None
    if saved.journeyman_evaluation > FORMAT:
        raise UsageError(f"{path} has a newer format. Upgrade Journeyman.")
    found = _outcomes(one for one in saved.results if one.case in cases)
    if not found:
        raise UsageError(f"{path} has none of these cases. They are matched by description.")
    if len(found) == 1:
        return dict.fromkeys(agents, *found.values())
    if absent := [name for name in agents if name not in found]:
        raise UsageError(f"{path} has no results for {absent[0]}. {suggest(absent[0], found)}")
    return found


class Report:
    """`str(report)` is the summary, with the reason for each failure.

    Attributes:
        scores: By the agent's name.
        regressions: What has fallen below the baseline's interval.
        passed: Nothing failed or, with a baseline, nothing regressed and there was no outage.
    """

    def __init__(self, results: Sequence[Result], baseline: Outcomes | None = None) -> None:
        self.results, outcomes = results, _outcomes(results)
        self.scores = {agent: score(cases.values()) for agent, cases in outcomes.items()}
        self.repeat = max(result.attempt for result in results)
        self.has_baseline, self.regressions = bool(baseline), list[str]()
        for agent, now in outcomes.items() if baseline else ():
            old = (baseline or {})[agent]
            for what, cases in [*((case, [case]) for case in old), ("All cases", list(old))]:
                before, after = (score(side[case] for case in cases) for side in (old, now))
                if after.rate < before.low - 1e-9 and (len(cases) > 1 or what in old):
                    self.regressions.append(f"{self._label(what, agent)}: {before}, now {after}")
        self.outages = sum("outage" in result.failures for result in results)
        is_clean = all(result.passed for result in results)
        self.passed = not (self.regressions or self.outages) if baseline else is_clean

    @cached_property
    def cases(self) -> dict[str, dict[str, list[Result]]]:
        """The attempts by case, and then by agent."""
        found: dict[str, dict[str, list[Result]]] = {}
        for result in self.results:
            found.setdefault(result.case, {}).setdefault(result.agent, []).append(result)
        return found

    def table(self) -> list[list[str]]:
        """A row of headings, and a row for each agent."""
        all_of = [f"All of {self.repeat}"] if self.repeat > 1 else []
        rows = [["Agent", "Passed", "Rate", "95% interval", *all_of, "Median", "Tokens", "Cost"]]
        for agent, one in self.scores.items():
            own = [result for result in self.results if result.agent == agent]
            row = [agent, str(one), _percent(one.rate), f"{one.low:.0%} to {one.high:.0%}"]
            row += [_percent(one.always)] if all_of else []
            row.append(f"{statistics.median(result.seconds for result in own):.2f} s")
            row.append(f"{sum(result.tokens for result in own):,}")
            rows.append([*row, dollars(total(result.usd for result in own))])
        return rows

    def notes(self) -> list[str]:
        notes = [f"Regression: {one}" for one in self.regressions]
        if self.has_baseline and not notes:
            notes.append("No regression against the baseline.")
        if skipped := Counter(name for result in self.results for name in result.not_executed):
            calls = ", ".join(f"{name} ({count})" for name, count in skipped.items())
            notes.append(f"Not executed: {calls}. Only reads run, unless writes are allowed.")
        return notes

    def __str__(self) -> str:
        lines = []
        for case, agents in self.cases.items():
            for agent, attempts in agents.items():
                if failed := [one for one in attempts if not one.passed]:
                    share = f" (failed {len(failed)} of {self.repeat})" if self.repeat > 1 else ""
                    lines.append(f"✗ {self._label(case, agent)}{share}")
                    reasons = {
                        check: why for x in failed[::-1] for check, why in x.failures.items()
                    }
                    if failed[0].output is not None:
                        reasons["answer"] = as_text(failed[0].output)
                    lines += [
                        f"    {check}: {one_line(why, 400)}" for check, why in reasons.items()
                    ]
        rows = self.table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        parts = ("\n".join(part) for part in (lines, table, self.notes()) if part)
        return safe("\n\n".join(parts))

    __repr__ = __str__  # for pytest and notebooks

    def _label(self, case: str, agent: str) -> str:
        return one_line(case, 120) + (f" [{agent}]" if len(self.scores) > 1 else "")

    def save(self, path: str | PathLike[str]) -> None:
        """Write JSON, JUnit XML or HTML, as the suffix says."""
        text = getattr(self, format_of(path))()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, "utf-8")

    def json(self) -> str:
        names = "passed", "scores", "regressions", "results"
        whole = {"journeyman_evaluation": FORMAT} | {name: getattr(self, name) for name in names}
        return json.dumps(msgspec.to_builtins(whole))

    def junit(self) -> str:
        root, add = ElementTree.Element("testsuites"), ElementTree.SubElement
        for agent, one in self.scores.items():
            own = [result for result in self.results if result.agent == agent]
            outages = sum("outage" in result.failures for result in own)
            counts = {"tests": len(own), "failures": len(own) - one.passes - outages}
            suite = add(root, "testsuite", {k: str(n) for k, n in counts.items()}, name=agent)
            suite.set("errors", str(outages))
            for result in own:
                name = result.case + (f" [{result.attempt}]" if self.repeat > 1 else "")
                test = add(suite, "testcase", classname=agent, name=name, time=str(result.seconds))
                if result.failures:
                    why = "\n".join(f"{check}: {text}" for check, text in result.failures.items())
                    tag = "error" if "outage" in result.failures else "failure"
                    add(test, tag, message=why).text = as_text(result.output or "")
        return safe(ElementTree.tostring(root, "unicode", xml_declaration=False))

    def html(self) -> str:
        source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
        page = _jinja().Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        failed = Counter(check for result in self.results for check in result.failures)
        step = max(result.seconds for result in self.results) / 12 or 0.001
        times = Counter((min(int(x.seconds / step), 11), x.passed) for x in self.results)
        return safe(page.render(report=self, failed=failed, step=step, times=times))


def format_of(path: str | PathLike[str]) -> str:
    if not (name := FORMATS.get(Path(path).suffix.lower())):
        raise UsageError(f"A report's name must end in {', '.join(FORMATS)}, and {path} does not.")
    if name == "html":
        _jinja()  # so that nothing is spent on a report that cannot be written
    return name


def _jinja() -> ModuleType:
    with needs_extra("report"):
        import jinja2
    return jinja2


def _percent(share: float) -> str:
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"  # never 100% with a failure
