"""Timers for what happens at every step. Those of a loop share one of its own, so each is cheap."""

import asyncio
import contextvars
import math
import time
from collections.abc import Callable
from typing import Self
from weakref import WeakKeyDictionary


class _Clock:
    def __init__(self) -> None:
        self.alarms: dict[Callable[[], object], float] = {}
        self._next = math.inf

    def set(self, ring: Callable[[], object], seconds: float) -> None:
        """Call `ring` so long from now, unless it is set anew or taken from `alarms` before."""
        loop = asyncio.get_running_loop()
        when = self.alarms[ring] = loop.time() + seconds
        if when < self._next:
            self._wind(loop, when)

    def _wind(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        # Not so soon that many alarms take quadratic time, nor so late that timers pile up.
        self._next = min(max(when, loop.time() + 0.005), loop.time() + 1)
        loop.call_at(self._next, self._tick, loop, self._next, context=contextvars.Context())

    def _tick(self, loop: asyncio.AbstractEventLoop, planned: float) -> None:
        if planned == self._next:
            self._next, now = math.inf, loop.time()
            for ring in [ring for ring, when in self.alarms.items() if when <= now]:
                del self.alarms[ring]
                ring()
            if self.alarms:
                self._wind(loop, min(self.alarms.values()))


_clocks: WeakKeyDictionary[asyncio.AbstractEventLoop, _Clock] = WeakKeyDictionary()


def clock() -> _Clock:
    loop = asyncio.get_running_loop()
    return _clocks.get(loop) or _clocks.setdefault(loop, _Clock())


def seconds_since(began: float) -> float:
    """From that `perf_counter`, short enough to store. `round` would go by way of text."""
    return int((time.perf_counter() - began) * 1e4) / 1e4


class Deadline:
    """As `asyncio.timeout`, but for a plain `with`."""

    expired = False

    def __init__(self, seconds: float | None) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._cancelling, self._clock = task, task.cancelling(), clock()
        if seconds is not None:
            self._clock.set(self._expire, seconds)

    def __enter__(self) -> Self:
        return self

    def move(self, seconds: float) -> None:
        self._clock.set(self._expire, seconds)

    def _expire(self) -> None:
        self.expired = self._task.cancel()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._clock.alarms.pop(self._expire, None)
        is_ours = self.expired and self._task.uncancel() <= self._cancelling
        if is_ours and isinstance(error, asyncio.CancelledError):
            raise TimeoutError from error
