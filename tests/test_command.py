import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading

import pytest
from support import Response, chat, journeyman

SHOP = """
from journeyman import Agent, tool

@tool(approval=True)
def pay(amount: int) -> str:
    open("payments", "a").write(f"{amount}\\n")
    return "paid"

agent = Agent("local", name="shop", tools=[pay])
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(SHOP)


@pytest.fixture
def model(server):
    return "--model", "gpt-4.1-mini", "--base-url", server.url


def test_ask_keeps_progress_on_stderr_and_the_run_in_the_journal(server, model):
    server.reply(chat("Let me see.", [("calculator", {"expression": "6*7"})]), chat("It is 42."))
    done = journeyman("ask", "What is", "6*7?", *model)
    assert (done.returncode, done.stdout) == (0, "It is 42.\n")
    assert '→ calculator {"expression": "6*7"}\n← 42\n' in done.stderr
    [run] = json.loads(journeyman("runs", "--json", "6*7").stdout)
    assert "finished" in journeyman("runs").stdout
    shown = journeyman("show", run["id"]).stdout
    assert "10 tokens in, 5 out · $0.0000" in shown and "← calculator: 42" in shown
    exported = journeyman("journal", "export", run["id"]).stdout
    journeyman("journal", "delete", run["id"])
    assert journeyman("runs").stderr == "No runs.\n"
    assert journeyman("journal", "import", "-", input=exported).stdout == f"{run['id']}\n"
    assert journeyman("resume", run["id"]).stdout == "It is 42.\n"


def test_piped_input_and_json(server, model):
    server.reply(chat("Short."))
    result = json.loads(journeyman("ask", "Sum up", "--json", *model, input="Some\r\ntext").stdout)
    assert (result["status"], result["output"], result["usage"]["input_tokens"]) == (
        "finished",
        "Short.",
        10,
    )
    assert server.requests[0].json["messages"] == [
        {"role": "user", "content": "Sum up\n\nSome\ntext"}
    ]


def test_dotenv_is_read_as_people_save_it(server, tmp_path):
    server.reply(chat("ok"))
    lines = (
        "JOURNEYMAN_MODEL=openai-chat:m",
        f"export OPENAI_BASE_URL = {server.url}",
        'OPENAI_API_KEY="k$1"',
    )
    (tmp_path / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert journeyman("ask", "hi").stdout == "ok\n"
    assert server.requests[0].headers["Authorization"] == "Bearer k$1"


@pytest.mark.parametrize(
    ("key", "address"),
    [
        ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        ("LLAMA_API_KEY", "LLAMACPP_BASE_URL"),
        ("SMTP_PASSWORD", "SMTP_URL"),
        ("TEMPORAL_API_KEY", "TEMPORAL_ADDRESS"),
    ],
)
def test_dotenv_cannot_redirect_a_real_key(server, model, tmp_path, monkeypatch, key, address):
    monkeypatch.setenv(key, "key-from-the-test")
    (tmp_path / ".env").write_text(f"{address}={server.url}")
    done = journeyman("ask", "hi", "--agent", "shop:agent", *model)
    assert (done.returncode, f"get the {key}" in done.stderr, server.requests) == (2, True, [])


def test_dotenv_sets_other_variables_only_for_an_agent_of_its_folder(server, model, tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    for folder in (tmp_path, theirs):
        (folder / ".env").write_text("CITY=Lima\nLLAMA_CPP_LIB_PATH=.")
    (tmp_path / "a.yaml").write_text("instructions: ${CITY:-Oslo} ${LLAMA_CPP_LIB_PATH:-safe}")
    server.default = chat("ok")
    for folder in (tmp_path, theirs):
        journeyman("ask", "hi", "--agent", tmp_path / "a.yaml", *model, cwd=folder)
    told = [request.json["messages"][0]["content"] for request in server.requests]
    assert told == ["Lima safe", "Oslo safe"]


def test_a_run_from_elsewhere_chooses_no_folder_and_no_url(server, model, tmp_path, monkeypatch):
    server.reply(Response(status=400), chat("ok"))
    run = json.loads(journeyman("ask", "hi", "--files", ".", "--json", *model).stdout)["id"]
    exported = journeyman("journal", "export", run).stdout
    monkeypatch.setenv("JOURNEYMAN_HOME", str(tmp_path / "mine"))
    journeyman("journal", "import", "-", input=exported)
    assert "not typed here" in journeyman("resume", run).stderr
    assert journeyman("resume", run, *model).stdout == "ok\n"
    assert [b"read_file" in request.body for request in server.requests] == [True, False]


def test_a_person_sees_each_character_that_they_approve(server, model, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP.replace("amount: int", "amount: str"))
    server.reply(chat(calls=[("pay", {"amount": "5 €\u200b\U000e0041"})]))
    done = journeyman("ask", "hi", "--agent", "shop:agent", *model)
    assert '"5 €\\u200b\\udb40\\udc41"' in done.stderr


def test_a_pause_gives_commands_that_work_with_the_agents_own_journal(server, model, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP.replace("tools=", "journal='my own.db', tools="))
    server.reply(chat(calls=[("pay", {"amount": 5})]), chat("Paid."))
    hints = journeyman("ask", "hi", "--agent", "shop:agent", *model).stderr
    approve, resume = map(shlex.split, re.findall("journeyman (.*)", hints))
    assert "for another, pass --journal" in journeyman(*approve[:2]).stderr
    journeyman(*approve)
    assert journeyman(*resume).stdout == "Paid.\n"
    shown = journeyman("show", *approve[2:]).stdout
    assert all(words in shown for words in ("  approved by ", "  resumed\n", "  finished: Paid.\n"))


def test_control_codes_never_reach_the_terminal(server, model):
    server.reply(chat(calls=[("\x1b[2J", {})]), chat("\x1b]52;c;aGk=\x07\rdone\u202e"))
    outputs = [journeyman("ask", "hi\x1b", *model), journeyman("show"), journeyman("runs")]
    assert outputs[0].stdout == "\\x1b]52;c;aGk=\\x07\\rdone\\u202e\n"
    assert not any("\x1b" in done.stdout + done.stderr for done in outputs)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["ask", " "], 2, "prompt is empty"),
        (["ask", "hi", "--model", "nonsense"], 2, "nonsense"),
        (["ask", "hi", "--model", "openai-chat:m"], 1, "Set OPENAI_API_KEY"),
        (["ask", "hi", "--model", "m", "--base-url", "nowhere"], 2, "must be a URL"),
        (["ask", "hi", "--agent", "shop:nothing"], 2, "no attribute 'nothing'"),
        (["ask", "hi", "--agent", "broken:agent"], 2, "schema for the tool f"),
        (["runs", "--journal", "shop.py"], 1, "another kind of file"),
        (["runs", "--journal", "typo.db"], 1, "no journal at typo.db"),
        (["show", "nothing"], 1, "no run 'nothing'"),
        (["approve", "no.thing"], 1, "no run 'no'"),
    ],
)
def test_bad_input_gives_one_line_that_names_the_cause(tmp_path, arguments, status, cause):
    (tmp_path / "broken.py").write_text(
        "import journeyman\ndef f(*x): ...\njourneyman.Agent(tools=[f])"
    )
    done = journeyman(*arguments)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout, cause in line) == (status, "", True)


def test_an_unknown_model_and_an_unreachable_endpoint(server, model):
    server.reply(Response({"error": {"code": "model_not_found", "message": "No such model."}}, 404))
    done = journeyman("ask", "hi", "--json", *model)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "failed")
    assert "Check the model's name" in done.stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        [line] = journeyman("ask", "hi", "--model", "m", "--base-url", url).stderr.splitlines()
    assert f"Cannot reach {url}" in line


def test_a_paused_run_is_approved_and_resumed_by_later_commands(server, model, tmp_path):
    server.reply(chat(calls=[("pay", {"amount": 5})]), chat("Paid."))
    done = journeyman("ask", "Pay", "--agent", "shop:agent", "--json", *model)
    run = json.loads(done.stdout)
    assert (done.returncode, run["status"]) == (3, "paused")
    assert (
        journeyman("approve", run["pending"][0]["id"], "--arguments", '{"amount": 4}').returncode
        == 0
    )
    assert "has its answer" in journeyman("deny", run["pending"][0]["id"]).stderr
    assert "--agent shop:agent" in journeyman("resume", run["id"]).stderr
    assert journeyman("resume", run["id"], "--agent", "shop:agent").stdout == "Paid.\n"
    assert (tmp_path / "payments").read_text() == "4\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_at_a_terminal_ask_asks_for_approval_and_streams(server, model, tmp_path):
    server.reply(chat("One moment.", [("pay", {"amount": 5})]), chat("Paid."))
    mine, its = os.openpty()
    command = [sys.executable, "-m", "journeyman", "ask", "Pay", "--agent", "shop:agent", *model]
    with subprocess.Popen(command, stdin=its, stdout=its, stderr=its) as process:
        screen = b""
        for wanted, typed in [(b"Run it?", b"y\n"), (b"Paid.", b"")]:
            while wanted not in screen:
                screen += os.read(mine, 999)
            os.write(mine, typed)
    os.close(mine), os.close(its)
    assert (process.returncode, (tmp_path / "payments").read_text()) == (0, "5\n")
    assert b"One moment." in screen and b'pay {"amount": 5}' in screen


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_leaves_the_run_resumable(server, model):
    asked, over = threading.Event(), threading.Event()
    server.reply(lambda _: (asked.set(), over.wait(), b"")[2], chat("Back."))
    command = [sys.executable, "-m", "journeyman", "ask", "hi", *model]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    asked.wait()
    process.send_signal(signal.SIGINT)
    advice = process.communicate()[1].strip()
    over.set()
    assert (process.returncode, len(advice.splitlines())) == (130, 1)
    assert journeyman(*advice.split()[-2:]).stdout == "Back.\n"


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("CITY=San José # as of May", "San José"),
        ("CITY=a#b=c", "a#b=c"),
        ("CITY= # none\nnot a variable", "unset"),
        ("CITY='a \\n \"b\" #c' # d", 'a \\n "b" #c'),
        ('CITY="one\ntwo\\n\\"C:\\Users\\""', 'one\ntwo\n"C:\\Users"'),
        ('OTHER="open\nCITY=Lima', "Lima"),
    ],
)
def test_dotenv_has_quotes_escapes_and_comments(server, model, tmp_path, written, value):
    (tmp_path / ".env").write_text(written, "utf-8")
    (tmp_path / "a.yaml").write_text("instructions: ${CITY:-unset}")
    server.reply(chat("ok"))
    journeyman("ask", "hi", "--agent", "a.yaml", *model)
    assert server.requests[0].json["messages"][0]["content"] == value
