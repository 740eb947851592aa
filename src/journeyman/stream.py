"""Carries a run's events to whoever iterates over them."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Generic, Self

from journeyman.errors import NotFinished
from journeyman.events import Event, Recorded, Streamed
from journeyman.run import Output_co, Run


class Feed:
    """The events that were not read yet."""

    wants_partial_output = True

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.waiter: asyncio.Future[None] | None = None

    def put(self, event: Event) -> None:
        self.events.append(event)
        if self.waiter:
            self.wake()

    def saved(self, start: int, events: Sequence[Recorded]) -> None:
        """Hear that the journal now has these events, from position `start` of their log on."""

    def wake(self, _: object = None) -> None:
        waiter, self.waiter = self.waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)


class Stream(Generic[Output_co]):
    """The events of a run, which starts when the first is asked for.

    Dropping or closing the stream interrupts the run, and leaves it resumable.
    """

    def __init__(self, drive: Callable[[Feed], Coroutine[Any, Any, Run[Output_co]]]) -> None:
        self._drive, self._feed = drive, Feed()
        self._task: asyncio.Task[Run[Output_co]] | None = None

    @property
    def run(self) -> Run[Output_co]:
        """The run, once its last event has come."""
        if not (self._task and self._task.done()):
            raise NotFinished("The stream has not ended yet.")
        return self._task.result()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Streamed[Output_co]:
        feed = self._feed
        while not feed.events:
            if self._task is None:
                self._task = asyncio.create_task(self._drive(feed))
                self._task.add_done_callback(feed.wake)
            elif self._task.done():
                self._task.result()
                raise StopAsyncIteration
            feed.waiter = self._task.get_loop().create_future()
            try:
                await feed.waiter
            except asyncio.CancelledError:
                await self.aclose()
                raise
        return feed.events.popleft()  # type: ignore[return-value]

    async def aclose(self) -> None:
        """Interrupt the run, and wait until it has let go of its conversation."""
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])

    def __del__(self) -> None:
        if self._task and not self._task.done():
            with suppress(RuntimeError):  # its loop has closed
                self._task.cancel()
        elif self._task and not self._task.cancelled():
            self._task.exception()  # the reader left before the error, so it needs no log line
