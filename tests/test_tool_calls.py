import asyncio
import functools
import threading
from datetime import date
from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from support import chat, delta, events, of, told

from journeyman import Agent, Context, Limits, ToolError, tool
from journeyman import events as e
from journeyman.errors import UsageError
from journeyman.messages import Call
from journeyman.models import OpenAIChat
from journeyman.testing import ScriptedModel, call


class Size(Enum):
    SMALL = "small"


class Item(BaseModel):
    title: str


async def results(tools, *calls, **options):
    model = ScriptedModel(calls, "done")
    await Agent(model, tools=tools).run("go", **options)
    return told(model)


def test_the_schema_comes_from_hints_and_the_docstring():
    @tool
    def order(ctx: Context, schema: str, count: Annotated[int, Field(gt=0)] = 1) -> str:
        """Order something.

        Args:
            schema: What to order.
        """

    assert order.spec.description == "Order something."
    assert order.spec.schema == {
        "type": "object",
        "properties": {
            "schema": {"type": "string", "description": "What to order."},
            "count": {"type": "integer", "default": 1, "exclusiveMinimum": 0},
        },
        "required": ["schema"],
        "additionalProperties": False,
    }


async def test_arguments_arrive_as_their_types_beside_the_context():
    def order(day: date, /, ctx: Context[str], *, size: Size, items: list[Item]):
        return repr((day, size, items, ctx.deps, ctx.user))

    made = call("order", day="2031-03-04", size="small", items=[{"title": "pen"}])
    expected = date(2031, 3, 4), Size.SMALL, [Item(title="pen")], "shop", "ann"
    assert await results([order], made, deps="shop", user="ann") == [repr(expected)]


async def test_methods_partials_callables_and_tool_sets_are_tools():
    class Shop:
        name = "corner"

        def plain(self) -> str:
            return self.name

        @tool(effect="read")
        async def decorated(self, suffix: str) -> str:
            return self.name + suffix

        async def __call__(self) -> int:
            return 3

    class Set:
        async def tools(self, context):
            return [tool(lambda: context.user, name="who")]

    def add(a: int, b: int) -> int:
        return a + b

    shop = Shop()
    tools = [shop.plain, shop.decorated, shop, functools.partial(add, b=4), Set()]
    calls = (
        call("plain"),
        call("decorated", suffix="!"),
        call("Shop"),
        call("add", a=1),
        call("who"),
    )
    assert await results(tools, *calls, user="ann") == ["corner", "corner!", "3", "5", "ann"]
    assert await shop.decorated("?") == "corner?"


async def test_a_tool_given_as_a_json_schema_is_validated_too():
    schema = {"properties": {"n": {"type": "integer", "maximum": 9}}, "required": ["n"]}
    double = tool(lambda **arguments: arguments["n"] * 2, name="double", schema=schema)
    good, bad = await results([double], call("double", n=4), call("double", n=10))
    assert good == "8"
    assert "n: 10 is greater than the maximum of 9" in bad


async def test_mistakes_go_back_to_the_model():
    ran = []

    def pay(amount: int):
        ran.append(amount)
        raise {1: KeyError("account"), 2: ToolError("Try Monday."), 3: SystemExit(2)}[amount]

    said = await results(
        [pay],
        call("pya"),
        call("pay", amount="lots"),
        call("pay", amount=9, currency="EUR"),
        Call("", "pay", malformed='{"amount": 12'),
        *(call("pay", amount=n) for n in (1, 2, 3)),
    )
    expected = ["tools are: pay", "amount: Input should be", "currency: Extra", '{"amount": 12']
    expected += ["KeyError: 'account'", "Error: Try Monday.", "SystemExit"]
    assert [part in text for part, text in zip(expected, said, strict=True)] == [True] * 7
    assert ran == [1, 2, 3]


def opaque(connection: threading.Thread): ...
def starred(*names: str): ...
def unannotated(ctx, name: str): ...
def unresolved(name: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([opaque], "tool opaque.*Thread"),
        ([starred], r"tool starred.*\*names"),
        ([unannotated], "annotate it as Context"),
        ([unresolved], "Missing"),
        ([lambda: 1], "cannot be a tool's name"),
        (["calculator"], "must be a function"),
        ([tool(lambda: 1, name="a"), tool(lambda: 2, name="a")], "Two tools are named a"),
        ([tool(lambda n: 1, name="a", approval=lambda amount: True)], "names 'amount'"),
    ],
)
def test_a_tool_that_cannot_work_is_named_with_the_cause(tools, cause):
    with pytest.raises(UsageError, match=cause):
        Agent(ScriptedModel(), tools=tools)


async def test_blocking_reads_run_together():
    barrier = threading.Barrier(40, timeout=30)
    meet = tool(lambda: barrier.wait() >= 0, name="meet", effect="read")
    assert await results([meet], *[call("meet")] * 40) == ["true"] * 40


async def test_writes_run_alone_and_in_order():
    trace = []

    async def work(label: str, seconds: float):
        trace.append(f"{label}<")
        await asyncio.sleep(seconds)
        trace.append(f"{label}>")
        return label

    tools = [tool(work, name="read", effect="read"), tool(work, name="write")]
    plan = [("read", "a", 0.03), ("read", "b", 0), ("write", "c", 0.01), ("write", "d", 0)]
    calls = [call(name, label=label, seconds=s) for name, label, s in [*plan, ("read", "e", 0)]]
    assert await results(tools, *calls) == [*"abcde"]
    assert "".join(trace) == "a<b<b>a>c<c>d<d>e<e>"


async def test_a_read_that_times_out_tells_the_model():
    release = threading.Event()
    slow = tool(lambda: release.wait(), name="slow", effect="read", timeout=0.05)
    assert await results([slow], call("slow")) == ["Error: slow timed out after 0.05 s."]
    release.set()


async def test_a_huge_result_is_kept_whole_and_read_in_pages():
    text = "".join(f"line {n}\n" for n in range(500))
    model = ScriptedModel(
        Call("big", "dump"),
        [
            call("read_result", call_id="big", start=100),
            call("read_result", call_id="big", find="499"),
        ],
        "done",
    )
    agent = Agent(model, tools=[tool(lambda: text, name="dump")], limits=Limits(result_chars=100))
    run = await agent.run("go")
    head, second, found = told(model)
    assert head.startswith(text[:100] + "\n[Cut at character 100 of")
    assert second.startswith(text[100:200]) and "start=200" in second
    assert found == "line 499\n"
    assert of(e.ToolFinished, run.events)[0].result.text == text


def streamed_call(index, name):
    function = {"name": name, "arguments": "{}"}
    return delta(tool_calls=[{"index": index, "id": f"id{index}", "function": function}])


@pytest.mark.parametrize(
    ("first", "options", "early"),
    [
        ("other", {}, True),
        ("write", {}, False),
        ("other", {"sends": True}, False),
        ("other", {"approval": True}, False),
        ("other", {"effect": "idempotent"}, False),
    ],
)
async def test_only_a_safe_read_starts_while_the_reply_streams(server, first, options, early):
    started, seen = threading.Event(), []

    def reply(_):
        response = events(streamed_call(0, first), streamed_call(1, "look"))

        def chunks(head=response.chunks):
            yield from head
            seen.append(started.wait(30 if early else 0.15))
            yield from events(delta("tool_calls"), "[DONE]").chunks

        response.chunks = chunks()
        return response

    server.reply(reply, chat("done"))
    tools = [
        tool(lambda: started.set(), name="look", **{"effect": "read", **options}),
        tool(lambda: 1, name="other", effect="read"),
        tool(lambda: 1, name="write"),
    ]
    agent = Agent(OpenAIChat("m", base_url=server.url), tools=tools, approve=lambda _: True)
    stream = [event async for event in agent.stream("go")]
    assert (seen, started.is_set()) == ([early], True)
    order = [type(event) for event in stream]
    assert order.index(e.ModelReplied) < order.index(e.ToolStarted)


async def test_an_early_result_is_dropped_if_the_stream_fails(server):
    count = iter(range(1, 9))
    look = tool(lambda: next(count), name="look", effect="read")
    broken = events(delta(content="Let me"), streamed_call(0, "look"), 0.2, reset=True)
    server.reply(broken, chat("No need."))
    agent = Agent(OpenAIChat("m", base_url=server.url), tools=[look])
    stream = [event async for event in agent.stream("go")]
    assert (len(of(e.ReplyDiscarded, stream)), of(e.ToolFinished, stream)) == (1, [])
    assert stream[-1].output == "No need."
