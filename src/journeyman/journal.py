"""The record of all runs, and what a person or another process can do with it."""

import asyncio
import datetime
import getpass
import math
import os
import time
import typing
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import pydantic_core

from journeyman import archive
from journeyman.errors import AlreadyAnswered, Busy, NotFound, UsageError
from journeyman.events import Answered, Asked, Recorded, RunCancelled, RunStarted, Status
from journeyman.log import Log
from journeyman.messages import Data, Json
from journeyman.run import Run
from journeyman.secrets import scrub
from journeyman.store import Period, Query, RunInfo, Store
from journeyman.stores import open_store

_FITTING = {
    "approval": ("approve", "deny"),
    "unknown_outcome": ("resolve", "approve", "deny"),
    "question": ("resolve", "deny"),
    "budget": ("approve", "deny"),
}


class Budget(Data, frozen=True):
    """`spent` counts from the day `since`, and includes what is reserved for calls in flight."""

    usd: float
    period: Period
    spent: float
    since: int


def new_id() -> str:
    return os.urandom(10).hex()


def today() -> int:
    return datetime.datetime.now(datetime.UTC).toordinal()


class Journal:
    """A SQLite file, a `postgresql://` URL or, with no target, this process's memory.

    journal = Journal("runs.db")
    await journal.approve(run.pending[0].id, by="dana")
    """

    def __init__(self, target: str | PathLike[str] | Store | None = None) -> None:
        self.store = open_store(target) if isinstance(target, str | PathLike | None) else target
        self.path: Path | None = getattr(self.store, "path", None)  # of its file, if it has one
        self.forgetful = False  # an agent's default journal drops the runs that nobody can name
        self.interrupted: deque[Run[Any]] = deque(maxlen=20)
        self.drivers: dict[str, asyncio.Task[Any]] = {}
        self.recent: OrderedDict[str, tuple[int, int, Log]] = OrderedDict()  # epoch and length

    @classmethod
    def of(cls, target: "JournalTarget") -> "Journal":
        if isinstance(target, Journal):
            return target
        journal = cls(target)
        journal.forgetful = target is None
        return journal

    def close(self) -> None:
        """Let go of the file now, and not when this object is collected."""
        self.store.close()

    async def runs(
        self,
        *,
        conversation: str | None = None,
        user: str | None = None,
        status: Status | None = None,
        text: str | None = None,
        limit: int | None = 50,
    ) -> list[RunInfo]:
        """Runs, newest first. `text` finds those in which it was said, in any case."""
        return await self.store.runs(Query(None, conversation, user, status, text, limit))

    async def find(self, run_id: str) -> RunInfo | None:
        return next(iter(await self.store.runs(Query(id=run_id))), None)

    async def get(self, run_id: str, read: Callable[[Any], Any] | None = None) -> Run[Any]:
        """A run as it stands. Its output is plain data; `agent.resume` gives it its type."""
        info, events = await self.history(run_id)
        log = Log(events)
        has_died = log.status == "running" and info.status == "interrupted"
        return Run(log, "interrupted" if has_died else None, read)

    async def history(self, run_id: str) -> tuple[RunInfo, list[Recorded]]:
        """The conversation's events up to the end of a run."""
        info = await self.find(run_id)
        events = list(await self.store.read(info.log)) if info else []
        while events and events[-1].run != run_id:
            events.pop()
        if not (info and events):
            raise NotFound(f"The journal has no run {run_id!r}.")
        return info, events

    async def approve(
        self, pending_id: str, *, arguments: Json | None = None, by: str | None = None
    ) -> None:
        """Let a call run once, with changed `arguments` if given. Then resume the run.

        For an unknown outcome this runs the call again. For `Limits.usd` it allows as much again.
        """
        await self.answer(pending_id, "approve", arguments, by)

    async def deny(self, pending_id: str, reason: str = "", *, by: str | None = None) -> None:
        """Refuse a call, or give up on one whose outcome is unknown. The model hears the reason."""
        await self.answer(pending_id, "deny", reason or None, by)

    async def resolve(self, pending_id: str, result: Any, *, by: str | None = None) -> None:
        """Supply the result of a call whose outcome is unknown, or the answer to a question."""
        await self.answer(pending_id, "resolve", result, by)

    async def answer(
        self,
        pending_id: str,
        decision: Literal["approve", "deny", "resolve"],
        value: Any = None,
        by: str | None = None,
    ) -> None:
        """Any of `approve`, `deny` and `resolve`. A second answer raises `AlreadyAnswered`."""
        value = pydantic_core.to_jsonable_python(value)

        def decide(log: Log) -> Recorded:
            if pending_id not in log.waiting:
                raise _not_waiting(pending_id, log)
            pending = log.waiting[pending_id].pending
            if decision not in (fitting := _FITTING[pending.kind]):
                raise UsageError(f"For a pending {pending.kind}, use {' or '.join(fitting)}.")
            if decision == "approve" and pending.kind == "budget" and "user" in pending.arguments:
                raise UsageError("Raise the user's budget with set_budget, and then resume.")
            if decision == "approve" and value is not None:
                if pending.kind != "approval" or not isinstance(value, dict):
                    raise UsageError("Only an approval takes arguments, and they must be a dict.")
                return Answered(pending_id, decision, _who(by), {**pending.arguments, **value})
            return Answered(pending_id, decision, _who(by), value)

        if "." not in pending_id:
            raise NotFound(f"{pending_id!r} is not the id of a request, such as run.pending[0].id.")
        await self.interject(pending_id.rpartition(".")[0], decide)

    async def cancel(self, run_id: str, reason: str = "", *, by: str | None = None) -> None:
        """End a run for good. A live one starts no further call, and stops within a second."""

        def decide(log: Log) -> Recorded | None:
            if log.status == "finished":
                raise UsageError(f"Run {run_id} has already finished.")
            event = RunCancelled(reason or "It was cancelled.", _who(by))
            return None if log.status == "cancelled" else event

        await self.interject(run_id, decide)

    async def interject(self, run_id: str, decide: Callable[[Log], Recorded | None]) -> None:
        """Append an event only if the log is still the one on which it was decided."""
        info, events = await self.history(run_id)
        log, length = Log(events), len(events)
        while event := decide(log):
            event.run, event.time = run_id, time.time()
            missed = await self.store.append(info.log, [scrub(event)], after=length)
            if not missed:
                return
            for other in missed:
                if isinstance(other, RunStarted):
                    decide(log)
                    raise UsageError(f"Run {run_id} is over: its conversation has moved on.")
                log.apply(other)
            length += len(missed)

    async def set_budget(
        self, user: str | None, usd: float | None, period: Period = "month"
    ) -> None:
        """Cap what a user's runs spend from now on, in each calendar period in UTC.

        With `user=None` it holds for each user who has no budget. `usd=None` removes it.
        """
        if period not in typing.get_args(Period) or not (usd is None or 0 <= usd < math.inf):
            raise UsageError("A budget is dollars from 0 up, per 'day', 'week', 'month' or 'ever'.")
        await self.store.set_budget(user or "", None if usd is None else (usd, period))

    async def budget(self, user: str) -> Budget | None:
        if not (found := await self.store.budget(user)):
            return None
        day = datetime.date.fromordinal(today())
        past = {"day": 0, "week": day.weekday(), "month": day.day - 1, "ever": today()}
        since = today() - past[found[1]]
        return Budget(*found, await self.store.spent(user, since), since)

    async def export(self, run_id: str) -> bytes:
        """The conversation up to the end of a run, as JSON Lines."""
        return archive.dump((await self.history(run_id))[1])

    async def load(self, exported: bytes | str) -> str:
        """Import what `export` gave, and return the id of its last run."""
        return await self._adopt(archive.load(exported))

    async def fork(
        self, run_id: str, at: int | None = None, *, conversation: str | None = None
    ) -> str:
        """Copy a run up to and including `run.events[at]`, and return an id to resume.

        The copy is in a new conversation. What it does from there on, it does anew.
        """
        events = (await self.history(run_id))[1]
        return await self._adopt(archive.fork(events, at, conversation, new_id))

    async def _adopt(self, events: Sequence[Recorded]) -> str:
        first = typing.cast("RunStarted", events[0])
        log = first.conversation or f"~{first.run}"
        if await self.store.append(log, events, after=0):
            raise Busy.taken(log)
        return events[-1].run

    async def delete(self, run_id: str | None = None, *, conversation: str | None = None) -> None:
        """Erase a conversation, or a run that is alone in its own, beyond recovery."""
        info = await self.find(run_id) if run_id else None
        log = info.log if info else conversation
        runs = await self.runs(conversation=log, limit=2) if log else []
        if not (log and runs):
            raise NotFound(f"The journal has no {run_id or conversation!r}.")
        if run_id and runs[1:]:
            raise UsageError(f"Other runs build on {run_id}. Delete the conversation {log!r}.")
        if not await self._erase({log: math.inf}):
            raise Busy(f"A run is active in {log.lstrip('~')!r}. Cancel it first.")

    async def prune(self, older_than: datetime.timedelta) -> int:
        """Erase conversations that have been idle so long and wait for nothing. Gives how many."""
        runs = await self.runs(limit=None)
        latest = time.time() - older_than.total_seconds()
        unended = {one.log for one in runs if one.status in ("running", "interrupted", "paused")}
        return await self._erase({one.log: latest for one in runs if one.log not in unended})

    async def _erase(self, logs: dict[str, float]) -> int:
        for log in logs:
            self.recent.pop(log, None)
        return len(await self.store.delete(logs))


JournalTarget: typing.TypeAlias = Journal | str | PathLike[str] | None


def _who(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (OSError, KeyError, ImportError):  # a container's user may have no name
        return "unknown"


def _not_waiting(pending_id: str, log: Log) -> Exception:
    for event in log.events:
        if isinstance(event, Answered) and event.pending_id == pending_id:
            return AlreadyAnswered(f"{pending_id} has its answer: {event.decision}, by {event.by}.")
    if any(isinstance(event, Asked) and event.pending.id == pending_id for event in log.events):
        return AlreadyAnswered(f"{pending_id} waits no longer: its run is {log.status}.")
    return NotFound(f"The journal has no request {pending_id!r}.")
