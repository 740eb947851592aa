import asyncio
import json
import logging
import stat
import subprocess
import sys
from dataclasses import replace

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import Response, Server, chat, journeyman

from journeyman import Agent, Secret, parallel, tool, workflow
from journeyman.errors import BadKey, ModelError
from journeyman.models import OpenAIChat
from journeyman.observers import capture_raw, log_events, trace
from journeyman.testing import ScriptedModel, call
from journeyman.tools import calculator

SUM = chat(calls=[("calculator", {"expression": "6*7"})])


@pytest.fixture
def model(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return "--model", "m", "--base-url", server.url


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_step_stops_before_each_call_and_quitting_leaves_no_write_in_doubt(server, model, tmp_path):
    from terminals import Terminal

    (tmp_path / "desk.yaml").write_text("instructions: Delegate.\nagents: clerk.yaml")
    (tmp_path / "clerk.yaml").write_text("tools: {use: Todo, with: {path: todo.md}}")
    adding = [("add_todo", {"text": text}) for text in ("milk", "tea")]
    server.reply(chat(calls=[("clerk", {"task": "Note it"})]), chat(calls=adding))
    server.reply(chat("Noted."), chat("Done."))
    options = "--agent", "desk.yaml", *model

    def step(terminal, stop, requests, keys):
        terminal.see(stop)
        assert len(server.requests) == requests
        terminal.answer("[q]uit:", keys)

    with Terminal("ask", "Shop", "--step", *options) as terminal:
        step(terminal, "Next: ask openai-chat:m: Shop", 0, "p\r")
        step(terminal, "[instructions] Delegate.\n[user] Shop", 0, "\r")
        step(terminal, 'Next: call clerk {"task": "Note it"}', 1, "\r")
        step(terminal, "Next: ask openai-chat:m: Note it", 1, "\r")
        step(terminal, 'Next: call add_todo {"text": "milk"}', 2, "s\r")
        step(terminal, 'Next: call add_todo {"text": "tea"}', 2, "q\r")
        assert (terminal.end(), (tmp_path / "todo.md").exists()) == (130, False)
    [run] = json.loads(journeyman("runs", "--json").stdout)
    with Terminal("resume", run["id"], "--step", *options) as terminal:
        step(terminal, "Next: call clerk", 2, "c\r")
        assert (terminal.end(), terminal.text.endswith("Done.")) == (0, True)
    assert (tmp_path / "todo.md").read_text() == "- [ ] tea\n"
    assert "needs a terminal" in journeyman("ask", "Shop", "--step", *options).stderr


def test_show_prompts_gives_what_each_request_held(server, model, tmp_path):
    (tmp_path / "a.yaml").write_text(
        "instructions: Add.\ntools: calculator\nsettings: {top_p: 0.5}"
    )
    server.reply(chat("Hello."), SUM, Response({"error": {"message": "Too odd."}}, 400))
    for prompt in ("Hi", "6*7?"):
        journeyman("ask", prompt, "-c", "sums", "--agent", "a.yaml", *model)
    shown = json.loads(journeyman("show", "--prompts", "--json").stdout)
    for request, sent in zip(shown, (one.json for one in server.requests[1:]), strict=True):
        texts = [request["instructions"], *(m.get("text", "") for m in request["messages"])]
        assert texts == [m.get("content") or "" for m in sent["messages"]]
        assert request["tools"][0]["schema"] == sent["tools"][0]["function"]["parameters"]
        assert request["settings"] == {"top_p": sent["top_p"]}
    assert shown[0]["note"] is None and "Too odd." in shown[1]["note"]
    assert "[result of calculator] 42" in journeyman("show", "--prompts").stdout


def test_show_prompts_says_when_middleware_changed_the_messages(tmp_path):
    async def shorten(call, next):
        return await next(replace(call, messages=call.messages[-1:]))

    agent = Agent(ScriptedModel("Ok."), middleware=[shorten], journal=tmp_path / "runs.db")
    agent.run_sync("Hi", history=[{"role": "user", "content": "Earlier"}])
    agent.journal.close()
    shown = journeyman("show", "--prompts", "--journal", tmp_path / "runs.db").stdout
    assert "[note] Middleware or a summary changed these messages" in shown


async def test_raw_replies_are_captured_with_keys_masked(server, tmp_path):
    key, path = "sk-0123456789", tmp_path / "raw.jsonl"
    server.reply(chat("Hello there."), Response({"error": {"message": f"Bad key {key}"}}, 401))
    server.reply(chat("Not captured."))
    agent = Agent(OpenAIChat("m", base_url=server.url, api_key=key))
    with capture_raw(path):
        [_ async for _ in agent.stream("Hi")]
        with pytest.raises(BadKey):
            await agent.run("Again")
    await agent.run("Later")
    streamed, refused = map(json.loads, path.read_text().splitlines())
    assert (streamed["request"], streamed["status"]) == (server.requests[0].json, 200)
    assert streamed["reply"].startswith("data: {") and streamed["reply"].endswith("[DONE]\n\n")
    assert (refused["status"], "Bad key [secret]" in refused["reply"]) == (401, True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 or sys.platform == "win32"


async def test_the_log_holds_what_was_said_only_at_debug(caplog):
    secret = Secret("hunter2-hunter2")
    agent = Agent(ScriptedModel(call("lost"), "Private.", repeat=True))
    caplog.set_level(logging.INFO, "journeyman.events")
    await agent.run("Unlogged")
    assert not [record for record in caplog.records if record.name == "journeyman.events"]
    with log_events():
        run = await agent.run("Hi")
        assert f"{run.id} ToolFinished name='lost'" in caplog.text and "Private" not in caplog.text
        caplog.set_level(logging.DEBUG, "journeyman.events")
        await agent.run(secret.get_secret_value())
    assert "Private." in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize("content", ["", "true"])
def test_spans_and_metrics_reach_a_collector_over_otlp(
    server, model, monkeypatch, content, tmp_path
):
    server.reply(SUM, chat("It is 42."))
    with Server() as collector:
        collector.default = b""
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", content)
        done = journeyman("ask", "What is 6*7?", "--otel", "-v", "--raw", "raw.jsonl", *model)
    assert "ModelReplied model='openai-chat:m'" in done.stderr
    assert len((tmp_path / "raw.jsonl").read_text().splitlines()) == 2

    def received(path, kind):
        return kind.FromString(b"".join(r.body for r in collector.requests if r.path == path))

    batches = received("/v1/traces", ExportTraceServiceRequest).resource_spans
    *steps, root = [span for batch in batches for span in batch.scope_spans[0].spans]
    assert root.name == "invoke_agent agent"
    assert [(span.name, span.parent_span_id) for span in steps] == [
        (name, root.span_id) for name in ("chat m", "execute_tool calculator", "chat m")
    ]
    facts = {pair.key: pair.value for pair in steps[2].attributes}
    assert facts["gen_ai.provider.name"].string_value == "openai"
    assert facts["gen_ai.usage.input_tokens"].int_value == 10
    assert ("6*7" in str(batches), "It is 42" in str(batches)) == (bool(content), bool(content))
    if content:
        [message] = json.loads(facts["gen_ai.input.messages"].string_value)
        assert (message["role"], message["parts"][0]["response"]) == ("tool", "42")
    metrics = received("/v1/metrics", ExportMetricsServiceRequest).resource_metrics[-1]
    points = {m.name: m.histogram.data_points for m in metrics.scope_metrics[0].metrics}
    assert [point.sum for point in points["gen_ai.client.token.usage"]] == [20, 10]
    assert [point.count for point in points["gen_ai.client.operation.duration"]] == [2]


@pytest.fixture
def spans():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def paths():
        by_id = {span.context.span_id: span for span in exporter.get_finished_spans()}

        def path(span):
            return (*path(by_id[span.parent.span_id]), span.name) if span.parent else (span.name,)

        return {path(span): span for span in by_id.values()}

    with trace(tracer_provider=provider):
        paths.tracer = provider.get_tracer("test")
        yield paths


async def test_spans_nest_under_the_callers_and_through_workflows_and_child_agents(spans):
    child = Agent(ScriptedModel(call("calculator", expression="1/0"), "No."), name="child")
    child.tool(calculator)
    parent = Agent(ScriptedModel(call("child", task="Go"), "Done"), name="parent", tools=[child])

    @workflow
    async def flow() -> list[str]:
        return await parallel(parent("Go"))

    with spans.tracer.start_as_current_span("request"):
        await flow.run()
    [(path, span)] = [pair for pair in spans().items() if pair[0][-1].endswith("calculator")]
    assert path[:2] == ("request", "invoke_workflow flow")
    assert path[-4:-1] == ("invoke_agent parent", "execute_tool child", "invoke_agent child")
    assert (span.attributes["error.type"], span.status.description) == ("ToolError", None)


async def test_an_interrupted_run_ends_its_spans_and_a_failed_request_has_one(spans):
    began = asyncio.Event()

    @tool(effect="read")
    async def wait() -> str:
        if not began.is_set():
            began.set()
            await asyncio.Future()
        return "Over."

    agent = Agent(ScriptedModel(call("wait"), ModelError("Down.")), tools=[wait])
    task = asyncio.create_task(agent.run("Go", run_id="one"))
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    for path in [("invoke_agent agent",), ("invoke_agent agent", "execute_tool wait")]:
        assert spans()[path].attributes["journeyman.status"] == "interrupted"
    with pytest.raises(ModelError):
        await agent.resume("one")
    for path in [("invoke_agent agent",), ("invoke_agent agent", "chat model")]:
        assert spans()[path].attributes["error.type"] == "ModelError"


def test_a_program_is_silent_and_the_command_shows_warnings_escaped(server, model, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import logging\nfrom journeyman import Agent\nagent = Agent('local')\n"
        "logging.getLogger('journeyman.mcp').warning('ours\\x1b')"
    )
    assert not subprocess.run([sys.executable, tmp_path / "noisy.py"], capture_output=True).stderr
    server.reply(chat("ok"))
    done = journeyman("ask", "hi", "--agent", f"{tmp_path}/noisy.py:agent", *model)
    assert done.stderr.endswith(" WARNING ours\\x1b\n")
