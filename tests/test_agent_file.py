import json
import subprocess
import sys

import jsonschema_rs
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, chat, journeyman, told

from journeyman import Agent
from journeyman.agent_schema import AgentFile, json_schema
from journeyman.errors import Blocked, LimitExceeded, UsageError
from journeyman.evals import load_cases
from journeyman.replay import export_fixture, replay
from journeyman.testing import ScriptedModel, call

EXAMPLES = ROOT / "examples" / "agents"
TOOLS = """
from pydantic import BaseModel

class Verdict(BaseModel):
    ok: bool

def pay(amount: int) -> str:
    return f"paid {amount}"

def polite(text: str):
    return "rude" not in text
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "tools.py").write_text(TOOLS)

    def load(text, *script, name="shop.yaml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return Agent.from_file(tmp_path / name, model=ScriptedModel(*script) if script else None)

    return load


async def test_the_model_its_settings_and_its_secrets(load, server, monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_KEY", "sk-0123456789")
    monkeypatch.setenv("PLACE", server.url)
    server.reply(chat("Your key is sk-0123456789."))
    agent = load("""
        model:
          name: small
          base_url: ${PLACE}
          api_key: ${SHOP_KEY}
          price: {input: 1000, output: 0}
        instructions: Charge $5, or $${PRICE}, in ${CITY:-Oslo}. ${SHOP_KEY}
        settings:
          temperature: ${HEAT:-0.5}
        journal: runs.db
    """)
    run = await agent.run("Hello")
    [request] = server.requests
    assert request.headers["Authorization"] == "Bearer sk-0123456789"
    assert request.json["messages"][0]["content"] == "Charge $5, or ${PRICE}, in Oslo. [secret]"
    assert (request.json["temperature"], run.cost, agent.name) == (0.5, 0.01, "shop")
    assert b"sk-0123" not in await agent.journal.export(run.id)
    assert agent.journal.path == tmp_path / "runs.db"
    agent.journal.close()


async def test_tools_take_options_and_paths_start_from_the_file(load, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("milk")
    text = """
        tools:
          - calculator
          - use: Files
            with: {folder: notes, writable: no}
          - {use: "tools.py:pay", name: settle, approval: yes}
    """
    agent = load(text, call("read_file", path="a.txt"), call("settle", amount=1))
    run = await agent.run("Go")
    names = {tool.name for tool in agent.model.requests[0].tools}
    assert names == {"calculator", "settle", "list_files", "read_file", "search_files"}
    assert "milk" in told(agent.model)[0]
    assert run.pending[0].reason.startswith("settle needs approval")


async def test_code_mode_takes_a_list_of_tools(load):
    text = "tools: {use: CodeMode, with: {tools: [tools.py:pay], name: run}}"
    await (agent := load(text, call("run", code="await pay(amount=2)"), "Done")).run("Go")
    assert "paid 2" in told(agent.model)[0]


async def test_output_is_a_schema_or_a_class(load):
    schema = "output: {type: object, properties: {n: {type: integer}}, required: [n]}"
    agent = load(schema, {"n": "three"}, {"n": 3})
    assert (await agent.run("Count")).output == {"n": 3}
    assert agent.model.requests[0].output["required"] == ["n"]
    assert await load("output: {enum: [yes, no]}", {"value": "no"})("Well?") == "no"
    assert (await load("output: tools.py:Verdict", {"ok": True})("Well?")).ok is True


async def test_guards_and_limits(load):
    with pytest.raises(Blocked, match="input"):
        await load("guards: tools.py:polite", "Fine.").run("rude")
    with pytest.raises(Blocked, match="output"):
        await load("guards: [{use: 'tools.py:polite', on: output}]", "rude").run("Hello")
    text = "guards: {use: verdict, with: {allow: {tea: Tea}, block: {cars: It is about cars}}}"
    script = [lambda request: {"category": "cars"} if request.output else "Vroom."] * 2
    with pytest.raises(Blocked, match="It is about cars"):
        await load(text, *script).run("Cars?")
    with pytest.raises(LimitExceeded):
        await load("limits: {steps: 1}\ntools: calculator", call("calculator")).run("Go")


async def test_children_inherit_the_model_and_handoffs_may_lead_back(load, tmp_path):
    (tmp_path / "sums.yaml").write_text("instructions: You add.")
    (tmp_path / "billing.json").write_text('{"instructions": "Bill.", "handoffs": ["shop.yaml"]}')
    script = call("sums", task="1+1"), "2", call("transfer_to_billing"), call("transfer_to_shop")
    agent = load("instructions: Sell.\nagents: sums.yaml\nhandoffs: billing.json", *script, "Done")
    assert await agent("Go") == "Done"
    instructions = [request.instructions for request in agent.model.requests]
    assert instructions == ["Sell.", "You add.", "Sell.", "Bill.", "Sell."]


async def test_an_mcp_command_runs_beside_the_file(load, tmp_path, monkeypatch):
    (tmp_path / "serve.py").write_text(
        "import os, mcp.server\nserver = mcp.server.MCPServer('s')\n"
        "server.add_tool(lambda: os.environ['WORD'], name='word')\nserver.run('stdio')"
    )
    monkeypatch.setenv("PYTHON", sys.executable)
    text = "mcp:\n  server: ['${PYTHON}', serve.py]\n  env: {WORD: 42}\n"
    text += "  trusted: yes\n  options: {word: {name: say}}"
    agent = load(text, call("say"), "Done")
    await agent.run("Go")
    await agent.brief.tool_sets[0].close()
    assert "42" in told(agent.model)[0]


async def test_memory_lasts_from_one_load_to_the_next(load):
    await load("memory: yes", call("remember", fact="Likes tea."), "Noted.").run("Tea", user="ada")
    agent = load("memory: true", "Tea.")
    await agent.run("A drink?", user="ada")
    assert "Likes tea." in agent.model.requests[0].messages[-1].text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "line 1: this is no agent"),
        ("name: a\ninstrutions: b", "line 2: instrutions: .* Did you mean instructions"),
        ("limits:\n  usd: 1\n  step: 3", "line 3: limits.step: .* Did you mean steps"),
        ("limits:\n  usd: -1", "line 1: limits: .* from 0 up"),
        ("settings:\n  temperature: warm", "line 2: settings.temperature: .* number"),
        ("settings: {top_p: .5, temperature: nan}", "line 1: settings.temperature: .* finite"),
        ("model: gpt4", "line 1: model: Unknown model"),
        ("model:\n  name: a\n  api_key: ${NOT_SET}", "line 3: model.api_key: NOT_SET is not set"),
        ("tools:\n- calculator\n- calculater", r"line 3: tools\[1\]: .* Did you mean calculator"),
        ("tools:\n- Calendar", "line 2: .* needs the option target"),
        ("tools:\n- {use: Todo, with: {pth: a}}", "line 2: .* Did you mean path"),
        (
            "tools:\n- {use: Files, with: {folder: ., hidden: maybe}}",
            "line 2: .* hidden: .* boolean",
        ),
        ("tools:\n- {use: Todo, approval: true}", "line 2: .* for a single tool"),
        ("tools:\n- use: calculator\n  aproval: true", "line 3: .* Did you mean approval"),
        ("tools:\n- tools.py:pai", "line 2: .* Did you mean pay"),
        ("tools:\n- tool.py:pay", "line 2: .* no file"),
        ("tools: [calculator, calculator]", "line 1: .* Two tools"),
        ("mcp: {server: a, options: {b: {aproval: true}}}", "line 1: mcp: options.b.aproval"),
        ("guards:\n- offtopic", "line 2: .* Did you mean off_topic"),
        ("name: a\ndocuments: nowhere", "line 2: documents: there is no"),
        ("name: a\noutput: {n: int}", "line 2: output: .* JSON schema"),
        ("name: a\noutput: {type: thing}", "line 2: output: .*thing"),
        ("agents: [shop.yaml]", "line 1: .* contain itself"),
        ("agents: [gone.yaml]", "line 1: .* Cannot read"),
        ("tools: !!python/object/apply:os.getcwd []", "line 1: tags"),
    ],
)
def test_a_mistake_names_the_file_the_line_and_the_fix(load, text, expected):
    with pytest.raises(UsageError, match=f"shop.yaml, {expected}"):
        load(text)


def test_any_data_gives_an_agent_or_a_usage_error(tmp_path):
    words = st.sampled_from(["", "use", "with", "name", "type", "path", "Todo", "${A}", "local"])
    values = st.recursive(
        words | st.none() | st.booleans() | st.integers(-1, 1),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
        max_leaves=4,
    )

    @settings(max_examples=200)
    @given(st.sampled_from(list(AgentFile.model_fields)), values)
    def check(key, value):
        (tmp_path / "a.json").write_text(json.dumps({key: value}))
        try:
            Agent.from_file(tmp_path / "a.json").journal.close()
        except UsageError as error:
            assert "a.json, line 1" in str(error)

    check()


def test_nothing_is_loaded_from_the_folder_unless_it_is_named(tmp_path, server):
    for name in ("click", "rich", "yaml", "aiohttp", "genai_prices", "agent"):
        (tmp_path / f"{name}.py").write_text("open('loaded', 'w').close()")
    (tmp_path / "agent.yaml").write_text("tools: agent.py:x")
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "named.yaml").write_text("tools: tools.py:pay")
    server.default = chat("Hello.")
    for more in ([], ["--agent", "named.yaml"]):
        model = "--model", "m", "--base-url", server.url
        assert "Hello." in journeyman("chat", *model, *more, input="Hi", cwd=tmp_path).stdout
    assert not (tmp_path / "loaded").exists()


def test_an_installed_module_brings_in_nothing_from_the_folder(load, tmp_path):
    load("tools: journeyman.tools:calculator", "Hello.")
    assert str(tmp_path) not in sys.path
    (tmp_path / "textwrap.py").write_text("raise SystemExit")
    with pytest.raises(UsageError, match=r"Name the file: textwrap\.py:dedent"):
        load("tools: textwrap:dedent", "Hello.")


async def test_a_replay_indexes_no_documents(load, tmp_path):
    (tmp_path / "guide.md").write_text("A visit costs 40.")
    text, script = "documents: guide.md", [call("search_documents", query="visit"), "It is 40."]
    agent = load(text, *script)
    run = await agent.run("What does a visit cost?")
    assert "costs 40" in run.messages[2].text
    (tmp_path / "run.yaml").write_text(await export_fixture(agent.journal, run.id), "utf-8")
    (tmp_path / "guide.md").write_bytes(b"\0")  # indexing this would fail
    assert (await replay(load(text, "unused"), tmp_path / "run.yaml")).output == "It is 40."


def test_init_writes_a_project_whose_test_and_evaluation_pass(tmp_path, server):
    project = tmp_path / "my shop"
    assert journeyman("init", project).returncode == 0
    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=project, capture_output=True)
    assert b"1 passed" in tested.stdout
    server.reply(chat(calls=[("get_order", {"order_id": "A-117"})]), chat("On Monday."))
    options = "--agent", "agent.yaml", "--model", "m", "--base-url", server.url
    assert journeyman("eval", "cases.yaml", *options, cwd=project).returncode == 0
    assert "shipped on Monday" in server.requests[1].json["messages"][-1]["content"]
    (project / "agent.yaml").write_text("mine")
    assert "exists already" in journeyman("init", cwd=project).stderr
    assert (project / "agent.yaml").read_text() == "mine"


def test_the_published_schema_is_current():
    """To renew it: python -m journeyman.agent_schema > docs/agent.schema.json"""
    assert (ROOT / "docs" / "agent.schema.json").read_text() == json_schema()
    assert not jsonschema_rs.is_valid(json.loads(json_schema()), {"limits": {"step": 1}})


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    return lambda name, *script: Agent.from_file(
        EXAMPLES / name / "agent.yaml", model=ScriptedModel(*script)
    )


@pytest.mark.parametrize("name", ["assistant", "finance", "tutor", "clinic"])
def test_an_example_fits_the_schema_and_has_cases(name):
    data = yaml.safe_load((EXAMPLES / name / "agent.yaml").read_text())
    jsonschema_rs.validate(json.loads(json_schema()), data)
    assert len(load_cases(EXAMPLES / name / "cases.yaml")) >= 3


async def test_the_assistant_reads_the_calendar_and_asks_before_it_mails(example):
    listing = call("list_events", start="2027-03-01", end="2027-03-01")
    mailing = call("send_mail", to=["a@example.com"], subject="Hi", body="Hi")
    agent = example("assistant", listing, mailing)
    assert (await agent.run("Go")).pending[0].tool == "send_mail"
    assert "Team planning" in told(agent.model)[0]


async def test_the_finance_adviser_does_its_sums(example):
    calls = [
        call("spending", month="2026-12"),
        call("loan_payment", amount=10000, interest=6, years=5),
        call("savings_growth", monthly=100, interest=12, years=1),
    ]
    await (agent := example("finance", calls, "Done")).run("Go")
    spending, loan, savings = told(agent.model)
    assert json.loads(spending)["groceries"] == "267.50"
    assert (loan.split()[0], savings.split()[0]) == ("193.33", "1268.25,")


async def test_the_tutor_tracks_each_student(example):
    marks = [call("record_answer", topic="fractions", correct=right) for right in (True, False)]
    agent = example("tutor", marks, "Good.", call("progress"), "Begin.")
    await agent.run("1/2", user="ada")
    assert told(agent.model)[1] == "Recorded. fractions: 1 of 2 correct"
    await agent.run("Hello", user="bob")
    assert json.loads(told(agent.model)[0])["fractions"] == "not begun"


async def test_the_clinic_gives_a_time_to_one_patient_and_searches_its_guide(example):
    async def visit(user, *calls):
        agent = example("clinic", list(calls), "Done")
        run = await agent.run("Go", user=user)
        for pending in run.pending:
            await agent.journal.approve(pending.id)
        await agent.resume(run.id)
        return told(agent.model)

    start = "2040-03-05T10:00"
    booking = call("book", start=start, reason="A check-up")
    assert await visit("ada", booking) == ["Booked for Monday 05 March 2040 at 10:00."]
    booked, cancelled = await visit("bob", booking, call("cancel", start=start))
    assert "not free" in booked and "no appointment" in cancelled
    [found] = await visit("bob", call("search_documents", query="fee for a missed appointment"))
    assert "25 euros" in found
