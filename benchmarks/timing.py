"""Times one case at one size, and checks its result. It reads /proc, so it needs Linux."""

import asyncio
import inspect
import math
import os
import reprlib
import resource
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

MOST_SAMPLES, ENOUGH_SECONDS, SLOW_SECONDS = 7, 0.1, 0.5
CASES = []
running = AsyncExitStack()  # what lasts until the group's end
uncounted = set()  # the ids of processes that stand in for someone else's server


class Unavailable(Exception):
    """This machine lacks what a case needs."""


@dataclass
class Case:
    title: str  # with {n} for the size
    through: str
    size: int  # or 0, if the job has no size
    flat: bool  # ten times the size should cost the same, and not ten times as much
    function: object

    @property
    def name(self):
        return f"{self.title.format(n=self.size * 10)}, through {self.through}"


def case(title, size, through="async", *, flat=False):
    """Register `async def function(trial, n)`, to be run at `size` and at ten times that."""

    def register(function):
        CASES.append(Case(title, through, size, flat, function))
        return function

    return register


def lasting(generator):
    """Make an async generator a resource that the group's cases share, one for each argument."""
    opened, manager = {}, asynccontextmanager(generator)

    async def get(*arguments):
        if arguments not in opened:
            opened[arguments] = await running.enter_async_context(manager(*arguments))
        return opened[arguments]

    return get


def process_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid(3) would give


def _descendants(pid):
    """The CPU seconds of each live process under this one."""
    found = {}
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):  # it has just ended
            for child in set(map(int, file.read_text().split())) - uncounted:
                found |= {child: process_seconds(child)} | _descendants(child)
    return found


def _own_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


async def _settled(value):
    return await value if inspect.isawaitable(value) else value


@dataclass
class Trial:
    """Times are the best of a few samples, in milliseconds. CPU is that of all processes."""

    folder: Path
    is_large: bool
    figures: dict = field(default_factory=dict)

    async def time(self, work, expected, *, before=None, read=None, once=False):
        """Time `work()`, or `work(before())`, and check that `read` of it gives `expected`."""
        cpu, wall = await self._best(work, before, once, read or (lambda same: same), expected)
        self.figures |= {"cpu": cpu, "wall": wall}

    async def floor(self, name, work, *, before=None):
        """Time the least that anything could do for the job. Only the larger size has one."""
        if self.is_large:
            cpu, _ = await self._best(work, before, False, lambda _: None, None)
            self.figures |= {"floor": cpu, "floor_name": name}

    def new(self, suffix=".db"):
        return self.folder / f"{os.urandom(6).hex()}{suffix}"

    async def _best(self, work, before, once, read, expected):
        cpu = wall = math.inf
        spent = 0
        for sample in range(1 if once else MOST_SAMPLES):
            arguments = [await _settled(before())] if before else []
            others, began, own = _descendants(os.getpid()), time.perf_counter(), _own_seconds()
            result = await _settled(work(*arguments))
            own, seconds = _own_seconds() - own, time.perf_counter() - began
            own += sum(now - others.get(pid, 0) for pid, now in _descendants(os.getpid()).items())
            if (found := await _settled(read(result))) != expected:
                raise AssertionError(f"Got {reprlib.repr(found)}, not {reprlib.repr(expected)}.")
            cpu, wall, spent = min(cpu, own), min(wall, seconds), spent + own
            is_warm = sample or (self.is_large and own > SLOW_SECONDS)  # by the smaller size
            if is_warm and spent > ENOUGH_SECONDS:
                break
            await asyncio.sleep(0)
        return cpu * 1000, wall * 1000
