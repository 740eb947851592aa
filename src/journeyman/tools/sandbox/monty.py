"""Runs a program in Monty, an interpreter of most of Python that reaches nothing by itself."""

import asyncio
import atexit
import builtins
import keyword
import os
import re
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import pydantic_monty as monty

from journeyman.tools.sandbox.limits import SILENT, Caps, check_length, failure

MAX_WAIT = 300  # seconds, for a free worker
_pools: dict[tuple[int, type], monty.AsyncMonty] = {}


class Program:
    """One run of one program. A subclass gives it functions to call."""

    workers = max(4, os.cpu_count() or 0)

    def __init__(self, caps: Caps) -> None:
        self.caps = caps
        self.policy: monty.OSPolicy = {"sleep": "call_host"}
        self.max_requests = 10_000  # of its host: sleeps, calls and names to look up
        self._printed: list[str] = []
        self._length, self._slept = 0, 0.0

    async def run(self, code: str) -> str:
        """What the program printed, and its last value. Raises `ToolError` if it fails."""
        check_length(code)
        caps, pool = self.caps, await self._pool()
        limits = monty.ResourceLimits(
            max_feed_duration_secs=caps.seconds,
            max_memory=caps.memory,
            max_suspensions=self.max_requests,
        )
        loop, timer = asyncio.get_running_loop(), asyncio.timeout(None)

        def stop() -> None:
            with suppress(RuntimeError):  # the program has ended by itself
                timer.reschedule(0)

        def hear(stream: str, text: str) -> None:
            """Monty calls this from a thread, and an error here would not end the program."""
            if self._length <= caps.output_chars:
                self._printed.append(text)
                self._length += len(text)
                if self._length > caps.output_chars:
                    loop.call_soon_threadsafe(stop)

        try:
            async with pool.checkout(limits=limits, os_policy=self.policy) as session, timer:
                if preamble := self.preamble(code):
                    await session.feed_run(preamble)
                step = await session.feed_start(code, print_callback=hear)
                while not isinstance(step, monty.MontyComplete):
                    if self._length > caps.output_chars:  # no tool may start, only to be cut off
                        raise self.failure(caps.too_wordy)
                    step = await self.answer(step)
                value = step.output
                await self.conclude(session)
        except monty.MontyError as error:
            raise self.failure(self._cause(error)) from None
        except TimeoutError:
            busy = f"All {self.workers} sandboxes stayed busy."
            raise self.failure(caps.too_wordy if timer.expired() else busy) from None
        if not fits(value, caps.output_chars - self._length):
            raise self.failure(caps.too_wordy)
        try:
            last = "" if value is None else str(value)
        except (ValueError, RecursionError):
            raise self.failure("The last line's value is too large to show.") from None
        printed = "".join(self._printed).removesuffix("\n")
        return "\n".join(filter(None, [printed, last])) or (SILENT if value is None else "''")

    def preamble(self, code: str) -> str:
        """In Monty 1.7, `[id for id in ids]` gives the built-in, unless `id` is also a global."""
        targets = " ".join(re.findall(r"\bfor\b(?=(.{1,150}?)\bin\b)", code, re.DOTALL))
        names = set(re.findall(r"\b[A-Za-z]\w*", targets)) & vars(builtins).keys()
        return "".join(
            f"try: {name} = {name}\nexcept NameError: pass\n"
            for name in sorted(names.difference(keyword.kwlist))
        )

    async def conclude(self, session: monty.AsyncMontySession) -> None:
        """A last look at a program that has ended well."""

    async def answer(self, step: monty.AsyncSnapshot) -> monty.AsyncSnapshot:
        """Give the program what it waits for: by default an error, unless it only sleeps."""
        assert not isinstance(step, monty.MontyComplete)
        if isinstance(step, monty.AsyncFunctionSnapshot) and step.is_os_function:
            if step.function_name not in ("time.sleep", "asyncio.sleep"):
                return await step.resume_not_handled()
            self._slept += step.args[0]
            if self._slept > self.caps.seconds:
                raise self.failure(f"A program may sleep for {self.caps.seconds:g} s in all.")
            await self.sleep(step.args[0])
            return await step.resume({"return_value": None})
        return await step.resume_auto()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def failure(self, cause: str) -> Exception:
        return failure(cause, "".join(self._printed))

    def _cause(self, error: monty.MontyError) -> str:
        if getattr(error, "timed_out", False) or "TimeoutError: feed time limit" in str(error):
            return self.caps.too_slow
        if str(error).startswith("MemoryError: memory limit"):
            return self.caps.too_hungry
        if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return error.display()
        return f"The sandbox broke down: {error}"

    async def _pool(self) -> monty.AsyncMonty:
        """Workers serve every event loop, and end with this process.

        Each kind of program has its own, so that one which calls another cannot starve it.
        """
        key = os.getpid(), type(self)
        if key not in _pools:  # it starts empty, so the loser of a race leaves no process behind
            pool = monty.AsyncMonty(
                min_processes=0, max_processes=self.workers, checkout_timeout=MAX_WAIT
            )
            atexit.register(_let_threads_leave)
            _pools.setdefault(key, await pool.__aenter__())
        return _pools[key]


def _let_threads_leave() -> None:
    """A thread of Monty's that is still handing over a result would abort an exiting process."""
    for _ in range(500):
        if sys._current_exceptions().keys() <= {thread.ident for thread in threading.enumerate()}:
            return
        time.sleep(0.001)


def fits(value: Any, chars: int) -> bool:
    """Whether a program's value is about this short. Shared parts can make its text vast."""
    todo = [value]
    while todo and chars >= 0:
        match item := todo.pop():
            case str() | bytes():
                chars -= len(item)
            case int():
                chars -= item.bit_length() // 4
            case dict():
                todo.append([*item, *item.values()])
            case list() | tuple() | set() | frozenset():
                chars -= len(item)
                todo += item if chars >= 0 else ()
            case BaseException():
                todo.append(item.args)
            case _ if hasattr(item, "attributes"):  # an instance of the program's own class
                todo.append(item.attributes)
            case _:
                chars -= len(str(item))
    return chars >= 0
