"""How many everyday tasks an agent with default settings finishes. They are model-labelled.

    python benchmarks/small_models/tasks.py --split tuning --out results.jsonl

The same, as a plain evaluation:

    journeyman eval benchmarks/small_models/tuning.jsonl --allow-writes --concurrency 1 \\
      --agent benchmarks/small_models/tasks.py:agent -m local:HuggingFaceTB/SmolLM2-1.7B-Instruct

Two worlds' tasks are all held out. A seeded shuffle of each kind split the rest, to 48 and 48.
"""

import asyncio
import json

from runs import Attempt, measure
from scoring import TOOLS, WORLDS, WRITES, fault, load, perform
from sheet import parser

from journeyman import Agent, tool
from journeyman.evals.results import trace

KITS = {
    world: [tool(one, effect="write" if one.__name__ in WRITES else "read") for one in functions]
    for world, functions in WORLDS.items()
}


class UsersWorld:
    """`journeyman eval` takes one agent for a file, so a case names its world as its user."""

    async def tools(self, context):
        return KITS[context.user]


agent = Agent(tools=[UsersWorld()])


def calls_in(entries) -> list[dict]:
    ran = (entry for entry in entries if entry.kind == "call" and entry.name in TOOLS)
    return [perform(entry.name, json.loads(entry.text)) for entry in ran]


def check(run) -> str | bool:
    entries, tasks = list(trace(run.events)), load("tuning") + load("held-out")
    [task] = [one for one in tasks if one["question"] == entries[0].text]
    return fault(task, run.output, calls_in(entries)) or True


async def attempt(task: dict, model) -> dict:
    one = Attempt(model, KITS[task["world"]])
    result = await one.result(task["question"], check)
    did = {"calls": calls_in(result.trace), "answer": result.output}
    return {**did, "expected": task["answer"], "why": one.why, **one.costs}


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    asyncio.run(measure(load(options.split), options, attempt))
