"""Fallback and rate limits."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from providers.formats import Says, answer, model_at
from support import Response, delta, events

from journeyman import Agent, errors
from journeyman.events import ModelReplied, ReplyDiscarded, TextDelta
from journeyman.messages import Assistant, Usage
from journeyman.middleware import fallback, rate_limit
from journeyman.model import Model, Reply
from journeyman.testing import ScriptedModel


async def test_another_vendor_takes_over_mid_run_and_no_call_is_repeated(server, pay, paid):
    server.reply(Says(calls=[("pay", {"amount": 5})]), events(delta(content="Half")))
    server.reply(Says(calls=[("pay", {"amount": 6})]), Says("Done."))
    spare = fallback(model_at(server, "anthropic"))
    agent = Agent(model_at(server, "chat", retries=0), tools=[pay], middleware=[spare])
    seen = [event async for event in agent.stream("Go.")]
    answerers = [event.model.partition(":")[0] for event in seen if isinstance(event, ModelReplied)]
    assert (answerers, paid) == (["openai-chat", "anthropic", "anthropic"], [5, 6])
    shown = [getattr(e, "text", "|") for e in seen if isinstance(e, TextDelta | ReplyDiscarded)]
    assert "".join(shown) == "Half|Done."


async def test_the_first_model_is_asked_again_after_its_rest():
    spare = ScriptedModel("Spare.")
    spare.name = "spare"
    agent = Agent(
        ScriptedModel(errors.QuotaSpent("No."), "Own."), middleware=[fallback(spare, rest=0)]
    )
    assert [await agent("Go."), await agent("Go.")] == ["Spare.", "Own."]


async def test_a_mistake_in_the_set_up_is_not_hidden_by_a_fallback():
    agent = Agent(ScriptedModel(errors.BadKey("No.")), middleware=[fallback(ScriptedModel("Hi."))])
    with pytest.raises(errors.BadKey):
        await agent.run("Go.")


async def test_when_all_fail_every_cause_is_told():
    spare = fallback(ScriptedModel(errors.QuotaSpent("spent")))
    with pytest.raises(errors.QuotaSpent) as caught:
        await Agent(ScriptedModel(errors.Unavailable("down")), middleware=[spare]).run("Go.")
    assert "Before that: down" in caught.value.__notes__


class Watched(Model):
    def __init__(self, tokens=2, seconds=0.0):
        self.name, self.tokens, self.seconds = uuid4().hex, tokens, seconds
        self.prompts, self.running, self.crowds = [], [], []

    async def complete(self, call):
        self.prompts.append(call.messages[0].text)
        self.running.append(call)
        self.crowds.append(len(self.running))
        try:
            await asyncio.sleep(self.seconds)
        finally:
            self.running.pop()
        return Reply(Assistant("Ok."), Usage(self.tokens - 1, 1))


def limited(model, **limits):
    return Agent(model, middleware=[rate_limit(**limits)])


async def settle(*tasks):
    await asyncio.sleep(0.1)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_agents_share_the_count_of_requests_and_other_models_are_not_held():
    model = Watched()
    for _ in range(2):
        await limited(model, requests=2).run("In.")
    third = asyncio.create_task(limited(model, requests=2).run("Out."))
    assert await limited(Watched(), requests=2)("Go.") == "Ok."
    await settle(third)
    assert model.prompts == ["In.", "In."]


async def test_waiting_calls_go_in_order_as_the_window_moves():
    model, began = Watched(), time.monotonic()
    await asyncio.gather(*(limited(model, requests=2, per=0.05).run(str(n)) for n in range(7)))
    assert model.prompts == list("0123456") and time.monotonic() - began >= 0.15


async def test_tokens_count_as_reported_and_an_oversized_request_goes_alone():
    model = Watched(tokens=600)
    agent = limited(model, tokens=1000)
    await agent.run("word " * 5000)
    await agent.run("Small.")
    await settle(asyncio.create_task(agent.run("Too many.")))
    assert len(model.prompts) == 2


def test_concurrency_holds_across_threads_and_stacked_limits():
    model = Watched(seconds=0.01)
    agent = Agent(model, middleware=[rate_limit(concurrency=1), rate_limit(requests=99)])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(agent.run("Go.")), range(12)))
    assert model.crowds == [1] * 12


async def test_a_cancelled_call_gives_up_its_place():
    agent = limited(model := Watched(seconds=60), concurrency=1)
    await settle(*(asyncio.create_task(agent.run("Go.")) for _ in range(3)))
    model.seconds = 0
    assert await agent("Go.") == "Ok."


async def test_a_retry_counts_as_a_request(server, no_backoff):
    server.reply(Response({}, 500), Says("Ok."))
    began = time.monotonic()
    assert await answer(limited(model_at(server, "chat"), requests=1, per=0.2)) == "Ok."
    assert time.monotonic() - began >= 0.2


@pytest.mark.parametrize("limits", [{}, {"requests": 0}, {"tokens": 5, "per": 0}])
def test_a_limit_that_cannot_work_is_refused(limits):
    with pytest.raises(errors.UsageError, match="at least 1"):
        rate_limit(**limits)
