"""The client's CPU time for one step of a run, in each wire format, beside Chat Completions.

python benchmarks/codec_cost.py

A scripted server runs in another process. Each reply has 50 deltas of text and, but for the
last, a call of one of 10 tools. A figure is the best of interleaved rounds.
"""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from providers.formats import MODELS, Says, answer, model_at
from support import Server

from journeyman import Agent, Limits, tool

ROUNDS, STEPS_A_ROUND = 8, 100
TEXT = "word" * 50


def respond(request):
    steps = int(request.headers["X-Steps"])
    done = request.body.count(b"the record") + 1 >= steps
    response = Says(TEXT, [] if done else [("look_0", {"key": "a"})])(request)
    if getattr(response, "chunks", None):  # one write, so that the scheduler adds no noise
        response.chunks = [b"".join(response.chunks)]
    return response


async def look(key: str, note: str | None = None) -> str:
    """Look up a key."""
    return "the record " + "x" * 200


async def measure(server):
    tools = [tool(look, name=f"look_{n}", effect="read") for n in range(10)]
    print(f"{'ms of CPU a step':24}" + "".join(f"{name:>16}" for name in MODELS))
    for steps in (2, 100):
        for stream in (False, True):
            times = {name: [] for name in MODELS}
            models = {n: model_at(server, n, headers={"X-Steps": str(steps)}) for n in MODELS}
            for _ in range(ROUNDS):
                for name, model in models.items():
                    agent = Agent(model, tools=tools, limits=Limits(steps=None))
                    began = time.process_time()
                    for _ in range(STEPS_A_ROUND // steps):
                        assert await answer(agent, stream=stream) == TEXT
                    times[name].append((time.process_time() - began) * 1000 / STEPS_A_ROUND)
            ms = {name: min(each) for name, each in times.items()}
            cells = (f"{each:.2f} ({each / ms['chat']:.2f}x)" for each in ms.values())
            label = f"{steps} steps, {'streamed' if stream else 'whole'}"
            print(f"{label:24}" + "".join(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        with Server() as server:
            server.default = respond
            print(server.url, flush=True)
            sys.stdin.read()
    else:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, __file__, "serve"], **pipes) as server:
            server.url = server.stdout.readline().strip()
            asyncio.run(measure(server))
