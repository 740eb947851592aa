import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx2
import pytest
from support import journeyman

AGENT = """
import asyncio, pathlib
from journeyman import Agent, tool
from journeyman.testing import ScriptedModel, call

async def work(name: str) -> str:
    with open(name, "a") as marks:
        marks.write("x")
    while not pathlib.Path(f"{name}.go").exists():
        await asyncio.sleep(0.02)
    return "ok"

def reply(request):
    name = request.messages[0].text
    return "Done." if request.messages[1:] else call(name.partition("-")[0], name=name)

tools = [tool(work, name="read", effect="read"), tool(work, name="write")]
agent = Agent(ScriptedModel(reply, repeat=True), tools=tools)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(AGENT)


@contextmanager
def serving(key=None, *options):
    command = [sys.executable, "-m", "journeyman", "serve", "--agent=shop:agent", "--port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, *options], **pipes) as process:
        try:
            process.said = ""
            while not (url := re.search(r"Serving agent at (\S+),", process.said)):
                line = process.stdout.readline()
                assert line, process.said
                process.said += line
            process.key = key or re.search(r"jm_\S+", process.said)[0]
            headers = {"Authorization": f"Bearer {process.key}"}
            with httpx2.Client(base_url=url[1], headers=headers, timeout=60) as client:
                yield process, client
        finally:
            process.kill()


def begin(client, folder, name):
    run = client.post("/v1/runs", json={"prompt": name, "mode": "background"}).json()
    while not (folder / name).exists():
        time.sleep(0.02)
    return f"/v1/runs/{run['id']}"


def ended(client, path):
    client.get(f"{path}/events")
    run = client.get(path).json()
    return run["output"] or run["pending"][0]["kind"]


def test_runs_outlive_a_kill_and_a_drain_and_no_write_is_repeated(tmp_path):
    with serving() as (first, client):
        assert "/signin?token=" in first.said
        read, write = begin(client, tmp_path, "read"), begin(client, tmp_path, "write")
    (tmp_path / "read.go").touch()
    with serving(first.key, "--drain=2") as (second, client):
        assert "jm_" not in second.said
        assert [ended(client, read), ended(client, write)] == ["Done.", "unknown_outcome"]
        quick, slow = begin(client, tmp_path, "write-2"), begin(client, tmp_path, "read-2")
        with client.stream("GET", f"{slow}/events") as stream:
            second.terminate()
            while client.get("/health").status_code != 503:
                time.sleep(0.01)
            (tmp_path / "write-2.go").touch()
            assert client.post("/v1/runs", json={"prompt": "read"}).status_code == 503
            assert b"will resume" in stream.read()
        assert second.wait(60) == 0
        assert "Traceback" not in second.stdout.read()
    (tmp_path / "read-2.go").touch()
    with serving(first.key) as (_, client):
        assert [ended(client, quick), ended(client, slow)] == ["Done.", "Done."]
    assert [(tmp_path / name).read_text() for name in ("write", "write-2")] == ["x", "x"]


def test_keys_are_stored_as_hashes_listed_limited_and_revoked(tmp_path):
    def keys(*arguments):
        return journeyman("keys", *arguments, "--journal", "keys.db")

    key = keys("create", "acme", "--can", "approve").stdout.strip()
    assert all(key.encode() not in file.read_bytes() for file in tmp_path.glob("keys.db*"))
    limits = keys("limit", "acme", "--rate", "5", "--budget", "2", "--per", "day").stdout
    assert limits == "5 requests a minute, 100 active runs\n$0.0000 spent of $2 (day)\n"
    assert keys("revoke", key).returncode == 0
    [listed] = json.loads(keys("list", "--json").stdout)
    assert (listed["tenant"], listed["rights"], listed["revoked"]) == ("acme", ["approve"], True)
    assert "will not do as a tenant" in keys("create", "").stderr
