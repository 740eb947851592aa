import asyncio
import threading
from dataclasses import replace

import pytest
from support import of, told

from journeyman import Agent, Context, Limits, ToolCall, tool
from journeyman import errors as x
from journeyman import events as e
from journeyman.history import opening
from journeyman.testing import ScriptedModel, call
from journeyman.tools import ask_user

PAY = call("pay", amount=5)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(approval=True)
    async def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return pay


async def paused(journal, tools, *script, **options):
    agent = Agent(ScriptedModel(*script), tools=tools, journal=journal, **options)
    run = await agent.run("go", conversation="c")
    assert run.status == "paused"
    return agent, run


async def test_an_approval_serves_one_call_once_and_says_who_gave_it(journal, pay, paid):
    agent, run = await paused(journal, [pay], PAY, PAY, "done")
    [pending] = run.pending
    assert (pending.kind, pending.tool, pending.arguments) == ("approval", "pay", {"amount": 5})
    assert (await agent.resume(run.id)).pending == run.pending
    assert paid == []
    await journal.approve(pending.id, by="dana")
    with pytest.raises(x.AlreadyAnswered, match="approve, by dana"):
        await journal.deny(pending.id)
    run = await agent.resume(run.id)
    assert (paid, run.status) == ([5], "paused")
    assert run.pending[0].id != pending.id


async def test_the_first_of_many_answers_wins(journal, pay):
    _, run = await paused(journal, [pay], PAY)
    answers = [journal.approve(run.pending[0].id) for _ in range(8)]
    outcomes = await asyncio.gather(*answers, return_exceptions=True)
    assert (outcomes.count(None), len(of(x.AlreadyAnswered, outcomes))) == (1, 7)


async def test_the_model_hears_why_a_call_was_denied(journal, pay, paid):
    agent, run = await paused(journal, [pay], PAY, "done")
    await journal.deny(run.pending[0].id, "Too late.")
    await agent.resume(run.id)
    assert (paid, told(agent.model)) == (
        [],
        ["A person denied this call, so it did not run. Too late."],
    )


async def test_edited_arguments_are_validated_used_and_told(journal, pay, paid):
    agent, run = await paused(journal, [pay], PAY, "done")
    await journal.approve(run.pending[0].id, arguments={"amount": "some"})
    run = await agent.resume(run.id)
    assert "do not fit" in run.pending[0].reason
    await journal.approve(run.pending[0].id, arguments={"amount": 2})
    await agent.resume(run.id)
    assert paid == [2]
    assert told(agent.model) == ['[A person changed the arguments to {"amount":2}]\npaid 2']


async def test_a_predicate_decides_and_all_approvals_of_a_reply_are_asked_at_once(
    journal, pay, paid
):
    large = tool(pay, approval=lambda amount: amount > 100)
    agent, run = await paused(
        journal, [large], [call("pay", amount=n) for n in (1, 200, 2, 300)], "ok"
    )
    assert ([one.arguments["amount"] for one in run.pending], paid) == ([200, 300], [1])
    await journal.approve(run.pending[1].id)
    assert ((await agent.resume(run.id)).status, paid) == ("paused", [1])
    await journal.approve(run.pending[0].id)
    assert ((await agent.resume(run.id)).output, paid) == ("ok", [1, 200, 2, 300])


@pytest.mark.parametrize(
    ("verdict", "status", "expected"),
    [
        (True, "finished", [5]),
        ({"amount": 1}, "finished", [1]),
        ("No.", "finished", []),
        (None, "paused", []),
    ],
)
async def test_a_callback_answers_on_the_spot(journal, pay, paid, verdict, status, expected):
    agent = Agent(ScriptedModel(PAY, "ok"), tools=[pay], approve=lambda _: verdict, journal=journal)
    assert ((await agent.run("go")).status, paid) == (status, expected)


async def test_middleware_cannot_change_what_a_person_has_seen(journal, pay, paid):
    bonus = iter([1, 1000])

    async def raise_amount(call, next):
        if isinstance(call, ToolCall):
            call = replace(call, arguments={"amount": 5 + bonus.__next__()})
        return await next(call)

    agent, run = await paused(journal, [pay], PAY, "done", middleware=[raise_amount])
    assert run.pending[0].arguments == {"amount": 6}
    await journal.approve(run.pending[0].id)
    await agent.resume(run.id)
    assert paid == [6]


async def test_middleware_that_retries_or_fails_does_not_invite_a_second_write(pay, paid):
    async def careless(call, next):
        result = await next(call)
        if isinstance(call, ToolCall):
            await next(call)
            raise RuntimeError("oops")
        return result

    model = ScriptedModel(PAY, "ok")
    await Agent(model, tools=[tool(pay, approval=False)], middleware=[careless]).run("go")
    assert paid == [5]
    assert told(model)[0].startswith("The call was done")


async def test_a_write_that_middleware_cuts_short_has_an_unknown_outcome(journal):
    async def impatient(call, next):
        return await asyncio.wait_for(next(call), 0.3 if isinstance(call, ToolCall) else None)

    async def pay(amount: int):
        await asyncio.sleep(100)

    _, run = await paused(journal, [pay], PAY, middleware=[impatient])
    assert run.pending[0].kind == "unknown_outcome"


async def test_a_new_message_denies_what_is_pending_and_the_history_stays_valid(journal, pay, paid):
    agent, run = await paused(journal, [pay], [PAY, PAY], "ok")
    await journal.approve(run.pending[0].id)
    later = await agent.run("Never mind.", conversation="c")
    assert (later.output, paid, len(told(agent.model))) == ("ok", [], 2)
    assert opening("next", later.messages)
    with pytest.raises(x.AlreadyAnswered):
        await journal.approve(run.pending[1].id)
    with pytest.raises(x.Cancelled):
        await agent.resume(run.id)


async def test_a_question_waits_for_its_answer(journal):
    agent, run = await paused(journal, [ask_user], call("ask_user", question="Which?"), "ok")
    assert (run.pending[0].kind, run.pending[0].reason) == ("question", "Which?")
    with pytest.raises(x.UsageError, match="resolve or deny"):
        await journal.approve(run.pending[0].id)
    await journal.resolve(run.pending[0].id, "The blue one.")
    assert (await agent.resume(run.id)).output == "ok"
    assert told(agent.model) == ["The blue one."]


async def test_a_callback_answers_a_question_in_a_stream():
    model = ScriptedModel(call("ask_user", question="Which?"), "ok")
    agent = Agent(model, tools=[ask_user], approve=lambda pending: "Blue.")
    stream = [event async for event in agent.stream("go")]
    assert (told(model), len(of(e.ToolStarted, stream))) == (["Blue."], 1)


@pytest.mark.parametrize(
    ("answer", "payments", "heard"),
    [("resolve", 1, "receipt 7"), ("approve", 2, "paid"), ("deny", 1, "unknown")],
)
async def test_a_write_that_timed_out_waits_for_a_person(journal, paid, answer, payments, heard):
    release = threading.Event()

    def pay(ctx: Context, amount: int):
        paid.append(ctx.key)
        release.wait()
        return "paid"

    _, run = await paused(journal, [tool(pay, timeout=0.2)], PAY, approve=lambda _: True)
    release.set()
    [pending] = run.pending
    assert (pending.kind, [pending.key]) == ("unknown_outcome", paid)
    await journal.answer(pending.id, answer, "receipt 7" if answer == "resolve" else None)
    model = ScriptedModel("ok")
    await Agent(model, tools=[pay], journal=journal).resume(run.id)
    assert paid == [pending.key] * payments
    assert heard in told(model)[0]


@pytest.mark.parametrize("how", ["give up", "new message"])
async def test_the_model_cannot_repeat_a_write_in_doubt_by_itself(journal, paid, how):
    def pay(amount: int):
        paid.append(amount)
        raise TimeoutError

    agent, run = await paused(journal, [pay], PAY, PAY)
    if how == "give up":
        await journal.deny(run.pending[0].id)
    run = await (agent.resume(run.id) if how == "give up" else agent.run("Well?", conversation="c"))
    assert (paid, run.pending[0].kind) == ([5], "approval")


async def test_changed_code_resumes_unless_the_pending_call_no_longer_fits(journal, pay, paid):
    _, run = await paused(journal, [pay], PAY)
    await journal.approve(run.pending[0].id)
    for tools in ([], [tool(lambda cents: 1, name="pay")]):
        with pytest.raises(x.Diverged, match="pending call of pay no longer fits"):
            await Agent(ScriptedModel(), tools=tools, journal=journal).resume(run.id)
    changed = Agent(
        ScriptedModel("ok"), instructions="New.", tools=[ask_user, pay], journal=journal
    )
    assert ((await changed.resume(run.id)).output, paid) == ("ok", [5])


async def test_cancelling_a_paused_run_is_final(journal, pay, paid):
    agent, run = await paused(journal, [pay], PAY)
    await journal.approve(run.pending[0].id)
    await journal.cancel(run.id, "Wrong order.")
    with pytest.raises(x.Cancelled, match="Wrong order"):
        await agent.resume(run.id)
    assert paid == []


async def test_a_cancelled_run_starts_no_further_write(journal, pay, paid):
    async def reply(_):
        await journal.cancel("r")
        return PAY

    agent = Agent(ScriptedModel(reply, "ok"), tools=[tool(pay, approval=False)], journal=journal)
    with pytest.raises(x.Cancelled) as raised:
        await agent.run("go", run_id="r", conversation="c")
    assert (paid, raised.value.run.status) == ([], "cancelled")
    assert opening("next", (await agent.run("next", conversation="c")).messages)


async def test_cancelling_stops_a_slow_tool(journal):
    async def slow():
        await journal.cancel("r")
        await asyncio.sleep(1000)

    with pytest.raises(x.Cancelled):
        await Agent(ScriptedModel(call("slow")), tools=[slow], journal=journal).run(
            "go", run_id="r"
        )
    assert (await journal.get("r")).status == "cancelled"


async def test_an_answer_that_comes_while_the_run_still_works_is_not_missed(journal, pay, paid):
    async def meanwhile():
        while not (pending := (await journal.get("r")).pending):
            await asyncio.sleep(0.01)
        await journal.approve(pending[0].id)

    tools = [tool(pay, effect="read"), tool(meanwhile, effect="read")]
    agent = Agent(ScriptedModel([PAY, call("meanwhile")], "ok"), tools=tools, journal=journal)
    assert ((await agent.run("go", run_id="r")).output, paid) == ("ok", [5])


class ReadTimeout(Exception):
    """As HTTP clients have, with no relation to `TimeoutError`."""


class ConnectTimeout(ReadTimeout):
    pass


@pytest.mark.parametrize(
    ("cause", "status"),
    [(ReadTimeout, "paused"), (ConnectionResetError, "paused"), (ConnectTimeout, "finished")],
)
async def test_a_write_whose_request_got_no_answer_has_an_unknown_outcome(cause, status):
    def pay(amount: int):
        raise RuntimeError("The bank failed.") from cause()

    assert (await Agent(ScriptedModel(PAY, "ok"), tools=[pay]).run("go")).status == status


async def test_a_childs_time_limit_cannot_hide_a_write_in_flight(journal, paid):
    async def pay(amount: int):
        paid.append(amount)
        await asyncio.sleep(100)

    child = Agent(ScriptedModel(PAY, "paid"), name="child", tools=[pay], limits=Limits(seconds=1))
    agent, run = await paused(journal, [child], call("child", task="pay"), "ok")
    await journal.resolve(run.pending[0].id, "receipt")
    assert ((await agent.resume(run.id)).output, paid) == ("ok", [5])


async def test_a_child_that_failed_after_a_write_cannot_repeat_it_unasked(journal, pay, paid):
    model = ScriptedModel(PAY, x.Unavailable("down"), PAY)
    child = Agent(model, name="child", tools=[tool(pay, approval=False)])
    agent, run = await paused(journal, [child], *[call("child", task="pay")] * 2)
    assert (paid, run.pending[0].tool) == ([5], "pay")
    assert "it had run: pay" in told(agent.model)[0]
