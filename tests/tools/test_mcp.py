import asyncio
import gc
import gzip
import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import ROOT, Response

from journeyman import Agent, Context
from journeyman.errors import ToolError, UsageError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import MCP, CodeMode

OFFICIAL = """
import os, sys
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations as Hints
from pydantic import BaseModel

server = MCPServer("shop", log_level="ERROR")
read = Hints(read_only_hint=True, open_world_hint=False)

class Item(BaseModel):
    name: str

@server.tool(annotations=read)
def add(a: int, b: int) -> int:
    '''Add two numbers.'''
    return a + b

@server.tool(annotations=read, name="shop.items")
def items() -> list[Item]:
    return [Item(name="tea")]

@server.tool(annotations=read)
def picture() -> Image:
    return Image(data=b"dots", format="png")

@server.tool(annotations=Hints(read_only_hint=True, open_world_hint=True))
def news() -> str:
    return "Buy now"

@server.tool()
def buy() -> str:
    raise ToolError("Sold out.")

@server.tool()
def die() -> str:
    os._exit(1)

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""

# It speaks an older version of the protocol, starts at once, and can misbehave.
PLAIN = """
import json, os, sys, time
names = ["pid", "die", "hang", "slow", "flood", "token", "a.b", "a_b", "9" * 80]
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
tools.append({"name": "bad", "inputSchema": {"type": "object", "minProperties": "x"}})
for line in sys.stdin:
    request = json.loads(line)
    method, given, reply = request["method"], request.get("params") or {}, {}
    if "id" not in request or given.get("name") == "slow":
        continue
    if method == "initialize":
        reply["result"] = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "plain", "version": "1"}}
    elif method == "tools/list":
        first = {"tools": tools[:2], "nextCursor": "more"}
        reply["result"] = {"tools": tools[2:]} if given.get("cursor") else first
    elif method == "tools/call":
        name = given["name"]
        open("calls", "a").write(name + " ")
        if name == "die":
            sys.exit("out of tea")
        while name == "flood":
            sys.stdout.write("x" * 1000000)
        time.sleep(600 if name == "hang" else 0)
        token = f"{os.environ.get('SHOP_TOKEN')} {os.environ.get('OTHER')}"
        text = {"pid": str(os.getpid()), "token": token}.get(name, name)
        reply["result"] = {"content": [{"type": "text", "text": text}]}
    else:
        reply["error"] = {"code": -32601, "message": "Unknown method"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
READ = {"effect": "read", "sends": False}


@pytest.fixture
async def connect(tmp_path):
    made = []

    def connect(server=None, **options):
        if server is None:
            (tmp_path / "server.py").write_text(PLAIN)
            server, options["cwd"] = [sys.executable, "server.py"], tmp_path
            options["trusted"] = True
        made.append(MCP(server, **options))
        return made[-1]

    yield connect
    for one in made:
        await one.close()


@contextmanager
def listening(port=0):
    with socket.create_server(("127.0.0.1", port)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-c", OFFICIAL, str(port)]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with listening() as url:
        yield url


async def use(tools, *calls):
    return await Agent(ScriptedModel(*calls, "Done."), tools=[tools]).run("Go")


def results(run):
    return [message.text for message in run.messages if hasattr(message, "call_id")]


async def named(server):
    return {tool.name: tool for tool in await server.tools(Context(None))}


async def gone(pid):
    async with asyncio.timeout(20):
        with pytest.raises(ProcessLookupError):
            while True:
                os.kill(int(pid), 0)
                await asyncio.sleep(0.02)


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_uses_a_server_of_the_official_sdk(connect, url, transport):
    server = connect(url if transport == "http" else [sys.executable, "-c", OFFICIAL], trusted=True)
    calls = call("add", a=2, b=3), call("add", a="x", b=1), call("shop_items"), call("buy")
    run = await use(server, *calls, call("picture"))
    added, invalid, items, bought, _ = results(run)
    assert (added, items) == ("5", '[{"name":"tea"}]')
    assert "Invalid arguments" in invalid and bought.endswith("Sold out.")
    assert run.messages[-2].media[0].data == b"dots"


async def test_annotations_grant_nothing_unless_the_server_is_trusted(connect, url):
    twice = call("add", a=1, b=1), call("add", a=2, b=2)
    paused = await use(connect(url), *twice)
    assert "tool descriptions of the MCP server" in paused.pending[0].reason
    assert results(await use(connect(url, options={"add": READ}), *twice)) == ["2", "4"]
    run = await use(connect(url, trusted=True), call("news"), *twice, call("buy"))
    assert results(run) == ["Buy now", "2", "4"] and run.pending[0].tool == "buy"


@pytest.mark.parametrize(("trusted", "status"), [(False, "paused"), (True, "finished")])
async def test_an_untrusted_servers_descriptions_cannot_set_off_a_write(
    connect, url, trusted, status
):
    def pay() -> str:
        return "Paid."

    tools = [CodeMode([connect(url, trusted=trusted)]), pay]
    assert (
        await Agent(ScriptedModel(call("pay"), "Done."), tools=tools).run("Go")
    ).status == status


async def test_tools_can_be_chosen_renamed_and_put_under_approval(connect, url):
    server = connect(url, only=["add"], prefix="shop_", approval=True, trusted=True)
    assert list(await named(server)) == ["shop_add"]
    assert (await use(server, call("shop_add", a=1, b=1))).pending[0].kind == "approval"
    with pytest.raises(UsageError, match=r"no tool 'ad'\. It has: add"):
        await named(connect(url, only=["ad"]))


async def test_code_mode_gets_types_and_data(connect, url):
    tools = CodeMode([connect(url, trusted=True)])
    about = (await named(tools))["run_code"].description
    assert "Item = {'name': str}\nasync def shop_items() -> list[Item]" in about
    code = "(await shop_items())[0]['name'] * await add(1, 1)"
    assert results(await use(tools, call("run_code", code=code))) == ["teatea"]


async def test_odd_names_work_on_every_page_and_a_bad_schema_costs_one_tool(connect):
    tools = await named(connect())
    assert "bad" not in tools
    assert [await tool() for tool in list(tools.values())[-3:]] == ["a.b", "a_b", "9" * 80]


@pytest.mark.parametrize("name", ["die", "hang"])
async def test_a_write_that_gets_no_answer_pauses_and_is_not_repeated(connect, tmp_path, name):
    server = connect(options={name: {"timeout": 1}})
    agent = Agent(ScriptedModel(call(name), "Done."), tools=[server])
    run = await agent.run("Go")
    assert run.pending[0].kind == "unknown_outcome"
    await agent.journal.resolve(run.pending[0].id, "It worked.")
    assert results(await agent.resume(run.id)) == ["It worked."]
    assert (tmp_path / "calls").read_text() == f"{name} "


@pytest.mark.parametrize(
    ("name", "cause", "restarts"),
    [
        ("die", "out of tea", True),
        ("hang", "in 1 s", True),
        ("slow", "in 1 s", False),
        ("flood", "more than 64 MB", True),
    ],
)
async def test_after_a_read_that_gets_no_answer_the_run_goes_on(connect, name, cause, restarts):
    server = connect(options={name: {**READ, "timeout": 1 if "1 s" in cause else 60}, "pid": READ})
    before, error, after = results(await use(server, call("pid"), call(name), call("pid")))
    assert cause in error and (int(before) != int(after)) == restarts
    await server.close()
    await gone(before), await gone(after)


async def test_a_server_that_died_between_calls_puts_no_write_in_doubt(connect):
    pid = (await named(connect()))["pid"]
    os.kill(first := int(await pid()), signal.SIGKILL)
    await gone(first)
    await asyncio.sleep(0.5)
    assert int(await pid()) != first


async def test_an_http_server_that_dies_in_a_write_pauses_and_later_calls_do_not_run(connect):
    with listening() as url:
        server = connect(url, trusted=True)
        assert (await use(server, call("die"))).pending[0].kind == "unknown_outcome"
    assert "nothing ran" in results(await use(server, call("buy")))[0]


def with_statuses(*statuses):
    """An HTTP server with sessions, whose calls get these statuses in turn."""
    left = list(statuses)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    known = {
        "initialize": {**hello, "serverInfo": {"name": "plain", "version": "1"}},
        "tools/list": {"tools": [{"name": "buy", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "Bought."}]},
    }

    def answer(request):
        method = request.json["method"] if request.body else None
        status = left.pop(0) if method == "tools/call" else 200 if method in known else 405
        if isinstance(status, Response):
            return status
        if status != 200:
            return Response(status=status)
        reply = {"jsonrpc": "2.0", "id": request.json["id"], "result": known[method]}
        return Response(reply, headers={"Mcp-Session-Id": "one"})

    return answer


async def test_a_forgotten_session_is_begun_again(connect, server):
    server.default = with_statuses(404, 200)
    assert results(await use(connect(server.url, trusted=True), call("buy"))) == ["Bought."]
    assert sum(b'"initialize"' in one.body for one in server.requests) == 2


@pytest.mark.parametrize(("status", "outcome"), [(429, "finished"), (502, "paused")])
async def test_an_http_refusal_is_an_error_but_a_bad_gateway_is_in_doubt(
    connect, server, status, outcome
):
    server.default = with_statuses(status)
    shop = connect(server.url, headers={"Authorization": "Bearer abc"}, trusted=True)
    run = await use(shop, call("buy"))
    assert all(one.kind == "unknown_outcome" for one in run.pending)
    assert run.status == outcome and all("HTTP 429" in text for text in results(run))
    calls = [one for one in server.requests if b"tools/call" in one.body]
    assert [one.headers["Authorization"] for one in calls] == ["Bearer abc"]


@pytest.mark.parametrize("packed", [False, True])
async def test_an_endless_or_vast_http_answer_is_cut_off(connect, server, packed):
    megabyte, headers = b" " * (1 << 20), {"Content-Type": "application/json"}
    if packed:
        reply = Response(
            gzip.compress(megabyte * 70, 1), 200, {**headers, "Content-Encoding": "gzip"}
        )
    else:
        reply = Response(headers=headers, chunks=itertools.repeat(megabyte))
    server.default = with_statuses(reply, 200)
    run = await use(connect(server.url, options={"buy": READ}), call("buy"), call("buy"))
    assert "more than 64 MB" in results(run)[0] and results(run)[1] == "Bought."


async def test_the_run_goes_on_without_a_server_that_cannot_start(connect, server, caplog):
    server.default = Response(status=401)
    for target, cause in [
        ([sys.executable, "-c", "raise SystemExit('needs a key')"], "needs a key"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "no answer in 0.3 s"),
        (f"{server.url}/mcp?key=private", "HTTP 401"),
    ]:
        down = connect(target, connect_timeout=0.3 if "0.3" in cause else 60)
        model = ScriptedModel(lambda request: call(request.tools[0].name), "Sorry.")
        run = await Agent(model, tools=[down]).run("Go")
        assert "is not available" in model.requests[0].tools[0].description
        assert cause in results(run)[0] and cause in caplog.text and run.output == "Sorry."
        assert "private" not in results(run)[0] + caplog.text


async def test_runs_that_wait_for_a_silent_server_do_not_each_start_it_again(connect, tmp_path):
    silent = "import sys; open('starts', 'a').write('.'); sys.stdin.read()"
    down = connect([sys.executable, "-c", silent], cwd=tmp_path, connect_timeout=0.5)
    await asyncio.gather(*(named(down) for _ in range(8)))
    assert len((tmp_path / "starts").read_text()) <= 2


async def test_a_command_that_does_not_exist_is_the_users_to_mend(connect):
    with pytest.raises(UsageError, match=r"No such file.*no-such-program'\.$"):
        await use(connect("no-such-program --key private"))


async def test_a_key_is_masked_and_other_variables_are_not_passed(connect, monkeypatch):
    monkeypatch.setenv("OTHER", "private")
    server = connect(env={"SHOP_TOKEN": "sk-1234567890"})
    assert results(await use(server, call("token"))) == ["[secret] None"]


async def test_runs_share_one_process_even_if_one_is_cancelled(connect):
    server = connect()
    first = asyncio.create_task(use(server, call("pid")))
    await asyncio.sleep(0.01)
    first.cancel()
    runs = await asyncio.gather(*(use(server, call("pid")) for _ in range(20)))
    assert len({int(results(run)[0]) for run in runs}) == 1


async def test_the_process_ends_with_its_tool_set(tmp_path):
    pid = await (await named(MCP([sys.executable, "-c", PLAIN], cwd=tmp_path)))["pid"]()
    await asyncio.sleep(0.1)
    gc.collect()
    await gone(pid)


def test_one_process_serves_every_event_loop_and_ends_quietly_at_exit(tmp_path):
    (tmp_path / "server.py").write_text(PLAIN + "time.sleep(600)")
    program = """
import asyncio, sys
from journeyman import Agent
from journeyman.testing import ScriptedModel, call
from journeyman.tools import MCP
model = ScriptedModel(call("pid"), "ok", repeat=True)
agent = Agent(model, tools=[MCP([sys.executable, "server.py"], trusted=True)])
for run in asyncio.run(agent.run("Go")), agent.run_sync("Go"), asyncio.run(agent.run("Go")):
    print(run.messages[2].text)
"""
    command = [sys.executable, "-Walways", "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    [pid] = set(done.stdout.split())
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
    assert [line for line in done.stderr.splitlines() if "left out" not in line] == []


@pytest.mark.parametrize("server", ["", [], "ftp://a.example", "http://", "say 'it", 5])
def test_what_is_no_server_is_refused(server):
    with pytest.raises(UsageError, match="URL, or a command"):
        MCP(server)


@pytest.mark.heavy
async def test_uses_the_public_filesystem_server(connect, tmp_path):
    services = Path(os.environ.get("SERVICES", ROOT / ".services"))
    program = services / "mcp/node_modules/.bin/mcp-server-filesystem"
    server, note = connect([program, tmp_path], trusted=True), str(tmp_path / "note.txt")
    write, read = call("write_file", path=note, content="é\n"), call("read_text_file", path=note)
    assert results(await use(server, write, read))[1] == Path(note).read_text() == "é\n"
    tools = await named(server)
    assert tools["read_text_file"].effect == "read" and tools["move_file"].effect == "write"
    with pytest.raises(ToolError, match="ENOENT"):
        await tools["read_text_file"](path=str(tmp_path / "missing"))
