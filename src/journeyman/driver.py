"""Holds a conversation while one run works in it, and records how the run begins and ends."""

import asyncio
import logging
import time
import traceback
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from journeyman import events as e
from journeyman import secrets
from journeyman.context import active
from journeyman.errors import (
    Busy,
    Cancelled,
    CodeFailed,
    JournalError,
    JourneymanError,
    NotFound,
    StepFailed,
    UsageError,
)
from journeyman.journal import Journal, new_id
from journeyman.log import Log
from journeyman.run import Run
from journeyman.stores.memory import MemoryStore
from journeyman.stream import Feed

POLL_SECONDS = 1.0
_HAPPENED = (
    e.ModelReplied,
    e.ToolFinished,
    e.StepFinished,
    e.Charged,
    e.Tainted,
    e.ScratchpadSaved,
)
logger = logging.getLogger("journeyman")
observers: list[Callable[[e.Recorded], None]] = []
"""Each is called with every event that a driver in this process records or learns of."""


class Paused(BaseException):
    """Unwinds a run that waits for a person. `except Exception` must not swallow it."""


@dataclass(slots=True)
class Job:
    """What to drive. Without `opening` events it is the resumption of a run."""

    journal: Journal
    run_id: str | None
    opening: Sequence[e.Recorded]
    work: Callable[["Driver"], Awaitable[tuple[Any, Any]]]  # gives the output, and what to store
    read: Callable[[Any], Any]  # from the stored output to its type
    deps: Any = None
    is_workflow: bool = False


async def drive(job: Job, feed: Feed | None = None) -> Run[Any]:
    """Take a run as far as it can go."""
    journal, started = job.journal, job.opening[0] if job.opening else None
    assert isinstance(started, e.RunStarted | None)
    conversation, user = (started.conversation, started.user) if started else (None, None)
    for name, value in (("run_id", job.run_id), ("conversation", conversation), ("user", user)):
        if value is not None and not _is_name(value):
            raise UsageError(f"{name} must be 1 to 200 printable characters, with no ~ first.")
    secrets.watch(job.deps)
    info = await journal.find(job.run_id) if job.run_id else None
    if not (info or started):
        raise NotFound(f"The journal has no run {job.run_id!r}.")
    run_id = job.run_id or new_id()
    if not info or info.status not in ("finished", "cancelled"):
        log = info.log if info else conversation or f"~{run_id}"
        if run := await Driver(job, run_id, log, feed).run():
            return run
    _check_same(job, (await journal.get(run_id)).events)
    run = await journal.get(run_id, job.read)
    if run.status != "finished":
        ended = Cancelled if run.status == "cancelled" else UsageError
        raise _carrying(ended(f"Run {run_id} is over, and cannot go on: {run.error}"), run)
    if feed:
        feed.put(replace(run.events[-1], output=run.output))
    return run


async def accept(job: Job) -> None:
    """Record a run's opening, once for its id, and leave the driving to a later resume."""
    store, started, run_id = job.journal.store, job.opening[0], job.run_id
    assert run_id and isinstance(started, e.RunStarted)
    name = started.conversation or f"~{run_id}"
    epoch = 0
    try:
        epoch, _, past = await store.claim(name) if started.conversation else (0, 0, ())
        log = Log(past)
        if log.status == "running" or (log.status == "paused" and log.answered):
            raise Busy(f"A run is active in {name!r}. Try again when it has ended.")
        events = [_stamped(event, run_id) for event in (*_giving_way(log), *job.opening)]
        if await store.append(name, events, after=len(past), epoch=epoch or None):
            raise Busy(f"{name!r} changed meanwhile. Try again.")
    except Busy:
        if not await job.journal.find(run_id):
            raise
        _check_same(job, (await job.journal.get(run_id)).events)
    finally:
        if epoch:
            await store.release(name, epoch)


class Driver:
    def __init__(self, job: Job, run_id: str, log_name: str, feed: Feed | None) -> None:
        self.job, self.journal, self.run_id, self.feed = job, job.journal, run_id, feed
        self.log = Log()
        self.fatal: JourneymanError | None = None  # no tool or middleware can catch this for good
        self.cut: list[str] = []  # the scopes of writes that were cancelled in flight
        self.pads: dict[Any, Any] = {}  # the live scratchpads, by type
        self.steps: dict[str, int] = {}  # model calls begun, by scope
        self._name, self._store = log_name, job.journal.store
        self._epoch = self._length = 0
        self._outer = active()  # a tool that starts a run of its own shares its taint with it
        self._unsaved: list[e.Recorded] = []
        self._saving = asyncio.Lock()
        self.consulting = asyncio.Lock()  # a person is asked one thing at a time
        self._timer: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._interrupted = self._released = self.is_over = False
        self._has_effects = False  # until then, a power cut can cost nothing but time

    def note(self, event: e.Recorded) -> e.Recorded:
        """Make an event count. It is safe from a crash after the next `flush`."""
        event = self._stamped(event)
        self._unsaved.append(event)
        if isinstance(event, e.Charged) or getattr(event, "effect", "read") != "read":
            self._has_effects = True
        return self._apply(event)

    def _apply(self, event: e.Recorded) -> e.Recorded:
        return _observed(self.log.apply(event))

    def _stamped(self, event: e.Recorded) -> e.Recorded:
        return _stamped(event, self.run_id)

    async def flush(self, even_if_idle: bool = False) -> None:
        """Save what was noted, and learn of answers and cancellation. Raises if the run is over."""
        if self._unsaved or even_if_idle:
            await self._save()
        if self.fatal:
            raise self.fatal

    def abort(self, error: JourneymanError) -> JourneymanError:
        self.fatal = self.fatal or error
        return self.fatal

    async def _save(self, last: e.Recorded | None = None) -> bool:
        """Append what is unsaved. `last` ends the drive, unless news comes that it depends on."""
        async with self._saving:
            while True:
                if self.log.status == "cancelled":
                    self._unsaved = [one for one in self._unsaved if isinstance(one, _HAPPENED)]
                    self.abort(Cancelled(f"Run {self.run_id} was cancelled."))
                    if last:
                        return False
                if isinstance(last, e.RunPaused) and self.log.answered:
                    return False
                batch = [*self._unsaved, last] if last else self._unsaved[:]
                try:
                    missed = await self._store.append(
                        self._name,
                        batch,
                        after=self._length,
                        epoch=self._epoch,
                        release=bool(last),
                        sync=bool(last or (batch and self._has_effects)),
                    )
                except JourneymanError as error:
                    raise self.abort(error) from None
                if not missed:
                    break
                for event in missed:
                    self._length += 1
                    mine = self._unsaved[0] if self._unsaved else None
                    if mine and type(mine) is type(event) and mine.time == event.time:
                        del self._unsaved[0]  # an append went through after its task was cancelled
                    else:
                        self.show(self._apply(event))
            if self.feed:
                self.feed.saved(self._length, batch)
            self._length += len(batch)
            del self._unsaved[: len(batch)]
            if last:
                self._released = True
                self._apply(last)
            return True

    def show(self, event: e.Event) -> None:
        if self.feed:
            self.feed.put(event)

    async def run(self) -> Run[Any] | None:
        """The run, finished or paused, or `None` if it turns out to have ended earlier."""
        await self._claim()
        try:
            if not self._begin():
                return None
            try:
                run = await self._work()
            except (Exception, asyncio.CancelledError) as error:
                await self._fail(error)
                raise
            self._remember(run)
            return run
        finally:
            self.is_over = True
            outer = self._outer and self._outer.driver
            if outer and self.log.taint.source and not outer.log.taint.source:
                outer.note(e.Tainted(self.log.taint.source))
            if self._timer:
                self._timer.cancel()
            self.journal.drivers.pop(self._name, None)
            if not self._released:
                _observed(self._stamped(e.RunInterrupted()))
                await self._store.release(self._name, self._epoch)

    async def _claim(self) -> None:
        leaving = self.journal.drivers.get(self._name)
        if leaving and leaving.cancelling() and leaving.get_loop() is asyncio.get_running_loop():
            await asyncio.wait([leaving], timeout=5)  # such as a stream that was just dropped
        epoch, length, log = self.journal.recent.pop(self._name, (0, 0, self.log))
        self._epoch, start, events = await self._store.claim(self._name, epoch, length)
        self.log = log if start else self.log
        self._length = start + len(events)
        for event in events:
            self.log.apply(event)
        self._task = task = asyncio.current_task()
        assert task
        self.journal.drivers[self._name] = task

    def _begin(self) -> bool:
        log = self.log
        if self.run_id in log.run_ids:
            if not log.started or log.started.run != self.run_id or log.status in _OVER:
                return False
            _check_same(self.job, log.events)
            return True
        if not self.job.opening:
            return False
        for event in _giving_way(log):
            self.note(event)
        for event in self.job.opening:
            self.show(self.note(event))
        return True

    async def _work(self) -> Run[Any]:
        log, is_new = self.log, bool(self._unsaved)
        if not is_new and len(log.events) <= 2 - self.job.is_workflow:  # it was only accepted
            for event in log.events:
                self.show(_observed(event))
        elif not is_new:
            assert log.started
            self.show(self.note(e.RunResumed(log.started.name, self.job.is_workflow)))
        if (
            self._outer
            and not log.taint.source
            and (source := self._outer.untrusted or self._outer.driver.log.taint.source)
        ):
            self.note(e.Tainted(source))
        await self.flush()
        self._poll_later()
        while True:
            log.answered, self.steps, self.cut, before = False, {}, [], len(log.events)
            try:
                output, stored = await self.job.work(self)
                last: e.Recorded = e.RunFinished(stored)
            except Paused:
                if not log.waiting and len(log.events) > before and not self.fatal:
                    await self.flush()
                    continue  # what it paused for has been settled meanwhile
                last = e.RunPaused(log.pending)
            if not self.fatal and await self._save(self._stamped(last)):
                break
            if self.fatal:
                raise self.fatal
        last = log.events[-1]
        if isinstance(last, e.RunFinished):
            self.show(replace(last, output=output))
        else:
            self.show(last)
        return Run(log, read=lambda _: output)

    async def _fail(self, error: BaseException) -> None:
        """Record the end and raise it with the run, unless it is an interruption from outside."""
        if self._timer:
            self._timer.cancel()
        assert self._task
        is_cancel = isinstance(error, asyncio.CancelledError)
        if is_cancel and (not self._interrupted or self._task.uncancel()):
            with suppress(JourneymanError):
                await self._save()
            if self.journal.forgetful:  # nobody holds its Run, so the journal holds the latest
                self.journal.interrupted.append(interrupted := Run(self.log, "interrupted"))
                self._remember(interrupted)
            return
        failure = self.fatal or error
        while isinstance(failure, StepFailed) and isinstance(failure.__cause__, JourneymanError):
            failure = failure.__cause__  # nothing caught it, so its own type can show
        cause = failure.__cause__
        if not isinstance(failure, JourneymanError):
            cause, failure = failure, CodeFailed(f"{type(failure).__name__}: {failure}")
        message = secrets.scrub(str(failure))
        story = "".join(traceback.format_exception(cause)) if cause else ""
        if message != str(failure) or secrets.scrub(story) != story:
            failure.args, cause = (message,), None
        last = self._stamped(e.RunFailed(type(failure).__name__, message))
        status: e.Status | None = None
        try:
            if isinstance(self.fatal, JournalError):  # no fault of the run's, so it stays resumable
                status = "interrupted"
                await self._save()
            elif await self._save(last):
                self.show(last)
            else:
                await self._save()
        except JourneymanError:
            status = "interrupted"
        logger.info("Run %s ended with %s: %s", self.run_id, type(failure).__name__, message)
        run: Run[Any] = Run(self.log, status)
        self._remember(run)
        raise _carrying(failure, run) from cause

    def _poll_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._start_poll)

    def _start_poll(self) -> None:
        self._timer = asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        """Notice a cancellation while a long model call or tool is under way."""
        if not self.fatal:
            with suppress(JourneymanError):
                await self._save()
        if self._released or not self._task:
            return
        if isinstance(self.fatal, Cancelled):
            self._interrupted = self._task.cancel()
        else:
            self._poll_later()

    def _remember(self, run: Run[Any]) -> None:
        journal = self.journal
        if run.conversation and self._released:
            journal.recent[self._name] = self._epoch, self._length, self.log
            if len(journal.recent) > 64:
                journal.recent.popitem(last=False)
        elif journal.forgetful and not (
            run.conversation or self.job.run_id or run.status == "paused"
        ):
            assert isinstance(self._store, MemoryStore)
            weakref.finalize(run, self._store.forget, self._name, self._epoch).atexit = False


_OVER = ("finished", "cancelled")


def _stamped(event: e.Recorded, run_id: str) -> e.Recorded:
    event.run, event.time = event.run or run_id, time.time()
    return secrets.scrub(event)


def _giving_way(log: Log) -> list[e.Recorded]:
    """What ends a conversation's open run, so that the next can begin."""
    if not (log.started and log.status in ("running", "paused")):
        return []
    old, reason = log.started.run, "A new message arrived first."
    denials = [e.Answered(one.id, "deny", "journeyman", reason, run=old) for one in log.pending]
    return [*denials, e.RunCancelled(reason, "journeyman", run=old)]


def _observed(event: e.Recorded) -> e.Recorded:
    for observer in observers:
        try:
            observer(event)
        except Exception:
            logger.exception("An observer failed, and the run goes on.")
    return event


def _is_name(value: object) -> bool:
    return (
        isinstance(value, str) and 0 < len(value) <= 200 and value.isprintable() and value[0] != "~"
    )


def _carrying(error: JourneymanError, run: Run[Any]) -> JourneymanError:
    error.run = run
    return error


def _check_same(job: Job, recorded: Sequence[e.Recorded]) -> None:
    """An id that is reused for another task must not get the first one's answer."""
    started = recorded[0]
    assert isinstance(started, e.RunStarted)
    if job.is_workflow != (started.arguments is not None):
        kind = "an agent" if job.is_workflow else "a workflow"
        raise UsageError(f"Run {started.run} belongs to {kind}, {started.name}. Resume it there.")
    for new, old in zip(map(secrets.scrub, job.opening), recorded, strict=False):
        for name in ("name", "user", "arguments", "messages", "conversation"):
            given = getattr(new, name, None)
            if given != getattr(old, name, None) and (given or name != "conversation"):
                what = {"messages": "prompt", "name": "agent or workflow"}.get(name, name)
                raise UsageError(f"Run {started.run} was started with a different {what}.")
