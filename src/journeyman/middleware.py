"""Middleware for model calls: another model when one fails, and limits on the rate."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from journeyman.errors import (
    ContextOverflow,
    ModelError,
    QuotaSpent,
    RateLimited,
    Unavailable,
    UsageError,
)
from journeyman.messages import size_of
from journeyman.model import Middleware, Model, ModelCall, Next, Reply
from journeyman.models import resolve
from journeyman.models.wrapper import Wrapper

__all__ = ["fallback", "rate_limit"]
logger = logging.getLogger("journeyman")
_OUTAGES = (Unavailable, RateLimited, QuotaSpent)


def fallback(
    *models: str | Model,
    on: type[ModelError] | tuple[type[ModelError], ...] = (*_OUTAGES, ContextOverflow),
    rest: float = 30,
) -> Middleware:
    """Ask `models` in turn when the agent's own fails, after its retries, with an error in `on`.

        Agent("anthropic:claude-sonnet-5-6", middleware=[fallback("openai:gpt-6.1-terra")])

    A model that was down or limited is asked last for the next `rest` seconds. If all fail, the
    last error is raised, with the others as its notes.
    """
    if not models:
        raise UsageError("fallback needs at least one model.")
    others = [resolve(model) for model in models]
    resting: dict[Hashable, float] = {}

    async def fall_back(call: Any, next: Next) -> Any:
        if not isinstance(call, ModelCall):
            return await next(call)
        now, errors = time.monotonic(), list[ModelError]()
        for model in sorted([call.model, *others], key=lambda m: resting.get(_account(m), 0) > now):
            if errors:
                logger.warning("Falling back to %s: %s", model.id, errors[-1])
            try:
                return await next(replace(call, model=model))
            except on as error:
                errors.append(error)
                if isinstance(error, _OUTAGES):
                    resting[_account(model)] = time.monotonic() + rest
        for earlier in errors[:-1]:
            errors[-1].add_note(f"Before that: {earlier}")
        raise errors[-1]

    return fall_back


def rate_limit(
    *,
    requests: int | None = None,
    tokens: int | None = None,
    concurrency: int | None = None,
    per: float = 60,
) -> Middleware:
    """Make model calls wait, in order, for room under limits on any `per` seconds.

        Agent("openai:gpt-6-luna", middleware=[rate_limit(requests=500, tokens=200_000)])

    All agents in the process that have such a limit on the same model share one count. Retries
    count too. Tokens are estimated before a request, and corrected by its reply.
    """
    numbers = [n for n in (requests, tokens, concurrency) if n is not None]
    if not numbers or min(numbers) < 1 or not 0 < per < math.inf:
        raise UsageError(
            "rate_limit needs requests, tokens or concurrency, each at least 1, and a positive per."
        )
    limit = _Limit(requests or math.inf, tokens or math.inf, concurrency or math.inf)

    async def limited(call: Any, next: Next) -> Any:
        if not isinstance(call, ModelCall):
            return await next(call)
        # Retries happen inside middleware, so the gate goes around the model itself.
        model, limits = call.model, dict[float, _Limit]()
        if isinstance(model, _Gated):
            limits, model = dict(model.limits), model.model
        limits[per] = _Limit(*map(min, limit, limits.get(per, limit)))
        return await next(replace(call, model=_Gated(model, limits)))

    return limited


def _account(model: Model) -> Hashable:
    while isinstance(model, Wrapper):
        model = model.model
    return model.id, getattr(model, "base_url", None)


class _Limit(NamedTuple):
    requests: float
    tokens: float
    concurrency: float


@dataclass
class _Entry:
    expires: float
    requests: int
    tokens: int
    counted: bool = True


class _Ledger:
    """What one model was sent in the last `per` seconds, from any thread or event loop."""

    def __init__(self, per: float) -> None:
        self._per, self._lock = per, threading.Lock()
        self._sent: deque[_Entry] = deque()
        self._queue: deque[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = deque()
        self._requests = self._tokens = self._running = 0

    async def enter(self, limit: _Limit, tokens: int) -> _Entry:
        place = _, woken = asyncio.get_running_loop(), asyncio.Event()
        with self._lock:
            self._queue.append(place)
        try:
            while True:
                with self._lock:
                    woken.clear()
                    wait = self._wait(limit, tokens) if self._queue[0] is place else None
                    if wait == 0:
                        self._sent.append(entry := _Entry(time.monotonic() + self._per, 0, 0))
                        self._count(entry, 1, tokens)
                        self._running += 1
                        return entry
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await woken.wait()
        finally:
            with self._lock, suppress(ValueError):
                self._queue.remove(place)
                self._wake()

    def leave(self, entry: _Entry, requests: int, tokens: int) -> None:
        with self._lock:
            self._running -= 1
            if entry.counted:
                self._count(entry, requests, tokens)
            self._wake()

    def _wait(self, limit: _Limit, tokens: int) -> float | None:
        """Seconds until there may be room, or `None` for until a request ends."""
        now = time.monotonic()
        while self._sent and self._sent[0].expires <= now:
            self._count(old := self._sent.popleft(), 0, 0)
            old.counted = False
        if self._running >= limit.concurrency:
            return None
        full = self._requests >= limit.requests or self._tokens + tokens > limit.tokens
        # A request that is larger than the limit goes alone, or it would wait for ever.
        return self._sent[0].expires - now if full and self._sent else 0

    def _count(self, entry: _Entry, requests: int, tokens: int) -> None:
        self._requests += requests - entry.requests
        self._tokens += tokens - entry.tokens
        entry.requests, entry.tokens = requests, tokens

    def _wake(self) -> None:
        while self._queue:
            loop, woken = self._queue[0]
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(woken.set)
                return
            self._queue.popleft()  # its loop was closed beneath it


_ledgers: dict[Hashable, _Ledger] = {}


class _Gated(Wrapper):
    def __init__(self, model: Model, limits: dict[float, _Limit]) -> None:
        super().__init__(model)
        self.limits = limits

    async def complete(self, call: ModelCall) -> Reply:
        size = call.fixed_size() + sum(call.each_once(size_of, call.messages))
        requests, tokens = 1, size // 4 + (call.settings.max_tokens or 0)
        entered: list[tuple[_Ledger, _Entry]] = []
        try:
            for per in sorted(self.limits, reverse=True):  # one order for all, or two could lock
                key = _account(self.model), per
                ledger = _ledgers.get(key) or _ledgers.setdefault(key, _Ledger(per))
                entered.append((ledger, await ledger.enter(self.limits[per], tokens)))
            reply = await self.model.complete(replace(call, model=self.model))
            requests, tokens = reply.usage.requests or 1, reply.usage.tokens or tokens
            return reply
        except ModelError as error:
            tokens = tokens if error.billed else 0
            raise
        finally:
            for ledger, entry in entered:
                ledger.leave(entry, requests, tokens)
