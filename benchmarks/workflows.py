"""The cost of a step, a large map and its resume, and a plan against its critical path.

python benchmarks/workflows.py
"""

import asyncio
import random
import re
import statistics
import tempfile
import time

from journeyman import Journal, step, workflow
from journeyman.patterns import Incomplete, map_each, plan_and_execute
from journeyman.testing import ScriptedModel


async def step_cost(effect: str, count: int = 5000) -> None:
    @step(effect=effect)
    async def add(n: int) -> int:
        return n + 1

    @workflow
    async def count_up() -> int:
        n = 0
        while n < count:
            n = await add(n)
        return n

    costs = []
    for _ in range(5):
        began = time.process_time()
        assert await count_up() == count
        costs.append((time.process_time() - began) / count * 1000)
    print(f"a step ({effect}) in memory: {statistics.median(costs):.3f} ms of CPU (goal: 0.1)")


async def big_map(count: int, path: str | None) -> None:
    """One input fails, so the resume replays all the others. A file is opened anew for it."""
    calls, journal = 0, Journal(path)

    @step(effect="read")
    async def measure(text: str) -> int:
        nonlocal calls
        if (calls := calls + 1) == count // 2:
            raise OSError("down")
        return len(text)

    @workflow
    async def measure_all(texts: list[str]) -> list[int]:
        return await map_each(measure, texts)

    texts, began = [f"document number {n}" for n in range(count)], time.perf_counter()
    try:
        await measure_all.run(texts, journal=journal, run_id="map")
    except Incomplete:
        first = time.perf_counter() - began
    if path:
        journal.close()
    began = time.perf_counter()
    run = await measure_all.resume("map", journal=path or journal)
    again = time.perf_counter() - began
    assert (run.output, calls) == (list(map(len, texts)), count + 1)
    print(
        f"a map over {count:,} in {'SQLite' if path else 'memory'}: {first:.2f} s, "
        f"{first / count * 1000:.3f} ms an input; resumed in {again:.2f} s"
    )


async def plan(seed: int, path: str | None) -> float:
    """Wall time over the critical path, for the whole run of a random plan of twelve tasks."""
    rng, seconds, ends, tasks = random.Random(seed), {}, {}, []
    for name in map(str, range(12)):
        needs = rng.sample(list(ends), min(len(ends), rng.randrange(3)))
        seconds[name] = rng.uniform(0.05, 0.5)
        ends[name] = seconds[name] + max((ends[other] for other in needs), default=0)
        tasks.append({"name": name, "goal": f"wait {name}", "needs": needs})

    async def worker(prompt: str) -> str:
        await asyncio.sleep(seconds[re.search(r"its result: wait (\d+)", prompt)[1]])
        return "done"

    @workflow(journal=path)
    async def flow() -> int:
        model = ScriptedModel({"tasks": tasks}, "done")
        return len((await plan_and_execute("Wait.", worker, model=model)).results)

    began = time.perf_counter()
    assert await flow() == 12
    return (time.perf_counter() - began) / max(ends.values())


async def main() -> None:
    for effect in ("read", "write"):
        await step_cost(effect)
    with tempfile.TemporaryDirectory() as folder:
        for count in (1000, 10_000, 30_000):
            for path in (None, f"{folder}/{count}.db"):
                await big_map(count, path)
        for path in (None, f"{folder}/plans.db"):
            over = [await plan(seed, path) - 1 for seed in range(5)]
            print(
                f"a plan in {'SQLite' if path else 'memory'}: {statistics.median(over):.1%} over "
                f"its critical path, and at worst {max(over):.1%} (goal: 10%)"
            )


if __name__ == "__main__":
    asyncio.run(main())
