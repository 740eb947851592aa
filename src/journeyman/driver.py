"""Holds a conversation while one run works in it, and saves what the run notes."""

import asyncio
import logging
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from journeyman import events as e
from journeyman.deadlines import clock
from journeyman.errors import Cancelled, JourneymanError
from journeyman.journal import Journal
from journeyman.log import Log
from journeyman.run import Run
from journeyman.secrets import scrub
from journeyman.stores.memory import MemoryStore
from journeyman.stream import Feed

R = TypeVar("R", bound=e.Recorded)
POLL_SECONDS = 1.0
_HAPPENED = (  # what stays true even if the run was cancelled meanwhile
    e.ModelReplied | e.ToolFinished | e.StepFinished | e.Charged | e.Tainted | e.ScratchpadSaved
)
_latest = 0.0
logger = logging.getLogger("journeyman")
observers: list[Callable[[e.Recorded], None]] = []
"""Each is called with every event that a driver in this process records or learns of."""


class Paused(BaseException):
    """Unwinds a run that waits for a person. `except Exception` must not swallow it."""


class Driver:
    def __init__(self, journal: Journal, run_id: str, log_name: str, feed: Feed | None) -> None:
        self.journal, self.run_id, self.feed = journal, run_id, feed
        self.fatal: JourneymanError | None = None  # no tool or middleware can catch this for good
        self.cut: list[str] = []  # the scopes of writes that were cancelled in flight
        self.pads: dict[Any, Any] = {}  # the live scratchpads, by type
        self.steps: dict[str, int] = {}  # model calls begun, by scope
        self.is_over = False
        self._name, self._store = log_name, journal.store
        self._unsaved: list[e.Recorded] = []
        self._saving = asyncio.Lock()
        self._clock = clock()
        self._polling: asyncio.Task[None] | None = None
        self._interrupted = self._released = False
        self._has_effects = False  # until then, a power cut can cost nothing but time

    @cached_property
    def consulting(self) -> asyncio.Lock:
        """A person is asked one thing at a time."""
        return asyncio.Lock()

    async def claim(self) -> None:
        leaving = self.journal.drivers.get(self._name)
        if leaving and leaving.cancelling() and leaving.get_loop() is asyncio.get_running_loop():
            await asyncio.wait([leaving], timeout=5)  # such as a stream that was just dropped
        self._epoch, self._length, self.log = await claim_log(self.journal, self._name)
        task = asyncio.current_task()
        assert task
        self._task = self.journal.drivers[self._name] = task

    async def let_go(self) -> None:
        self.is_over = True
        self.stop_polling()
        self.journal.drivers.pop(self._name, None)
        if not self._released:
            observed(stamped(e.RunInterrupted(), self.run_id))
            await self._store.release(self._name, self._epoch)

    def note(self, event: e.Recorded) -> e.Recorded:
        """Make an event count. It is safe from a crash after the next `flush`."""
        event = stamped(event, self.run_id)
        self._unsaved.append(event)
        if type(event) is e.Charged or getattr(event, "effect", "read") != "read":
            self._has_effects = True
        event = self.log.apply(event)
        return observed(event) if observers else event

    def show(self, event: e.Event) -> None:
        if self.feed:
            self.feed.put(event)

    def abort(self, error: JourneymanError) -> JourneymanError:
        self.fatal = self.fatal or error
        return self.fatal

    async def flush(self, even_if_idle: bool = False) -> None:
        """Save what was noted, and learn of answers and cancellation. Raises if the run is over."""
        if self._unsaved or even_if_idle:
            await self.save()
        if self.fatal:
            raise self.fatal

    async def save(self, last: e.Recorded | None = None) -> e.Recorded | None:
        """Append what is unsaved. `last` ends the drive, unless news comes that it depends on.

        Returns `last` if it was recorded.
        """
        last = last and stamped(last, self.run_id)
        await self._saving.acquire()  # at a third of the cost of `async with`
        try:
            while True:
                if self.log.status == "cancelled":
                    self._unsaved = [one for one in self._unsaved if isinstance(one, _HAPPENED)]
                    self.abort(Cancelled(f"Run {self.run_id} was cancelled."))
                    if last:
                        return None
                if type(last) is e.RunPaused and self.log.answered:
                    return None
                batch = [*self._unsaved, last] if last else self._unsaved[:]
                sync = bool(last or (batch and self._has_effects))
                try:
                    missed = await self._store.append(
                        self._name, batch, after=self._length, epoch=self._epoch, sync=sync
                    )
                except JourneymanError as error:
                    raise self.abort(error) from None
                if not missed:
                    break
                for event in missed:
                    self._learn(event)
            if self.feed:
                self.feed.saved(self._length, batch)
            self._length += len(batch)
            del self._unsaved[: len(batch)]
            self._released |= bool(last)
            return last and observed(self.log.apply(last))
        finally:
            self._saving.release()

    async def answer(self, event: e.Answered) -> None:
        """Record an answer, unless another's answer or a cancellation comes first."""
        event = stamped(event, self.run_id)
        async with self._saving:
            while event.pending_id in self.log.waiting:
                missed = await self._store.append(
                    self._name, [event], after=self._length, epoch=self._epoch
                )
                for one in missed or [event]:
                    self._learn(one)

    def _learn(self, event: e.Recorded) -> None:
        self._length += 1
        mine = self._unsaved[0] if self._unsaved else None
        if mine and type(mine) is type(event) and mine.time == event.time:
            del self._unsaved[0]  # an append went through after its task was cancelled
        else:
            self.show(observed(self.log.apply(event)))

    def poll_later(self) -> None:
        """Notice a cancellation while a long model call or tool is under way."""
        self._clock.set(self._start_poll, POLL_SECONDS)

    def stop_polling(self) -> None:
        self._clock.alarms.pop(self._start_poll, None)
        if self._polling:
            self._polling.cancel()

    def _start_poll(self) -> None:
        self._polling = asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        if not self.fatal:
            with suppress(JourneymanError):
                await self.save()
        if self._released:
            return
        if isinstance(self.fatal, Cancelled):
            self._interrupted = self._task.cancel()
        else:
            self.poll_later()

    def was_its_own(self) -> bool:
        """Whether the task was cancelled by this driver alone, which then takes that back."""
        return self._interrupted and not self._task.uncancel()

    def remember(self, run: Run[Any], is_named: bool) -> Run[Any]:
        """Keep a conversation's state for its next turn, or drop a log along with its `Run`."""
        journal = self.journal
        if run.conversation and self._released:
            keep_log(journal, self._name, self._epoch, self._length, self.log)
        elif journal.forgetful and not (run.conversation or is_named or run.status == "paused"):
            assert isinstance(self._store, MemoryStore)
            weakref.finalize(run, self._store.forget, self._name, self._epoch).atexit = False
        return run


async def claim_log(journal: Journal, name: str) -> tuple[int, int, Log]:
    """A claim's epoch, and the log's length and state. Only what is new here is read."""
    epoch, length, log = journal.recent.pop(name, None) or (0, 0, None)
    epoch, start, events = await journal.store.claim(name, epoch, length)
    log = log if log and start else Log()
    for event in events:
        log.apply(event)
    return epoch, start + len(events), log


def keep_log(journal: Journal, name: str, epoch: int, length: int, log: Log) -> None:
    journal.recent[name] = epoch, length, log
    if len(journal.recent) > 64:
        journal.recent.popitem(last=False)


def stamped(event: R, run_id: str) -> R:
    global _latest
    now = time.time()
    # Runs are listed by time, and the clock of Windows stands still for 16 ms.
    _latest = _latest + 1e-6 if 0 <= _latest - now < 0.02 else now
    event.run, event.time = event.run or run_id, _latest
    return scrub(event)


def observed(event: e.Recorded) -> e.Recorded:
    for observer in observers:
        try:
            observer(event)
        except Exception:
            logger.exception("An observer failed, and the run goes on.")
    return event
