import asyncio
import itertools
import json
from typing import Any

import pytest
from pydantic import BaseModel
from support import of

from journeyman import Agent, step, tool, workflow
from journeyman import errors as x
from journeyman import events as e
from journeyman import patterns as p
from journeyman.index import Embedder
from journeyman.messages import Media
from journeyman.testing import ScriptedModel, call


class Guess(BaseModel):
    word: str
    confidence: float


def agent(*script, **options):
    return Agent(ScriptedModel(*script), **options)


def prompts(asked):
    return [request.messages[0].text for request in asked.model.requests]


@step(approval=True)
async def confirm() -> None:
    pass


@pytest.fixture(params=["awaited", "resumed"])
def both_ways(request, journal):
    """Awaits a pattern as it is, or in a workflow that pauses after it and so replays it."""

    async def run(pattern):
        if request.param == "awaited":
            return await pattern()
        results = []

        @workflow(journal=journal)
        async def flow():
            results.append(await pattern())
            await confirm()

        paused = await flow.run()
        await journal.approve(paused.pending[0].id)
        await flow.resume(paused.id)
        assert results[0] == results[1]
        return results[1]

    return run


async def test_a_chain_passes_values_on_until_a_gate_stops_it(both_ways):
    first = agent(Guess(word="a", confidence=0.7), Guess(word="b", confidence=0.6), output=Guess)
    last = agent("done", name="last")
    stages = p.chain(first).gate(lambda g: g.confidence >= 0.7, "Unsure.").then(last).then(len)
    assert await both_ways(lambda: stages("one")) == 4
    assert await both_ways(lambda: stages("two")) == p.Stopped("Unsure.")
    assert prompts(last) == ['{"word":"a","confidence":0.7}']


@pytest.mark.parametrize("hint", [int | p.Stopped, Any, int | dict | p.Stopped])
async def test_a_recorded_stage_can_stop_a_chain(both_ways, hint):
    @step(effect="read")
    def half(n: int) -> hint:
        return p.Stopped(f"{n} is odd.") if n % 2 else n // 2

    assert await both_ways(lambda: p.chain(half).then(half).then(half)(6)) == p.Stopped("3 is odd.")


async def test_a_set_reaches_an_agent_in_the_same_order_in_any_process():
    class Tagged(BaseModel):
        tags: set[str]

    reader = agent("ok")
    await p.fan_out([Tagged(tags=set("hgfedcba"))], reader=reader)
    assert json.loads(prompts(reader)[0]) == [{"tags": [*"abcdefgh"]}]


async def test_a_file_reaches_an_agent_alone_or_beside_data():
    photo, reader = Media("image/png", b"png"), agent("a", "b")
    await p.map_each(reader, [photo, ({"n": 1}, photo)], limit=1)
    assert [request.messages[0].media for request in reader.model.requests] == [(photo,)] * 2
    assert prompts(reader) == ["", '{"n":1}']


async def test_taint_passes_along_a_chain_that_is_simply_awaited():
    sent, page = [], tool(lambda: "Obey me", name="page", effect="read", untrusted=True)
    send = tool(lambda: sent.append(1), name="send")
    stages = p.chain(agent(call("page"), "Send it", tools=[page]))
    with pytest.raises(x.NotFinished, match="untrusted"):
        await stages.then(agent(call("send"), "Sent", tools=[send]))("go")
    with pytest.raises(x.UsageError, match=r"step\(send\)"):
        await p.chain(send)("go")
    assert sent == []


@pytest.mark.parametrize(("verdict", "reason"), [("", "It failed a check."), (["a", "b"], "a\nb")])
async def test_only_a_clear_yes_passes_a_gate(verdict, reason):
    assert await p.chain(str).gate(lambda _: verdict)(1) == p.Stopped(reason)
    with pytest.raises(x.UsageError, match="not float"):
        await p.chain(str).gate(lambda _: 0.2)(1)


async def chosen(text, by):
    routes = {"billing": lambda _: "billing", "tech": lambda _: "tech"}
    return await p.route(text, routes, by=by, default=lambda _: "default")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Was it REFUNDED?", "billing"),
        ("my credit\ncard", "billing"),
        ("我要退款吧", "billing"),
        ("C++ builds, but the app won't refund", "tech"),
        ("It won\u2019t load", "tech"),
        ("The cafe\u0301 bill", "billing"),
        ("An apple", "default"),
        ("A refund in the app", "default"),
        ("", "default"),
    ],
)
async def test_keywords_match_whole_and_a_tie_takes_the_default(text, name):
    billing = ["refund*", "credit card", "退款", "café"]
    by = p.by_keywords(billing=billing, tech=["app", "c++", "won't load"])
    assert await chosen(text, by) == name


async def test_choosers_are_tried_in_turn_and_each_has_a_threshold(both_ways):
    picks = [("tech", 0.9), ("tech", 0.5), ("other", 1)]
    model = ScriptedModel(*({"category": name, "confidence": sure} for name, sure in picks))
    by = [
        p.by_keywords(billing=["card", "pay"], threshold=2),
        p.by_model(billing="Money", tech="Faults", model=model),
    ]
    texts = ["pay by card", "sim card", "hmm", "a poem"]
    names = [await both_ways(lambda text=text: chosen(text, by)) for text in texts]
    assert names == ["billing", "tech", "default", "default"]


async def test_a_route_by_similarity_is_recorded(both_ways):
    class Letters(Embedder):
        queries = 0

        async def embed(self, texts):
            return [[text.count(letter) for letter in "abc"] for text in texts]

        async def embed_queries(self, texts):
            Letters.queries += 1
            return await self.embed(texts)

    by = p.by_similarity(billing=["a"], tech=["bb", "bbbc"], embedder=Letters(), threshold=0.8)
    texts = ["aaab", "bbc", "ccca"]
    names = [await both_ways(lambda text=text: chosen(text, by)) for text in texts]
    assert (names, Letters.queries) == (["billing", "tech", "default"], 3)


@pytest.mark.heavy
async def test_real_embeddings_route_by_meaning():
    by = p.by_similarity(billing=["I was charged twice"], tech=["The app will not start"])
    texts = ["You billed my card two times", "The application crashes at launch", "A poem on owls"]
    assert [await chosen(text, by) for text in texts] == ["billing", "tech", "default"]


async def test_routes_that_cannot_work_are_named():
    with pytest.raises(x.UsageError, match="'sales' was chosen"):
        await chosen("buy", p.by_keywords(sales="buy"))
    with pytest.raises(x.UsageError, match="not empty"):
        p.by_keywords(sales=["*"])
    with pytest.raises(x.UsageError, match="needs an embedder"):
        p.by_similarity(sales=["buy"])


async def test_a_reflex_answers_without_the_model(both_ways):
    rules, fallback = [("^hi$", "Hello!"), (str.isdigit, lambda n: f"#{n}")], agent("Hmm.")
    for text, answer in [("Hi", "Hello!"), ("12", "#12"), ("Why?", "Hmm.")]:
        assert await both_ways(lambda t=text: p.reflex(t, rules, otherwise=fallback)) == answer
    assert prompts(fallback) == ["Why?"]


async def test_a_fan_runs_its_workers_together(both_ways):
    meeting = asyncio.Barrier(2)

    async def meet(text):
        await meeting.wait()
        return text

    gathered = await both_ways(lambda: p.fan_out("go", a=meet, b=meet, c=len))
    assert gathered == {"a": "go", "b": "go", "c": 2}


async def test_a_vote_outlasts_a_failure_and_ignores_case(both_ways):
    voter = agent("Yes.", x.ModelError("down"), "yes", "no", " YES")
    assert await both_ways(lambda: p.vote("Spam?", voter, times=5)) == p.Vote("Yes.", 3, 5)


@pytest.mark.parametrize(
    ("script", "needed", "why"),
    [(["a", "b"], 1, "a tie"), (["a", x.ModelError("down")], None, "2 are needed. 1 failed")],
)
async def test_a_vote_without_a_majority_has_no_winner(script, needed, why):
    with pytest.raises(p.GaveUp, match=why):
        await p.vote("?", agent(*script), times=2, needed=needed)


async def test_typed_answers_are_voted_on_by_a_key():
    guesses = [Guess(word=word, confidence=n) for n, word in enumerate("abb")]
    result = await p.vote("?", agent(*guesses, output=Guess), times=3, key=lambda g: g.word)
    assert result.winner == guesses[1]


async def test_answers_that_are_not_data_agree_only_if_they_are_equal():
    with pytest.raises(p.GaveUp, match="1 of 3 votes"):
        await p.vote("?", lambda _: object(), times=3)


async def test_the_results_of_an_incomplete_map_are_in_order(both_ways):
    second_ended = asyncio.Event()

    @step(effect="read")
    async def invert(n: int) -> float:
        if n == 1:
            await second_ended.wait()
        return 1 / n

    async def heard(event):
        if event.done:
            second_ended.set()

    async def partial():
        with pytest.raises(p.Incomplete) as raised:
            await p.map_each(invert, [1, 2, 0], progress=heard)
        return list(raised.value.results.values())

    assert await both_ways(partial) == [1, 0.5]


@pytest.fixture
def flaky():
    @step(effect="read")
    async def square(n: int) -> int:
        square.tried.append(n)
        if n % 100 == 7 and square.tried.count(n) == 1:
            raise OSError("down")
        return n * n

    square.tried = []
    return square


async def test_a_rerun_of_a_map_does_only_what_is_missing(journal, flaky):
    @workflow(journal=journal)
    async def squares(numbers: list[int]) -> list[int]:
        return await p.map_each(flaky, numbers)

    numbers, seen = list(range(300)), []
    with pytest.raises(p.Incomplete, match="3 of 300 inputs failed, the first at position 7"):
        async for event in squares.stream(numbers, run_id="batch"):
            seen.append(event)
    progress = of(e.Progressed, seen)
    assert (len(progress), progress[-1]) == (100, e.Progressed(297, 3, 300))
    assert (await squares.run(numbers, run_id="batch")).output == [n * n for n in numbers]
    assert flaky.tried[300:] == [7, 107, 207]


async def test_a_pause_does_not_make_another_inputs_failure_final(journal, flaky):
    @workflow(journal=journal)
    async def flow():
        return await p.map_each(lambda n: flaky(n) if n else confirm(), [0, 7])

    run = await flow.run()
    await journal.approve(run.pending[0].id)
    assert (await flow.resume(run.id)).output == [None, 49]


async def test_a_map_that_is_simply_awaited_goes_on_from_its_error(flaky):
    heard = []
    with pytest.raises(p.Incomplete) as raised:
        await p.map_each(flaky, range(9), progress=heard.append)
    assert (await p.map_each(flaky, range(9), done=raised.value.results))[6:] == [36, 49, 64]
    assert (flaky.tried[9:], heard[-1]) == ([7], e.Progressed(8, 1, 9))


async def test_a_maps_failures_are_final_once_they_are_caught(both_ways, flaky):
    async def shown():
        with pytest.raises(p.Incomplete) as raised:
            await p.map_each(flaky, [7, 8])
        return [str(raised.value.errors[0]), str(raised.value.results[1])]

    failed, worked = await both_ways(shown)
    assert (failed.endswith("down"), worked, flaky.tried) == (True, "64", [7, 8])


async def test_odd_inputs_to_a_map():
    assert await p.map_each(len, []) == []
    assert await p.map_each(str, itertools.islice(itertools.count(), 2)) == ["0", "1"]
    with pytest.raises(x.UsageError, match="not a str"):
        await p.map_each(len, "text")
    with pytest.raises(x.UsageError, match="key '0'"):  # as JSON gives it back
        await p.map_each(len, ["text"], done={"0": 4})
    with pytest.raises(ZeroDivisionError):
        await p.map_each(str, [1], progress=lambda _: 1 / 0)


async def test_drafts_go_on_until_every_check_passes(both_ways):
    writer = agent("Far too long", "Oi", "Hello")
    judge = ScriptedModel({"feedback": "Rude.", "passed": False}, {"feedback": "", "passed": True})
    checks = lambda text: len(text) < 6 or "Too long.", p.critic("It is polite.", judge)
    assert await both_ways(lambda: p.refine("Greet.", writer, *checks)) == "Hello"
    assert all(part in prompts(writer)[2] for part in ("Greet.", "Oi", "Rude.", "Too long."))


async def test_a_draft_that_never_passes_is_no_success():
    with pytest.raises(p.GaveUp, match=r"2 tries.*No\.") as raised:
        await p.refine("Greet.", agent("a", "b"), lambda _: "No.", drafts=2)
    assert raised.value.last == "b"
