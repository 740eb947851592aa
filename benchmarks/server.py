"""Holds many streamed, durable runs open at once in one server process: ours, and then agno's.

    python -m benchmarks.server [--runs 1000] [--agno PYTHON]

Each run is a conversation of its own in SQLite: a tool call, then an answer in 50 pieces, from a
scripted Chat Completions endpoint on loopback. That endpoint holds each answer after its first
piece until every run has come so far. For --agno, give the Python of another environment with
`pip install 'agno[os]' openai sqlalchemy 'uvicorn[standard]'`. Only then are the figures saved.
It reads /proc, so it needs Linux.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web
from services import free_port

from benchmarks import report, serving
from benchmarks.timing import process_seconds
from journeyman import Journal
from journeyman.cli.serving import allow_many_sockets
from journeyman.server import Keys

PIECES = [f"word{n} " for n in range(49)] + ["end"]
TOOL = '''
import os

async def stock(item: str) -> str:
    """How many of an item are left."""
    return "7 left"

url = os.environ["MODEL_URL"]
'''
OURS = """
from journeyman import Agent, tool
from journeyman.models import OpenAIChat

model = OpenAIChat("scripted", base_url=url, api_key="none")
agent = Agent(model, name="shop", instructions="Help.", tools=[tool(stock, effect="read")])
"""
AGNO = """
import uvicorn
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS

model = OpenAIChat(id="scripted", base_url=url, api_key="none")
db = SqliteDb(db_file="agno.db")
agent = Agent(id="shop", model=model, instructions="Help.", tools=[stock], db=db, telemetry=False)
app = AgentOS(agents=[agent], telemetry=False).get_app()
uvicorn.run(app, port=int(os.environ["PORT"]), log_level="warning", access_log=False)
"""


class Endpoint:
    def expect(self, runs):
        self.runs, self.held, self.most, self.all_here = runs, 0, 0, asyncio.Event()

    async def complete(self, request):
        messages = (await request.json())["messages"]
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(request)

        async def send(delta, finish=None, **more):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            head = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
            await reply.write(
                f"data: {json.dumps(head | {'choices': choices} | more)}\n\n".encode()
            )

        usage = {"prompt_tokens": 60, "completion_tokens": 50, "total_tokens": 110}
        if messages[-1]["role"] != "tool":
            function = {"name": "stock", "arguments": '{"item": "tea"}'}
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            await send({"role": "assistant", "tool_calls": [call]})
            await send({}, "tool_calls", usage=usage)
        else:
            assert messages[-1]["content"] == "7 left"
            await send({"role": "assistant", "content": PIECES[0]})
            await self.hold()
            for piece in PIECES[1:]:
                await asyncio.sleep(0.02)
                await send({"content": piece})
            await send({}, "stop", usage=usage)
        await reply.write(b"data: [DONE]\n\n")
        return reply

    async def hold(self):
        self.held += 1
        self.most = max(self.most, self.held)
        if self.held == self.runs:
            self.all_here.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.all_here.wait(), 50)
        self.held -= 1


async def is_right(request, text_event, field, last_event):
    text, name = "", ""
    with suppress(aiohttp.ClientError, TimeoutError):
        async with request as reply:
            async for line in reply.content:
                if line.startswith(b"event: "):
                    name = line[7:].strip().decode()
                elif line.startswith(b"data: ") and name == text_event:
                    text += json.loads(line[6:]).get(field) or ""
    return text == "".join(PIECES) and name == last_event


async def measure(name, command, folder, endpoint, runs, ask):
    port = str(free_port())
    environment = {"MODEL_URL": endpoint.url, "PORT": port, "AGNO_TELEMETRY": "false"}
    environment |= {"HOME": folder, "JOURNEYMAN_HOME": folder}
    command = [part.replace("PORT", port) for part in command]
    options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout(240)}
    async with (
        serving.process(*command, cwd=folder, env=environment, stderr=None) as server,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", **options) as client,
    ):
        await serving.until_healthy(server, client)
        endpoint.expect(1)
        assert await ask(client, -1), f"{name} gave a wrong answer to its first run"
        endpoint.expect(runs)
        cpu, began = process_seconds(server.pid), time.perf_counter()
        right = sum(await asyncio.gather(*(ask(client, n) for n in range(runs))))
        cpu, seconds = process_seconds(server.pid) - cpu, time.perf_counter() - began
        status = await asyncio.to_thread(Path(f"/proc/{server.pid}/status").read_text)
    megabytes = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return {
        "Server": name,
        "Runs at once": f"{endpoint.most:,}",
        "Errors": f"{runs - right:,}",
        "Peak MB": f"{megabytes:.0f}",
        "Runs a CPU-second": report.number(right / cpu),
        "Seconds in all": f"{seconds:.1f}",
    }


async def main(folder, runs, agno):
    endpoint, app = Endpoint(), web.Application()
    app.router.add_post("/v1/chat/completions", endpoint.complete)
    await (site := web.AppRunner(app)).setup()
    await web.TCPSite(site, "127.0.0.1", 0, backlog=4096).start()
    endpoint.url = f"http://127.0.0.1:{site.addresses[0][1]}/v1"
    journal = Journal(Path(folder, "journal.db"))
    # As many tenants as it takes to stay within the default limits, which are checked as usual.
    keys = [await Keys(journal).create(f"tenant{n}") for n in range(-(-runs // 100))]

    def ask_ours(client, n):
        body = {"prompt": "Any tea?", "conversation": f"c{n}", "user": f"u{n}", "mode": "stream"}
        headers = {"Authorization": f"Bearer {keys[n % len(keys)]}"}
        request = client.post("/v1/runs", json=body, headers=headers)
        return is_right(request, "TextDelta", "text", "RunFinished")

    def ask_agno(client, n):
        body = {"message": "Any tea?", "session_id": f"c{n}", "user_id": f"u{n}", "stream": "true"}
        request = client.post("/agents/shop/runs", data=body)
        return is_right(request, "RunContent", "content", "RunCompleted")

    serve = [*serving.JOURNEYMAN, "serve", "--agent=ours:agent", "--port=PORT"]
    rows = [await measure("Journeyman", serve, folder, endpoint, runs, ask_ours)]
    assert len(await journal.runs(status="finished", limit=None)) == runs + 1
    if agno:
        rows.append(await measure("agno", [agno, "theirs.py"], folder, endpoint, runs, ask_agno))
        report.save("server", rows)
    print(report.plain(rows))
    await site.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--agno", metavar="PYTHON", type=os.path.abspath)
    options = parser.parse_args()
    allow_many_sockets()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "ours.py").write_text(TOOL + OURS)
        Path(scratch, "theirs.py").write_text(TOOL + AGNO)
        asyncio.run(main(scratch, options.runs, options.agno))
