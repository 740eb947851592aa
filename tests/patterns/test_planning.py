import asyncio
import json
import re
import subprocess
import sys

import pytest
from support import ROOT, of

from journeyman import Agent, Limits, step, tool, workflow
from journeyman import errors as x
from journeyman import events as e
from journeyman.patterns import Checklist, GaveUp, map_each, plan_and_execute
from journeyman.testing import ScriptedModel, call


def plan(*tasks):
    """Each task is its name, and then those of its needs, in one letter each."""
    return {"tasks": [{"name": t[0], "goal": f"do {t[0]}", "needs": [*t[1:]]} for t in tasks]}


def task_of(prompt):
    return re.search("its result: do (.)", prompt)[1]


async def shout(prompt):
    return "FAILED: closed" if task_of(prompt) == "x" else f"<{task_of(prompt)}>"


def planned(worker, model, journal=None, limits=None, **options):
    @workflow(journal=journal, limits=limits)
    async def flow():
        outcome = await plan_and_execute("the goal", worker, model=model, **options)
        return [outcome.output, *outcome.results]

    return flow


def changes(run):
    return [f"{event.name} {event.status}" for event in of(e.TaskChanged, run.events)]


async def test_a_task_starts_when_its_own_needs_are_done_and_gets_their_results():
    c_ran, seen = asyncio.Event(), {}

    async def worker(prompt):
        seen[name := task_of(prompt)] = re.findall("<(.)>", prompt)
        if name == "a":  # in waves, c would wait for a, and this would never end
            await asyncio.wait_for(c_ran.wait(), 20)
        elif name == "c":
            c_ran.set()
        return f"<{name}>"

    model = ScriptedModel(plan("dac", "a", "b", "cb"), "All done.")
    outcome = await plan_and_execute("the goal", worker, model=model, replans=0)
    assert seen == {"a": [], "b": [], "c": ["b"], "d": ["a", "c"]}
    assert (outcome.output, outcome.results["d"]) == ("All done.", "<d>")
    assert re.findall("<(.)>", model.requests[1].messages[0].text) == [*"dabc"]


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (plan("ab", "ba"), "cycle: 'a' needs 'b' needs 'a'"),
        (plan("aa"), "cycle"),
        (plan("az"), "'a' needs 'z', but there is no such task"),
        (plan("a", "a"), "'a' is taken"),
        (plan(), "no task"),
        (plan(*"abcdefghijklm"), "at most 12"),
    ],
)
async def test_a_bad_plan_goes_back_to_the_model(bad, told):
    model = ScriptedModel(bad, plan("a"), "ok")
    assert await planned(shout, model)() == ["ok", "a"]
    assert told in model.requests[1].messages[-1].text
    with pytest.raises(x.InvalidOutput):
        await planned(shout, ScriptedModel(bad, repeat=True))()


async def test_a_failure_leads_to_a_new_plan_that_keeps_what_is_done():
    model = ScriptedModel(plan("a", "x", "bxa"), plan("a", "ca"), "ok")
    stream = planned(shout, model).stream()
    shown = of(e.Planned, [event async for event in stream])
    assert stream.run.output == ["ok", "a", "c"]
    assert changes(stream.run) == [
        *("a running", "a done", "x running", "x failed", "c running", "c done")
    ]
    assert [task.status for task in shown[1].tasks] == ["done", "waiting"]
    assert shown[1].reason == "Task x (do x) failed: closed"
    assert shown[1].reason in model.requests[1].messages[0].text


async def test_a_broken_constraint_leads_to_a_new_plan_but_not_for_ever():
    def check(total):
        return total <= 10 or "Over budget."

    def flow(*totals):
        answer = Agent(ScriptedModel(*totals), output=int)
        return planned(shout, model, answer=answer, check=check, replans=1)

    model = ScriptedModel(plan("a"), plan("ba"), repeat=True)
    assert await flow(12, 9)() == [9, "a", "b"]
    assert "Over budget." in model.requests[1].messages[0].text
    with pytest.raises(GaveUp, match=r"(?s)2 plans.*Over budget") as raised:
        await flow(12, 11)()
    assert raised.value.last == {"a": "<a>", "b": "<b>"}


async def test_a_pause_holds_only_what_needs_it_and_nothing_is_recorded_twice(journal):
    done = []

    @step(effect="read", approval=lambda name: name in "ae")
    async def act(name: str) -> str:
        done.append(name)
        return "FAILED" if name == "x" else name

    model = ScriptedModel(plan("a", "ba", "c", "dc", "x"), plan("eb"), "ok")
    flow = planned(lambda prompt: act(task_of(prompt)), model, journal)
    run = await flow.run()
    assert sorted(done) == [*"cdx"]
    while run.pending:
        await journal.approve(run.pending[0].id)
        run = await flow.resume(run.id)
    assert (run.output, done[3:]) == (["ok", *"abcde"], [*"abe"])
    assert len(of(e.Planned, run.events)) == 2
    but_x = [change for change in changes(run) if change != "x failed"]
    assert len(but_x) == len(set(but_x)) == 11


async def test_a_new_plan_cannot_repeat_a_failed_tasks_write_unasked(journal):
    paid = []
    script = ScriptedModel(call("pay"), x.ModelError("down"), call("pay"), "Paid.")
    worker = Agent(script, tools=[tool(lambda: paid.append(1), name="pay")])
    model = ScriptedModel(plan("a"), plan("b"), "ok")
    run = await planned(worker, model, journal).run()
    assert (paid, [pending.tool for pending in run.pending]) == ([1], ["pay"])
    assert "It had called pay" in model.requests[1].messages[0].text


async def test_a_new_plan_cannot_repeat_a_finished_tasks_write_unasked(journal):
    booked = []
    book = tool(lambda: booked.append(1), name="book")
    worker = Agent(ScriptedModel(call("book"), "Booked.", repeat=True), tools=[book])
    model = ScriptedModel(plan("a"), "dear", plan("b"), "cheap")
    flow = planned(worker, model, journal, check=lambda answer: answer == "cheap")
    run = await flow.run()
    assert (booked, [pending.tool for pending in run.pending]) == ([1], ["book"])
    await journal.approve(run.pending[0].id)
    assert ((await flow.resume(run.id)).output, booked) == (["cheap", "a", "b"], [1, 1])


async def test_a_write_that_was_refused_may_be_tried_in_a_new_plan():
    def book(hotel: str):
        if hotel == "Ritz":
            raise x.ToolError("Full.")

    script = [call("book", hotel="Ritz"), "FAILED: full", call("book", hotel="Inn"), "Booked."]
    worker = Agent(ScriptedModel(*script), tools=[book])
    assert await planned(worker, ScriptedModel(plan("a"), plan("b"), "ok"))() == ["ok", "b"]


async def test_a_resume_takes_up_the_task_at_which_the_last_plan_failed(journal):
    worker = Agent(ScriptedModel("A", x.ModelError("down"), "B"))
    flow = planned(worker, ScriptedModel(plan("a", "ba"), "ok"), journal, replans=0)
    with pytest.raises(GaveUp, match="down"):
        await flow.run(run_id="r")
    assert (await flow.resume("r")).output == ["ok", "a", "b"]


async def test_the_planner_chooses_among_workers_within_a_cap():
    running, most = set(), []

    async def slow(prompt):
        """Takes its time."""
        running.add(prompt)
        await asyncio.sleep(0.01)
        most.append(len(running))
        running.remove(prompt)
        return "slow"

    tasks = plan(*"abcd")["tasks"]
    tasks = [task | {"worker": "loud" if task["name"] == "a" else "slow"} for task in tasks]
    model = ScriptedModel({"tasks": tasks}, "ok")
    outcome = await plan_and_execute("goal", {"slow": slow, "loud": shout}, model=model, limit=2)
    assert (list(outcome.results.values()), max(most)) == (["<a>", "slow", "slow", "slow"], 2)
    assert "slow: Takes its time." in model.requests[0].instructions


async def test_the_runs_limits_and_cancellation_reach_its_tasks(journal):
    worker, model = Agent(ScriptedModel("A", repeat=True)), ScriptedModel(plan(*"abc"), repeat=True)
    with pytest.raises(x.LimitExceeded):
        await planned(worker, model, limits=Limits(steps=3)).run()
    assert len(worker.model.requests) == 2

    async def cancel(prompt):
        await journal.cancel("r")
        await asyncio.sleep(1000)

    with pytest.raises(x.Cancelled):
        await planned(cancel, ScriptedModel(plan("a", "ba")), journal).run(run_id="r")


async def test_a_checklist_lasts_for_its_conversation_and_a_child_has_its_own():
    def update(goal, status="waiting"):
        return call("update_plan", items=[{"goal": goal, "status": status}])

    child = Agent(ScriptedModel(update("Sand"), "ok"), name="child", tools=[Checklist()])
    script = [update("Saw"), call("child", task="t"), "ok", update("Saw", "done"), "ok", "ok"]
    agent = Agent(ScriptedModel(*script), tools=[Checklist(), child])
    first = await agent.run("go", conversation="c")
    assert [event.tasks[0].goal for event in of(e.Planned, first.events)] == ["Saw", "Sand"]
    await agent.run("go on", conversation="c")
    lists = re.findall(r"1\. \(\w+\) \w+", str(agent.model.requests[-1].messages))
    assert lists == ["1. (waiting) Saw", "1. (done) Saw"]
    await agent.run("go", conversation="other")
    assert "Saw" not in str(agent.model.requests[-1].messages)


async def test_each_agent_of_a_workflow_is_reminded_of_its_own_checklist():
    def reply(request):
        goal, *later = (message.text for message in request.messages)
        return later[-1] if later else call("update_plan", items=[{"goal": goal}])

    agent, goals = Agent(ScriptedModel(reply, repeat=True), tools=[Checklist()]), [*range(70)]

    @workflow
    async def flow():
        return await map_each(agent, goals)

    run = await flow.run()
    assert [text.partition("1. (waiting) ")[2] for text in run.output] == list(map(str, goals))
    assert len(of(e.ScratchpadSaved, run.events)[-1].value["by_agent"]) == 64


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_a_plan_that_is_killed_at_every_point_repeats_no_write():
    command = [sys.executable, "-m", "patterns.killed_plan"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["kills"] > 100
