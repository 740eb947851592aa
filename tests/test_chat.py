import dataclasses
import itertools
import json
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from email.utils import formatdate

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, Response, Server, chat, delta, events, shared

from journeyman import Agent, Settings, tool
from journeyman import errors as x
from journeyman.model import parse_call
from journeyman.models import OpenAIChat
from journeyman.models.thinking import TextSorter
from journeyman.models.transport import EventSplitter

OTHER_FORM = """
import dataclasses, runpy
CASES = [
    dataclasses.replace(case, stream=not case.stream)
    for case in runpy.run_path({path!r})["CASES"]
    if not any(getattr(r, "end", "done") != "done" for step in case.steps for r in step.first)
]
"""


def agent_for(server, tools=(), **options):
    return Agent(OpenAIChat("m", base_url=server.url, **options), tools=tools)


async def streamed(agent):
    return [event async for event in agent.stream("go")][-1].output


@pytest.mark.parametrize(("flipped", "count"), [(False, 44), (True, 41)])
def test_the_fault_suite_passes_streamed_and_not(tmp_path, flipped, count):
    faults = shared("faults")
    (tmp_path / "cases.py").write_text(OTHER_FORM.format(path=str(faults / "cases/core.py")))
    adapter = f"journeyman={sys.executable}:{ROOT / 'benchmarks/faults_adapter.py'}"
    cases = ["--no-builtin", "--cases", tmp_path / "cases.py"] if flipped else []
    command = [sys.executable, faults / "run.py", adapter, *cases]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert report.splitlines()[-1] == f"{count} passed, 0 failed", report


async def test_only_the_settings_that_were_set_are_sent(server):
    server.default = chat("ok")
    model = OpenAIChat("m", base_url=server.url)
    await Agent(model).run("hi")
    settings = Settings(temperature=0, max_tokens=9, stop="END", extra_body={"seed": 1})
    await Agent(model, settings=settings).run("hi")
    plain = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    more = {"temperature": 0, "max_tokens": 9, "stop": ["END"], "seed": 1}
    assert [request.json for request in server.requests] == [plain, plain | more]


async def test_a_key_from_the_environment_goes_only_to_the_vendors_own_url(server, monkeypatch):
    server.default = chat("ok")
    monkeypatch.setenv("OPENAI_API_KEY", "key-from-the-test")
    await agent_for(server).run("hi")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    await Agent(OpenAIChat("m")).run("hi")
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == [None, "Bearer key-from-the-test"]


async def test_a_redirect_is_not_followed(server):
    server.reply(Response("", 307, {"Location": f"{server.url}/elsewhere"}))
    with pytest.raises(x.ModelError, match="Redirects are not followed"):
        await agent_for(server, api_key="key-from-the-test").run("hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize("form", ["seconds", "date", "milliseconds"])
async def test_a_retry_waits_for_retry_after(server, form):
    due = int(time.time()) + 2

    def refuse(_):
        wait = due - time.time()
        headers = {
            "seconds": {"Retry-After": f"{wait:.3f}"},
            "date": {"Retry-After": formatdate(due, usegmt=True)},
            "milliseconds": {"retry-after-ms": f"{wait * 1000:.0f}", "Retry-After": "0"},
        }
        return Response({"error": "slow down"}, 429, headers[form])

    server.reply(refuse, chat("ok"))
    assert await agent_for(server)("hi") == "ok"
    assert server.requests[1].time >= due - 0.01


async def test_a_wait_of_hours_raises_at_once(server):
    server.reply(Response({"error": "slow down"}, 429, {"Retry-After": "7200"}))
    with pytest.raises(x.RateLimited) as raised:
        await agent_for(server).run("hi")
    assert raised.value.wait == 7200


async def test_a_stream_that_only_sends_comments_has_stalled(server):
    stalled = events(delta(content="Half"), *[b": alive\n\n", 0.05] * 2000)
    server.reply(stalled)
    with pytest.raises(x.Unavailable, match="stalled"):
        await streamed(agent_for(server, stall_timeout=0.2, retries=0))


async def test_a_silent_server_is_asked_again(server):
    server.reply(lambda _: time.sleep(5), chat("ok"))
    assert await agent_for(server, timeout=1)("hi") == "ok"


@pytest.mark.parametrize(
    "reply",
    [
        Response("<html>Sign in</html>", headers={"Content-Type": "text/html"}),
        Response({"error": {"message": "overloaded"}}),
        Response(
            '{"choices": [{"message": {"content": "Hal',
            headers={"Content-Type": "application/json"},
        ),
        Response(chunks=[b'{"choices": ['], reset=True),
    ],
)
async def test_a_broken_whole_reply_is_an_error(server, reply):
    server.reply(reply)
    with pytest.raises(x.Unavailable):
        await agent_for(server, retries=0).run("hi")


async def test_a_server_may_ignore_whether_a_stream_was_asked_for(server):
    whole = {"choices": [{"message": {"content": "whole"}}]}
    server.reply(whole, Response(json.dumps(whole)), events(delta("stop", content="parts")))
    agent = agent_for(server)
    assert [await streamed(agent), await streamed(agent), await agent("hi")] == [
        "whole",
        "whole",
        "parts",
    ]


def part(arguments, name="pay", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A, B = '{"n": 1}', '{"n": 2}'


@pytest.mark.parametrize(
    ("fragments", "paid"),
    [
        ([part(A), part(B)], [1, 2]),
        ([part(A, id="x", index=0), part(B, id="x", index=0)], [1, 2]),
        ([part(A, id="x", index=0), part(A, id="x", index=0)], [1]),
        ([part(A, id="x", index=0), part(A, id="y", index=1)], [1, 1]),
        ([part(A, id="x", index=0), part("", id="x", index=0)], [1]),
        ([part("{}", id="x", index=0), part(A, None, index=0)], [1]),
        ([part('{"n"', id="x", index=0), part(": 1}", None, id="y", index=0)], [1]),
        (
            [part('{"n"', id="x"), part('{"n"', id="y"), part(":1}", id="x"), part(":2}", id="y")],
            [1, 2],
        ),
        ([part("", "pa", id="x", index=0), part(A, "y", index=0)], [1]),
        ([part(A, id="x", index=0), part("0}", None, index=0)], []),
    ],
)
async def test_fragments_become_the_calls_that_the_model_meant(server, fragments, paid):
    done = []
    pay = tool(lambda n: done.append(n), name="pay")
    server.reply(events(*(delta(tool_calls=[one]) for one in fragments), "[DONE]"), chat("ok"))
    assert await streamed(agent_for(server, [pay])) == "ok"
    assert done == paid


async def test_a_schema_that_the_server_refuses_goes_in_words(server):
    point = dataclasses.make_dataclass("Point", [("x", int)])
    server.reply(Response({"error": "response_format is unavailable"}, 400), chat('{"x": 1}'))
    assert await Agent(OpenAIChat("m", base_url=server.url), output=point)("go") == point(1)
    first, second = (request.json for request in server.requests)
    assert "response_format" in first and "response_format" not in second
    assert '"required":["x"]' in second["messages"][0]["content"]


@pytest.fixture
def secure(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Server(context) as server:
        server.default = chat("ok")
        yield server


async def test_an_unknown_certificate_is_refused_until_its_authority_is_trusted(secure, tmp_path):
    with pytest.raises(x.ModelError, match="certificate"):
        await agent_for(secure).run("hi")
    assert await agent_for(secure, verify=tmp_path / "ca.pem")("hi") == "ok"


async def test_https_goes_through_a_proxys_tunnel(secure, tmp_path):
    asked = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(self.request.recv(9999).split()[:2])
            with socket.create_connection(secure.server_address) as far:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.request, self.request: far}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(9999):
                    other[end].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        assert await agent_for(secure, verify=tmp_path / "ca.pem", proxy=url)("hi") == "ok"
    assert asked == [[b"CONNECT", f"127.0.0.1:{secure.server_port}".encode()]]


async def test_the_proxy_variable_is_obeyed(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    server.reply(chat("ok"))
    behind = f"http://127.0.0.2:{server.server_port}/v1"
    assert await Agent(OpenAIChat("m", base_url=behind))("hi") == "ok"
    assert server.requests[0].path == f"{behind}/chat/completions"


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[a:b] for a, b in itertools.pairwise(edges) if a < b]


POINTS = st.lists(st.integers(0, 999))
LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"))


@given(st.lists(st.lists(LINE, min_size=1)), st.sampled_from(["\n", "\r\n", "\r"]), POINTS)
def test_events_are_the_same_wherever_the_bytes_are_cut(items, end, points):
    frames = [f": note{end}" + "".join(f"data: {line}{end}" for line in one) + end for one in items]
    splitter = EventSplitter()
    found = [
        data for chunk in cut("".join(frames).encode(), points) for data in splitter.feed(chunk)
    ]
    assert found == ["\n".join(lines).encode() for lines in items]


@given(st.text("ab</ ", min_size=1), st.text("ab<think>"), POINTS)
def test_a_thought_stays_out_of_the_answer_wherever_the_text_is_cut(thought, answer, points):
    sorter = TextSorter(None)
    for piece in cut(f"\n<think>{thought}</think>\n\nx{answer}", points):
        sorter.text(piece)
    assert sorter.finish() == (f"x{answer}", thought)


@given(st.dictionaries(LINE, st.integers() | LINE, min_size=1), st.integers(0, 999))
def test_arguments_that_were_cut_are_never_a_call(arguments, point):
    text = json.dumps(arguments)
    assert parse_call("id", "pay", text).arguments == arguments
    assert parse_call("id", "pay", text[: 1 + point % (len(text) - 1)]).malformed is not None


@pytest.mark.parametrize(
    ("reason", "error"),
    [
        ("sensitive", x.Refused),
        ("content_filter: PROHIBITED_CONTENT", x.Refused),
        ("model_context_window_exceeded", x.InvalidOutput),
        ("network_error", x.Unavailable),
        ("cancelled", x.Unavailable),
        ("tool_calls", x.Unavailable),
    ],
)
async def test_a_reply_that_a_server_ends_in_its_own_words_is_no_success(server, reason, error):
    server.default = chat("The total is 12", finish=reason)
    with pytest.raises(error):
        await agent_for(server, retries=0).run("hi")


async def test_a_key_in_a_header_is_masked_too(server):
    server.reply(Response({"error": "Bad key header-key-0123"}, 401))
    with pytest.raises(x.BadKey, match=r"Bad key \[secret\]"):
        await agent_for(server, headers={"api-key": "header-key-0123"}).run("hi")
