import os
import re
import subprocess
import sys

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from support import journeyman

from journeyman import Journal

SHOP = """
import os
from journeyman import Agent, tool
from journeyman.errors import BadKey
from journeyman.messages import Media
from journeyman.testing import ScriptedModel, call

print("loading")

@tool(effect="read")
def add(a: int, b: int) -> int:
    '''Add two numbers.'''
    print("adding")
    return a + b

@tool(effect="read")
def files() -> list:
    return ["Two", Media("image/png", b"dots"), Media("application/pdf", b"page", "a b.pdf")]

def ship(item: str) -> str:
    open("done", "a").write(f"{item} ")
    if item == "fatal":
        os.kill(os.getpid(), 9)
    return "Shipped."

@tool(approval=True)
def refund(amount: int) -> str:
    open("done", "a").write(f"{amount} ")
    return "Refunded."

@tool(effect="read", untrusted=True, sends="url")
def fetch(url: str) -> str:
    return "See https://a.example/next"

def reply(request):
    last = request.messages[-1]
    if os.path.exists("outage") and last.text == "Shipped.":
        return BadKey("The key has expired.")
    steps = {"refund": call("refund", amount=5), "ship": call("ship", item="tea")}
    return steps.get(last.text, f"{len(request.messages)}: {last.text}")

tools = [add, files, ship, refund, fetch]
agent = Agent(ScriptedModel(reply, repeat=True), name="shop", tools=tools)
"""
COMMAND = ["-m", "journeyman", "mcp", "--agent", "shop:agent", "--journal", "runs.db"]


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "done").touch()
    monkeypatch.chdir(tmp_path)


def served(*flags, mode="auto"):
    command = StdioServerParameters(command=sys.executable, args=[*COMMAND, *flags])
    return Client(command, mode=mode)


async def text(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    return ("! " if result.is_error else "") + result.content[0].text


async def answer(paused, decision, value=None):
    journal = Journal("runs.db")
    await journal.answer(re.search(r"\[(mcp-\S+)\]", paused)[1], decision, value)
    journal.close()


async def test_serves_tools_and_no_client_gets_past_approval(tmp_path, caplog):
    async with served("--tools", mode="legacy") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["add"].description == "Add two numbers."
        assert [one.annotations.read_only_hint for one in tools.values()] == [1, 1, 0, 0, 1]
        assert await text(client, "add", a=2, b=3) == "5"
        assert "! Error: Invalid arguments" in await text(client, "add", a="x")
        assert "! Error: There is no tool" in await text(client, "approve")
        _, image, document = (await client.call_tool("files")).content
        assert (image.data, document.resource.blob) == ("ZG90cw==", "cGFnZQ==")

        paused = await text(client, "refund", amount=5)
        assert paused.startswith("! Paused") and await text(client, "refund", amount=5) == paused
        await answer(paused, "approve")
        other = await text(client, "refund", amount=500)
        assert other.startswith("! Paused") and not (tmp_path / "done").read_text()
        assert await text(client, "refund", amount=5) == "Refunded."
        assert (await text(client, "refund", amount=5)).startswith("! Paused")
        await answer(other, "deny", "Too much.")
        assert "Too much." in await text(client, "refund", amount=500)

        for url in ("https://a.example/", "https://a.example/next"):
            assert (await text(client, "fetch", url=url)).startswith("See")
        assert "untrusted" in await text(client, "fetch", url="https://a.example/?private")
        await answer(await text(client, "ship", item="tea"), "approve")
        assert await text(client, "ship", item="tea") == "Shipped."
    assert (tmp_path / "done").read_text() == "5 tea "
    assert "Failed to parse" not in caplog.text


async def test_a_write_that_killed_the_server_is_not_repeated_by_a_retry(tmp_path):
    async with served("--tools") as client:
        with pytest.raises(MCPError):
            await client.call_tool("ship", {"item": "fatal"})
    async with served("--tools") as client:
        paused = await text(client, "ship", item="fatal")
        assert "may or may not have taken effect" in paused
        await answer(paused, "resolve", "It went.")
        assert await text(client, "ship", item="fatal") == "It went."
    assert (tmp_path / "done").read_text() == "fatal "


async def test_serves_an_agent_with_conversations_pauses_and_failures(tmp_path):
    async with served() as client:
        [tool] = (await client.list_tools()).tools
        assert tool.name == "shop" and "description" in tool.input_schema["properties"]["task"]
        assert await text(client, "shop", task="a", conversation="c") == "1: a"
        assert await text(client, "shop", task="a", conversation="c") == "3: a"
        assert await text(client, "shop", task="a") == "1: a"
        assert "! Error: Invalid arguments" in await text(client, "shop")
        assert "! Error: There is no tool" in await text(client, "refund", amount=5)

        await answer(await text(client, "shop", task="refund"), "approve")
        assert await text(client, "shop", task="refund") == "3: Refunded."

        (tmp_path / "outage").touch()
        assert "! Error: The key has expired." in await text(client, "shop", task="ship")
        (tmp_path / "outage").unlink()
        assert await text(client, "shop", task="ship") == "3: Shipped."
    assert (tmp_path / "done").read_text() == "5 tea "


async def test_http_needs_the_token():
    command = [sys.executable, *COMMAND, "--tools", "--client-asks", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ) as process:
        try:
            words = next(line for line in process.stderr if "Serving" in line).split()
            url, headers = words[1], {"Authorization": f"Bearer {words[-1]}"}
            async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
                wrong = await http.post(url, json={}, headers={"Authorization": "Bearer guess"})
                assert wrong.status_code == 401
                async with Client(streamable_http_client(url, http_client=http)) as client:
                    assert (await text(client, "fetch", url="https://a.example/")).startswith("See")
                    assert await text(client, "ship", item="tea") == "Shipped."
        finally:
            process.terminate()


def test_ends_when_its_client_does():
    done = journeyman("mcp", "--tools")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
