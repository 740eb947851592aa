"""What lists and charts show about many runs."""

import statistics
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from journeyman import events as e
from journeyman.errors import NotFound
from journeyman.run import Run
from journeyman.server.access import Access
from journeyman.store import RunInfo

BARS = 24
_BAR_SECONDS = (60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)


@dataclass(frozen=True, slots=True)
class Row:
    info: RunInfo
    task: str
    tokens: int
    usd: float | None
    seconds: float  # without the time spent waiting for a person


def task_of(run: Run[Any]) -> Any:
    match run.events:
        case [e.RunStarted(arguments=None), e.Prompted(messages=messages), *_]:
            return messages[-1].text
    return getattr(run.events[0], "arguments", "")


def working_seconds(run: Run[Any]) -> float:
    pairs = zip(run.events, run.events[1:], strict=False)
    return sum(b.time - a.time for a, b in pairs if not isinstance(b, e.RunResumed | e.Answered))


class Rows:
    """Reads each run that has ended only once."""

    def __init__(self) -> None:
        self._known: OrderedDict[tuple[str, RunInfo], Row] = OrderedDict()

    async def of(self, access: Access, infos: Sequence[RunInfo]) -> list[Row]:
        rows = []
        for info in infos:
            key = access.key.tenant, info
            with suppress(NotFound):  # it was erased meanwhile
                if key not in self._known or info.status == "running":
                    run = await access.run(info.id)
                    task = str(task_of(run))[:140]
                    figures = run.usage.tokens, run.cost, working_seconds(run)
                    self._known[key] = Row(info, task, *figures)
                rows.append(self._known[key])
        while len(self._known) > 10_000:
            self._known.popitem(last=False)
        return rows


@dataclass
class Totals:
    rows: list[Row] = field(default_factory=list)
    start: float = 0.0

    @property
    def usd(self) -> float:
        return sum(row.usd or 0 for row in self.rows)

    @property
    def unpriced(self) -> int:
        return sum(row.usd is None for row in self.rows)

    @property
    def errors(self) -> int:
        return sum(row.info.status == "failed" for row in self.rows)

    @property
    def seconds(self) -> float:
        times = [row.seconds for row in self.rows if row.info.status == "finished"]
        return statistics.median(times or [0])


def by_time(rows: Sequence[Row]) -> list[Totals]:
    """`BARS` equal spans of a round length, which end with the latest run."""
    first, last = min(row.info.started for row in rows), max(row.info.started for row in rows)
    least = (last - first) / (BARS - 1)
    width = next((seconds for seconds in _BAR_SECONDS if seconds >= least), least)
    start = (last // width - BARS + 1) * width
    bars = [Totals(start=start + number * width) for number in range(BARS)]
    for row in rows:
        bars[min(max(int((row.info.started - start) // width), 0), BARS - 1)].rows.append(row)
    return bars
