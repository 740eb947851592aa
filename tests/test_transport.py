"""HTTP as servers really speak it, byte by byte."""

import asyncio
import base64
import gzip
import json
from contextlib import asynccontextmanager

import pytest
from support import Response, chat

from journeyman import Agent
from journeyman.errors import BadKey, Unavailable, UsageError
from journeyman.models import OpenAIChat

OK = json.dumps({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}).encode()
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
WHOLE = HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(OK), OK)


@asynccontextmanager
async def speaking(reply, hang_up=False, reads=True, writers=None):
    """An agent whose server answers every request with these bytes, and the server's clients."""
    clients, over = [], asyncio.Event()

    async def serve(reader, writer):
        clients.append(asyncio.current_task())
        if writers is not None:
            writers.append(writer)
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                size = int(head.split(b"Content-Length: ")[1].split()[0])
                await reader.readexactly(size if reads else 0)
                writer.write(reply)
                if not reads:
                    await over.wait()
                if hang_up or not reads:
                    break
        except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            pass
        finally:
            writer.close()

    listener = await asyncio.start_server(serve, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    try:
        yield Agent(OpenAIChat("m", base_url=url, retries=0)), clients
    finally:
        listener.close()
        for client in clients:
            client.cancel()
        await asyncio.wait(clients)


@pytest.mark.parametrize(
    ("reply", "hang_up", "connections"),
    [
        (WHOLE, False, 1),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + WHOLE, False, 1),
        (WHOLE.replace(HEAD, HEAD + b"Connection: close\r\n"), False, 3),
        (HEAD + b"\r\n" + OK, True, 3),
    ],
)
async def test_a_connection_serves_again_unless_the_server_ends_it(reply, hang_up, connections):
    async with speaking(reply, hang_up) as (agent, clients):
        assert [await agent("hi") for _ in range(3)] == ["ok"] * 3
        assert len(clients) == connections


@pytest.mark.parametrize(
    "unasked", [WHOLE.replace(b'"ok"', b'"no"'), b"HTTP/1.1 408 Idle\r\nContent-Length: 0\r\n\r\n"]
)
async def test_what_comes_on_an_idle_connection_answers_no_later_request(unasked):
    async with speaking(WHOLE, writers=(writers := [])) as (agent, _):
        await agent("hi")
        writers[0].write(unasked)
        await asyncio.sleep(0.05)
        assert await agent("hi") == "ok"


async def test_the_reply_to_a_cancelled_request_reaches_no_other():
    async with speaking(b"", writers=(writers := [])) as (agent, _):
        first = asyncio.create_task(agent("first"))
        while not writers:
            await asyncio.sleep(0.01)
        first.cancel()
        await asyncio.wait([first])
        second = asyncio.create_task(agent("second"))
        async with asyncio.timeout(30):
            while not writers[1:]:
                await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        writers[1].write(WHOLE)
        assert await second == "ok"


@pytest.mark.parametrize("reply", [b"", b"SSH-2.0-OpenSSH\r\n\r\n", WHOLE[:20], WHOLE[:-5]])
async def test_what_is_no_whole_response_is_an_outage(reply):
    async with speaking(reply, hang_up=True) as (agent, _):
        with pytest.raises(Unavailable, match="broke"):
            await agent("hi")


async def test_a_refusal_is_heard_while_a_large_request_is_still_going_out():
    refusal = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 2\r\n\r\n{}"
    async with speaking(refusal, reads=False) as (agent, _):
        agent.model.window = 10**9
        with pytest.raises(BadKey):
            await agent("word " * 4_000_000)


async def test_a_compressed_reply_is_read(server):
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    server.reply(Response(gzip.compress(OK), headers=headers))
    assert await Agent(OpenAIChat("m", base_url=server.url))("hi") == "ok"


async def test_passwords_in_urls_go_in_headers_of_every_request(server):
    server.default = chat("ok")
    behind, proxy = f"127.0.0.2:{server.server_port}", server.url.replace("//", "//pat:p%40ss@")
    agent = Agent(OpenAIChat("m", base_url=f"http://ann:sesame@{behind}", proxy=proxy))
    assert [await agent("hi"), await agent("hi")] == ["ok", "ok"]
    for request in server.requests:
        sent = (request.headers[name] for name in ("Authorization", "Proxy-Authorization"))
        assert [base64.b64decode(one.split()[1]) for one in sent] == [b"ann:sesame", b"pat:p@ss"]
        assert request.path == f"http://{behind}/chat/completions"
        assert request.headers["Host"] == behind


async def test_a_socks_proxy_is_refused_before_it_gets_the_key(server):
    model = OpenAIChat("m", base_url=server.url, proxy=server.url.replace("http", "socks5"))
    with pytest.raises(UsageError, match="SOCKS"):
        await Agent(model)("hi")
    assert not server.requests


@pytest.mark.parametrize("headers", [{"A": "b\r\nC: d"}, {"A: b\r\nC": "d"}])
def test_a_header_cannot_smuggle_in_another(server, headers):
    with pytest.raises(UsageError, match="line break"):
        OpenAIChat("m", base_url=server.url, headers=headers)
