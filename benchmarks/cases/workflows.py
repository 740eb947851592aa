"""Workflows, patterns and evaluation"""

import asyncio
import random
import re
from contextlib import suppress
from functools import partial

from benchmarks import serving
from benchmarks.timing import case
from benchmarks.workloads import UNLIMITED, scripted, words
from journeyman import Agent, Guard, Limits, Price, parallel, patterns, step, tool, workflow
from journeyman.evals import evaluate
from journeyman.testing import call
from journeyman.tools import calculator


@step(effect="read")
async def increment(n: int) -> int:
    return n + 1


@workflow
async def count_up(to: int) -> int:
    n = 0
    while n < to:
        n = await increment(n)
    return n


def output(run):
    return run.output


@case("{n:,} steps in a row", 1000)
async def in_a_row(trial, n):
    await trial.time(partial(count_up, n), n)


@case("{n:,} steps in a row", 1000, "sync")
async def in_a_row_blocking(trial, n):
    await trial.time(partial(count_up.run_sync, n), n, read=output)


@case("{n:,} steps in a row", 200, "SQLite")
async def in_a_row_durable(trial, n):
    await trial.time(partial(count_up.run, n, journal=trial.new()), n, read=output)


@case("{n:,} steps in a row", 200, "HTTP")
async def in_a_row_served(trial, n):
    client = await serving.server(serving.home("runs.db"), f"--agent={__name__}:count_up")
    work = partial(client.json, "/v1/runs", "POST", arguments={"to": n})
    await trial.time(work, n, read=lambda run: run["output"])


@case("{n:,} agents in parallel", 200)
async def side_by_side(trial, n):
    agent = Agent(scripted("Done."))

    @workflow
    async def everyone() -> list[str]:
        return await parallel(*(agent(f"Do part {k}.") for k in range(n)))

    await trial.time(everyone, ["Done."] * n)


def mapper(fails_at=None):
    calls = []

    @step(effect="read")
    async def measure(text: str) -> int:
        calls.append(text)
        if len(calls) == fails_at:
            raise OSError("It is down.")
        return len(text)

    @workflow
    async def measure_all(count: int) -> int:
        return sum(await patterns.map_each(measure, [f"page {k:05}" for k in range(count)]))

    return measure_all, calls


@case("A map over {n:,} inputs", 1000, "SQLite")
async def mapping(trial, n):
    await trial.time(partial(mapper()[0].run, n, journal=trial.new()), 10 * n, read=output)


@case("Resuming a map over {n:,} inputs", 1000, "SQLite")
async def map_again(trial, n):
    (flow, calls), path = mapper(fails_at=n // 2), trial.new()
    with suppress(patterns.Incomplete):
        await flow.run(n, journal=path, run_id="map")
    work = partial(flow.resume, "map", journal=path)
    await trial.time(work, (10 * n, n + 1), read=lambda run: (run.output, len(calls)), once=True)


@case("A chain of {n:,} stages", 100)
async def chained(trial, n):
    chain = patterns.chain(increment)
    for _ in range(n - 1):
        chain = chain.then(increment)
    await trial.time(partial(chain, 0), n)


@case("A vote of {n:,}", 100)
async def voting(trial, n):
    work = partial(patterns.vote, "Spam?", Agent(scripted("yes", "yes", "no")), times=n)
    await trial.time(work, "yes", read=lambda vote: vote.winner)


@case("Routing {n:,} words among 100 keywords", 10_000)
async def routing(trial, n):
    async def name(route, _):
        return route

    routes = {f"r{k}": partial(name, k) for k in range(20)}
    by = patterns.by_keywords({r: [f"{r} topic{k}*" for k in range(5)] for r in routes})
    work = partial(patterns.route, f"{words(n)} r7 topic3s", routes, by=[by], default=routes["r0"])
    await trial.time(work, 7)


@case("Refining {n:,} drafts", 20)
async def refining(trial, n):
    writer = Agent(scripted(*["A poor draft."] * (n - 1), "Good."))
    work = partial(patterns.refine, "Write.", writer, lambda text: text == "Good.", drafts=n)
    await trial.time(work, "Good.")


@case("A plan of {n:,} tasks", 30)
async def planning(trial, n):
    pick = random.Random(0).sample
    needs = [list(map(str, pick(range(k), min(k, 2)))) for k in range(n)]
    tasks = [{"name": str(k), "goal": f"Do part {k}.", "needs": needs[k]} for k in range(n)]
    options = {"model": scripted({"tasks": tasks}, "Done."), "max_tasks": n}
    work = partial(patterns.plan_and_execute, "Do it.", Agent(scripted("Done.")), **options)
    await trial.time(work, n, read=lambda outcome: len(outcome.results))


@case("A plan whose critical path takes 1,000 ms", 0)
async def critical_path(trial, _):
    chance, seconds, ends, tasks = random.Random(0), {}, {}, []
    for name in map(str, range(12)):
        needs = chance.sample(list(ends), min(len(ends), chance.randrange(3)))
        seconds[name] = chance.uniform(1, 10)
        ends[name] = seconds[name] + max((ends[other] for other in needs), default=0)
        tasks.append({"name": name, "goal": f"wait {name}", "needs": needs})

    async def worker(prompt: str) -> str:
        await asyncio.sleep(
            seconds[re.search(r"result: wait (\d+)", prompt)[1]] / max(ends.values())
        )
        return "Done."

    work = partial(
        patterns.plan_and_execute, "Wait.", worker, model=scripted({"tasks": tasks}, "Done.")
    )
    await trial.time(work, 12, read=lambda outcome: len(outcome.results), once=True)


@case("{n:,} calls of a child agent", 50)
async def delegating(trial, n):
    child = Agent(scripted("Did it."), name="child", limits=UNLIMITED)
    model = scripted(*[call("child", task="Do it.")] * n, lambda asked: asked.messages[-1].text)
    await trial.time(partial(Agent(model, tools=[child], limits=UNLIMITED), "Go."), "Did it.")


@case("{n:,} turns, each handed off", 50)
async def handing(trial, n):
    def team():
        first, second = (Agent(name=name, model=scripted()) for name in "ab")
        to_a, to_b = patterns.handoff(first), patterns.handoff(second)
        first.brief.model = scripted(call(to_b.name), "From a.")
        second.brief.model = scripted("From b.", call(to_a.name))
        first.tool(to_b), second.tool(to_a)
        return first

    async def talk(agent):
        return [(await agent.run("Hello.", conversation="one")).output for _ in range(n)]

    await trial.time(talk, ["From b.", "From a."] * (n // 2), before=team)


@case("{n:,} steps with approvals, guards and a cap", 30)
async def guarded(trial, n):
    model = scripted(*[call("pay")] * n, lambda asked: asked.messages[-1].text)
    model.price = Price(3, 15)
    agent = Agent(
        model,
        tools=[tool(lambda: "Paid.", name="pay", approval=True)],
        guards=[lambda text: True, Guard(lambda text: True, on="output")],
        approve=lambda pending: True,
        limits=Limits(steps=None, usd=1000),
    )
    await trial.time(partial(agent, "Pay."), "Paid.")


@case("{n:,} runs at once", 200, "SQLite")
async def at_once(trial, n):
    agent = Agent(scripted("Done."), journal=trial.new())
    await trial.time(lambda: asyncio.gather(*(agent("Go.") for _ in range(n))), ["Done."] * n)


def reckon(request):
    first, *rest = request.messages
    return f"It is {rest[-1].text}." if rest else call("calculator", expression=first.text)


reckoner = Agent(scripted(reckon), tools=[calculator])


def sums(trial, n):
    one = "- input: {0} * 7\n  expected_elements: [{1}]\n  tools_called: [calculator]\n"
    (file := trial.new(".yaml")).write_text("".join(one.format(k, k * 7) for k in range(n)))
    return file


@case("Evaluating {n:,} cases", 100)
async def evaluating(trial, n):
    work = partial(evaluate, reckoner, sums(trial, n))
    await trial.time(work, (True, n), read=lambda report: (report.passed, len(report.results)))


@case("Evaluating {n:,} cases", 100, "command")
async def evaluating_with_reports(trial, n):
    reports = [trial.new(suffix) for suffix in (".xml", ".json", ".html")]
    options = [f"--agent={__name__}:reckoner", *(f"--output={one}" for one in reports)]
    work = partial(serving.command, "eval", sums(trial, n), *options)
    await trial.time(work, n, read=lambda _: reports[0].read_text().count("<testcase"))
