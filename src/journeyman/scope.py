"""A place in a run: the run itself, a tool call, a step, a branch or a child agent."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from journeyman import events as e
from journeyman.context import Callback, Context, current
from journeyman.context import active as active
from journeyman.driver import Driver, Paused
from journeyman.errors import LimitExceeded, UsageError
from journeyman.limits import Limits
from journeyman.log import join
from journeyman.messages import Json
from journeyman.model import Middleware, Model
from journeyman.schema import explain
from journeyman.state import State

if TYPE_CHECKING:
    from journeyman.effects import Runner

T = TypeVar("T")
LookupKind = Literal["tools", "selection", "reminder", "compaction", "approver"]
MAX_DEPTH = 64
intercept: ContextVar[Middleware | None] = ContextVar("journeyman_intercept", default=None)
"""Wraps each model, tool, step and `Lookup`, at any depth, so that tests can stand in for them."""
surround: ContextVar[Sequence[Middleware]] = ContextVar("journeyman_surround", default=())
"""Middleware that runs outside that of every agent, at any depth."""


class NotYet(BaseException):
    """A call that began before its reply was whole needs the journal, so it has to wait."""


class Lookup(msgspec.Struct, frozen=True):
    """What an agent may ask the world between its model calls and tool calls."""

    kind: LookupKind
    source: str
    scope: "Scope"


class Scope(msgspec.Struct, eq=False):
    driver: Driver
    deps: Any
    path: str = ""
    bounds: tuple[tuple[str, Limits], ...] = ()  # of each agent around, with its scope
    approver: Callback | None = None
    model: Model | None = None
    quiet: bool = False  # its events are recorded, but not streamed
    early: bool = False
    runner: "Runner | None" = None  # in a tool call: what runs it, and the agent's other tools
    untrusted: str | None = None  # the source, if its tool handles a stranger's words
    replayed: bool = False  # its code runs again on each resume, as a workflow's does
    owner: "asyncio.Task[Any] | None" = None
    seen: dict[str, int] = {}  # how often each step's name came up
    position: int = 0  # of the last step that was not a read
    used_pads: bool = False
    visited: int = 0  # how many steps came up
    failures: list[tuple["Scope", e.StepFinished]] = []  # unrecorded

    @property
    def state(self) -> State:
        return self.driver.log.scopes[self.path]

    @property
    def context(self) -> Context:
        started = self.driver.log.started
        assert started
        ids = started.run, started.conversation, started.user
        return Context(self.deps, *ids, self.path, self._scratchpad)

    def _scratchpad(self, kind: Any) -> Any:
        if self.early:
            raise NotYet
        if self.replayed:
            raise UsageError("A workflow's body runs again on resume. Use a scratchpad in a step.")
        if kind not in self.driver.pads:
            saved = self.driver.log.scratchpads.get(kind.__name__, {})
            try:
                pad = kind.model_validate_json(msgspec.json.encode(saved))
            except ValidationError as error:  # the type has changed, so those fields start afresh
                unfit = {name for one in error.errors() for name in one["loc"][:1]}
                kept = {name: value for name, value in saved.items() if name not in unfit}
                pad = kind.model_validate_json(msgspec.json.encode(kept if unfit else {}))
            self.driver.pads.setdefault(kind, pad)
        self.used_pads = True
        return self.driver.pads[kind]

    def save_scratchpads(self) -> None:
        for kind, pad in list(self.driver.pads.items()) if self.used_pads else ():
            text = pad.model_dump_json(by_alias=True, round_trip=True, warnings=False)
            if (value := msgspec.json.decode(text)) != self.driver.log.scratchpads.get(
                kind.__name__
            ):
                try:
                    kind.model_validate_json(text)
                except ValidationError as error:  # saved, it would never load again
                    del self.driver.pads[kind]
                    problem = f"The scratchpad {kind.__name__} was left invalid: {explain(error)}"
                    self.driver.abort(UsageError(problem))  # once the result is recorded
                else:
                    self.note(e.ScratchpadSaved(kind.__name__, value))

    def child(self, key: str) -> "Scope":
        if self.path.count("/") >= MAX_DEPTH:
            too_deep = f"Agents, tools and steps are nested more than {MAX_DEPTH} deep."
            raise self.driver.abort(LimitExceeded(too_deep))
        inherited = self.bounds, self.approver, self.model, self.quiet, self.early
        return Scope(self.driver, self.deps, join(self.path, key), *inherited)

    async def enter(self, work: Awaitable[T]) -> T:
        """Await `work` in this scope, which then belongs to the running task."""
        before, self.owner = self.owner, asyncio.current_task()
        token = current.set(self)
        try:
            return await work
        finally:
            current.reset(token)
            self.owner = before

    def look_up(
        self, kind: LookupKind, source: str, ask: Callable[..., Awaitable[T]], *arguments: Any
    ) -> Awaitable[T]:
        if stand_in := intercept.get():
            return stand_in(Lookup(kind, source, self), lambda _: ask(*arguments))
        return ask(*arguments)

    def show(self, event: e.Event) -> None:
        if self.driver.feed and not self.quiet:
            event.scope = self.path
            self.driver.feed.put(event)

    def note(self, event: e.Recorded, show: bool = True) -> e.Recorded:
        if self.early:
            raise NotYet
        event.scope = self.path
        event = self.driver.note(event)
        if show and self.driver.feed:
            self.show(event)
        return event

    def taint(self, source: str | None) -> None:
        if source and not self.driver.log.taint.source:
            self.note(e.Tainted(source))

    def pause_if_cut(self) -> None:
        """A write in here was cut short, perhaps by a time-out that the code caught."""
        for path in self.driver.cut:
            if not self.path or f"{path}/".startswith(f"{self.path}/"):
                raise Paused

    async def record(self, event: e.Recorded) -> None:
        self.note(event)
        await self.driver.flush()

    async def ask(
        self, call_id: str, kind: e.PendingKind, reason: str, tool: str | None, arguments: Json
    ) -> e.Answered:
        """A person's answer about a call. Without one, the run pauses."""
        attempt = self.state.attempt(call_id)
        if not (attempt.pending and attempt.pending.kind == kind):
            self.ask_anew(call_id, kind, reason, tool, arguments)
        assert attempt.pending
        if not attempt.answer and self.approver and kind in ("approval", "question"):
            await self._consult(self.approver, attempt.pending)
        if not attempt.answer:
            raise Paused
        return attempt.answer

    def ask_anew(
        self, call_id: str, kind: e.PendingKind, reason: str, tool: str | None, arguments: Json
    ) -> None:
        id = f"{self.driver.run_id}.{os.urandom(4).hex()}"
        key = self.child(call_id).context.key if call_id else ""
        self.note(e.Asked(call_id, e.Pending(id, kind, reason, tool, arguments, key)))

    async def _consult(self, approver: Callback, pending: e.Pending) -> None:
        """The callback's answer goes through the journal, where it may lose to another's."""
        await self.driver.flush()
        async with self.driver.consulting:
            verdict = await self.look_up("approver", "", approver, self.context, pending)
        answer = partial(e.Answered, pending.id, by="callback")
        if pending.kind == "question" and isinstance(verdict, str):
            await self.driver.answer(answer("resolve", value=verdict))
        elif verdict is False or isinstance(verdict, str):
            await self.driver.answer(answer("deny", value=verdict or None))
        elif pending.kind == "approval" and (verdict is True or isinstance(verdict, dict)):
            edited = None if verdict is True else pending.arguments | to_jsonable_python(verdict)
            await self.driver.answer(answer("approve", value=edited))
        await self.driver.flush(even_if_idle=True)


async def together(works: Iterable[Awaitable[T]]) -> list[T]:
    """Let every one settle, and only then raise an error or, failing that, pause."""
    outcomes = await asyncio.gather(*works, return_exceptions=True)
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, Paused))
    return outcomes  # type: ignore[return-value]
