"""Servers that drop old messages in silence, and honest ones that look like them."""

import json
import re

import pytest
from providers.formats import Says, history_of
from support import Response

from journeyman import Agent, ModelCall, Price, models
from journeyman.errors import ContextOverflow
from journeyman.messages import Assistant, User

formats = pytest.mark.parametrize(
    "kind", [models.OpenAIChat, models.OpenAIResponses, models.Anthropic]
)
OLLAMA = {"model_info": {"general.architecture": "x"}, "capabilities": ["tools"]}


def talk(turns):
    pair = [User("Tell me of the sea. " * 50), Assistant("It is wide and wet. " * 50)]
    return [*pair * turns, User("And the sky? " * 20)]


def sizes(request):
    """The tokens of the instructions, and of each other message."""
    messages = [{"role": "system", "content": request.json.get("system", "")}]
    counted = [
        (one["role"], 4 + len(re.findall(r"\w+|\.|\?", json.dumps(one["content"]))))
        for one in messages + history_of(request)
    ]
    return sum(n for r, n in counted if r == "system"), [n for r, n in counted if r != "system"]


def gateway(count, show=None):
    def respond(request):
        if request.path == "/api/show":
            return show or Response({"error": "no such route"}, 404)
        if request.path == "/api/chat":
            return Says("All of it.")
        read, reply = count(request), Says("Blue.")(request)
        return reply | {"usage": {"prompt_tokens": read, "input_tokens": read}}

    return respond


def newest_that_fit(request):
    fixed, messages = sizes(request)
    while len(messages) > 1 and fixed + sum(messages) > 4096:
        del messages[0]
    return min(fixed + sum(messages), 4096)


def all_of_it(request):
    fixed, messages = sizes(request)
    return fixed + sum(messages)


def only_what_is_not_cached(request):
    fixed, messages = sizes(request)
    return messages[-1] if fixed == 4 else fixed + sum(messages)


async def ask(model, messages):
    return await model.complete(ModelCall(model, messages))


def chats(server):
    return [request for request in server.requests if request.path != "/api/show"]


@formats
async def test_a_history_that_a_gateway_cut_is_an_overflow(server, kind):
    server.default = gateway(newest_that_fit)
    model = kind("m", base_url=f"{server.url}/v1")
    assert (await ask(model, talk(6))).message.text == "Blue."
    for cut in (talk(8), talk(30), [User("word " * 5000)]):
        with pytest.raises(ContextOverflow, match=r"read only [34],\d+ of over"):
            await ask(model, cut)


async def test_the_first_message_lost_is_noticed_where_words_take_many_tokens(server):
    def wasteful(request):
        fixed, messages = sizes(request)
        while 2 * (fixed + sum(messages)) > 4096:
            del messages[0]
        return 2 * (fixed + sum(messages))

    server.default = gateway(wasteful)
    model = models.OpenAIChat("m", base_url=server.url)
    await ask(model, talk(3))
    with pytest.raises(ContextOverflow):
        await ask(model, [*talk(3), Assistant("Blue."), User("Why is that? " * 40)])


async def test_one_prompt_that_was_cut_is_an_overflow(server):
    server.default = gateway(newest_that_fit)
    with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"):
        await Agent(models.OpenAIChat("m", base_url=server.url)).run("word " * 5000)


async def test_an_agent_summarises_what_a_gateway_would_drop(server):
    server.default = gateway(newest_that_fit)
    *history, question = talk(9)
    agent = Agent(models.OpenAIChat("m", base_url=server.url))
    assert (await agent.run(question.text, history=history)).output == "Blue."
    assert all_of_it(server.requests[-1]) < 4096


@formats
@pytest.mark.parametrize(
    ("count", "tests"),
    [
        (all_of_it, 0),
        (only_what_is_not_cached, 1),
        (lambda request: all_of_it(request) * 2 // 3, 1),
        (lambda request: 1000, 1),
        (lambda request: 0, 0),
    ],
    ids=["whole", "cached", "frugal", "fixed", "none"],
)
async def test_a_server_that_reads_everything_raises_no_alarm(server, kind, count, tests):
    server.default = gateway(count)
    model = kind("m", base_url=f"{server.url}/v1")
    replies = [await ask(model, talk(turns)) for turns in (8, 9, 30)]
    assert [reply.message.text for reply in replies] == ["Blue."] * 3
    assert len(chats(server)) == 3 + tests
    assert sum(r.usage.input_tokens for r in replies) == sum(map(count, chats(server)))


async def test_no_money_is_spent_on_the_test(server):
    server.default = gateway(only_what_is_not_cached)
    await ask(models.OpenAIChat("m", base_url=server.url, price=Price(1, 1)), talk(8))
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", [models.OpenAIResponses, models.Anthropic])
@pytest.mark.parametrize(("show", "text"), [(OLLAMA, "All of it."), ({"error": "?"}, "Blue.")])
async def test_ollama_on_any_port_is_asked_on_its_own_route(server, kind, show, text):
    server.default = gateway(all_of_it, show)
    model = kind("m", base_url=f"{server.url}/v1")
    assert [(await ask(model, talk(3))).message.text for _ in "ab"] == [text] * 2
    assert len(server.requests) - len(chats(server)) == 1
