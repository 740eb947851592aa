"""A store that lasts as long as its process."""

import itertools
import threading
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from journeyman.errors import Busy
from journeyman.events import STATUS_AFTER, Recorded, RunStarted
from journeyman.store import (
    LISTED,
    Claim,
    Events,
    Period,
    Query,
    RunInfo,
    ends_drive,
    mentions,
    tenant_of,
)


@dataclass(slots=True)
class _Log:
    events: list[Recorded] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    keys: tuple[str, ...] = ()
    epoch: int = 0
    driven: bool = False


class MemoryStore:
    def __init__(self) -> None:
        self._logs: dict[str, _Log] = {}
        self._runs: dict[str, RunInfo] = {}
        self._budgets: dict[str, tuple[float, Period] | None] = {}
        self._charges: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self._active: set[str] = set()
        self._values: dict[str, bytes] = {}
        self._tallies: dict[str, tuple[int, int]] = {}
        self._epochs = itertools.count(1)
        self._lock = threading.RLock()  # blocking and async callers are on different threads

    async def claim(self, log: str, epoch: int = 0, length: int = 0) -> Claim:
        with self._lock:
            kept = self._logs.setdefault(log, _Log())
            if kept.driven:
                raise Busy.driven(log)
            start = length if kept.epoch == epoch else 0
            kept.epoch, kept.driven = next(self._epochs), True
            return Claim(kept.epoch, start, kept.events[start:])

    async def append(
        self, log: str, events: Events, *, after: int, epoch: int | None = None, sync: bool = True
    ) -> Events:
        with self._lock:
            kept = self._logs.get(log) or _Log()
            if epoch not in (None, kept.epoch) or len(kept.events) < after:
                raise Busy.lost(log)
            if len(kept.events) > after:
                return kept.events[after:]
            if listed := [event for event in events if type(event) in LISTED]:
                self._list(log, kept, listed)
                kept.driven &= not (epoch and ends_drive(events))
            kept.events += events
            self._logs[log] = kept
            return ()

    def _list(self, log: str, kept: _Log, events: Events) -> None:
        for event in events:
            if type(event) is RunStarted and event.run in self._runs:
                raise Busy.taken(event.run)
        for event in events:
            run, time = event.run, event.time
            if type(event) is RunStarted:
                kept.runs.append(run)
                self._runs[run] = RunInfo(run, log, event.name, event.user, "running", time, time)
            if status := STATUS_AFTER.get(type(event)):
                self._runs[run] = replace(self._runs[run], status=status, updated=time)
                (self._active.add if status == "running" else self._active.discard)(run)
            elif self._runs[run].status == "paused":
                self._active.add(run)

    async def release(self, log: str, epoch: int) -> None:
        if (kept := self._logs.get(log)) and kept.epoch == epoch:
            kept.driven = False

    async def read(self, log: str, start: int = 0) -> Events:
        return kept.events[start:] if (kept := self._logs.get(log)) else []

    async def runs(self, query: Query) -> list[RunInfo]:
        found = []
        with self._lock:
            for id in [query.id] if query.id is not None else list(self._runs):
                if not (info := self._runs.get(id)):
                    continue
                kept = self._logs[info.log]
                if info.status == "running" and not kept.driven:
                    info = replace(info, status="interrupted")
                if (
                    query.log in (None, info.log)
                    and id.startswith(query.prefix)
                    and query.user in (None, info.user)
                    and query.status in (None, info.status)
                    and query.tenant in (None, tenant_of(id))
                    and (not query.before or (info.started, id) < query.before)
                    and (not query.latest or (info.conversation and kept.runs[-1] == id))
                    and (
                        not query.text
                        or any(e.run == id and mentions(e, query.text) for e in kept.events)
                    )
                ):
                    found.append(info)
        return sorted(found, key=lambda info: (info.started, info.id))[::-1][: query.limit]

    async def active(self, tenant: str | None = None) -> list[str]:
        with self._lock:
            return [id for id in self._active if tenant in (None, tenant_of(id))]

    async def delete(self, logs: dict[str, float]) -> list[str]:
        with self._lock:
            idle = [
                log
                for log, time in logs.items()
                if (kept := self._logs.get(log))
                and not (kept.driven or (kept.events and kept.events[-1].time > time))
            ]
            for log in idle:
                self.forget(log)
            return idle

    def forget(self, log: str, epoch: int | None = None) -> None:
        """Drop a log at once, unless it was claimed again after `epoch`."""
        with self._lock:
            if (kept := self._logs.get(log)) and epoch in (None, kept.epoch):
                for run in self._logs.pop(log).runs:
                    del self._runs[run]
                    self._active.discard(run)
                for key in kept.keys:
                    self._values.pop(key, None)

    async def set_budget(self, user: str, budget: tuple[float, Period] | None) -> None:
        self._budgets[user] = budget

    async def budget(self, user: str) -> tuple[float, Period] | None:
        return self._budgets.get(user) or self._budgets.get("")

    async def spent(self, user: str, since: int) -> float:
        with self._lock:
            return sum(usd for day, usd in self._charges[user].items() if day >= since)

    async def charge(self, user: str, day: int, usd: float, since: int, cap: float) -> bool:
        with self._lock:
            if fits := await self.spent(user, since) + usd <= cap:
                self._charges[user][day] = self._charges[user].get(day, 0.0) + usd
            return fits

    async def keep(self, key: str, value: bytes | None, log: str | None = None) -> None:
        with self._lock:
            self._values.pop(key, None)
            if value is not None:
                self._values[key] = value
                if log in self._logs:
                    self._logs[log].keys += (key,)

    async def kept(self, prefix: str) -> dict[str, bytes]:
        with self._lock:
            return {key: value for key, value in self._values.items() if key.startswith(prefix)}

    async def tally(self, key: str, window: int) -> int:
        with self._lock:
            last, count = self._tallies.get(key, (window, 0))
            self._tallies[key] = (window, 1) if window > last else (last, count + 1)
            return self._tallies[key][1]

    def close(self) -> None:
        pass
