"""The guide with one technique switched off, as models for `tasks.py` and `bfcl.py`.

    python benchmarks/small_models/tasks.py --split tuning --out results.jsonl \\
      --model benchmarks/small_models/ablations.py:no_grounding

They speak to llama-server at LLAMACPP_BASE_URL.
"""

from msgspec import structs

from journeyman.models import LlamaCpp
from journeyman.models.small import Guided
from journeyman.models.small.answering import Answerer
from journeyman.models.small.choosing import Chooser
from journeyman.models.small.nearness import Nearness

SERVER = LlamaCpp("default")


def variant(chooser: dict | None = None, answerer: dict | None = None) -> Guided:
    parts = {
        "chooser": type("Without", (Chooser,), chooser or {}),
        "answerer": type("Without", (Answerer,), answerer or {}),
    }
    return type("Variant", (Guided,), parts)(SERVER)


async def nothing(*_) -> list:
    return []


async def unranked(self, request, tools) -> Nearness:
    return Nearness(list(tools))


async def undeclared(self, tools, required) -> list:
    plain = [structs.replace(tool, reads=False) for tool in tools]
    return await Chooser.calls(self, plain, required)


def unchecked(self, picked) -> list:
    made = [(one.name, one.arguments) for one in self.made]
    return [one for one in picked if (one.name, one.arguments) not in made]


everything = variant()
no_ranking = variant({"rank": unranked})
no_grounding = variant({"grounded": unchecked})
no_second_try = variant({"second_try": nothing})
no_next_link = variant({"next_link": nothing})
no_left_out = variant({"left_out": nothing})
no_detour = variant({"detour": nothing})
no_calculation = variant(answerer={"calculation": nothing})
no_comparison = variant(answerer={"comparison": nothing})
no_declared_reads = variant({"calls": undeclared})
