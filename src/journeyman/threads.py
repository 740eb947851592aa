"""Crossings between blocking code and the event loop."""

import asyncio
import atexit
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from journeyman.errors import UsageError

T = TypeVar("T")
_idle: list["queue.SimpleQueue[Callable[[], None]]"] = []
_process = 0


def deliver(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    """Settle a future from another thread, unless nobody waits for it any more."""

    def settle() -> None:
        if future.done():
            if inspect.iscoroutine(value):  # or it would warn that it was never awaited
                value.close()
            return
        if error is None:
            future.set_result(value)
        else:  # a future refuses StopIteration, and its waiter would hang
            future.set_exception(
                RuntimeError(repr(error)) if isinstance(error, StopIteration) else error
            )

    with suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(settle)


def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> "asyncio.Future[T]":
    """Like `asyncio.to_thread`, but a call that hangs delays neither other calls nor exit."""
    global _process
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()

    def job() -> None:
        try:
            deliver(future, context.run(function, *args, **kwargs), None)
        except BaseException as error:
            deliver(future, None, error)

    if _process != os.getpid():  # threads do not survive a fork
        _process = os.getpid()
        _idle.clear()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_work, args=[inbox], name="journeyman", daemon=True).start()
    inbox.put(job)
    return future


def _work(inbox: "queue.SimpleQueue[Callable[[], None]]") -> None:
    while True:
        inbox.get()()
        if len(_idle) >= 16:
            return
        _idle.append(inbox)


@cache
def background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop serves all blocking calls of a process, so that they share connections."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="journeyman-loop", daemon=True)
    thread.start()

    @atexit.register
    def close() -> None:
        if os.getpid() == pid:
            wait([asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop)], 1)
            loop.call_soon_threadsafe(loop.stop)
            thread.join(1)
            if not thread.is_alive():
                loop.close()

    return loop


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine from blocking code, even where a loop is running, as in Jupyter.

    Ctrl-C cancels it, and waits for it to clean up.
    """
    if threading.current_thread().name == "journeyman-loop":
        work.close()
        raise UsageError("An async tool cannot use a blocking call. Use `await agent(prompt)`.")
    loop = background_loop(os.getpid())
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def report() -> None:
        try:
            outcome.set_result(await work)
        except BaseException as error:
            outcome.set_exception(error)

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(report())))
    try:
        while not wait([outcome], 0.2).done:  # an endless wait ignores Ctrl-C on Windows
            pass
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        wait([outcome], 5)
        raise
    return outcome.result()
