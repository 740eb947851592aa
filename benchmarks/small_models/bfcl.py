"""An agent's first reply on the Berkeley Function Calling Leaderboard, scored by its own checker.

    pip install tenacity filelock
    pip install --no-deps --target /tmp/bfcl bfcl-eval==2026.3.23
    python benchmarks/small_models/bfcl.py /tmp/bfcl --split tuning --out results.jsonl
    python benchmarks/small_models/bfcl.py /tmp/bfcl --split held-out --model guided:llamacpp:x

A seeded shuffle of each set gives 25 cases for tuning, and the next 50 are held out. The tools are
as BFCL gives them to OpenAI's models, with its note on Python and with _ for a dot in a name.
"""

import asyncio
import copy
import json
import random
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

from runs import Attempt, measure
from sheet import parser

from journeyman import Tool

SETS = ["simple_python", "multiple", "parallel", "irrelevance"]
SPLITS = {"tuning": slice(25), "held-out": slice(25, 75)}


def install(folder: Path) -> None:
    """Make BFCL importable without every vendor's client and the parsers of other languages."""
    sys.path.append(str(folder))
    models = {"journeyman": SimpleNamespace(underscore_to_dot=True)}
    sys.modules["bfcl_eval.constants.model_config"] = Mock(MODEL_CONFIG_MAPPING=models)
    for language in ("java", "js"):
        sys.modules[f"bfcl_eval.model_handler.parser.{language}_parser"] = Mock()


def load(folder: Path, split: str) -> list[dict]:
    def lines(file: Path) -> list[dict]:
        return [json.loads(line) for line in file.read_bytes().splitlines()]

    data, samples = folder / "bfcl_eval" / "data", []
    for name in SETS:
        file, truths = f"BFCL_v4_{name}.json", {}
        if name != "irrelevance":
            truths = {x["id"]: x["ground_truth"] for x in lines(data / "possible_answer" / file)}
        random.Random(name).shuffle(cases := lines(data / file))
        samples.append(cases[SPLITS[split]])
        for case in samples[-1]:
            [[message]] = case["question"]
            case["kind"], case["question"] = name.removesuffix("_python"), message["content"]
            case["expected"] = truths[case["id"]] if truths else []
    return [case for row in zip(*samples, strict=True) for case in row]


def tools_of(case: dict) -> list[Tool]:
    from bfcl_eval.constants.enums import ModelStyle
    from bfcl_eval.constants.type_mappings import GORILLA_TO_OPENAPI
    from bfcl_eval.model_handler.utils import convert_to_tool
    from bfcl_eval.utils import add_language_specific_hint_to_function_doc

    [hinted] = add_language_specific_hint_to_function_doc([copy.deepcopy(case)])
    converted = convert_to_tool(hinted["function"], GORILLA_TO_OPENAPI, ModelStyle.OSSMODEL)
    return [
        Tool(lambda **_: "", name=x["name"], description=x["description"], schema=x["parameters"])
        for x in converted
    ]


def fault(case: dict, calls: list[dict]) -> str | None:
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    if case["kind"] == "irrelevance":
        return "it made a call" if calls else None
    verdict = ast_checker(
        case["function"], calls, case["expected"], Language.PYTHON, case["kind"], "journeyman"
    )
    return None if verdict["valid"] else str(verdict["error"])


async def attempt(case: dict, model) -> dict:
    one = Attempt(model, tools_of(case), first_reply_only=True)

    def calls() -> list[dict]:
        return [{call.name: call.arguments} for reply in one.replies for call in reply.calls]

    await one.result(case["question"], lambda _: fault(case, calls()) or True)
    did = {"calls": calls(), "answer": "".join(reply.text for reply in one.replies)}
    return {**did, "expected": case["expected"], "why": one.why, **one.costs}


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("folder", type=Path, help="where bfcl-eval is unpacked")
    options = arguments.parse_args()
    install(options.folder)
    asyncio.run(measure(load(options.folder, options.split), options, attempt))
