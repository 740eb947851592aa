"""How often an agent with 500 tools is shown the right one, and how many tokens that saves.

    pip install --no-deps --target /tmp/bfcl bfcl-eval==2026.3.23
    python benchmarks/tool_search.py /tmp/bfcl [--tuning]

The tools and questions are from the Berkeley Function Calling Leaderboard. Its questions are halved
by a hash of the tool that answers them. One half served for tuning, and the other is reported.
"""

import asyncio
import hashlib
import json
import os
import random
import re
import sys
import time
from pathlib import Path
from statistics import mean, median
from threading import Event

from tokenizers import Tokenizer

from journeyman import Agent, Limits, Tool
from journeyman.models import OpenAIChat
from journeyman.models.local import hub
from journeyman.testing import ScriptedModel

SETS = {"curated": ["simple_python", "multiple"], "live": ["live_simple", "live_multiple"]}
TOOLS, MOST_QUESTIONS, TURNS = 500, 400, 10
TOKENIZER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def lines(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def portable(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)[:64]


def as_tool(function: dict) -> Tool:
    def standard(node: dict) -> dict:
        kind = node.get("type")
        return node | {"type": TYPES.get(kind, kind)} if isinstance(kind, str) else node

    schema = json.loads(json.dumps(function["parameters"]), object_hook=standard)
    name, description = portable(function["name"]), function["description"]
    return Tool(lambda **_: "", name=name, description=description, schema=schema)


def load(data: Path, files: list[str], tuning: bool) -> tuple[list[Tool], list[tuple[str, str]]]:
    """Questions, and 500 tools: those that answer them, then others of the set, then of any."""
    functions, questions = {}, []
    for file in files:
        answers = lines(data / "possible_answer" / f"BFCL_v4_{file}.json")
        for case, answer in zip(lines(data / f"BFCL_v4_{file}.json"), answers, strict=True):
            [right] = answer["ground_truth"][0]
            [function] = [one for one in case["function"] if one["name"] == right]
            if (hashlib.sha256(right.encode()).digest()[0] % 2 == 0) != tuning:
                continue
            # One name can stand for several tools, and an agent can have only the first.
            first = functions.setdefault(portable(right), function)
            if first["description"] == function["description"]:
                said = [m["content"] for m in case["question"][0] if m["role"] == "user"]
                questions.append((said[-1], portable(right)))
    chance = random.Random(0)
    for group in (files, [file for others in SETS.values() for file in others]):
        cases = [case for file in group for case in lines(data / f"BFCL_v4_{file}.json")]
        others = [function for case in cases for function in case["function"]]
        for function in chance.sample(others, len(others)):
            if len(functions) < TOOLS:
                functions.setdefault(portable(function["name"]), function)
    assert len(functions) == TOOLS
    questions = list(dict.fromkeys(questions))
    questions = chance.sample(questions, min(len(questions), MOST_QUESTIONS))
    return [as_tool(functions[name]) for name in sorted(functions)], questions


async def measure(tools: list[Tool], questions: list[tuple[str, str]], count) -> str:
    model = ScriptedModel("Done.", repeat=True)
    await Agent(model, tools=tools, limits=Limits(tools=None)).run(questions[0][0])
    everything = count(model.requests.pop())
    agent, seconds = Agent(model, tools=tools), []
    for question, _ in questions:
        began = time.perf_counter()
        await agent.run(question)
        seconds.append(time.perf_counter() - began)
    tokens = mean(map(count, model.requests))
    for number, (question, _) in enumerate(questions):
        await agent.run(question, conversation=str(number // TURNS))
    offered = [{tool.name for tool in request.tools} for request in model.requests]
    found = [name in names for (_, name), names in zip(questions * 2, offered, strict=True)]
    right, later = mean(found[: len(questions)]), mean(found[len(questions) :])
    return (
        f"right tool offered {right:.1%} of {len(questions)} ({later:.1%} in conversations); "
        f"{tokens:,.0f} tokens against "
        f"{everything:,} ({everything / tokens:.1f}x fewer); first run {seconds[0]:.2f} s, "
        f"later runs {median(seconds) * 1000:.1f} ms"
    )


def main(folder: Path, tuning: bool) -> None:
    file = hub.download(TOKENIZER, ["tokenizer.json"], Event()) / "tokenizer.json"
    tokenizer = Tokenizer.from_file(str(file)).compile()
    codec = OpenAIChat("any", base_url="http://localhost")  # it only encodes

    def count(request) -> int:
        return len(tokenizer.encode(codec.encode(request).decode()).ids)

    for name, files in SETS.items():
        tools, questions = load(folder / "bfcl_eval" / "data", files, tuning)
        for label, embedder in [("keywords", "none"), ("embeddings", "local")]:
            os.environ["JOURNEYMAN_EMBEDDER"] = embedder
            print(f"{name}, {label}: {asyncio.run(measure(tools, questions, count))}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), "--tuning" in sys.argv)
