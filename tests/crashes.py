"""Kills real processes in the middle of runs, resumes the runs, and checks what was done.

    python tests/crashes.py everywhere agent|workflow   # at each commit and inside each tool
    python tests/crashes.py seeded RUNS                 # random runs, at random such points
    python tests/crashes.py timed KILLS                 # random runs, at random moments

Each life of a run is a fork of this process. Tools write what they do to a ledger file.
"""

import asyncio
import collections
import itertools
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from journeyman import Agent, Context, Journal, parallel, step, tool, workflow
from journeyman.events import ModelReplied, StepFinished, ToolFinished
from journeyman.messages import Assistant, ToolResult
from journeyman.model import Reply
from journeyman.testing import ScriptedModel, call
from journeyman.tools import calculator

KINDS = ["read", "idempotent", "write", "approved"]
PLAN = [["read", "read", "write"], ["idempotent", "approved", "read", "write"]]


class Life:
    def __init__(self, folder, die_at):
        self.file, self.die_at, self.points = folder / "ledger", die_at, itertools.count()
        self.journal = Journal(folder / "runs.db")
        append = self.journal.store.append

        async def append_or_die(log, events, **options):
            self.point()
            missed = await append(log, events, **options)
            self.acknowledge(() if missed else events)
            self.point()
            return missed

        self.journal.store.append = append_or_die

    def point(self):
        if next(self.points) == self.die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def write(self, *words):
        with self.file.open("a") as ledger:
            ledger.write(" ".join(words) + "\n")

    def acknowledge(self, events):
        for event in events:
            if isinstance(event, ModelReplied):
                self.write("recorded", event.message.reasoning)
            elif isinstance(event, ToolFinished):
                self.write("recorded", event.result.text)
            elif isinstance(event, StepFinished) and isinstance(event.result, str):
                self.write("recorded", event.result)

    async def act(self, kind, ctx):
        self.write("began", ctx.key)
        self.point()
        await asyncio.sleep(0.001)
        self.write(kind, ctx.key)
        self.point()
        return ctx.key

    def tool(self, kind):
        async def function(ctx: Context) -> str:
            return await self.act(kind, ctx)

        effect = "write" if kind == "approved" else kind
        return tool(function, name=kind, effect=effect, approval=kind == "approved")

    def agent(self, name, plan, children=()):
        def reply(request):
            turn = sum(isinstance(message, Assistant) for message in request.messages)
            label = f"{request.context.scope}@{turn}"
            self.write("began", label)
            self.point()
            results = [m.text for m in request.messages if isinstance(m, ToolResult)]
            if turn == len(plan):
                return Reply(Assistant(" ".join(results), reasoning=label))
            calls = [call(n, **({} if n in KINDS else {"task": "go"})) for n in plan[turn]]
            return Reply(Assistant(calls=tuple(calls), reasoning=label))

        tools = [*map(self.tool, KINDS), *children]
        model = ScriptedModel(reply, repeat=True)
        return Agent(model, name=name, tools=tools, journal=self.journal)

    def workflow(self):
        inner = self.agent("inner", [["read", "approved"]])
        outer = self.agent("outer", [["write"], ["inner"]], [inner])
        pay, look = step(self.tool("write")), step(self.tool("read"))

        async def branch():
            return " ".join([await look(), *await parallel(pay(), pay())])

        @workflow(journal=self.journal)
        async def everything(prompt: str) -> str:
            return " ".join([*await parallel(branch(), outer(prompt), branch()), await pay()])

        return everything

    async def live(self, plan):
        runner = self.agent("agent", plan) if plan else self.workflow()
        if await self.journal.find("run"):
            self.acknowledge((await self.journal.get("run")).events)
        while (run := await runner.run("go", run_id="run")).status == "paused":
            for pending in run.pending:
                lines = self.file.read_text().splitlines()
                took_effect = f"{pending.tool} {pending.key}" in lines
                self.write(pending.kind, pending.key)
                if pending.kind == "unknown_outcome" and took_effect:
                    await self.journal.resolve(pending.id, pending.key)
                else:
                    await self.journal.approve(pending.id)
        self.write("answer", run.output)


def was_killed(folder, plan, die_at=None, after=None):
    if (pid := os.fork()) == 0:
        try:
            asyncio.run(Life(folder, die_at).live(plan))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    if after is not None:
        time.sleep(after)
        os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def check(folder, calls, totals):
    lines = [line.split(" ", 1) for line in (folder / "ledger").read_text().splitlines()]
    recorded = set()
    for kind, key in lines:
        assert not (kind == "began" and key in recorded), f"{key} was recorded, and ran again"
        if kind == "recorded":
            recorded.add(key)
    done = {key for kind, key in lines if kind in KINDS}
    writes = [key for kind, key in lines if kind in ("write", "approved")]
    assert len(writes) == len(set(writes)), "a write happened twice"
    assert len(done) == calls, "a call is missing, or was repeated under another key"
    assert sorted(lines[-1][1].split()) == sorted(done), "the answer lacks a result"
    approvals = {key for kind, key in lines if kind == "approval"}
    assert approvals == {key for kind, key in lines if kind == "approved"}
    totals.update(runs=1, writes=len(writes))
    totals.update(kind for kind, _ in lines if kind == "unknown_outcome")


def survive(plan, deaths, totals):
    """One run through its deaths, which are the arguments of `was_killed`. Gives how many hit."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kills = sum(1 for _ in itertools.takewhile(lambda d: was_killed(folder, plan, **d), deaths))
        assert not was_killed(folder, plan)
        check(folder, sum(map(len, plan)) if plan else 10, totals)
    totals.update(kills=kills)
    return kills


def random_plan(rng):
    replies = range(rng.randint(1, 4))
    return (
        None if rng.random() < 0.2 else [rng.choices(KINDS, k=rng.randint(1, 4)) for _ in replies]
    )


def main(mode, argument):
    totals, rng = collections.Counter(), random.Random(1)
    Agent(ScriptedModel(), tools=[calculator])  # so that no life has to import anything
    if mode == "everywhere":
        for point in itertools.count():
            if not survive(PLAN if argument == "agent" else None, [{"die_at": point}], totals):
                break
    elif mode == "seeded":
        for _ in range(int(argument)):
            survive(random_plan(rng), [{"die_at": rng.randrange(14)} for _ in range(4)], totals)
    else:
        while totals["kills"] < int(argument):
            left = min(int(argument) - totals["kills"], 6)
            survive(
                random_plan(rng), [{"after": rng.uniform(0.01, 0.07)} for _ in range(left)], totals
            )
    print(json.dumps(totals))


if __name__ == "__main__":
    main(*sys.argv[1:])
