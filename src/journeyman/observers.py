"""Logs, OpenTelemetry and raw provider traffic, for all runs of this process.

Each is off, and costs nothing, until its function is called. Used in `with`, it ends there.
"""

import json
import logging
import os
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from journeyman import errors
from journeyman import events as e
from journeyman.driver import observers
from journeyman.log import join
from journeyman.messages import Assistant, Json, Message, ToolResult
from journeyman.secrets import scrub

logger = logging.getLogger("journeyman.events")
_PROVIDERS = {
    "openai-chat": "openai",
    "gemini": "gcp.gemini",
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "mistral": "mistral_ai",
}
_REASONS = {"end": "stop", "length": "length", "refusal": "content_filter"}
_ENDS = (e.RunFinished, e.RunPaused, e.RunFailed, e.RunCancelled, e.RunInterrupted)


def log_events() -> ExitStack:
    """Log each event to "journeyman.events": at INFO what happened, at DEBUG also what was said.

    logging.basicConfig(level=logging.INFO)
    log_events()
    """
    return _added(observers, _log)


def trace(
    *, content: bool = False, tracer_provider: Any = None, meter_provider: Any = None
) -> ExitStack:
    """Make OpenTelemetry's GenAI spans and metrics, by default with the global providers.

    Instructions, messages, arguments, results and error texts are left out unless `content`.
    """
    tracing = _Tracing(content, tracer_provider, meter_provider)
    undo = _added(observers, tracing)
    undo.callback(tracing.close)
    return undo


def capture_raw(path: str | PathLike[str]) -> ExitStack:
    """Append each request to a provider, and its reply as it came, to a file of JSON Lines."""
    from journeyman.models.transport import taps

    def append(data: bytes) -> None:
        with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)

    def tap(url: str, request: bytes, status: int | None, reply: bytes) -> None:
        sent, came = json.loads(request), reply.decode(errors="backslashreplace")
        line = {"time": time.time(), "url": url, "request": sent, "status": status, "reply": came}
        try:
            append(f"{json.dumps(scrub(line))}\n".encode())
        except OSError as error:
            logger.warning("A raw reply was not saved, and the run goes on: %s", error)

    path = os.path.abspath(path)
    append(b"")  # a path that cannot be written shows at once
    return _added(taps, tap)


def _added(listeners: list[Any], listener: object) -> ExitStack:
    undo = ExitStack()
    if listener not in listeners:
        listeners.append(listener)
        undo.callback(listeners.remove, listener)
    return undo


def _log(event: e.Recorded) -> None:
    if not logger.isEnabledFor(logging.INFO):
        return
    facts = {name: getattr(event, name, "") for name in ("scope", "name", "model", "seconds")}
    match event:
        case e.ModelReplied(usage=usage):
            facts |= {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        case e.ToolFinished(result=result):
            facts |= {"name": result.name, "error": result.error}
        case e.RunFailed():
            facts["error"] = event.error
    said = "".join(f" {name}={value!r}" for name, value in facts.items() if value)
    logger.info("%s %s%s", event.run, type(event).__name__, said, extra={"run": event.run})
    logger.debug("%s %r", event.run, event, extra={"run": event.run})


@dataclass
class _Trace:
    """One drive of a run. Each dict is by scope, and a tool's or a step's span by its own."""

    common: Json
    spans: dict[str, Any] = field(default_factory=dict)
    briefs: dict[str, Json] = field(default_factory=dict)
    unsent: dict[str, list[Message]] = field(default_factory=dict)
    last: float = 0.0  # the time of the latest event


class _Tracing:
    def __init__(self, content: bool, tracer_provider: Any, meter_provider: Any) -> None:
        with errors.needs_extra("otel"):
            from opentelemetry import metrics, trace
        self._api, self._content = trace, content
        self._tracer = trace.get_tracer("journeyman", tracer_provider=tracer_provider)
        histogram = metrics.get_meter("journeyman", meter_provider=meter_provider).create_histogram
        self._tokens = histogram(
            "gen_ai.client.token.usage",
            "{token}",
            explicit_bucket_boundaries_advisory=[4**n for n in range(14)],
        )
        self._seconds = histogram(
            "gen_ai.client.operation.duration",
            "s",
            explicit_bucket_boundaries_advisory=[0.01 * 2**n for n in range(14)],
        )
        self._runs: dict[str, _Trace] = {}

    def close(self) -> None:
        for id in list(self._runs):
            self(e.RunInterrupted(run=id, time=time.time()))

    def __call__(self, event: e.Recorded) -> None:
        if isinstance(event, e.RunStarted | e.RunResumed):
            self._begin(event)
        if not (run := self._runs.get(event.run)):
            return
        match event:
            case e.Briefed():
                run.briefs[event.scope] = event.brief
            case e.Prompted() if self._content:
                run.unsent[event.scope] = list(event.messages)
            case e.ModelReplied():
                self._replied(run, event)
            case e.ToolStarted():
                span = self._tool(run, event.scope, event.call_id, event.name, event.time)
                self._say(span, "tool.call.arguments", event.arguments)
            case e.StepStarted():
                span = self._start(run, event.scope, f"step {event.name}", event.time, {})
                run.spans[join(event.scope, event.call_id)] = span
            case e.ToolFinished():
                self._tool_finished(run, event)
            case e.StepFinished() if span := run.spans.pop(join(event.scope, event.call_id), None):
                self._end(span, event.time, event.error and "StepFailed", event.error)
            case _ if isinstance(event, _ENDS):
                self._finish(self._runs.pop(event.run), event)
        if isinstance(event, e.Prompted) and event.scope and (span := run.spans.get(event.scope)):
            name = event.scope.rpartition("/")[2].rpartition("#")[0]  # the step is an agent
            span.update_name(f"invoke_agent {name}")
            span.set_attributes(_gen_ai({"operation.name": "invoke_agent", "agent.name": name}))
        run.last = event.time

    def _begin(self, event: e.RunStarted | e.RunResumed) -> None:
        is_new = isinstance(event, e.RunStarted)
        is_workflow = event.arguments is not None if is_new else event.workflow  # type: ignore[union-attr]
        kind = "workflow" if is_workflow else "agent"
        common = _gen_ai({"conversation.id": getattr(event, "conversation", None)})
        run = self._runs[event.run] = _Trace({**common, "journeyman.run.id": event.run})
        facts = {"operation.name": f"invoke_{kind}", f"{kind}.name": event.name}
        run.spans[""] = self._start(run, "", f"invoke_{kind} {event.name}", event.time, facts)

    def _finish(self, run: _Trace, event: e.Recorded) -> None:
        error, text = (event.error, event.message) if isinstance(event, e.RunFailed) else (None, "")
        if run.briefs and issubclass(getattr(errors, error or "", object), errors.ModelError):
            model = list(run.briefs.values())[-1]["model"]
            span = self._chat(run, "", model, run.last, event.time, {"error.type": error})
            self._end(span, event.time, error, text)
        for span in reversed(run.spans.values()):
            span.set_attribute("journeyman.status", type(event).__name__[3:].lower())
            self._end(span, event.time, error, text)

    def _replied(self, run: _Trace, event: e.ModelReplied) -> None:
        usage, began = event.usage, event.time - event.seconds
        reason = "tool_call" if event.message.calls else _REASONS[event.stop]
        span = self._chat(run, event.scope, event.model, began, event.time, {})
        facts = {
            "response.finish_reasons": [reason],
            "usage.input_tokens": usage.input_tokens,
            "usage.output_tokens": usage.output_tokens,
            "usage.cache_read.input_tokens": usage.cached_tokens or None,
            "usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
            "usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
        span.set_attributes(_gen_ai(facts))
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._tokens.record(count, _gen_ai({**_model(event.model), "token.type": kind}))
        if self._content:
            if text := run.briefs.get(event.scope, {}).get("instructions"):
                self._say(span, "system_instructions", [{"type": "text", "content": text}])
            self._say(span, "input.messages", _messages(run.unsent.pop(event.scope, ())))
            [said] = _messages([event.message])
            self._say(span, "output.messages", [{**said, "finish_reason": reason}])
        self._end(span, event.time)

    def _chat(self, run: _Trace, scope: str, id: str, began: float, end: float, more: Json) -> Any:
        facts = _model(id)
        self._seconds.record(max(end - began, 0), _gen_ai(facts) | more)
        name = f"chat {facts['request.model']}"
        return self._start(run, scope, name, began, facts, kind=self._api.SpanKind.CLIENT)

    def _tool(self, run: _Trace, scope: str, id: str, name: str, began: float) -> Any:
        facts = {"operation.name": "execute_tool", "tool.name": name, "tool.call.id": id}
        if (path := join(scope, id)) not in run.spans:  # middleware may repeat a read
            run.spans[path] = self._start(run, scope, f"execute_tool {name}", began, facts)
        return run.spans[path]

    def _tool_finished(self, run: _Trace, event: e.ToolFinished) -> None:
        result = event.result
        span = self._tool(run, event.scope, result.call_id, result.name, event.time)
        del run.spans[join(event.scope, result.call_id)]
        self._say(span, "tool.call.result", result.text)
        self._end(span, event.time, "ToolError" if result.error else None, result.text)
        if self._content:
            run.unsent.setdefault(event.scope, []).append(result)

    def _start(self, run: _Trace, scope: str, name: str, at: float, facts: Json, **how: Any) -> Any:
        while scope and scope not in run.spans:
            scope = scope.rpartition("/")[0]
        parent = self._api.set_span_in_context(run.spans[scope]) if run.spans else None
        attributes = run.common | _gen_ai(facts)
        return self._tracer.start_span(
            name, parent, attributes=attributes, start_time=int(at * 1e9), **how
        )

    def _say(self, span: Any, name: str, value: object) -> None:
        if self._content:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            span.set_attribute(f"gen_ai.{name}", text)

    def _end(self, span: Any, at: float, error: str | None = None, text: str | None = "") -> None:
        if error:
            span.set_attribute("error.type", error)
            span.set_status(self._api.StatusCode.ERROR, text if self._content else None)
        span.end(int(at * 1e9))


def _gen_ai(facts: Json) -> Json:
    return {f"gen_ai.{name}": value for name, value in facts.items() if value is not None}


def _model(id: str) -> Json:
    provider, _, name = id.partition(":")
    provider = _PROVIDERS.get(provider, provider)
    return {"operation.name": "chat", "provider.name": provider, "request.model": name or id}


def _messages(messages: Iterable[Message]) -> list[Json]:
    def parts(message: Message) -> list[Json]:
        if isinstance(message, ToolResult):
            return [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
        calls = message.calls if isinstance(message, Assistant) else ()
        return [{"type": "text", "content": message.text}] * bool(message.text) + [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
            for call in calls
        ]

    return [{"role": one.__struct_config__.tag, "parts": parts(one)} for one in messages]
