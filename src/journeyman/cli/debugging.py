"""The options that look inside a run, and its requests as text."""

import asyncio
import contextvars
import dataclasses
import logging
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click
import msgspec

from journeyman import errors
from journeyman import events as e
from journeyman.cli.terminal import has_person, say
from journeyman.display import exact, one_line
from journeyman.errors import ToolError, UsageError, needs_extra
from journeyman.log import Log
from journeyman.messages import Assistant, Json, ToolResult
from journeyman.model import ModelCall, Next
from journeyman.secrets import scrub

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ALTERED = "Middleware or a summary changed these messages. --raw captures what was sent."


def _verbose(_: click.Context, __: click.Parameter, count: int) -> None:
    if count:
        from journeyman.observers import log_events

        logging.getLogger("journeyman").setLevel(logging.DEBUG if count > 1 else logging.INFO)
        log_events()


def _raw(_: click.Context, __: click.Parameter, path: str | None) -> None:
    if path:
        from journeyman.observers import capture_raw

        capture_raw(path)


def _otel(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    try:
        from opentelemetry.exporter.otlp.proto.http import metric_exporter, trace_exporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise UsageError(
            "--otel needs: pip install opentelemetry-exporter-otlp-proto-http"
        ) from None
    from journeyman.observers import trace

    os.environ.setdefault("OTEL_SERVICE_NAME", "journeyman")
    spans = TracerProvider()
    spans.add_span_processor(BatchSpanProcessor(trace_exporter.OTLPSpanExporter()))
    meters = MeterProvider([PeriodicExportingMetricReader(metric_exporter.OTLPMetricExporter())])
    content = os.environ.get(CONTENT, "").lower() in ("true", "span_only", "span_and_event")
    context.with_resource(trace(content=content, tracer_provider=spans, meter_provider=meters))


def _option(*names: str, **more: Any) -> Any:
    return click.option(*names, expose_value=False, **more)


OPTIONS = (
    _option("--otel", is_flag=True, callback=_otel, help="Send spans and metrics over OTLP."),
    _option("--raw", metavar="FILE", callback=_raw, help="Save the provider's raw replies."),
    _option("--verbose", "-v", count=True, callback=_verbose, help="Log events; -vv with text."),
)


def _needs_terminal(_: click.Context, __: click.Parameter, wanted: bool) -> bool:
    if wanted:
        if not has_person():
            raise UsageError("--step needs a terminal, and no piped input.")
        with needs_extra("chat"):
            import prompt_toolkit  # noqa: F401
    return wanted


step_option = click.option(
    "--step", is_flag=True, callback=_needs_terminal, help="Stop before each model and tool call."
)


def stepping(wanted: bool) -> contextvars.Context:
    """A context in which runs stop before each call, if that is `wanted`."""
    from journeyman.scope import surround

    context = contextvars.copy_context()
    if wanted:
        context.run(surround.set, [*surround.get(), _Stepper()])
    return context


class _Stepper:
    def __init__(self) -> None:
        self._turn, self._stops = asyncio.Lock(), True

    async def __call__(self, call: Any, next: Next) -> Any:
        if isinstance(call, ModelCall):  # in a stream, reads would start before the reply is whole
            call = dataclasses.replace(call, listener=None)
        async with self._turn:
            await asyncio.sleep(0)  # the events so far are shown first
            if self._stops:
                await self._stop(call)
        return await next(call)

    async def _stop(self, call: Any) -> None:
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        if is_model := isinstance(call, ModelCall):
            what = f"ask {call.model.id}: {one_line(call.messages[-1].text, 80)}"
        else:
            what = f"call {call.tool.name} {exact(call.arguments)}"
        say(f"Next: {scrub(what)}", color="cyan")
        own = "[p]rint it" if is_model else "[s]kip it"
        session: PromptSession[str] = PromptSession(
            f"Enter: go, {own}, [c]ontinue to the end, [q]uit: ",
            output=create_output(sys.stderr),
            erase_when_done=True,
            interrupt_exception=EOFError,
        )
        while True:
            try:
                key = (await session.prompt_async(handle_sigint=False)).strip().lower()
            except EOFError:
                key = "q"
            if key in ("", "c"):
                self._stops = not key
                return
            if key == "q":  # as Ctrl-C does, which leaves the run resumable
                signal.raise_signal(signal.SIGINT)
                await asyncio.Future()
            elif key == "p" and is_model:
                settings = {
                    k: v for k, v in dataclasses.asdict(call.settings).items() if v is not None
                }
                parts = {name: getattr(call, name) for name in ("instructions", "tools", "output")}
                request = {"model": call.model.id, "settings": settings, **parts}
                say(scrub(describe_request({**request, "messages": call.messages})))
            elif key == "s" and not is_model:
                raise ToolError("A person skipped this call, so it did not run.")


def requests(events: Iterable[e.Recorded], run_id: str) -> Iterator[Json]:
    """What was sent for each of a run's replies, from its conversation's events."""
    log, briefs = Log(), dict[str, e.Briefed]()

    def request(scope: str, note: str | None = None) -> Json:
        # A summary's reply has a scope of its own, under the one that asked for it.
        briefed = briefs.get(scope if log.state(scope).prompted else scope.rpartition("/")[0])
        if not briefed:
            return {"scope": scope, "note": "Middleware gave the reply, and no model was asked."}
        messages, note = log.state(scope).messages[:], _ALTERED if briefed.altered else note
        return {"scope": scope, "note": note, **briefed.brief, "messages": messages}

    for event in events:
        if event.run == run_id and isinstance(event, e.ModelReplied):
            yield request(event.scope)
        elif event.run == run_id and isinstance(event, e.RunFailed):
            is_models = issubclass(getattr(errors, event.error, object), errors.ModelError)
            for scope in briefs if is_models else ():
                state = log.state(scope)
                if not (state.open or state.answer):
                    yield request(scope, f"It got no reply: {event.message}")
        if isinstance(event := log.apply(event), e.Briefed) and event.run == run_id:
            briefs[event.scope] = event


def describe_request(request: Json) -> str:
    """Each part under its label. Text is indented, so that it cannot pose as a label."""
    parts = [(name, request.get(name)) for name in ("scope", "note", "model", "settings")]
    parts += [("tool", spec) for spec in request.get("tools", ())]
    parts += [(name, request.get(name)) for name in ("output", "instructions")]
    for message in request.get("messages", ()):
        label = message.__struct_config__.tag
        if isinstance(message, ToolResult):
            label = f"{'error' if message.error else 'result'} of {one_line(message.name)}"
        parts.append((label, message.text or "(no text)"))
        if isinstance(message, Assistant):
            parts += [("call", call) for call in message.calls]
        else:
            parts += [("file", repr(media)) for media in message.media]
    texts = (
        (label, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for label, value in parts
        if value
    )
    return "\n".join(f"[{label}] {text}".replace("\n", "\n    ") for label, text in texts)
