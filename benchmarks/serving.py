"""The command, the server and the cluster, as real processes on loopback."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import aiohttp
from msgspec import json
from services import SERVICES, Postgres, Temporal, free_port

from benchmarks.timing import Unavailable, lasting
from journeyman import Journal
from journeyman.server import Keys
from journeyman.server.keys import RIGHTS

JOURNEYMAN = [sys.executable, "-m", "journeyman"]


def command(*arguments, input=""):
    """What the command printed."""
    line = [*JOURNEYMAN, *map(str, arguments)]
    done = subprocess.run(line, input=input, capture_output=True, encoding="utf-8")
    assert not done.returncode, done.stderr
    return done.stdout


def agent_options(names):
    return [f"--agent=benchmarks.workloads:{name}" for name in names]


@asynccontextmanager
async def process(*arguments, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    child = await asyncio.create_subprocess_exec(*map(str, arguments), **options)
    try:
        yield child
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()


async def until_healthy(child, client):
    while child.returncode is None:
        with suppress(aiohttp.ClientError):
            return (await client.get("/health")).release()
        await asyncio.sleep(0.05)
    raise RuntimeError("The server ended as it started.")


class Client:
    def __init__(self, session):
        self.session = session

    async def read(self, path, method="GET", **body):
        data = json.encode(body) if body else None
        async with self.session.request(method, path, data=data) as reply:
            content = await reply.read()
        assert reply.ok, content
        return content

    async def json(self, path, method="GET", **body):
        return json.decode(await self.read(path, method, **body))

    async def events(self, path, method="GET", **body):
        lines = (await self.read(path, method, **body)).splitlines()
        return [json.decode(line[6:]) for line in lines if line.startswith(b"data: {")]


@lasting
async def server(journal, *options):
    """A client with an operator's key, for the API and the console."""
    port, keys = free_port(), Keys(Journal(journal))
    key = await keys.create(None, RIGHTS)
    url = f"http://127.0.0.1:{port}"
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    connector = aiohttp.TCPConnector(keepalive_timeout=2)  # uvicorn hangs up after five seconds
    async with (
        process(*JOURNEYMAN, "serve", "--journal", journal, "--port", port, *options) as child,
        aiohttp.ClientSession(url, headers=headers, connector=connector) as session,
    ):
        await until_healthy(child, session)
        yield Client(session)


@lasting
async def postgres():
    if not SERVICES.exists():
        raise Unavailable("set SERVICES to where .ci/services installed PostgreSQL and Temporal")
    with Postgres(fsync=True) as running:
        yield running.url


@lasting
async def cluster(*agents):
    """A client of a server that hands its runs to one worker."""
    url = await postgres()
    with Temporal() as temporal:
        options = "--temporal", temporal.address, *agents
        client = await server(url, *options)
        async with process(*JOURNEYMAN, "worker", "--journal", url, *options):
            yield client


def home(name):
    return os.path.join(os.environ["JOURNEYMAN_HOME"], name)


@lasting
async def mcp_client(*arguments):
    """The MCP SDK's own client, of a server that this command starts."""
    from mcp import ClientSession, StdioServerParameters, stdio_client

    program = StdioServerParameters(command=arguments[0], args=arguments[1:], env=dict(os.environ))
    async with stdio_client(program) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        yield session
