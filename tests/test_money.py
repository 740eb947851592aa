import asyncio

import pytest
from support import Response, chat

from journeyman import Agent, Journal, Limits, Price, parallel, workflow
from journeyman import errors as x
from journeyman.messages import Assistant, Usage
from journeyman.model import Reply
from journeyman.models import OpenAIChat
from journeyman.testing import ScriptedModel, call
from journeyman.tools import calculator


def spender(calls=False):
    """Writes as much as it may, up to 1,000 tokens, which cost a tenth of a dollar."""

    async def reply(request):
        await asyncio.sleep(0.002)
        message = Assistant("ok", (call("calculator", expression="1"),) * calls)
        return Reply(message, Usage(10, min(request.settings.max_tokens or 1000, 1000)))

    return ScriptedModel(reply, repeat=True, price=Price(1, 100))


async def test_a_limit_in_dollars_pauses_before_it_is_passed(journal):
    agent = Agent(spender(calls=True), tools=[calculator], limits=Limits(usd=0.35), journal=journal)
    run = await agent.run("go")
    assert run.pending[0].kind == "budget"
    assert 0.3 < run.cost <= 0.35
    assert (await agent.resume(run.id)).cost == run.cost
    await journal.approve(run.pending[0].id)
    run = await agent.resume(run.id)
    assert 0.65 < run.cost <= 0.7
    await journal.deny(run.pending[0].id)
    with pytest.raises(x.LimitExceeded, match="denied"):
        await agent.resume(run.id)


async def test_concurrent_runs_cannot_overshoot_a_users_budget(journal):
    await journal.set_budget("ann", 1.0, "day")
    agent = Agent(spender(), journal=journal)
    runs = await asyncio.gather(*(agent.run("go", user="ann") for _ in range(30)))
    spent = sum(run.cost for run in runs)
    assert 0.9 < spent <= 1.0
    assert (await journal.budget("ann")).spent == pytest.approx(spent)
    assert (await agent.run("go", user="bob")).status == "finished"
    waiting = next(run for run in runs if run.pending)
    with pytest.raises(x.UsageError, match="set_budget"):
        await journal.approve(waiting.pending[0].id)
    await journal.set_budget("ann", 5, "day")
    resumed = await agent.resume(waiting.id)
    assert (resumed.output, resumed.pending) == ("ok", ())


async def test_a_budget_starts_afresh_in_the_next_period(journal, monkeypatch):
    await journal.set_budget(None, 0.11, "month")
    agent = Agent(spender(), journal=journal)
    await agent.run("go", user="ann")
    run = await agent.run("go", user="ann")
    assert run.status == "paused"
    later = (await journal.budget("ann")).since + 32
    for module in ("journal", "metering"):
        monkeypatch.setattr(f"journeyman.{module}.today", lambda: later)
    assert (await agent.resume(run.id)).output == "ok"


async def test_the_reservation_of_an_interrupted_call_stays_spent_after_a_restart(tmp_path):
    path, asked = tmp_path / "runs.db", asyncio.Event()
    await Journal(path).set_budget("ann", 0.5)
    hanging = ScriptedModel(lambda _: asked.set() or asyncio.sleep(100), price=Price(1, 100))
    task = asyncio.create_task(Agent(hanging, journal=path).run("go", user="ann", run_id="r"))
    await asked.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (await Agent(spender(), journal=path).resume("r")).pending[0].kind == "budget"


async def test_parallel_children_share_the_roots_limit():
    child = Agent(spender())

    @workflow(limits=Limits(usd=0.55))
    async def many(count: int):
        return await parallel(*(child("go") for _ in range(count)))

    assert (await many.run(4)).status == "finished"
    run = await many.run(20)
    assert (len(run.pending), 0.5 < run.cost <= 0.55) == (1, True)


async def test_a_limit_on_a_model_with_no_price_is_an_error(server):
    agent = Agent(OpenAIChat("home-made", base_url=server.url), limits=Limits(usd=1))
    with pytest.raises(x.UsageError, match="price of openai-chat:home-made is not known"):
        await agent.run("go")
    assert not server.requests


async def test_a_listed_price_counts_cached_tokens_and_a_refusal_costs_nothing(server, journal):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    usage["prompt_tokens_details"] = {"cached_tokens": 500}
    server.reply(Response({"error": "busy"}, 503), chat("ok", usage=usage))
    await journal.set_budget("ann", 1)
    agent = Agent(OpenAIChat("gpt-4.1-mini", base_url=server.url), journal=journal)
    run = await agent.run("go", user="ann")
    assert run.cost == pytest.approx((500 * 0.4 + 500 * 0.1 + 100 * 1.6) / 1e6)
    assert (await journal.budget("ann")).spent == pytest.approx(run.cost)
