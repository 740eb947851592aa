"""Which tools a request is about, by the meaning of their descriptions."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from journeyman.errors import JourneymanError
from journeyman.toolkit import ToolSpec

logger = logging.getLogger("journeyman")

SHOWN = 3  # a small model calls nearly every tool that it is shown
_CLAUSE = re.compile(r"(?<=[.?!;])\s+|\n+|,?(?<!\s)\s+(?:and|also|then|plus)\s+", re.IGNORECASE)
_LIKELY = 0.7  # of the embedder's floor, since a short request scores low against any text
_MOST_CLAUSES, _LONGEST_TEXT, _REMEMBERED = 8, 1000, 4096

_vectors: dict[tuple[str, str], list[float]] = {}


@dataclass
class Nearness:
    """With no embedder, every tool is near and none is known to be meant."""

    near: list[ToolSpec]  # to show, nearest first
    ranked: list[ToolSpec] = field(default_factory=list)
    meant: set[str] = field(default_factory=set)  # each is surely what some clause is about
    parts: dict[str, list[ToolSpec]] = field(default_factory=dict)  # clauses, and likely tools
    far: set[str] = field(default_factory=set)  # unrelated to every clause


async def nearness(request: str, tools: Sequence[ToolSpec]) -> Nearness:
    from journeyman.index.embedders import resolve

    if not (embedder := resolve("auto")):
        return Nearness(list(tools))
    clauses = [part for part in _CLAUSE.split(request) if len(part.split()) > 2]
    asked = [request, *clauses[-_MOST_CLAUSES:]]
    texts = [*map(_ends, asked), *map(_described, tools)]
    known = {text: _vectors.get((embedder.name, text), []) for text in texts}
    try:
        new = [text for text, vector in known.items() if not vector]
        for text, vector in zip(new, await embedder.embed(new) if new else (), strict=True):
            length = math.hypot(*vector) or 1
            known[text] = _vectors[embedder.name, text] = [float(x) / length for x in vector]
    except JourneymanError as error:
        logger.warning("Showing the model all tools, since none can be ranked: %s", error)
        return Nearness(list(tools))
    if len(_vectors) > _REMEMBERED:
        _vectors.clear()

    def ranking(text: str) -> list[tuple[float, ToolSpec]]:
        one = known[_ends(text)]
        scored = [(sum(map(float.__mul__, one, known[_described(t)])), t) for t in tools]
        return sorted(scored, key=lambda pair: -pair[0])

    rankings = {text: ranking(text) for text in asked}
    whole = rankings[request]
    meant = {best.name for (score, best), *_ in rankings.values() if score >= embedder.floor}
    parts = {
        text: [tool for score, tool in ranked[:2] if score >= embedder.floor * _LIKELY]
        for text, ranked in rankings.items()
    }
    near = [
        tool
        for place, (score, tool) in enumerate(whole)
        if not place or tool.name in meant or (place < SHOWN and score >= whole[0][0] / 2)
    ]
    related = {t.name for one in rankings.values() for score, t in one if score >= embedder.floor}
    far = {tool.name for tool in tools} - related
    return Nearness(near, [tool for _, tool in whole], meant, parts, far)


def _described(tool: ToolSpec) -> str:
    parameters = tool.schema.get("properties", {})
    about = (one.get("description", "") for one in parameters.values() if isinstance(one, dict))
    text = f"{tool.name.replace('_', ' ')}: {tool.description} {' '.join([*parameters, *about])}"
    return text[:_LONGEST_TEXT]


def _ends(text: str) -> str:
    """The request comes before a pasted text, or after it."""
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n{text[-half:]}"
