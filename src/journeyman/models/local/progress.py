"""What the user sees of slow preparations, and the points at which they can be stopped."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Lock
from typing import Any


class Abandoned(BaseException):
    """Nobody waits for this work any more. No `except Exception` in a library can swallow it."""


def check(stop: Event) -> None:
    if stop.is_set():
        raise Abandoned


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def bar_class(stop: Event, *, shown: bool = True) -> Any:
    """A progress bar on stderr whose next update ends the work once `stop` is set."""
    from tqdm import tqdm  # type: ignore[import-untyped]

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0

        def __init__(self, **options: Any) -> None:
            pause = 0.1 if sys.stderr.isatty() else 10  # a log keeps every redraw
            options |= {"mininterval": pause, "maxinterval": pause, "disable": not shown}
            super().__init__(**options)

        def update(self, n: float | None = 1) -> None:
            check(stop)
            super().update(n)

    return Bar


@contextmanager
def holding(lock: Lock, stop: Event) -> Iterator[None]:
    """Take a lock, unless `stop` is set first."""
    while not lock.acquire(timeout=0.2):
        check(stop)
    try:
        check(stop)
        yield
    finally:
        lock.release()


@contextmanager
def only_writer(target: Path, stop: Event) -> Iterator[None]:
    """Wait until no other thread or process is making `target`."""
    from filelock import FileLock, Timeout

    lock = FileLock(target.with_suffix(".lock"))
    while not lock.is_locked:
        check(stop)
        with suppress(Timeout):
            lock.acquire(timeout=0.2)
    try:
        yield
    finally:
        lock.release()
