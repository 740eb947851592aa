import json
import sys

import pytest
from pydantic import BaseModel
from support import Response, chat, of

from journeyman import Agent, Context, Limits, tool
from journeyman import errors as x
from journeyman import events as e
from journeyman.history import opening
from journeyman.memory import Scratchpad
from journeyman.messages import Assistant, ToolResult, Usage, User
from journeyman.model import Reply
from journeyman.models import OpenAIChat
from journeyman.testing import ScriptedModel, call

look = tool(lambda size: "a line of text\n" * size, name="look", effect="read", untrusted=True)


class Small(ScriptedModel):
    """A strict model with a window of 8,000 tokens, which calls `look` when the prompt says so."""

    window = 8000

    def __init__(self):
        super().__init__(self.reply, repeat=True)
        self.summaries = []

    def reply(self, request):
        size = len(repr([request.instructions, request.tools, request.messages])) // 4
        assert size < 8000
        assert opening("the history is valid", request.messages)
        last = request.messages[-1]
        if "notes" in request.instructions:
            self.summaries.append(last.text)
            message = Assistant(f"Summary {len(self.summaries)}.")
        elif isinstance(last, User) and last.text.startswith("look"):
            message = Assistant(
                calls=tuple(call("look", size=int(n)) for n in last.text.split()[1:])
            )
        else:
            message = Assistant("An answer of some length. " * 4)
        return Reply(message, Usage(size, 30))


async def test_two_thousand_turns_never_overflow_and_seldom_compact():
    model = Small()
    agent = Agent(model, tools=[look])
    for turn in range(2000):
        run = await agent.run("look 40" if turn % 5 == 0 else f"Turn {turn}.", conversation="c")
    assert 10 < len(model.summaries) < 100
    assert run.messages[0].text.endswith(f"Summary {len(model.summaries)}.")
    assert f"Summary {len(model.summaries) - 1}." in model.summaries[-1]
    seen = "".join([*model.summaries, *(message.text for message in run.messages)])
    assert [seen.count(f"Turn {turn}.") for turn in range(1, 2000, 5)] == [1] * 400
    assert len(await agent.journal.runs(limit=None)) == 2000


async def test_old_results_are_trimmed_before_anything_is_summarised(journal):
    model = Small()
    agent = Agent(model, tools=[look], journal=journal)
    for _ in range(8):
        run = await agent.run("look 300", conversation="c")
    first, *_, last = of(ToolResult, run.messages)
    assert (model.summaries, len(last.text), "read_result" in first.text) == ([], 4500, True)
    assert (await journal.get(run.id)).messages == run.messages


async def test_results_that_are_too_long_together_are_cut():
    assert (await Agent(Small(), tools=[look]).run("look" + " 3000" * 12)).status == "finished"


async def test_a_long_history_is_summarised_in_pieces_and_its_cost_counts():
    model = Small()
    history = [m for n in range(300) for m in (User(f"Question {n}. " * 20), Assistant("Yes."))]
    run = await Agent(model).run("And now?", history=history)
    assert len(model.summaries) >= 4
    assert run.usage.requests == len(model.summaries) + 1
    assert run.messages[-2].text == "And now?"


async def test_a_long_run_keeps_its_task_word_for_word():
    def reply(request):
        if "notes" in request.instructions:
            return "Notes."
        assert any(message.text == "The exact task." for message in request.messages)
        return (
            "done"
            if len(model.requests) > 40
            else Reply(Assistant("Hmm. " * 200, (call("look", size=1),)))
        )

    model = ScriptedModel(reply, repeat=True)
    run = await Agent(model, tools=[look], limits=Limits(context=3000)).run("The exact task.")
    assert (run.output, len(of(e.Compacted, run.events)) > 2) == ("done", True)


async def test_taint_outlives_the_summary_of_its_source():
    agent = Agent(Small(), tools=[look])
    await agent.run("look 1", conversation="c")
    for _ in range(12):
        run = await agent.run("Some more words. " * 150, conversation="c")
    assert not of(ToolResult, run.messages)
    writer = Agent(
        ScriptedModel(call("write"), repeat=True),
        tools=[tool(lambda: 1, name="write")],
        journal=agent.journal,
    )
    assert (await writer.run("go", conversation="c")).status == "paused"
    assert (await writer.run("go", history=run.messages)).status == "paused"


async def test_an_unknown_window_is_learnt_from_the_first_overflow(server):
    refusals = []

    def reply(request):
        if len(json.dumps(request.json["messages"])) < 12_000:
            return chat("Fine.")
        refusals.append(1)
        return Response({"error": {"code": "context_length_exceeded", "message": "Too long."}}, 400)

    server.default = reply
    agent = Agent(OpenAIChat("m", base_url=server.url))
    for _ in range(60):
        assert (await agent.run("Some more words. " * 50, conversation="c")).output == "Fine."
    assert 1 <= len(refusals) <= 3
    with pytest.raises(x.ContextOverflow):
        await agent.run("Far too many words. " * 1000, conversation="c")
    assert (await agent.run("Short.", conversation="c")).output == "Fine."


async def test_a_plain_window_of_turns(journal):
    model = ScriptedModel("a", "b", "c", "d")
    agent = Agent(model, limits=Limits(turns=2), journal=journal)
    for prompt in "1234":
        await agent.run(prompt, conversation="c")
    assert [message.text for message in model.requests[-1].messages] == ["3", "c", "4"]


class Order(BaseModel):
    items: list[str] = []
    address: str | None = None


def add(ctx: Context, item: str):
    ctx.scratchpad(Order).items.append(item)
    return "added"


@tool(approval=True)
def ship(ctx: Context):
    return ctx.scratchpad(Order)


async def test_tools_and_the_model_share_a_scratchpad_that_survives_a_resume(journal):
    def agent(*script):
        return Agent(ScriptedModel(*script), tools=[Scratchpad(Order), add, ship], journal=journal)

    bad, good = (call("update_scratchpad", address=value) for value in (5, "Oslo"))
    first = agent(call("add", item="pen"), bad, good, call("ship"))
    run = await first.run("go")
    texts = [request.messages[-1].text for request in first.model.requests]
    assert texts[1] == 'added\n\n[Scratchpad Order: {"items":["pen"],"address":null}]'
    assert "Invalid arguments" in texts[2] and "[Scratchpad" not in texts[2]
    await journal.approve(run.pending[0].id)
    run = await agent(lambda request: request.messages[-1].text).resume(run.id)
    assert run.output == '{"items":["pen"],"address":"Oslo"}'


async def test_a_scratchpad_needs_no_extra_and_takes_only_its_own_fields(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema_rs", None)
    wrong, right = (call("update_scratchpad", **{key: "Oslo"}) for key in ("adress", "address"))
    model = ScriptedModel(wrong, right, "ok")
    await Agent(model, tools=[Scratchpad(Order)]).run("go")
    assert "no field 'adress', only items, address" in model.requests[1].messages[-1].text
    assert '"address":"Oslo"' in model.requests[2].messages[-1].text


async def test_a_scratchpad_that_a_tool_leaves_invalid_is_not_saved():
    agent = Agent(ScriptedModel(call("spoil")))

    @agent.tool
    def spoil(ctx: Context):
        ctx.scratchpad(Order).items = 7

    with pytest.raises(x.UsageError, match="Order was left invalid") as raised:
        await agent.run("go")
    assert [
        len(of(kind, raised.value.run.events)) for kind in (e.ScratchpadSaved, e.ToolFinished)
    ] == [0, 1]


async def test_a_cut_summary_never_replaces_the_history():
    model = ScriptedModel(Reply(Assistant("Refund paid: 12"), stop="length"), repeat=True)
    history = [User("Some more words. " * 200), Assistant("Refund paid: 1250")]
    with pytest.raises(x.InvalidOutput, match="summary") as raised:
        await Agent(model, limits=Limits(context=1000)).run("go", history=history * 2)
    assert not of(e.Compacted, raised.value.run.events)
