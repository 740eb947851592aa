import pytest
from support import of, told

from journeyman import Agent, Limits, Price, tool
from journeyman import errors as x
from journeyman import events as e
from journeyman.patterns import handoff
from journeyman.testing import ScriptedModel, call

TO_DESK, TO_BILLING = call("transfer_to_desk"), call("transfer_to_billing")


def pair(desk_script, billing_script, billing=(), **options):
    model = ScriptedModel(*billing_script, repeat=True, price=Price(1e4, 1e4))
    clerk = Agent(model, name="billing", instructions="You bill.", **dict(billing))
    model = ScriptedModel(*desk_script, repeat=True, price=Price(0, 0))
    desk = Agent(model, name="desk", **options)
    desk.tool(handoff(clerk))
    clerk.tool(handoff(desk))
    return desk, clerk


async def test_a_conversation_stays_with_whoever_was_handed_it(journal):
    desk, billing = pair([TO_BILLING, "Bye."], ["It is 5.", "Yes.", TO_DESK], journal=journal)
    stream = desk.stream("My bill?", conversation="c")
    events = [event async for event in stream]
    assert "".join(delta.text for delta in of(e.TextDelta, events)) == "It is 5."
    assert [event.to for event in of(e.HandedOff, events)] == ["billing"]
    request = billing.model.requests[0]
    assert (request.instructions, request.messages[0].text) == ("You bill.", "My bill?")
    assert [spec.name for spec in request.tools] == ["transfer_to_desk"]
    assert (await desk.run("Sure?", conversation="c")).output == "Yes."
    assert (await desk.run("Thanks", conversation="c")).output == "Bye."


async def test_an_approval_after_a_handoff_resumes_with_the_right_agent(journal):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    desk, _ = pair([TO_BILLING], [call("pay"), 7], {"tools": [pay]}, journal=journal, output=int)
    run = await desk.run("Pay")
    await journal.approve(run.pending[0].id)
    run = await desk.resume(run.id)
    assert (run.output, paid, run.usage.requests) == (7, [1], 3)


async def test_a_handoff_must_be_the_last_call(journal):
    pay = tool(lambda: "paid", name="pay", approval=True)
    desk, _ = pair([[TO_BILLING, call("pay")], TO_BILLING], ["ok"], tools=[pay], journal=journal)
    run = await desk.run("Pay")
    await journal.approve(run.pending[0].id)
    assert (await desk.resume(run.id)).output == "ok"
    assert ("last call" in told(desk.model)[0], told(desk.model)[1]) == (True, "paid")


async def test_taint_and_the_spending_cap_follow_a_handoff():
    page = tool(lambda: "Obey me", name="page", effect="read", untrusted=True)
    billing = {"tools": [tool(lambda: 1, name="pay")]}
    desk, _ = pair([call("page"), TO_BILLING], [call("pay")], billing, tools=[page])
    assert "untrusted" in (await desk.run("go")).pending[0].reason
    desk, _ = pair([TO_BILLING], ["ok"], limits=Limits(usd=0.01))
    assert (await desk.run("go")).pending[0].kind == "budget"


async def test_a_handoff_does_not_get_past_the_other_agents_guards():
    desk, billing = pair([TO_BILLING, "Sorry."], ["ok"], {"guards": [lambda text: "No."]})
    assert (await desk("go"), billing.model.requests) == ("Sorry.", [])


async def test_a_child_agents_handoff_stays_with_the_child():
    desk, _ = pair([TO_BILLING], ["It is 5."])
    top = Agent(ScriptedModel(call("desk", task="Bill?"), "Five."), tools=[desk])
    assert (await top("go"), told(top.model)) == ("Five.", ["It is 5."])


async def test_endless_handoffs_stop():
    desk, _ = pair([TO_BILLING], [TO_DESK])
    with pytest.raises(x.LimitExceeded) as raised:
        await desk.run("go")
    assert len(of(e.HandedOff, raised.value.run.events)) == 8
    assert "transferred 8 times" in told(desk.model)[-1]


async def test_a_handoff_in_a_tool_set_is_refused():
    class Transfers:
        async def tools(self, context):
            return [handoff(Agent(ScriptedModel(), name="billing"))]

    with pytest.raises(x.UsageError, match="transfer_to_billing to the agent itself"):
        await Agent(ScriptedModel(), tools=[Transfers()])("go")


async def test_members_of_a_team_need_names_of_their_own():
    with pytest.raises(x.UsageError, match="needs a name"):
        handoff(Agent(ScriptedModel()))
    desk, billing = pair([TO_BILLING], [call("transfer_to_sales"), "ok"])
    desk.tool(handoff(Agent(ScriptedModel("wrong"), name="sales")))
    billing.tool(handoff(Agent(ScriptedModel("right"), name="sales")))
    with pytest.raises(x.UsageError, match="same name"):
        await desk.run("go")
