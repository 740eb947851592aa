"""Time-outs for what happens at every step, and nearly always ends in time."""

import asyncio
import contextvars
import math
from typing import Self
from weakref import WeakKeyDictionary


class Deadline:
    """Like `asyncio.timeout`, but a loop's deadlines share one timer, so each is nearly free."""

    expired = False

    def __init__(self, seconds: float | None) -> None:
        self._seconds = math.inf if seconds is None else seconds

    def __enter__(self) -> Self:
        self._loop = loop = asyncio.get_running_loop()
        task = asyncio.current_task(loop)
        assert task
        self._task, self._cancelling = task, task.cancelling()
        self._watch = _watches.get(loop) or _watches.setdefault(loop, _Watch())
        self._watch.deadlines.add(self)
        self.move(self._seconds)
        return self

    def move(self, seconds: float) -> None:
        """Expire so long from now."""
        self.when = self._loop.time() + seconds
        if self.when < self._watch.alarm:
            self._watch.set_alarm(self._loop, self.when)

    def expire(self) -> None:
        self._watch.deadlines.remove(self)
        self.expired = self._task.cancel()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._watch.deadlines.discard(self)
        is_ours = self.expired and self._task.uncancel() <= self._cancelling
        if is_ours and isinstance(error, asyncio.CancelledError):
            raise TimeoutError from error


class _Watch:
    def __init__(self) -> None:
        self.deadlines: set[Deadline] = set()
        self.alarm = math.inf

    def set_alarm(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        # Not so soon that many expiries take quadratic time, nor so late that timers pile up.
        self.alarm = min(max(when, loop.time() + 0.005), loop.time() + 1)
        loop.call_at(self.alarm, self._ring, loop, self.alarm, context=contextvars.Context())

    def _ring(self, loop: asyncio.AbstractEventLoop, alarm: float) -> None:
        if alarm == self.alarm:
            self.alarm, now = math.inf, loop.time()
            for late in [one for one in self.deadlines if one.when <= now]:
                late.expire()
            if self.deadlines:
                self.set_alarm(loop, min(one.when for one in self.deadlines))


_watches: WeakKeyDictionary[asyncio.AbstractEventLoop, _Watch] = WeakKeyDictionary()
