import asyncio
import gc
from dataclasses import dataclass, replace
from typing import Literal

import pytest
from pydantic import BaseModel
from support import of

from journeyman import Agent, Context, Limits, ModelCall, Settings, ToolCall, tool
from journeyman import errors as x
from journeyman import events as e
from journeyman.messages import Assistant, Usage, User
from journeyman.model import Reply
from journeyman.models import OpenAIChat
from journeyman.testing import ScriptedModel, call, forbid_real_requests
from journeyman.tools import calculator

SUM = call("calculator", expression="2+3")


class City(BaseModel):
    name: str
    people: int


@dataclass
class Point:
    x: int
    y: int = 0


async def test_a_run_records_each_step_and_its_usage(journal):
    replies = Reply(Assistant(calls=(SUM,)), Usage(10, 2)), Reply(Assistant("5"), Usage(20, 1))
    run = await Agent(ScriptedModel(*replies), tools=[calculator], journal=journal).run("2+3?")
    assert (run.status, run.output, run.usage) == ("finished", "5", Usage(30, 3, requests=2))
    assert [type(event) for event in run.events] == [
        *(e.RunStarted, e.Prompted, e.Briefed, e.ModelReplied, e.ToolStarted, e.ToolFinished),
        *(e.ModelReplied, e.RunFinished),
    ]
    assert (await journal.get(run.id)).events == run.events


async def test_a_stream_gives_text_as_it_comes_and_ends_with_the_output():
    stream = Agent(ScriptedModel(SUM, "It is five."), tools=[calculator]).stream("2+3?")
    events = [event async for event in stream]
    assert [delta.text for delta in of(e.TextDelta, events)] == ["It", " is", " five."]
    assert of(e.ToolStarted, events)[0].arguments == {"expression": "2+3"}
    assert events[-1].output == stream.run.output == "It is five."


async def test_leaving_a_stream_interrupts_the_run_which_can_be_resumed_at_once(journal):
    async def never(_):
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(SUM, never, "5"), tools=[calculator], journal=journal)
    async for event in agent.stream("2+3?", run_id="r"):
        if isinstance(event, e.ToolFinished):
            while len(agent.model.requests) < 2:
                await asyncio.sleep(0.001)
            break
    assert (await agent.resume("r")).output == "5"


async def test_run_sync_works_where_a_loop_is_running():
    assert Agent(ScriptedModel("hello")).run_sync("hi").output == "hello"


async def test_a_conversation_keeps_its_messages_and_others_do_not_see_them(journal):
    model = ScriptedModel("a", "b", "c")
    agent = Agent(model, journal=journal)
    for prompt, conversation in [("1", "mine"), ("2", "yours"), ("3", "mine")]:
        await agent.run(prompt, conversation=conversation)
    assert [m.text for m in model.requests[1].messages] == ["2"]
    assert [m.text for m in model.requests[2].messages] == ["1", "a", "3"]


async def test_a_second_run_in_an_active_conversation_is_busy(journal):
    async def reply(_):
        with pytest.raises(x.Busy):
            await agent.run("second", conversation="c")
        return "first"

    agent = Agent(ScriptedModel(reply), journal=journal)
    assert (await agent.run("first", conversation="c")).output == "first"


async def test_the_same_run_id_is_the_same_run_and_never_another_prompts(journal):
    agent = Agent(ScriptedModel({"x": 1}), output=Point, journal=journal)
    for _ in range(2):
        assert (await agent.run("where?", run_id="r", user="ann")).output == Point(1)
    assert [event.output async for event in agent.resume_stream("r")] == [Point(1)]
    with pytest.raises(x.UsageError, match="different prompt"):
        await agent.run("what?", run_id="r", user="ann")
    with pytest.raises(x.UsageError, match="different user"):
        await agent.run("where?", run_id="r", user="bob")


async def test_a_failed_run_carries_its_error_and_can_be_resumed(journal):
    agent = Agent(
        ScriptedModel(SUM, x.Unavailable("down"), "5"), tools=[calculator], journal=journal
    )
    with pytest.raises(x.Unavailable) as raised:
        await agent.run("2+3?")
    run = raised.value.run
    assert (run.status, run.error) == ("failed", "down")
    with pytest.raises(x.NotFinished, match="down"):
        _ = run.output
    resumed = await agent.resume(run.id)
    assert (resumed.output, len(of(e.ToolStarted, resumed.events))) == ("5", 1)


async def test_a_prompt_that_was_never_answered_does_not_spoil_its_conversation():
    model = ScriptedModel("a", x.ContextOverflow("too long"), "c")
    agent = Agent(model)
    await agent.run("1", conversation="c")
    with pytest.raises(x.ContextOverflow):
        await agent.run("huge", conversation="c")
    assert [m.text for m in (await agent.run("3", conversation="c")).messages] == [*"1a3c"]


async def test_the_default_journal_frees_a_run_with_its_run_object():
    agent = Agent(ScriptedModel("a", repeat=True))
    kept = await agent.run("kept")
    await agent.run("dropped")
    gc.collect()
    assert [info.id for info in await agent.journal.runs()] == [kept.id]
    assert (await agent.resume(kept.id)).output == "a"


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        (City, '{"name": "Oslo", "people": 7}', City(name="Oslo", people=7)),
        (City, 'Here:\n```json\n{"name": "Oslo", "people": 7}\n```', City(name="Oslo", people=7)),
        (Point, '{"x": 1}', Point(1)),
        (list[int], '{"value": [1, 2]}', [1, 2]),
        (list[Point], '[{"x": 1}]', [Point(1)]),
        (City | Point, '{"value": {"x": 4}}', Point(4)),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
        (int | None, '{"value": null}', None),
        (bool, '{"value": false}', False),
    ],
)
async def test_typed_output_together_with_tools(kind, reply, expected):
    model = ScriptedModel(SUM, reply)
    assert await Agent(model, output=kind, tools=[calculator])("go") == expected
    assert model.requests[0].output["type"] == "object"


class Optional(BaseModel):
    found: bool = False


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (City, "Oslo"),
        (City, '{"name": "Oslo", "people": 7'),
        (City, '{"name": "Oslo", "people": "many"}'),
        (Optional, '{"answer": {"found": true}}'),
        (Literal["yes", "no"], '{"value": "maybe"}'),
        (str, "  "),
        (str, '{"name": "calculator", "arguments": {"expression": "1"}}'),
        (str, '[TOOL_CALLS][{"name": "calculator"}]'),
        (str, Reply(Assistant("Half an"), stop="length")),
    ],
)
async def test_an_invalid_answer_is_never_a_success(kind, reply):
    model = ScriptedModel(reply, repeat=True)
    with pytest.raises(x.InvalidOutput, match="3 tries"):
        await Agent(model, output=kind, tools=[calculator]).run("go")
    assert len(model.requests) == 3


async def test_validation_errors_and_the_validators_words_go_back_to_the_model():
    def known(ctx: Context[set], city: City):
        if city.name not in ctx.deps:
            raise ValueError("We do not go there.")

    model = ScriptedModel({"name": "X"}, {"name": "X", "people": 1}, {"name": "Oslo", "people": 1})
    run = await Agent(model, output=City, validate=known).run("go", deps={"Oslo"})
    assert run.output.name == "Oslo"
    assert "people: Field required" in model.requests[1].messages[-1].text
    assert "We do not go there." in model.requests[2].messages[-1].text


async def test_a_validator_that_returns_false_rejects():
    assert (
        await Agent(ScriptedModel("no", "yes"), validate=lambda text: text == "yes")("go") == "yes"
    )


async def test_a_refusal_raises():
    with pytest.raises(x.Refused, match="I cannot"):
        await Agent(ScriptedModel(Reply(Assistant("I cannot."), stop="refusal"))).run("go")


async def test_partial_objects_stream():
    agent = Agent(ScriptedModel('{"name": "New York", "people": 8}'), output=City)
    events = [event async for event in agent.stream("go")]
    assert [event.value for event in of(e.PartialOutput, events)] == [
        {"name": "New"},
        {"name": "New York"},
        {"name": "New York", "people": 8},
    ]
    assert events[-1].output == City(name="New York", people=8)


async def test_instructions_may_be_a_function_of_the_context():
    async def instructions(ctx):
        return f"Serve {ctx.user} at {ctx.deps}."

    model = ScriptedModel("ok")
    await Agent(model, instructions=instructions).run("hi", user="ann", deps="the desk")
    assert model.requests[0].instructions == "Serve ann at the desk."


async def test_a_run_starts_from_supplied_messages():
    first = await Agent(ScriptedModel(SUM, "5"), tools=[calculator]).run("2+3?")
    model = ScriptedModel("ok")
    examples = [{"role": "user", "content": "hot"}, {"role": "assistant", "content": "cold"}]
    await Agent(model).run("up", history=[*examples, *first.messages])
    assert model.requests[0].messages == [
        User("hot"),
        Assistant("cold"),
        *first.messages,
        User("up"),
    ]


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ([Assistant(calls=(SUM,))], "has no result"),
        ([{"role": "tool", "tool_call_id": "x", "content": "5"}], "result of no call"),
        ([{"role": "system", "content": "Be brief."}], "instructions"),
        ([{"content": "hi"}], "no 'role'"),
    ],
)
async def test_a_history_that_a_provider_would_refuse_is_refused_first(history, cause):
    with pytest.raises(x.UsageError, match=cause):
        await Agent(ScriptedModel()).run("hi", history=history)


@pytest.mark.parametrize("prompt", ["", " \n", [], None, 5])
async def test_a_bad_prompt_is_named(prompt):
    with pytest.raises(x.UsageError, match="prompt"):
        await Agent(ScriptedModel()).run(prompt)


@pytest.mark.parametrize(
    ("limits", "requests", "unit"),
    [(Limits(steps=3), 3, "steps"), (Limits(tokens=25), 2, "tokens")],
)
async def test_limits_stop_a_model_that_never_ends(limits, requests, unit):
    model = ScriptedModel(Reply(Assistant(calls=(SUM,)), Usage(10, 5)), repeat=True)
    with pytest.raises(x.LimitExceeded, match=unit):
        await Agent(model, tools=[calculator], limits=limits).run("go")
    assert len(model.requests) == requests


async def test_a_time_limit_stops_a_slow_model():
    model = ScriptedModel(lambda _: asyncio.sleep(100))
    with pytest.raises(x.LimitExceeded, match="seconds") as raised:
        await Agent(model, limits=Limits(seconds=0.05)).run("go")
    assert raised.value.run.status == "failed"


async def test_a_forced_tool_binds_until_it_is_called():
    model = ScriptedModel(Reply(Assistant("Cut"), stop="length"), SUM, "5")
    await Agent(model, tools=[calculator], settings=Settings(tool_choice="calculator")).run("go")
    assert [request.settings.tool_choice for request in model.requests] == [
        *["calculator"] * 2,
        None,
    ]


async def test_middleware_wraps_model_calls_and_tool_calls_in_order():
    seen = []

    async def outer(call, next):
        seen.append(type(call))
        return await next(call)

    async def inner(call, next):
        if isinstance(call, ToolCall):
            return (await next(replace(call, arguments={"expression": "6*7"}))).text + "!"
        return await next(replace(call, instructions="changed"))

    model = ScriptedModel(SUM, lambda request: request.messages[-1].text)
    assert await Agent(model, tools=[calculator], middleware=[outer, inner])("go") == "42!"
    assert seen == [ModelCall, ToolCall, ModelCall]
    assert model.requests[0].instructions == "changed"


async def test_an_error_in_the_programs_own_code_carries_the_run():
    with pytest.raises(x.CodeFailed, match="ZeroDivisionError") as raised:
        await Agent(ScriptedModel(), instructions=lambda _: 1 / 0).run("go")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert raised.value.run.status == "failed"


async def test_real_requests_can_be_forbidden(server):
    with forbid_real_requests(), pytest.raises(x.UsageError, match="forbidden"):
        await Agent(OpenAIChat("m", base_url=server.url)).run("go")
    assert not server.requests


def test_no_model_means_the_variable_or_the_local_one_whatever_keys_are_set(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    assert Agent().model.provider == "local"
    monkeypatch.setenv("JOURNEYMAN_MODEL", "openai-chat:small")
    assert Agent().model.id == "openai-chat:small"
    with pytest.raises(x.UsageError, match="gpt-9"):
        Agent("gpt-9")


def test_an_async_tool_cannot_block_on_another_agent():
    @tool
    async def nested() -> str:
        return Agent(ScriptedModel("inner")).run_sync("hi").output

    model = ScriptedModel(call("nested"), lambda request: request.messages[-1].text)
    assert "await agent(prompt)" in Agent(model, tools=[nested]).run_sync("go").output
