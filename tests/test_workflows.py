import asyncio
from dataclasses import dataclass
from datetime import date

import pytest
from support import of, told

from journeyman import Agent, Context, Limits, parallel, step, tool, workflow
from journeyman import errors as x
from journeyman import events as e
from journeyman.testing import ScriptedModel, call
from journeyman.tools import ask_user


@dataclass
class Receipt:
    to: str
    day: date


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @step
    async def pay(to: str) -> Receipt:
        paid.append(to)
        await asyncio.sleep(0.001 * (len(paid) % 3))
        return Receipt(f"{to}{paid.count(to)}", date(2031, 3, 4))

    return pay


@step(approval=True)
async def confirm(amount: int = 1) -> int:
    return amount


def only(one_step):
    @workflow
    async def flow():
        return await one_step()

    return flow


async def approve_and_resume(flow, run, journal, **options):
    for pending in run.pending:
        await journal.approve(pending.id, **options)
    return await flow.resume(run.id, journal=journal)


async def test_steps_run_once_and_replay_as_their_types(journal, pay, paid):
    seen = []

    @workflow
    async def flow(names: list[str], day: date) -> list[Receipt]:
        receipts = await parallel(*map(pay, names))
        seen.append((day, receipts))
        await confirm()
        return receipts

    run = await flow.run(["a", "a", "b"], day=date(2031, 1, 1), journal=journal)
    run = await approve_and_resume(flow, run, journal)
    assert (paid, seen[0]) == (["a", "a", "b"], seen[1])
    assert run.output == seen[0][1] == (await flow.resume(run.id, journal=journal)).output
    assert isinstance(run.output[0].day, date)


async def test_a_steps_arguments_can_be_edited_and_a_denial_can_be_caught(journal):
    @workflow
    async def flow():
        try:
            return [await confirm(5), await confirm(6)]
        except x.StepFailed as error:
            return [str(error), await confirm(7)]

    run = await approve_and_resume(
        flow, await flow.run(journal=journal), journal, arguments={"amount": 2}
    )
    await journal.deny(run.pending[0].id, "No.")
    run = await approve_and_resume(flow, await flow.resume(run.id, journal=journal), journal)
    assert run.output == ["confirm: A person denied this call, so it did not run. No.", 7]
    assert of(e.StepFinished, run.events)[0].result == 2


CHANGES = {
    "arguments": lambda pay: [pay("z"), parallel(pay("b"), pay("c"))],
    "order": lambda pay: [parallel(pay("b"), pay("c")), pay("a")],
    "branch order": lambda pay: [pay("a"), parallel(pay("c"), pay("b"))],
    "a branch more": lambda pay: [pay("a"), parallel(pay("z"), pay("b"), pay("c"))],
    "name": lambda pay: [step(pay.__wrapped__, name="send")("a")],
    "moved out": lambda pay: [pay("a"), pay("b")],
    "removed": lambda pay: [pay("a")],
}


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("change", CHANGES)
async def test_a_changed_workflow_diverges_and_repeats_no_write(journal, pay, paid, change):
    def version(body):
        @workflow
        async def flow():
            for work in body(pay):
                try:
                    await work
                except Exception:
                    continue
            await confirm()

        return flow

    original = version(lambda pay: [pay("a"), parallel(pay("b"), pay("c"))])
    run = await original.run(journal=journal)
    with pytest.raises(x.Diverged):
        await approve_and_resume(version(CHANGES[change]), run, journal)
    assert (await original.resume(run.id, journal=journal)).status == "finished"
    assert paid == [*"abc"]


async def test_asyncio_gather_is_refused_in_favour_of_parallel(pay, paid):
    @workflow
    async def flow():
        await asyncio.gather(pay("a"), pay("b"), return_exceptions=True)

    with pytest.raises(x.UsageError, match=r"journeyman\.parallel"):
        await flow.run()
    assert paid == []


async def test_an_unrecorded_run_in_a_workflow_is_refused():
    @workflow
    async def flow():
        await Agent(ScriptedModel("hi")).run("go")

    with pytest.raises(x.UsageError, match="await agent"):
        await flow.run()


async def test_every_branch_settles_before_a_pause_and_the_cap_holds(journal):
    running, most = set(), []

    @step(effect="read")
    async def work(n: int) -> int:
        running.add(n)
        await asyncio.sleep(0.02)
        most.append(len(running))
        running.remove(n)
        return n

    @workflow
    async def flow():
        return await parallel(confirm(8), confirm(9), *map(work, range(8)), limit=3)

    run = await flow.run(journal=journal)
    assert (len(run.pending), len(most), max(most)) == (2, 8, 3)
    assert (await approve_and_resume(flow, run, journal)).output == [8, 9, *range(8)]
    assert len(most) == 8


async def test_a_resume_after_a_failure_does_only_what_is_missing(journal):
    tried = []

    @step(effect="read")
    def load(n: int) -> int:
        tried.append(n)
        return 6 // (n if tried.count(n) == 1 else 1)

    @workflow
    async def flow():
        return await parallel(*map(load, range(4)), limit=1)

    with pytest.raises(x.StepFailed, match="load failed: ZeroDivisionError") as raised:
        await flow.run(journal=journal)
    assert (await flow.resume(raised.value.run.id, journal=journal)).output == [6, 6, 3, 2]
    assert tried == [0, 1, 2, 3, 0]


async def test_a_caught_failure_replays_as_a_failure(journal):
    outcomes = [RuntimeError("down"), "up"]

    @step(effect="read")
    async def flaky() -> str:
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    @workflow
    async def flow():
        [result] = await parallel(flaky(), keep_errors=True)
        await confirm()
        return repr(result)

    run = await approve_and_resume(flow, await flow.run(journal=journal), journal)
    assert run.output == "StepFailed('flaky failed: RuntimeError: down')"


async def test_a_write_that_raised_is_not_repeated_by_a_resume(journal, paid):
    @step
    async def pay() -> int:
        paid.append(1)
        raise ConnectionError

    flow = only(pay)
    with pytest.raises(x.StepFailed):
        await flow.run(journal=journal, run_id="r")
    run = await flow.resume("r", journal=journal)
    await journal.resolve(run.pending[0].id, "seven")
    run = await flow.resume("r", journal=journal)
    assert "does not fit" in run.pending[0].reason
    await journal.resolve(run.pending[0].id, 7)
    assert ((await flow.resume("r", journal=journal)).output, paid) == (7, [1])


async def test_a_result_that_cannot_be_recorded_is_found_before_the_write(paid):
    @step
    async def connect() -> asyncio.Lock:
        paid.append(1)

    with pytest.raises(x.UsageError, match="result of connect cannot be recorded"):
        await only(connect).run()
    assert paid == []


async def test_methods_nested_workflows_and_deps(journal):
    class Till:
        def __init__(self):
            self.keys = []

        @step
        def ring(self, ctx: Context, till) -> int:
            self.keys.append(ctx.key)
            return len(till.keys)

    @workflow
    async def inner(ctx: Context[Till]) -> int:
        return await ctx.deps.ring(ctx.deps) + await confirm(10)

    @workflow(approve=lambda pending: None, journal=journal)
    async def outer() -> list[int]:
        return await parallel(inner(), inner(), limit=1)

    run = await outer.run(deps=(till := Till()))
    for pending in run.pending:
        await journal.approve(pending.id)
    assert (await outer.resume(run.id, deps=till)).output == [11, 12]
    assert len(set(till.keys)) == len(till.keys) == 2


def team(*tools, **options):
    inner = Agent(ScriptedModel(call("act"), "It is done."), name="inner", tools=tools)
    middle = Agent(ScriptedModel(call("inner", task="t"), "m"), name="middle", tools=[inner])
    return Agent(ScriptedModel(call("middle", task="t"), "top"), tools=[middle], **options)


async def test_approvals_usage_and_streams_reach_through_child_agents(journal, paid):
    top = team(tool(lambda: paid.append(1), name="act", approval=True), journal=journal)
    run = await top.run("go")
    await journal.approve(run.pending[0].id)
    stream = top.resume_stream(run.id)
    deltas = of(e.TextDelta, [event async for event in stream])
    assert [(delta.text, delta.scope.count("#")) for delta in deltas[2:]] == [
        (" done.", 2),
        ("m", 1),
        ("top", 0),
    ]
    assert (paid, told(top.model), stream.run.usage.requests) == ([1], ["m"], 6)


async def test_the_roots_limits_and_cancellation_reach_its_children(journal):
    with pytest.raises(x.LimitExceeded):
        await team(tool(lambda: 1, name="act"), limits=Limits(steps=3)).run("go")

    async def act():
        await journal.cancel("r")
        await asyncio.sleep(1000)

    with pytest.raises(x.Cancelled):
        await team(act, journal=journal).run("go", run_id="r")


@pytest.mark.parametrize("steps", [50, None])
async def test_runaway_depth_stops(steps):
    def reply(request):
        return request.messages[-1].text if len(request.messages) > 1 else call("agent", task="t")

    agent = Agent(ScriptedModel(reply, repeat=True), limits=Limits(steps=steps))
    agent.tool(agent)
    with pytest.raises(x.LimitExceeded, match="steps" if steps else "nested"):
        await agent.run("go")


@pytest.mark.parametrize("how", ["a caught time-out", "a sibling's error"])
async def test_retrying_in_the_body_cannot_repeat_a_write_in_doubt(journal, paid, how):
    @step(timeout=None if how == "a caught time-out" else 0.05)
    async def pay() -> str:
        paid.append(1)
        await asyncio.sleep(100)

    @step(effect="read")
    async def check() -> float:
        return 1 / (len(paid) - 1) if how == "a sibling's error" and not resumed else 1

    @workflow
    async def flow():
        for _ in range(3):
            try:
                async with asyncio.timeout(1):
                    return await parallel(pay(), check(), limit=1)
            except (TimeoutError, x.StepFailed):
                continue
        return None

    resumed = False
    run = await flow.run(journal=journal)
    [pending], resumed = run.pending, True
    await journal.resolve(pending.id, "receipt")
    assert ((await flow.resume(run.id, journal=journal)).output, paid) == (["receipt", 1], [1])


async def test_a_tool_in_a_workflows_body_must_be_a_step(paid):
    with pytest.raises(x.UsageError, match=r"step\(pay\)"):
        await only(tool(lambda: paid.append(1), name="pay")).run()
    assert paid == []


async def test_a_step_takes_a_predicate_and_can_ask_a_question(journal):
    @step(approval=lambda amount: amount > 5)
    async def pay(amount: int) -> int:
        return amount

    @workflow
    async def flow():
        return [await pay(1), await step(ask_user)("Why?"), await pay(9)]

    run = await flow.run(journal=journal)
    await journal.resolve(run.pending[0].id, "Because.")
    run = await approve_and_resume(flow, await flow.resume(run.id, journal=journal), journal)
    assert run.output == [1, "Because.", 9]


async def test_a_run_id_never_gives_another_workflows_result(journal):
    async def body():
        return 1

    await workflow(name="charge")(body).run(run_id="A1", journal=journal)
    with pytest.raises(x.UsageError, match="different agent or workflow"):
        await workflow(name="ship")(body).run(run_id="A1", journal=journal)
