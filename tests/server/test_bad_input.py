import asyncio
import socket
import sys
import tracemalloc

import pytest

from journeyman import Agent, tool
from journeyman.memory import Memory
from journeyman.messages import Assistant
from journeyman.model import Model, Reply
from journeyman.server.keys import Allowance
from journeyman.testing import ScriptedModel, call


async def test_a_bad_body_is_refused_with_its_cause_and_starts_nothing(serve):
    async def endless():
        for _ in range(11):
            yield b" " * 1_000_000

    client = await (await serve(Agent(ScriptedModel("Hi.", repeat=True)))).client()
    client.headers["Content-Type"] = "application/json"
    for body, status, cause in [
        (b" " * 10_000_001, 413, "10,000,000 bytes"),
        (endless(), 413, "10,000,000 bytes"),
        (b"[" * 90_000, 413, "64 deep"),
        (b'{"metadata":' + b'{"a":' * 64 + b"1" + b"}" * 65, 413, "64 deep"),
        (b"[" + b"0," * 200_000 + b"0]", 413, "100,000 values"),
        (b'"' + b'\\"' * 1_000_000, 400, "not JSON"),
        (b'{"prompt": "Hi",}', 400, "byte 16"),
        (b'{"prompt": "\xff"}', 400, "UTF-8"),
        (b'{"prompt": "\\ud800 "}', 400, "not JSON"),
        (b'{"prompt": "Hi", "metadata": {"a": NaN}}', 400, "not JSON"),
        (b'{"prompt": "Hi", "metadata": {"a": 1e999}}', 400, "out of range"),
        (b"", 422, "body"),
        (b"{}", 422, "prompt"),
        (b'{"prompt": " "}', 422, "prompt is empty"),
        (b'{"prompt": 5}', 422, "body.prompt"),
        (b'{"promt": "Hi"}', 422, "body.promt"),
        (b'{"prompt": "Hi", "conversation": "~x"}', 422, "conversation"),
        (b'{"prompt": "Hi", "user": "a\\nb"}', 422, "printable"),
        (b'{"media": [{"type": "image/png", "data": "*"}]}', 422, "body.media.0.data"),
        (b'{"prompt": "Hi", "agent": "other"}', 404, "here: agent"),
    ]:
        reply = await client.post("/v1/runs", content=body)
        assert (reply.status_code, cause in reply.text) == (status, True), (cause, reply.text)
    assert (await client.get("/v1/runs")).json() == []
    fine = b'\xef\xbb\xbf{"prompt": "%b\\\\"}' % (b'[{\\",' * 10_000)
    assert (await client.post("/v1/runs", content=fine)).json()["output"] == "Hi."


async def test_readers_that_do_not_read_hold_up_no_run_and_cost_little_memory(serve):
    go = asyncio.Event()

    class Wordy(Model):
        async def complete(self, call):
            await go.wait()
            for _ in range(200):
                call.listener.text("x" * 40_000)
                await asyncio.sleep(0)
            sizes.append(tracemalloc.get_traced_memory()[0])
            return Reply(Assistant("Done."))

    site, sizes = await serve(Agent(Wordy())), []
    client = await site.client()
    path = f"/v1/runs/{(await client.start(mode='background'))['id']}"
    readers = [socket.create_connection(("127.0.0.1", client.base_url.port)) for _ in range(20)]
    try:
        for reader in readers:
            head = f"GET {path}/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {client.key}"
            reader.sendall(f"{head}\r\n\r\n".encode())
            await asyncio.to_thread(reader.recv, 1)
        tracemalloc.start()
        go.set()
        while (await client.get(path)).json()["status"] == "running":
            await asyncio.sleep(0.1)
    finally:
        tracemalloc.stop()
        for reader in readers:
            reader.close()
    assert sizes[0] < 40_000_000  # the reply has 8 MB, so a queue for each would take 160


@pytest.mark.heavy
async def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(serve, tmp_path):
    pay = tool(lambda: "paid", name="pay", approval=True)
    model = ScriptedModel(call("pay"), "Hi.", "Hello.", repeat=True)
    site = await serve(Agent(model, tools=[pay], memory=Memory(embedder=None)))
    await site.keys.allow("acme", Allowance(rate=10**6))
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance,ignored_auth"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/openapi.json"),
        *("--checks", checks, "--seed", "1", "--max-examples", "15"),
        *(
            "--header",
            f"Authorization: Bearer {await site.keys.create('acme', ['chat', 'approve', 'trace'])}",
        ),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    report = (await process.communicate())[0].decode()
    assert (process.returncode, "Tested: 2" in report) == (0, True), report
    assert model.requests
