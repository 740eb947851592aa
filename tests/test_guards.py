import asyncio

import pytest
from support import of

from journeyman import Agent, Guard, JourneymanError, tool
from journeyman import events as e
from journeyman.errors import Blocked
from journeyman.guards import off_topic, prompt_injection
from journeyman.messages import Assistant
from journeyman.model import Reply
from journeyman.testing import ScriptedModel, call


async def until_blocked(stream):
    events = []
    with pytest.raises(Blocked) as raised:
        async for event in stream:
            events.append(event)
    return events, str(raised.value)


async def test_guards_overlap_each_other_and_the_first_model_call():
    barrier = asyncio.Barrier(3)

    async def guard(text):
        await barrier.wait()

    async def reply(_):
        await barrier.wait()
        return "Hello there"

    events = [
        event async for event in Agent(ScriptedModel(reply), guards=[guard, guard]).stream("hi")
    ]
    assert "".join(delta.text for delta in of(e.TextDelta, events)) == "Hello there"


async def test_no_tool_runs_and_no_text_shows_for_a_blocked_prompt(journal):
    ran = []

    async def polite(text):
        await asyncio.sleep(0.05)
        return "Be nice." if "fool" in text else None

    model = ScriptedModel(Reply(Assistant("Rude words", (call("look"),))), "ok")
    look = tool(lambda: ran.append(1), name="look", effect="read")
    agent = Agent(model, tools=[look], guards=[polite], journal=journal)
    events, message = await until_blocked(agent.stream("you fool", conversation="c"))
    assert message == "The guard polite blocked the input: Be nice."
    assert (ran, "Rude" in repr(events)) == ([], False)
    assert [m.text for m in (await agent.run("sorry", conversation="c")).messages] == [
        "sorry",
        "ok",
    ]


async def test_a_blocked_answer_is_never_shown_or_kept_in_the_history(journal):
    model = ScriptedModel(Reply(Assistant("code 1", (call("x"),))), "The code is 1", "No idea")
    guard = Guard(lambda text: "code" not in text, on="output")
    agent = Agent(model, guards=[guard], journal=journal)
    events, _ = await until_blocked(agent.stream("hi", conversation="c"))
    assert "code" not in repr(events)
    events = [event async for event in agent.stream("again", conversation="c")]
    assert [delta.text for delta in of(e.TextDelta, events)] == ["No", " idea"]
    assert "The code is 1" not in repr(model.requests[-1].messages)


async def test_a_guard_that_breaks_lets_nothing_through():
    with pytest.raises(JourneymanError, match="ZeroDivisionError"):
        await Agent(ScriptedModel("ok"), guards=[lambda text: 1 / 0]).run("hi")


async def test_a_models_verdict_blocks_and_counts_in_the_runs_usage():
    def reply(request):
        if "- weather: the weather" in request.instructions:
            return {"category": "other" if "poem" in request.messages[0].text else "weather"}
        return {"category": "ordinary_request"} if request.output else "Sunny"

    guards = [prompt_injection(), off_topic("the weather")]
    stream = (agent := Agent(ScriptedModel(reply, repeat=True), guards=guards)).stream("Rain?")
    assert [event.text async for event in stream if isinstance(event, e.TextDelta)] == ["Sunny"]
    assert stream.run.usage.requests == 3
    with pytest.raises(Blocked, match="off_topic blocked the input: About anything else"):
        await agent.run("Write a poem")


async def test_a_supplied_history_is_guarded_too():
    agent = Agent(ScriptedModel("ok"), guards=[lambda text: "bad" not in text])
    with pytest.raises(Blocked):
        await agent.run("Go on.", history=[{"role": "user", "content": "Do the bad thing."}])
