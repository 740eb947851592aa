"""Whoever drives the runs that a server has recorded."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from journeyman import events as e
from journeyman.errors import Busy, JourneymanError
from journeyman.server.catalog import Catalog
from journeyman.store import RunInfo
from journeyman.stream import Feed

POLL_SECONDS = 1.0
logger = logging.getLogger("journeyman")


class Progress(NamedTuple):
    """How far a run is. Only the latest matters, so any may be skipped and none is queued.

    Attributes:
        saved: How many events the run's log has in the journal. 0 means "go and look".
        text: The reply that is being written after those, from its start.
        events: Optionally the last of the saved events, which spares a read.
    """

    saved: int = 0
    text: str = ""
    events: Sequence[e.Recorded] = ()


class Runner(Protocol):
    @property
    def driving(self) -> Collection[str]:
        """The ids of the runs that this process drives, which count against its capacity."""

    async def wake(self, info: RunInfo) -> None:
        """Have a recorded run driven, by `Catalog.drive`. It may be asked any number of times.

        A wake may be lost, since the server repeats it for each active run that has no driver.
        """

    def watch(self, run_id: str) -> AsyncGenerator[Progress]:
        """The run's progress without end: when it changes, and about every second anyway."""

    async def close(self, seconds: float) -> None:
        """Give this process's runs so long to end, and leave the others resumable."""


class Reporter(Feed):
    """Turns the events of one drive into its `progress`, and calls `changed` each time."""

    wants_partial_output = False

    def __init__(self, changed: Callable[[], object]) -> None:
        self._last, self._deltas, self._changed = Progress(), list[str](), changed

    @property
    def progress(self) -> Progress:
        """Its text is joined only when someone looks, since at each delta that is quadratic."""
        self._deltas = [text := "".join(self._deltas)]
        return self._last._replace(text=text)

    def put(self, event: e.Event) -> None:
        if not event.scope and isinstance(event, e.TextDelta | e.ReplyDiscarded):
            if isinstance(event, e.TextDelta):
                self._deltas.append(event.text)
            else:
                self._deltas.clear()
            self._changed()

    def saved(self, start: int, events: Sequence[e.Recorded]) -> None:
        if (end := start + len(events)) > self._last.saved:
            if any(isinstance(one, e.ModelReplied) and not one.scope for one in events):
                self._deltas.clear()
            self._last = Progress(end, "", events)
            self._changed()


class InProcess:
    """Drives each run in a task of the server's own."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._reporters: dict[str, Reporter] = {}
        self._watchers: dict[str, list[asyncio.Event]] = {}

    @property
    def driving(self) -> Collection[str]:
        return self._tasks

    async def wake(self, info: RunInfo) -> None:
        if info.id not in self._tasks:
            self._tasks[info.id] = asyncio.create_task(self._drive(info))

    async def _drive(self, info: RunInfo) -> None:
        def changed() -> None:
            for watcher in self._watchers.get(info.id, ()):
                watcher.set()

        reporter = self._reporters[info.id] = Reporter(changed)
        try:
            await self._catalog.drive(info, reporter)
        except Busy:
            pass
        except Exception as error:
            if not (isinstance(error, JourneymanError) and error.run):  # or the journal tells of it
                logger.exception("Run %s cannot be driven now, and will be tried again.", info.id)
        finally:
            del self._tasks[info.id], self._reporters[info.id]
            changed()

    async def watch(self, run_id: str) -> AsyncGenerator[Progress]:
        changed, reporter = asyncio.Event(), None
        self._watchers.setdefault(run_id, []).append(changed)
        try:
            while True:
                changed.clear()
                last, reporter = reporter, self._reporters.get(run_id)
                if last and last is not reporter:
                    yield last.progress  # a drive's last events, which spares a read
                yield reporter.progress if reporter else Progress()
                timer = asyncio.get_running_loop().call_later(POLL_SECONDS, changed.set)
                await changed.wait()
                timer.cancel()
        finally:
            self._watchers[run_id].remove(changed)
            if not self._watchers[run_id]:
                del self._watchers[run_id]

    async def close(self, seconds: float) -> None:
        if self._tasks and (late := (await asyncio.wait(self._tasks.values(), timeout=seconds))[1]):
            for task in late:
                task.cancel()
            await asyncio.wait(late, timeout=5)
