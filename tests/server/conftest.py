import asyncio
import json
import socket
from contextlib import AsyncExitStack, nullcontext

import httpx2
import pytest
import uvicorn

from journeyman import Journal
from journeyman.server import Keys, create_app


class Client(httpx2.AsyncClient):
    async def start(self, prompt="Hello", **fields):
        """A run, as JSON."""
        reply = await self.post("/v1/runs", json={"prompt": prompt, **fields})
        assert reply.is_success, reply.text
        return reply.json()

    async def events(self, path, body=None, after=None, until=None):
        """Each server-sent event with its "id", to the end or to the first of the type `until`."""
        found, id, headers = [], None, {"Last-Event-ID": after} if after else {}
        async with self.stream(
            "POST" if body else "GET", path, json=body, headers=headers
        ) as reply:
            assert reply.status_code == 200, await reply.aread()
            async for line in reply.aiter_lines():
                if line.startswith("id: "):
                    id = line[4:]
                elif line.startswith("data: "):
                    found.append(json.loads(line[6:]) | {"id": id})
                    if until and found[-1].get("type") == until:
                        break
        return found


class Site:
    """A server on a loopback port, in the test's own event loop."""

    def __init__(self, stack, url, app, journal):
        self.url, self.app, self.journal, self.keys = url, app, journal, Keys(journal)
        self._stack = stack

    async def client(self, tenant="acme", rights=("chat", "approve", "trace"), key=None):
        """With `tenant=None` it is the operator, and with `key=""` nobody."""
        key = await self.keys.create(tenant, rights) if key is None else key
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        client = Client(base_url=self.url, headers=headers, timeout=60, verify=False)
        client.key = key
        return await self._stack.enter_async_context(client)


@pytest.fixture
async def serve(tmp_path):
    """`await serve(*agents, **options)` gives a `Site`. All those of a test share a journal."""

    async def stop(server, task):
        server.should_exit = True
        await task

    async def start(*agents, around=lambda app: app, **options):
        journal = Journal(tmp_path / "runs.db")
        stack.callback(journal.close)
        app, listener = (
            create_app(agents, journal, **options),
            socket.create_server(("127.0.0.1", 0)),
        )
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(around(app), log_config=None, ws="none"))
        server.capture_signals = nullcontext
        stack.push_async_callback(stop, server, asyncio.create_task(server.serve([listener])))
        stack.push_async_callback(app.state.service.close, 0)
        return Site(stack, f"http://127.0.0.1:{listener.getsockname()[1]}", app, journal)

    async with AsyncExitStack() as stack:
        yield start
