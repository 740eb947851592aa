"""Stands in for models, tools, steps and people, with what they did in a recorded run."""

import copy
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from journeyman import errors
from journeyman import events as e
from journeyman.context import Context
from journeyman.driver import Paused
from journeyman.errors import Diverged
from journeyman.journal import Journal
from journeyman.log import Log, join
from journeyman.model import ModelCall, Next, Reply
from journeyman.run import Run
from journeyman.schema import RESULT
from journeyman.scope import Lookup, Scope, active
from journeyman.toolkit import Tool, ToolCall


class Recording:
    """What the world said to one run, found by the place that asks."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._found: dict[Hashable, Any] = {}
        self._inside: defaultdict[Hashable, list[e.Recorded]] = defaultdict(list)
        self._answers: defaultdict[Hashable, list[e.Answered]] = defaultdict(list)
        self._given: dict[str, Reply] = {}
        self._tools: dict[str, dict[str, Any]] = defaultdict(dict)
        asked: dict[str, e.Pending] = {}
        loose: list[e.Recorded] = []  # changes to the run, by whatever ends next
        for number, brief, event in numbered(log.events):
            scope = outer = plain(event.scope)
            while outer:
                self._inside[outer].append(event)
                outer = outer.rpartition("/")[0]
            if brief and isinstance(event, e.Briefed | e.ModelReplied):
                self._found["selection", scope, number] = [x["name"] for x in brief["tools"]]
            match event:
                case e.ModelReplied():
                    self._found["reply", scope, number] = event
                case e.Briefed():
                    for spec in brief["tools"]:
                        self._tools[spec["name"]] |= spec
                case e.Listed():
                    self._found["tools", scope, event.source] = event.names
                    self._inside["tools", scope, number] += loose
                    loose = []
                case e.Compacted():
                    self._inside["compaction", scope, number].append(event)
                case e.Reminded():
                    self._found["reminder", scope, number, event.source] = event.text
                    self._inside["reminder", scope, number] += loose
                    loose = []
                case e.ScratchpadSaved() | e.Tainted():
                    loose.append(event)
                case e.ToolStarted():
                    self._found["start", join(scope, event.call_id)] = event
                    self._tools[event.name]["effect"] = event.effect
                case e.ToolFinished() | e.StepFinished():
                    self._found[path := join(scope, _call_id(event))] = event
                    self._inside[path] += loose
                    loose = []
                case e.Asked(pending=pending):
                    asked[pending.id] = self._found[pending.kind, pending.key] = pending
                case e.Answered() if event.pending_id in asked:
                    pending = asked[event.pending_id]
                    self._answers[pending.kind, pending.key].append(event)

    async def answer(self, run: Run[Any], journal: Journal) -> bool:
        """Answer as the person did. Gives whether anything was answered."""
        answerable = [one for one in run.pending if self._answers[one.kind, one.key]]
        for pending in answerable:
            answer = self._answers[pending.kind, pending.key].pop(0)
            await journal.answer(pending.id, answer.decision, answer.value, answer.by)
        return bool(answerable)

    async def outermost(self, call: ModelCall | ToolCall, next: Next) -> Any:
        """A recorded reply has been through the middleware, which must not change it twice."""
        result = await next(call)
        return self._given.pop(call.context.scope, result)

    async def stand_in(self, call: ModelCall | ToolCall | Lookup, next: Next) -> Any:
        if isinstance(call, Lookup):
            return self._look_up(call)
        scope = active()
        assert scope
        if call.context.run_id != self._log.events[0].run:
            raise Diverged("A separate run was not recorded. Call it as `await agent(...)`.")
        if isinstance(call, ModelCall):
            return self._reply(scope, call.context.scope)
        if not call.tool.internal:
            return self._result(scope, call)
        if scope.runner and (began := self._found.get(("start", plain(scope.path)))):
            started = scope.runner.scope.state.attempt(call.id).started
            assert started
            started.time = began.time  # the clock of a program in code mode
        return await next(call)

    def _look_up(self, call: Lookup) -> Any:
        scope = call.scope
        key = call.kind, plain(scope.path), scope.state.replies + 1
        _copy(self._inside.pop(key, ()), scope)
        if call.kind == "tools":
            return list(map(self._remote, self._found.get((*key[:2], call.source), ())))
        if call.kind == "selection":
            return self._found.get(key, ())
        return self._found.get((*key, call.source))

    def _remote(self, name: str) -> Tool:
        """A server's tool as it was shown. It asks for approval where the recorded one did."""

        def was_asked(ctx: Context) -> bool:
            return ("approval", ctx.key) in self._found

        known = {"name": name, "schema": {}, **self._tools[name]}
        return Tool(lambda **_: None, harmless=True, approval=was_asked, **known)

    def _reply(self, scope: Scope, path: str) -> Reply:
        number = scope.driver.log.state(path).replies + 1
        if event := self._found.get(("reply", plain(path), number)):
            self._given[path] = Reply(
                event.message, event.usage, event.stop, event.model, event.usd
            )
            return self._given[path]
        name, message = self._failure(plain(path))
        kind = getattr(errors, name, None)
        if isinstance(kind, type) and issubclass(kind, errors.ModelError):
            error = kind(message)
            error.retryable = False
            raise error
        raise Diverged(f"The model is asked for reply {number}, which was not recorded.")

    def _result(self, scope: Scope, call: ToolCall) -> Any:
        path = plain(scope.path)
        _copy(self._inside[path], scope)
        scope.visited = len(scope.state.attempts)
        event = self._found.get(path)
        if isinstance(event, e.ToolFinished):
            return copy.copy(event)
        if event and event.error is None:
            with suppress(ValueError):
                return call.tool.signature.load(RESULT, event.result)
            return event.result
        if not event and self._log.status == "paused":
            for asked in self._log.waiting.values():
                if asked.pending.key == call.context.key:
                    scope.driver.note(copy.copy(asked))
            raise Paused
        name, message = self._failure(path)
        if not name:
            raise scope.driver.abort(Diverged(f"The call of {call.tool.name} was not recorded."))
        raise (getattr(errors, name, None) or type(name, (Exception,), {}))(message)

    def _failure(self, path: str) -> tuple[str, str]:
        """The type and message of what was raised at a place, from whatever caught it."""
        while path and path not in self._found:
            path = path.rpartition("/")[0]
        match self._found.get(path, self._log.events[-1]):
            case e.RunFailed(error=name, message=message):
                text = f"{name}: {message}"
            case e.StepFinished(error=str(text)):
                text = text if " failed: " in text else f"ToolError: {text}"
            case e.ToolFinished(result=result) if result.error:
                text = result.text.removeprefix("Error: ")
            case _:
                text = ""
        name, _, message = re.sub(r"^((StepFailed: )?[^:]+ failed: )+", "", text).partition(": ")
        return name, message


def _copy(events: Iterable[e.Recorded], scope: Scope) -> None:
    """Make what code did inside the run count, without running that code."""
    for event in {id(event): event for event in events}.values():
        scope.driver.note(copy.copy(event))
        if isinstance(event, e.ScratchpadSaved):
            scope.driver.pads.clear()


def numbered(events: Iterable[e.Recorded]) -> Iterator[tuple[int, Any, e.Recorded]]:
    """Each event, after the number of its scope's coming reply and that reply's brief."""
    replies: dict[str, int] = defaultdict(int)
    briefs: dict[str, Any] = {}
    for event in events:
        if isinstance(event, e.Briefed):
            briefs[event.scope] = event.brief | {
                "messages": {"changed by middleware": event.altered}
            }
        yield replies[event.scope] + 1, briefs.get(event.scope), event
        replies[event.scope] += isinstance(event, e.ModelReplied)


def plain(path: str) -> str:
    """A scope without its count of earlier events, which differs in a replay."""
    return re.sub(r"~setup\d+", "~setup", path)


def _call_id(event: e.ToolFinished | e.StepFinished) -> str:
    return event.call_id if isinstance(event, e.StepFinished) else event.result.call_id
