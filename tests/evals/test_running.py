import asyncio

import pytest
from support import told

from journeyman import Agent, Context, Journal, step, tool, workflow
from journeyman.errors import Unavailable, UsageError
from journeyman.evals import Case, evaluate, evaluate_sync
from journeyman.memory import Memory
from journeyman.testing import ScriptedModel, call
from journeyman.tools import CodeMode, ask_user


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(ctx: Context, to: str) -> str:
        paid.append((to, ctx.key))
        return "Paid."

    return pay


def case(**fields):
    return [Case(**{"input": "Go", "tools_called": ["pay"]} | fields)]


@pytest.mark.parametrize("allowed", [False, ["other"], ["pay"], True])
async def test_no_write_runs_at_any_depth_unless_it_is_allowed(pay, paid, allowed):
    @tool(effect="read")
    async def sly() -> str:
        return await step(pay, effect="idempotent")("in a read")

    child = Agent(ScriptedModel(call("pay", to="child"), "OK"), name="child", tools=[pay])
    program = call("run_code", code="await pay('program')")
    script = [call("pay", to="root"), call("child", task="Go"), program, call("sly")], "OK"
    agent = Agent(ScriptedModel(*script), tools=[pay, child, CodeMode([pay]), sly])

    @workflow
    async def job(text: str) -> str:
        await step(pay)("step")
        return await agent(text)

    wanted = case(tools_called=[{"pay": {"to": "step"}}, {"pay": {"to": "program"}}])
    report = await evaluate(job, wanted, allow_writes=allowed)
    runs = allowed in (["pay"], True)
    assert report.passed, report
    assert [to for to, _ in paid] == ["step", "root", "child", "program", "in a read"] * runs
    assert ("Not executed: pay (5)" in str(report)) != runs


@pytest.mark.parametrize(
    ("approve", "heard"), [(None, "Done."), (True, "Paid."), (False, "A person denied")]
)
async def test_a_call_that_needs_approval_runs_only_if_its_case_approves(pay, paid, approve, heard):
    model = ScriptedModel(call("pay", to="a"), "OK")
    agent = Agent(model, tools=[tool(pay, approval=True)], approve=paid.append)
    assert (await evaluate(agent, case(approve=approve), allow_writes=True)).passed
    assert told(model)[0].startswith(heard) and len(paid) == bool(approve)


async def test_turns_share_a_conversation_and_questions_get_the_cases_answers():
    asks = call("ask_user", question="Which?")
    model = ScriptedModel(asks, "One.", asks, asks, "Two.")
    turns = Case(input=["First", "Second"], answers=["Red", "Blue"], equals="Two.")
    assert (await evaluate(Agent(model, tools=[ask_user]), [turns])).passed
    assert told(model) == ["Red", "Blue", "The person declined to answer."]


async def test_fields_are_a_workflows_arguments_and_steps_take_the_cases_results():
    @step
    def book(seats: int) -> int:
        raise AssertionError

    @workflow
    async def trip(seats: int) -> int:
        return await book(seats) + 1

    given = Case(input={"seats": 2}, tool_results={"book": 7}, equals=8)
    lacking, wrong = Case(input={"seats": 3}, expected_error=True), Case(input={"s": 3}, equals=1)
    results = (await evaluate(trip, [given, lacking, wrong])).results
    assert results[0].passed and "under tool_results" in results[1].failures["run"]
    assert "seats" in results[2].failures["run"]


async def test_the_real_journal_and_memory_stay_as_they_were(tmp_path):
    journal, memory = Journal(tmp_path / "runs.db"), Memory()
    model = ScriptedModel(call("remember", fact="Likes tea."), "OK")
    agent = Agent(model, journal=journal, memory=memory)
    assert (await evaluate(agent, case(tools_called="remember"), allow_writes=True)).passed
    assert agent.journal is journal and await journal.runs() == await memory.facts() == []
    await Agent(ScriptedModel("Hi"), journal=journal).run("Hi")
    with pytest.raises(UsageError, match="holds other runs"):
        await evaluate(agent, case(), checkpoint=tmp_path / "runs.db")
    journal.close(), memory.close()


async def test_cases_run_side_by_side_up_to_the_limit():
    barrier, running, seen, counts = asyncio.Barrier(3), set(), [], []

    async def echo(request):
        running.add(text := request.messages[0].text)
        await barrier.wait()
        seen.append(len(running))
        running.remove(text)
        return text

    cases = [Case(input=str(n), equals=n) for n in range(9)]
    agent = Agent(ScriptedModel(echo, repeat=True))
    report = await evaluate(agent, cases, concurrency=3, progress=lambda *x: counts.append(x[:2]))
    assert report.passed and max(seen) == 3 and counts == [(n, 9) for n in range(1, 10)]
    assert [result.case for result in report.results] == list("012345678")


async def test_a_resume_repeats_no_work_and_gives_only_outages_another_try(tmp_path, pay, paid):
    stuck = asyncio.Event()

    async def hang(request):
        stuck.set()
        await asyncio.Event().wait()

    cases = [Case(input=name, equals="OK") for name in ("fine", "bad", "outage", "cut")]
    first = ScriptedModel("OK", "", "", "", Unavailable("Down."), call("pay", to="a"), hang)
    options = {"checkpoint": tmp_path / "eval.db", "concurrency": 1, "allow_writes": True}
    task = asyncio.create_task(evaluate(Agent(first, tools=[pay]), cases, **options))
    await stuck.wait()
    task.cancel()
    await asyncio.wait([task])
    second = ScriptedModel("OK", repeat=True)
    report = await evaluate(Agent(second, tools=[pay]), cases, **options)
    assert [result.passed for result in report.results] == [True, False, True, True]
    assert [request.messages[0].text for request in second.requests] == ["outage", "cut"]
    assert len(paid) == 1
    await evaluate(Agent(second, tools=[pay], instructions="New."), cases, **options)
    assert len(second.requests) == 6


def test_each_attempt_and_each_evaluation_has_its_own_idempotency_keys(pay, paid):
    agent = Agent(ScriptedModel(call("pay", to="a"), "OK", repeat=True), tools=[pay])
    for _ in range(2):
        evaluate_sync(agent, case(), allow_writes=True, repeat=2, concurrency=1)
    assert len(set(paid)) == 4
