"""Makes a model call within the run's limits, and again if it fails in a way that may pass."""

import asyncio
import functools
import hashlib
import itertools
import logging
import math
import random
from collections import Counter
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import TypeVar

import msgspec

from journeyman import prices
from journeyman.driver import Paused
from journeyman.errors import LimitExceeded, ModelError, UsageError
from journeyman.events import Briefed, Charged
from journeyman.journal import today
from journeyman.messages import Assistant, Json, Message, Usage, size_of
from journeyman.model import ModelCall, Reply
from journeyman.scope import Scope, intercept

T = TypeVar("T")
MAX_WAIT = 120.0
REPLY_TOKENS = 8192  # the cap on a reply when money is limited and the settings give none
FEWEST_REPLY_TOKENS = 256
logger = logging.getLogger("journeyman")
_in_flight: Counter[object] = Counter()  # reservations in this process, by run and by user


def take_step(scope: Scope) -> None:
    """Count a model call against each limit around it, before parallel branches can slip by."""
    driver = scope.driver
    for path, limits in scope.bounds:
        state = driver.log.state(path)
        steps = max(driver.steps.get(path, 0), state.steps)
        for unit, used, limit in (
            ("steps", steps, limits.steps),
            ("tokens", state.usage.tokens, limits.tokens),
        ):
            if limit is not None and used >= limit:
                raise LimitExceeded(
                    f"The run reached its limit of {limit} {unit} with no answer. "
                    f"To allow more, raise Limits({unit}=...)."
                )
        driver.steps[path] = steps + 1


async def in_time(work: Awaitable[T], seconds: float | None) -> T:
    if seconds is None:
        return await work
    try:
        async with asyncio.timeout(seconds) as timer:
            return await work
    except TimeoutError:
        if not timer.expired():
            raise
    raise LimitExceeded(
        f"The run reached its limit of {seconds:g} seconds. "
        "To allow more, raise Limits(seconds=...)."
    )


class Meter:
    """The innermost handler of one agent's model calls."""

    def __init__(self, scope: Scope, has_budget: bool) -> None:
        self._scope, self._has_budget = scope, has_budget
        self._dollars = [(path, x.usd) for path, x in scope.bounds if x.usd is not None]
        self._briefed: object = None
        self._last: tuple[ModelCall, int] | None = None  # a request, and its true size in tokens

    async def __call__(self, call: ModelCall) -> Reply:
        self._note_brief(call)
        for attempt in itertools.count():
            if call.listener:
                call.listener.discard("The model is asked again.")
            try:
                return await (self._paid if self._dollars or self._has_budget else _ask)(call)
            except ModelError as error:
                if call.listener:
                    call.listener.discard(str(error))
                wait = error.wait or 0.0
                if not error.retryable or attempt >= call.model.retries or not wait <= MAX_WAIT:
                    raise
                wait = max(wait, min(0.5 * 2**attempt, 8) * random.uniform(0.75, 1))
                logger.info("Asking again in %.1f s: %s", wait, error)
                await asyncio.sleep(wait)
                await self._scope.driver.flush(even_if_idle=True)
        raise AssertionError

    def _note_brief(self, call: ModelCall) -> None:
        scope, altered = self._scope, call.messages != self._scope.state.messages
        parts = call.model, call.instructions, call.tools, call.output, call.settings, altered
        if parts != self._briefed:
            self._briefed = parts
            digest, brief = _brief(call)
            stored = msgspec.UNSET if digest in scope.driver.log.briefs else brief
            scope.note(Briefed(digest, stored, altered), show=False)

    async def _paid(self, call: ModelCall) -> Reply:
        """Reserve the most that the call can cost, and give back what it did not."""
        driver, user = self._scope.driver, self._scope.driver.log.payer
        payers: list[object] = [driver, *[(driver.journal.store, user)] * self._has_budget]
        day = today()
        call, reserved = await self._reserve(call, payers, day)
        spent = reserved  # where the outcome is unknown, the provider may have charged it all
        _in_flight.update(payers)
        try:
            await self._scope.record(Charged(reserved))
            reply = await _ask(call)
            spent = _cost(call, reply.usage)
            self._last = call, reply.usage.input_tokens
            return msgspec.structs.replace(reply, usd=spent)
        except (ModelError, UsageError) as error:
            spent = reserved if getattr(error, "billed", False) else 0.0
            raise
        finally:
            try:
                if spent != reserved:
                    self._scope.note(Charged(spent - reserved))
                    if self._has_budget and user:
                        await driver.journal.store.charge(user, day, spent - reserved, 0, math.inf)
            finally:
                for payer in payers:
                    _in_flight[payer] -= 1
                    if not _in_flight[payer]:
                        del _in_flight[payer]

    async def _reserve(
        self, call: ModelCall, payers: list[object], day: int
    ) -> tuple[ModelCall, float]:
        journal, user = self._scope.driver.journal, self._scope.driver.log.payer
        size = self._most_input_tokens(call)

        def most(tokens: int) -> float:
            count = call.model.most_requests
            read = size + (count - 1) * tokens  # a later request may hold the earlier replies
            usages = (Usage(read, tokens, cache_write_tokens=n) for n in (0, read))
            return count * max(_cost(call, usage) for usage in usages)

        if not most(1):
            return call, 0.0
        wanted = call.settings.max_tokens or REPLY_TOKENS
        while True:
            budget = await journal.budget(user) if self._has_budget and user else None
            room, short_of = self._room()
            if budget and budget.usd - budget.spent < room:
                room = budget.usd - budget.spent
                short_of = {"user": user, "usd": budget.usd, "period": budget.period}
            tokens = wanted
            if most(wanted) > room:
                if any(_in_flight[payer] for payer in payers):  # most of that will come back
                    await asyncio.sleep(0.02)
                    continue
                per_token = (most(wanted) - most(0)) / wanted
                tokens = int((room - most(0)) / per_token) - 1 if per_token else 0
                if tokens < min(wanted, FEWEST_REPLY_TOKENS):
                    await self._pause(short_of, room, most(min(wanted, FEWEST_REPLY_TOKENS)))
            usd = most(tokens)
            if budget and user:
                if not await journal.store.charge(user, day, usd, budget.since, budget.usd):
                    continue
                if usd > self._room()[0]:  # a sibling took it meanwhile
                    await journal.store.charge(user, day, -usd, 0, math.inf)
                    continue
            return replace(call, settings=replace(call.settings, max_tokens=tokens)), usd

    def _room(self) -> tuple[float, Json]:
        """The dollars left under the tightest `Limits.usd`, and which limit that is."""
        rooms: list[tuple[float, Json]] = [(math.inf, {})]
        for path, usd in self._dollars:
            state = self._scope.driver.log.state(path)
            rooms.append((usd * state.allowances - state.usd, {"scope": path, "usd": usd}))
        return min(rooms, key=lambda room: room[0])

    async def _pause(self, short_of: Json, room: float, needed: float) -> None:
        # All the branches under one limit wait on one request.
        scope = Scope(self._scope.driver, None, short_of.get("scope", ""))
        attempt = scope.state.budget
        whose = f"The budget of {short_of['user']}" if "user" in short_of else "Limits.usd"
        reason = (
            f"{whose} has ${max(room, 0):.4f} of ${short_of['usd']:g} left, and the next request "
            f"may cost ${needed:.4f}."
        )
        if attempt.answer and attempt.answer.decision == "deny":
            raise LimitExceeded(f"{reason} More was denied.")
        if attempt.answer or not attempt.pending or attempt.pending.arguments != short_of:
            scope.ask_anew("", "budget", reason, None, short_of)
        raise Paused

    def _most_input_tokens(self, call: ModelCall) -> int:
        """No token is shorter than a byte, and what the last request held has been counted."""
        if self._last:
            last, tokens = self._last
            shared = len(last.messages)
            now = call.model, call.instructions, call.tools, call.messages[:shared]
            if now == (last.model, last.instructions, last.tools, last.messages):
                return tokens + _most_tokens(call.messages[shared:])
        fixed = len(msgspec.json.encode([call.instructions, call.tools, call.output, call.output]))
        return fixed + (600 if call.tools else 50) + _most_tokens(call.messages)


def _brief(call: ModelCall) -> tuple[str, Json]:
    parts = call.model.id, call.instructions, call.tools, call.output, call.settings
    return _decoded(msgspec.json.encode(parts, enc_hook=dict))


@functools.lru_cache(maxsize=64)  # so that the runs of one agent share a copy
def _decoded(parts: bytes) -> tuple[str, Json]:
    names = "model", "instructions", "tools", "output", "settings"
    brief = dict(zip(names, msgspec.json.decode(parts), strict=True))
    brief["settings"] = {name: x for name, x in brief["settings"].items() if x is not None}
    return hashlib.blake2b(parts, digest_size=8).hexdigest(), brief


def _most_tokens(messages: Sequence[Message]) -> int:
    files = [file for one in messages if not isinstance(one, Assistant) for file in one.media]
    extra = sum(45_000 if file.type.startswith("image/") else len(file.data) for file in files)
    return sum(map(size_of, messages)) + 20 * len(messages) + extra


def _cost(call: ModelCall, usage: Usage) -> float:
    usd = prices.cost(call.model.id, usage, call.model.price)
    if usd is None:
        raise UsageError(
            f"The price of {call.model.id} is not known, so a limit in dollars cannot be kept. "
            "Give the model price=Price(input, output), in dollars per million tokens."
        )
    return usd


def _text_size(message: Message) -> int:
    return len(msgspec.json.encode(message.text)) + 1


async def _ask(call: ModelCall) -> Reply:
    model = call.model
    stand_in = intercept.get()
    reply: Reply = await (stand_in(call, model.complete) if stand_in else model.complete(call))
    usage = reply.usage
    if not (usage.input_tokens and usage.output_tokens):  # or limits would not bind
        sent = len(msgspec.json.encode([call.instructions, call.tools]))
        sent += sum(call.each_once(_text_size, call.messages))
        usage = msgspec.structs.replace(
            usage,
            input_tokens=usage.input_tokens or sent // 4,
            output_tokens=usage.output_tokens or len(msgspec.json.encode(reply.message)) // 4,
        )
    if not usage.requests:
        usage = msgspec.structs.replace(usage, requests=1)
    usd = reply.usd if model.price is None else prices.cost(model.id, usage, model.price)
    return Reply(reply.message, usage, reply.stop, reply.model or model.id, usd)
