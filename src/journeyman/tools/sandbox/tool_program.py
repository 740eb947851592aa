"""A program that calls tools. After a pause or a crash it runs again from its first line.

So all that it sees comes from the journal: its clock, its random numbers and its calls' results.
"""

import json
import re
from datetime import UTC, datetime
from typing import Any

import pydantic_core
import pydantic_monty as monty

from journeyman import events as e
from journeyman import steps
from journeyman.effects import Runner
from journeyman.errors import ToolError, UsageError
from journeyman.messages import Call, Json, Media, ToolResult
from journeyman.scope import active
from journeyman.toolkit import Tool
from journeyman.tools.sandbox.functions import Functions, decoded
from journeyman.tools.sandbox.limits import Caps, shortened
from journeyman.tools.sandbox.monty import Program, fits

MAX_ARGUMENT_CHARS, MAX_MEDIA, MAX_LISTED = 2_000_000, 8, 50
_NOT_AWAITED = "<coroutine object _awaited"
# Monty hands over a call to its host at once, but as in Python it must run only if it is awaited.
_PREAMBLE = """
_not_awaited = []
async def _awaited(name, args, kwargs):
    _not_awaited.remove(name)
    return await _call_tool(name, args, kwargs)
def _tool(name):
    def function(*args, **kwargs):
        _not_awaited.append(name)
        return _awaited(name, args, kwargs)
    return function
"""


class ToolProgram(Program):
    workers = 64  # they mostly wait for tools

    def __init__(self, caps: Caps, most_calls: int, functions: Functions) -> None:
        super().__init__(caps)
        if not (scope := active()) or not scope.runner:
            raise UsageError("Code mode works only as a tool of an agent.")
        self._scope, self._most, self._functions = scope, most_calls, functions
        tools = {tool.name: tool for tool in functions.tools.values()}
        self._runner = Runner(scope, tools, scope.runner.middleware)
        self._calls: list[Call] = []
        self._not_awaited: list[str] = []
        self._waiting: dict[int, Call] = {}  # by Monty's own number
        # An id is a call's place in the program, then a hash of its name and arguments.
        self._recorded = {
            int(id.partition("-")[0]): id
            for id, attempt in scope.state.attempts.items()
            if attempt.started or attempt.pending or attempt.finished
        }
        outer, _, own_id = scope.path.rpartition("/")
        began = next(
            event.time
            for event in scope.driver.log.events
            if isinstance(event, e.ToolStarted) and (event.scope, event.call_id) == (outer, own_id)
        )
        self.policy["datetime"] = datetime.fromtimestamp(began, UTC)
        self.policy["random_start"] = {"seed": scope.context.key}
        self.max_requests += 4 * int(most_calls)

    async def outcome(self, code: str) -> list[str | Media] | str:
        try:
            text, failed = await self.run(code), False
        except ToolError as error:
            text, failed = str(error), True
        if self._scope.driver.fatal:
            raise self._scope.driver.fatal
        if self._recorded:  # one of them may be a write in doubt, which must not be forgotten
            why = f" ({shortened(text, 300)})" if failed else ""
            raise steps.diverged(self._scope, f"the program ended before a recorded call{why}")
        finished = [(call, result) for call in self._calls if (result := self._result(call))]
        unfinished = [call.name for call in self._calls if not self._result(call)]
        if forgotten := [*self._not_awaited, *unfinished]:
            names = shortened(", ".join(dict.fromkeys(forgotten)), 300)
            text += f"\n{len(forgotten)} call(s) of {names} did not run: nothing awaited them."
            failed = True
        elif not (self._calls or failed):  # as when an async function of its own was not awaited
            text += "\nThe program called none of the functions."
        text += self._notes(finished, failed)
        if failed:
            raise ToolError(text)
        media = [one for _, result in finished for one in result.media]
        if media[MAX_MEDIA:]:
            text += f"\nOnly the first {MAX_MEDIA} of {len(media)} files are shown."
        return [text, *media[:MAX_MEDIA]] if media else text

    def _notes(self, finished: list[tuple[Call, ToolResult]], failed: bool) -> str:
        """What the model must know, whatever its program caught or left unsaid."""
        state, tools = self._scope.state, self._runner.tools
        errors, edits = "Calls that failed", "Calls that a person changed"
        done = "Calls that already took effect, so do not repeat them"
        groups: dict[str, list[str]] = {errors: [], edits: [], done: []}
        for call, result in finished:
            arguments = shortened(json.dumps(call.arguments, ensure_ascii=False), 200)
            line = f"{call.name} {arguments} -> {shortened(result.text, 300)}"
            if result.error:
                groups[errors].append(line)
            elif failed and tools[call.name].effect != "read":
                groups[done].append(line)
            elif state.attempt(call.id).edited:
                groups[edits].append(line)
        if groups[errors][MAX_LISTED:]:  # but every effect is named, or it might be repeated
            groups[errors][MAX_LISTED:] = [f"and {len(groups[errors]) - MAX_LISTED} more"]
        return "".join("\n".join([f"\n{head}:", *lines]) for head, lines in groups.items() if lines)

    def preamble(self, code: str) -> str:
        used = sorted(self._functions.tools.keys() & re.findall(r"\w+", code))
        defined = "".join(f"{name} = _tool({name!r})\n" for name in used)
        return super().preamble(code) + _PREAMBLE + defined

    async def conclude(self, session: monty.AsyncMontySession) -> None:
        names = await session.feed_run("_not_awaited")
        self._not_awaited = list(map(str, names)) if fits(names, MAX_ARGUMENT_CHARS) else ["tools"]

    async def answer(self, step: monty.AsyncSnapshot) -> monty.AsyncSnapshot:
        if isinstance(step, monty.AsyncFutureSnapshot):
            # Results go in one at a time and in order, so that tasks wake alike on every replay.
            first = min(step.pending_call_ids)
            if not self._result(self._waiting[first]):
                await self._runner.run_all(self._waiting[n] for n in sorted(step.pending_call_ids))
            return await step.resume({first: self._settled(self._waiting.pop(first))})
        if isinstance(step, monty.AsyncFunctionSnapshot) and step.function_name == "_call_tool":
            try:
                name, positional, named = step.args
                arguments = _arguments(tool := self._functions.tools[name], positional, named)
            except Exception as error:  # all of it is the program's own data
                message = f"The call did not run: {error}"
                return await step.resume({"exc_type": "TypeError", "message": message})
            self._waiting[step.call_id] = self._next_call(tool, arguments)
            return await step.resume({"future": ...})
        return await super().answer(step)

    async def sleep(self, seconds: float) -> None:
        if not self._recorded:
            await super().sleep(seconds)

    def _next_call(self, tool: Tool, arguments: Json) -> Call:
        number = len(self._calls) + 1
        if number > self._most:
            raise self.failure(f"The program was stopped: it may make {self._most} calls at most.")
        id = f"{number}-{steps.digest([tool.name, arguments])}"
        if self._recorded.pop(number, id) != id:
            how = f"call {number} of the program, now of {tool.name}, is not the recorded one"
            raise steps.diverged(self._scope, how)
        self._calls.append(Call(id, tool.name, arguments))
        return self._calls[-1]

    def _result(self, call: Call) -> ToolResult | None:
        attempt = self._scope.state.attempts.get(call.id)
        finished = attempt and attempt.finished
        return finished.result if isinstance(finished, e.ToolFinished) else None

    def _settled(self, call: Call) -> monty.ExternalSettledResult:
        result = self._result(call)
        assert result
        text = result.text
        if self._scope.state.attempt(call.id).edited:
            text = text.partition("\n")[2]  # the first line tells the model of the change
        if result.error:
            message = f"{call.name}: {text.removeprefix('Error: ')}"
            return {"exc_type": "RuntimeError", "message": message}
        is_text = call.name in self._functions.texts or result.media
        return {"return_value": text if is_text else decoded(text)}


def _arguments(tool: Tool, positional: tuple[Any, ...], named: Json) -> Json:
    names = list(tool.spec.schema.get("properties", ()))
    if len(positional) > len(names):
        raise TypeError(f"it takes {len(names)} argument(s), not {len(positional)}")
    given = dict(zip(names, positional, strict=False))
    if twice := given.keys() & named.keys():
        raise TypeError(f"it got two values for {min(twice)}")
    if not fits(given := given | named, MAX_ARGUMENT_CHARS):
        raise ValueError(f"its arguments pass {MAX_ARGUMENT_CHARS:,} characters")
    text = json.dumps(given, allow_nan=False, default=_plain)
    if _NOT_AWAITED in text:
        raise TypeError("an argument holds a call that was not awaited")
    return dict(json.loads(text))


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):  # its order would differ in the next process
        return sorted(value, key=steps.as_json)
    if hasattr(value, "attributes"):  # an instance of the program's own class
        return value.attributes
    return pydantic_core.to_jsonable_python(value)
