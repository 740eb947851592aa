import json
import stat
import sys
import threading

import pytest
from support import Response, chat, delta, events, journeyman

if sys.platform == "win32":
    pytest.skip("needs a pseudo-terminal", allow_module_level=True)

from terminals import Terminal

SHOP = """
from journeyman import Agent, events, tool
from journeyman.context import active

@tool(approval=True)
def pay(amount: int) -> str:
    open("payments", "a").write(f"{amount}\\n")
    return "paid"

async def plan() -> str:
    active().note(events.Planned((events.Task("find", "Find it"), events.Task("send", "Send it"))))
    active().note(events.TaskChanged("find", "done", "Found"))
    return "planned"

agent = Agent("local", name="shop", tools=[pay, plan])
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(SHOP)


@pytest.fixture
def model(server):
    return "--model", "gpt-4.1-mini", "--base-url", server.url


def said(server, request=-1):
    return [m["content"] for m in server.requests[request].json["messages"] if m["role"] == "user"]


def gated(first, gate, rest):
    """A stream that stops halfway, until the gate opens."""

    def chunks():
        yield from events(*first).chunks
        gate.wait(60)
        yield from events(*rest, delta("stop"), "[DONE]").chunks

    return Response(headers={"Content-Type": "text/event-stream"}, chunks=chunks())


def test_thoughts_and_markdown_show_while_they_stream_and_ctrl_c_stops_only_the_turn(server, model):
    thought, text = threading.Event(), threading.Event()
    answer = "# Oslo\n\nIt is **cold**, as List<String>.\n\n"
    answer += "1. one\n\n1. two\n\n```py\nx = 1\n\ny = 2\n```"
    server.reply(
        gated(
            [delta(reasoning_content="Which city?")], thought, [delta(content=c) for c in answer]
        ),
        gated([delta(content="Half of *it*")], text, []),
        chat(calls=[("calculator", {"expression": "6*7"})]),
        chat("It is 42.", usage={"prompt_tokens": 1000, "completion_tokens": 500}),
    )
    with Terminal("chat", *model) as terminal:
        terminal.say("Tell me\x1b\rabout Oslo", "Which city?")
        thought.set()
        terminal.see("tokens in")
        lines = [line.strip() for line in terminal.lines if line.strip()]
        assert lines[4:11] == [
            *("Oslo", "It is cold, as List<String>."),
            *("1 one", "2 two", "x = 1", "y = 2", lines[10]),
        ]
        row = next(n for n, line in enumerate(terminal.lines) if "cold" in line)
        assert [terminal.screen.buffer[row][x].bold for x in (0, 6)] == [False, True]
        assert said(server) == ["Tell me\nabout Oslo"]

        terminal.say("More", "Half of it")
        terminal.process.sendintr()
        terminal.see("Stopped.")
        text.set()
        terminal.answer("›", "never sent\x03")
        terminal.see("never sent")
        terminal.say("/resume", "1,010 tokens in, 505 out · $0.0012")
        assert '→ calculator {"expression": "6*7"}\n← 42\n\nIt is 42.' in terminal.text
        assert said(server) == ["Tell me\nabout Oslo", "More"]
        terminal.answer("›", "\x04")
        assert terminal.end() == 0


def test_approvals_are_asked_in_place_and_what_was_typed_ahead_approves_nothing(
    server, model, tmp_path
):
    typed, planned = threading.Event(), threading.Event()
    paying = chat(calls=[("pay", {"amount": 5})])
    server.reply(lambda _: typed.wait(60) and paying, chat(calls=[("plan", {})]))
    server.reply(gated([], planned, [delta(content="Paid.")]))
    with Terminal("chat", "--agent", "shop:agent", *model) as terminal:
        terminal.say("Pay", "Ctrl-C stops")
        terminal.process.send("y\r")
        terminal.until(
            lambda: (
                "y\r\n" in terminal.raw.rpartition("Ctrl-C stops")[0][-400:] + terminal.raw[-400:]
            )
        )
        typed.set()
        terminal.answer("Enter: later:", "yesterday\r")
        terminal.see("yesterday")
        terminal.answer("Enter: later:", "\r")
        terminal.see("Paused.")
        assert 'pay {"amount": 5}' in terminal.text and not (tmp_path / "payments").exists()
        terminal.answer("›", "/resume\r")
        terminal.see("/resume\n")
        terminal.answer("Enter: later:", "y\r")
        terminal.see("✓ find: Find it\n· send: Send it")
        planned.set()
        terminal.see("Paid.")
    assert (tmp_path / "payments").read_text() == "5\n"


def test_control_codes_never_reach_the_terminal(server, model):
    attack = "\x1b]52;c;aGk=\x07 \x9b2J &#x202e; &#13; <http://a.example/%1b%5d0;x> [a](http://b.example)"
    server.reply(
        events(delta(reasoning_content=attack), 0.2, delta(content=attack), 0.2, delta("length")),
        chat(calls=[(attack, {attack: attack})]),
        chat(f"{attack}\n\n```{attack}\n{attack}\n```\n\n|{attack}|\n|-|\n\nDone"),
    )
    with Terminal("chat", *model) as terminal:
        terminal.say("Hello", "tokens in")
    assert "\\x1b]52;c;aGk=\\x07" in terminal.text and "(http://b.example)" in terminal.text
    assert not [code for code in ("\x1b]", "\x07", "\x9b", "\u202e") if code in terminal.raw]


def test_continue_brings_back_the_conversation_the_model_and_the_history(server, model):
    server.reply(chat("Hello, Ada."), chat("Again."))
    with Terminal("chat", *model) as terminal:
        terminal.say("I am Ada", "tokens in")
        terminal.answer("›", "quit\r")
        assert terminal.end() == 0
    with Terminal("chat", "--continue") as terminal:
        terminal.see("Assistant: Hello, Ada.")
        terminal.answer("›", "\x1b[A")
        terminal.answer("› quit", "\x1b[A")
        terminal.answer("› I am Ada", " again\r")
        terminal.see("Again.")
    assert said(server) == ["I am Ada", "I am Ada again"]


def test_the_commands(server, model, tmp_path):
    server.reply(chat("One."), chat("Two."), Response({"error": {"message": "No."}}, 400))
    server.reply(chat("Three."))
    lines = """/help; /tools; /cost; first; /save my chat.jsonl; /save shop.py; /new
        /memory add Likes tea.; /memory add Has a cat.; /memory forget 2; /memory forget 9
        /model other; /model nonsense:; second; /load my chat.jsonl; /load shop.py; /nope; refused
        /etc/hosts?; /cost; /load; quit; never sent"""
    done = journeyman("chat", *model, input=lines.replace(";", "\n"))
    assert done.returncode == 0
    for expected in (
        "/memory  List",
        "\ncalculator ",
        "2. Has a cat.",
        "2 requests · 20 tokens in",
    ):
        assert expected in done.stdout
    assert done.stdout.count("\nchat-") == 3
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error")]
    causes = "Nothing has", "exists", "a number", "Unknown model", "no export", "no command", "No."
    assert [cause in line for line, cause in zip(errors, causes, strict=True)] == [True] * 7
    [second] = said(server, 1)
    assert "Likes tea." in second and "cat" not in second
    assert [text.split()[0] for text in said(server)] == ["first", "/etc/hosts?"]
    assert [request.json["model"] for request in server.requests[:2]] == ["gpt-4.1-mini", "other"]
    assert (tmp_path / "shop.py").read_text() == SHOP
    assert stat.S_IMODE((tmp_path / "my chat.jsonl").stat().st_mode) == 0o600


def test_a_loaded_file_never_chooses_the_options_of_continue(server, model, tmp_path, monkeypatch):
    server.reply(chat("One."))
    journeyman("chat", *model, input="first\n/save theirs.jsonl")
    monkeypatch.setenv("JOURNEYMAN_HOME", str(tmp_path / "mine"))
    monkeypatch.setenv("JOURNEYMAN_MODEL", "openai:mine")
    assert "Going on with" in journeyman("chat", input="/load theirs.jsonl").stderr
    assert "assistant on openai:mine" in journeyman("chat", "--continue").stderr


def test_a_model_on_this_machine_gets_no_tool_that_reaches_out():
    listed = journeyman("chat", "--model", "openai:m", input="/model ollama:small\n/tools").stdout
    assert [line.split()[0] for line in listed.strip().splitlines()[2:]] == [
        "calculator",
        "current_time",
    ]


def test_a_typed_answer_is_shown_as_json(server, model, tmp_path):
    (tmp_path / "a.yaml").write_text("output: {type: object, properties: {n: {type: integer}}}")
    server.reply(chat('{"n": "x"}'), chat('{"n": 3}'))
    shown = journeyman("chat", "--agent", "a.yaml", *model, input="Count").stdout
    assert json.loads(shown[shown.rindex("{") :]) == {"n": 3}
