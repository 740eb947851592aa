"""A user's program, for type checkers to read. Each line that they must refuse says so."""

from dataclasses import dataclass
from typing import Literal, assert_type

from pydantic import BaseModel

from journeyman import Agent, Context, Pending, Run, Tool, parallel, step, tool, workflow
from journeyman.events import RunFinished, RunPaused, TextDelta
from journeyman.messages import Usage


@dataclass
class Shop:
    name: str


class Verdict(BaseModel):
    refunded: bool


class Notes(BaseModel):
    seen: int = 0


@tool
def price(item: str, count: int = 1) -> float:
    return 1.5 * count


@tool(approval=True)
async def refund(ctx: Context[Shop], order_id: str) -> bool:
    assert_type(ctx.deps, Shop)
    assert_type(ctx.key, str)
    assert_type(ctx.scratchpad(Notes), Notes)
    return True


def instructions(ctx: Context[Shop]) -> str:
    return ctx.deps.name


support = Agent[Shop, Verdict]("local", tools=[price, refund], output=Verdict)


@support.tool
def stock(item: str) -> int:
    return 3


@step(effect="read")
async def load(ctx: Context[Shop], order_id: str) -> list[str]:
    return [order_id]


@step
def count(items: list[str]) -> int:
    return len(items)


@workflow
async def triage(tickets: list[str]) -> list[Verdict]:
    items = assert_type(await load("A-117"), list[str])
    assert_type(await count(items), int)
    assert_type(await step(price)("tea"), float)
    assert_type(await step(refund)("A-117"), bool)
    assert_type(await parallel(count(items), keep_errors=True), list[int | Exception])
    assert_type(await parallel(count(items), count(["A-117"])), list[int])
    await load(117)  # refused
    return assert_type(await parallel(*(support(text) for text in tickets)), list[Verdict])


@workflow(name="named")
async def greet(ctx: Context[Shop], times: int) -> str:
    return ctx.deps.name * times


async def agents(shop: Shop) -> None:
    run = assert_type(await support.run("Broken", deps=shop), Run[Verdict])
    assert_type(run.output, Verdict)
    assert_type(run.pending[0], Pending)
    assert_type(run.usage, Usage)
    assert_type(await support("Broken", deps=shop), Verdict)
    assert_type(support.run_sync("Broken").output, Verdict)
    assert_type((await support.resume(run.id, deps=shop)).output, Verdict)
    await support.run("Broken", deps="shop")  # refused
    await support.run("Broken", conversaton="typo")  # refused
    await support.resume(run.id, deps=1)  # refused
    Agent[Shop, int]("local", output=Verdict)  # refused


async def inferred() -> None:
    assert_type(await Agent("local")("Hello"), str)
    assert_type(await Agent("local", output=Verdict)("Hello"), Verdict)
    assert_type(await Agent("local", output=list[int])("Hello"), list[int])
    assert_type(await Agent("local", output=Verdict | None)("Hello"), Verdict | None)
    assert_type(await Agent("local", output=Literal["a", "b"])("Hello"), Literal["a", "b"])
    assert_type(Agent("local", instructions=instructions, output=Verdict), Agent[Shop, Verdict])


async def streams() -> None:
    stream = support.stream("Broken")
    async for event in stream:
        assert_type(event.scope, str)
        if isinstance(event, TextDelta):
            assert_type(event.text, str)
        elif isinstance(event, RunFinished):
            assert_type(event.output, Verdict)
        elif isinstance(event, RunPaused):
            assert_type(event.pending, tuple[Pending, ...])
    assert_type(stream.run.output, Verdict)
    async for step_event in triage.stream(["Broken"]):
        match step_event:
            case RunFinished(output=output):
                assert_type(output, list[Verdict])


async def tools(ctx: Context[Shop]) -> Tool[..., float]:
    assert_type(price("tea", count=2), float)
    assert_type(await refund(ctx, "A-117"), bool)
    assert_type(stock("tea"), int)
    price("tea", count="2")  # refused
    tool(price, effect="reads")  # refused
    return price


async def workflows() -> None:
    assert_type(await triage(["Broken"]), list[Verdict])
    assert_type(await greet(2), str)
    run = assert_type(await triage.run(["Broken"], journal="runs.db"), Run[list[Verdict]])
    assert_type(triage.resume_sync(run.id, journal="runs.db").output, list[Verdict])
    await greet("2")  # refused
