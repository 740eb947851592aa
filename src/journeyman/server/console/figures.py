"""What lists and charts show about many runs."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from journeyman.server.access import Access
from journeyman.store import RunInfo
from journeyman.timeline import task_of, working_seconds

BARS = 24
_BAR_SECONDS = (60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)


@dataclass(frozen=True, slots=True)
class Row:
    info: RunInfo
    task: str
    tokens: int
    usd: float | None
    seconds: float  # without the time spent waiting for a person


Known = dict[tuple[str, RunInfo], Row]


async def rows_of(access: Access, infos: Sequence[RunInfo], known: Known) -> list[Row]:
    """`known` spares reading a run again once it has stopped."""
    tenant = access.key.tenant
    stale = {x.id: x for x in infos if (tenant, x) not in known or x.status == "running"}
    async for run in access.read(stale.values()):
        figures = run.usage.tokens, run.cost, working_seconds(run.events)
        known[tenant, stale[run.id]] = Row(stale[run.id], str(task_of(run.events))[:140], *figures)
    rows = [known[tenant, info] for info in infos if (tenant, info) in known]
    for key in list(known)[:-10_000]:
        del known[key]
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
