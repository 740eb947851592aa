import asyncio
import sys
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import BaseModel
from support import chat, journeyman, of

from journeyman import Agent, Context, Limits, Tool, parallel, step, tool, workflow
from journeyman import events as e
from journeyman.errors import (
    ContextOverflow,
    Diverged,
    JourneymanError,
    StepFailed,
    Unavailable,
    UsageError,
)
from journeyman.guards import off_topic
from journeyman.memory import Memory
from journeyman.messages import Assistant, ToolResult, User
from journeyman.model import Reply
from journeyman.models import OpenAIChat
from journeyman.patterns import handoff, plan_and_execute
from journeyman.replay import export_fixture, replay, replay_sync
from journeyman.replay.fixture import as_yaml
from journeyman.testing import ScriptedModel, call
from journeyman.tools import MCP, CodeMode, ask_user
from journeyman.userfiles import Document

WORLD = []


def get_order(id: str) -> str:
    """Look an order up."""
    WORLD.append(f"get {id}")
    return f"{id} costs 40"


def refund(id: str) -> str:
    """Refund an order."""
    WORLD.append(f"refund {id}")
    return "Refunded."


def shop(*script, **options):
    options = {"instructions": "Be kind.\nBe brief.", "tools": [get_order, refund]} | options
    return Agent(ScriptedModel(*script), **options)


REFUND = call("get_order", id="A"), call("refund", id="A"), "Done."


@pytest.fixture
def save(tmp_path):
    """Runs or finishes a run, and saves it. The test fails if anything runs after that."""

    async def save(agent, running):
        try:
            run = await running
        except JourneymanError as error:
            run = error.run
        text = await export_fixture(agent.journal, run.id)
        (tmp_path / "run.yaml").write_text(text, "utf-8")
        WORLD.clear()
        return tmp_path / "run.yaml"

    yield save
    assert WORLD == []


async def difference(agent, fixture):
    with pytest.raises(Diverged) as caught:
        await replay(agent, fixture)
    return str(caught.value).partition("The first difference is in ")[2]


async def test_a_replay_asks_no_model_and_runs_no_tool(save, server):
    server.reply(chat(calls=[("refund", {"id": "A"})]), chat("Paid back."))
    agent = Agent(OpenAIChat("m", base_url=server.url), tools=[refund])
    fixture = await save(agent, agent.run("Refund A", run_id="one"))
    run = await replay(agent, fixture)
    assert (run.output, run.usage.requests, len(server.requests)) == ("Paid back.", 2, 2)
    assert len(await agent.journal.runs()) == 1


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"instructions": "Be kind.\nBe long."}, ["instructions for reply 1", "+  Be long."]),
        ({"tools": [get_order]}, ["the tools for reply 1", "-- name: refund"]),
        ({"tools": [get_order, tool(refund, description="Pay.")]}, ["+  description: Pay."]),
        ({"tools": [get_order, tool(refund, approval=True)]}, ["the approval of refund"]),
        (
            {"tools": [get_order, tool(refund, effect="read")]},
            ["tools for reply 1", "+  reads: true"],
        ),
        ({"tools": [get_order, tool(refund, effect="idempotent")]}, ["+effect: idempotent"]),
        ({"validate": lambda text: False}, ["the rejection of reply 3"]),
        ({"output": int}, ["the output for reply 1"]),
        ({"limits": Limits(steps=2)}, ["for reply 3", "LimitExceeded"]),
        ({"guards": [lambda text: "No."]}, ["for reply 1", "Blocked"]),
    ],
)
async def test_a_change_fails_at_the_first_difference(save, change, shown):
    agent = shop(*REFUND)
    found = await difference(shop(**change), await save(agent, agent.run("Refund A")))
    assert all(part in found for part in shown), found


async def test_a_change_in_a_child_agent_is_found(save):
    def boss(*script, **child):
        return Agent(ScriptedModel(*script[3:]), tools=[shop(*script[:3], name="shop", **child)])

    agent = boss(*REFUND, call("shop", task="Refund A"), "All done.")
    fixture = await save(agent, agent.run("Go"))
    assert (await replay(boss(), fixture)).output == "All done."
    found = await difference(boss(validate=lambda text: False), fixture)
    assert found.startswith("the rejection of reply 3, in call_1/shop#1:")


async def test_people_answer_as_they_did_and_are_not_asked_again(save):
    answers = iter([{"id": "B"}, "Too much.", "Blue"])

    def person(pending):
        WORLD.append("asked")
        return next(answers)

    script = [call("refund", id="A"), call("refund", id="C")], call("ask_user", question="?"), "OK"
    agent = shop(*script, tools=[tool(refund, approval=True), ask_user], approve=person)
    fixture = await save(agent, agent.run("Go"))
    results = [x.result.text for x in of(e.ToolFinished, (await replay(agent, fixture)).events)]
    assert results[0].endswith('{"id":"B"}]\nRefunded.') and results[2] == "Blue"
    assert results[1].endswith("Too much.")
    assert "approval of refund" in await difference(shop(tools=[refund, ask_user]), fixture)


@pytest.mark.parametrize("line", [call("refund", id="A"), call("ask_user", question="Which?")])
async def test_a_paused_run_replays_up_to_its_pause(save, line):
    agent = shop(line, tools=[tool(refund, approval=True), ask_user])
    run = await replay(agent, await save(agent, agent.run("Go")))
    assert (run.status, run.pending[0].tool) == ("paused", line.name)


async def test_a_write_whose_outcome_a_person_supplied(save):
    async def pay() -> str:
        WORLD.append("pay")
        raise TimeoutError

    agent = shop(call("pay"), "Paid.", tools=[pay])
    paused = await agent.run("Go")
    await agent.journal.resolve(paused.pending[0].id, "It went through.")
    assert (await replay(agent, await save(agent, agent.resume(paused.id)))).output == "Paid."


async def test_a_later_turn_has_its_history_and_summaries(save):
    notes = "The notes.", "Third."
    script = "a " * 900, "b " * 900, ContextOverflow("Too long."), *notes, *notes
    agent = shop(*script)
    await agent.run("One " * 500, conversation="c")
    await agent.run("Two " * 500, conversation="c")
    recorded = await agent.run("Three", conversation="c")
    assert of(e.Compacted, recorded.events)
    run = await replay(shop(), await save(agent, agent.resume(recorded.id)))
    assert (run.output, run.messages) == (recorded.output, recorded.messages)


class Count(BaseModel):
    calls: int = 0
    total: int = 0


async def test_middleware_is_not_applied_twice_and_scratchpads_are_restored(save):
    def add(ctx: Context) -> str:
        WORLD.append("add")
        ctx.scratchpad(Count).total += 5
        return "Added"

    async def counted(call, next):
        if not isinstance(result := await next(call), ToolResult):
            return result
        call.context.scratchpad(Count).calls += 1
        return f"{result.text}!"

    def right(ctx: Context, text):
        return ctx.scratchpad(Count) == Count(calls=2, total=10)

    agent = shop(call("add"), call("add"), "OK", tools=[add], middleware=[counted], validate=right)
    run = await replay(agent, await save(agent, agent.run("Go")))
    assert [x.result.text for x in of(e.ToolFinished, run.events)] == ["Added!", "Added!"]
    assert run.output == "OK"


async def test_a_reply_is_not_changed_twice_and_a_dropped_redaction_is_noticed(save):
    async def signed(call, next):
        reply = await next(replace(call, messages=[User("Redacted")]))
        return Reply(Assistant(f"{reply.message.text} Yours, Shop."))

    agent = shop("Hello.", middleware=[signed])
    fixture = await save(agent, agent.run("Hi"))
    assert (await replay(agent, fixture)).output == "Hello. Yours, Shop."
    assert "+changed by middleware: false" in await difference(shop(), fixture)


@pytest.mark.parametrize("blocks", [True, False])
async def test_a_guard_that_asks_a_model_replays_and_is_missed_when_removed(save, blocks):
    judge = ScriptedModel({"category": "other" if blocks else "shopping"})
    agent = shop("Hello.", guards=[off_topic("shopping", judge)])
    fixture = await save(agent, agent.run("Hi"))
    assert (await replay(agent, fixture)).status == ("failed" if blocks else "finished")
    assert len(judge.requests) == 1
    assert "off_topic#1" in await difference(shop(), fixture)


async def test_a_models_failure_is_replayed(save):
    agent = shop(call("get_order", id="A"), Unavailable("It is down: sorry."))
    run = await replay(shop(), await save(agent, agent.run("Go")))
    assert (run.status, run.error) == ("failed", "It is down: sorry.")


class Order(BaseModel):
    euros: int


@step(effect="read")
async def load(id: str) -> Order:
    WORLD.append("load")
    await asyncio.sleep(0.01 * (id == "a"))
    if id == "bad":
        raise KeyError(id)
    return Order(euros=len(await shop("A note.")(id)))


@step(approval=True)
def pay(euros: int) -> None:
    WORLD.append("pay")


def payroll(bonus=0, ids=("a", "b", "bad"), pays=True):
    @workflow(approve=lambda pending: True)
    async def payroll() -> str:
        orders = await parallel(*map(load, ids), keep_errors=True)
        total = sum(one.euros for one in orders[:2])
        if pays:
            await pay(total + bonus)
        return f"{total} {orders[2]}"

    return payroll


async def test_a_workflow_replays_its_body_and_none_of_its_steps(save):
    flow = payroll()
    fixture = await save(flow, flow.run())
    assert (await replay(payroll(), fixture)).output == "14 load failed: KeyError: 'bad'"
    assert "-euros: 14\n+euros: 15" in await difference(payroll(bonus=1), fixture)
    assert "approval of pay" in await difference(payroll(pays=False), fixture)
    assert "the step parallel#1" in await difference(payroll(ids="abc"), fixture)


async def test_a_step_that_ended_the_run_fails_again(save):
    @workflow
    async def broken(careful: bool = False) -> None:
        await load("bad")

    @workflow
    async def mended(careful: bool = False) -> None:
        with pytest.raises(StepFailed):
            await load("bad")

    fixture = await save(broken, broken.run())
    assert (await replay(broken, fixture)).error == "load failed: KeyError: 'bad'"
    assert "load#1" in await difference(mended, fixture)


async def test_a_program_in_code_mode_gets_its_results_and_its_clock(save):
    code = "import datetime\nprint(datetime.datetime.now(), await refund('A'))"
    agent = shop(call("run_code", code=code), "OK", tools=[CodeMode([refund])])
    run = await replay(agent, await save(agent, agent.run("Go")))
    assert "Refunded." in of(e.ToolFinished, run.events)[-1].result.text


async def test_handoffs_and_plans_replay(save):
    billing = shop(call("refund", id="A"), "Refunded it.", name="billing")
    desk = shop(call("transfer_to_billing"), name="desk", tools=[handoff(billing)])
    planner = ScriptedModel({"tasks": [{"name": "t", "goal": "Refund A"}]}, "All done.")

    @workflow
    async def project() -> str:
        return (await plan_and_execute("Refund", desk, model=planner)).output

    assert (await replay(project, await save(project, project.run()))).output == "All done."


SERVER = """
from mcp.server import MCPServer
server = MCPServer("shop", log_level="ERROR")
@server.tool()
def buy(item: str) -> str:
    return "Bought."
server.run()
"""


async def test_an_mcp_server_is_not_even_started(save, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    server = MCP([sys.executable, tmp_path / "server.py"])
    script = call("refund", id="A"), call("buy", item="a"), call("buy", item="b"), call("buy"), "OK"
    agent = shop(*script, tools=[refund, server], approve=lambda pending: True)
    fixture = await save(agent, agent.run("Go"))
    await server.close()
    absent = MCP([str(tmp_path / "absent")])
    assert (await replay(shop(tools=[refund, absent]), fixture)).output == "OK"
    assert "-- name: refund" in await difference(shop(tools=[absent]), fixture)


async def test_memory_and_the_choice_among_many_tools_are_as_recorded(save):
    def remembering(memory, *script):
        many = [Tool(refund, name=f"tool_{n}", description=f"Topic {n}.") for n in range(50)]
        return shop(*script, tools=many, memory=memory)

    memory, empty = Memory(), Memory()
    await memory.add("Likes tea.")
    agent = remembering(memory, call("remember", fact="Has a cat."), "Tea.")
    run = await replay(remembering(empty), await save(agent, agent.run("What about topic 7?")))
    assert "Likes tea." in run.messages[0].text and await empty.facts() == []
    memory.close(), empty.close()


async def test_a_damaged_fixture_is_named(save):
    agent = shop(*REFUND)
    fixture = await save(agent, agent.run("Go"))
    text = fixture.read_text()
    for damaged, problem in [
        (text.replace("type: ToolFinished", "type: Tool"), r"run.yaml, line \d+: events\[5\]"),
        (text[: text.index("- type: ToolFinished")], "is not whole"),
        (text.replace("fixture: 1", "fixture: 99"), "newer format"),
        ("- input: x", "is no fixture"),
    ]:
        fixture.write_text(damaged)
        with pytest.raises(UsageError, match=problem):
            await replay(agent, fixture)


TRICKY = st.sampled_from(["1e3", "no", "~", "", "<<", "null", "a #1", " a\n b\n\n", "007", "..."])
TEXT = TRICKY | st.text() | st.text("a \n#:-.1")
DATA = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@given(DATA)
@example("...\n")
def test_any_data_survives_a_fixture(data):
    assert Document("fixture", as_yaml({"data": data}), False).data == {"data": data}


def test_the_command_saves_the_latest_run_and_spares_other_files(tmp_path):
    agent = shop(*REFUND, journal=tmp_path / "runs.db")
    agent.run_sync("Refund A")
    agent.journal.close()
    command = "fixture", "--journal", tmp_path / "runs.db", "-o"
    assert journeyman(*command, tmp_path / "a/run.yaml").returncode == 0
    assert "instructions: |-\n      Be kind.\n" in (tmp_path / "a/run.yaml").read_text()
    assert replay_sync(shop(), tmp_path / "a/run.yaml").output == "Done."
    assert "would be lost" in journeyman(*command, tmp_path / "runs.db").stderr
    WORLD.clear()
