"""Agents that are large in one way each. Every interface and every codec is timed on them.

In another process, `benchmarks.workloads:steps_100` is the agent of that workload and size.
"""

import json
from collections import deque
from dataclasses import dataclass, field, replace
from functools import cache

from pydantic import BaseModel, TypeAdapter, create_model

from journeyman import Agent, Limits, tool
from journeyman.testing import ScriptedModel, call

WORKLOADS = {}
UNLIMITED = Limits(steps=None, result_chars=None)


class Row(BaseModel):
    id: int
    city: str
    note: str
    price: float


def rows(count):
    """Of 100 bytes each, as JSON."""
    note = "left by the door, in the rain, at noon"
    return [{"id": n, "city": f"Tromsø {n}", "note": note, "price": n + 0.5} for n in range(count)]


def words(count):
    return " ".join(f"word{n % 997}" for n in range(count))


def scripted(*script):
    """A model that repeats its script, and keeps no requests."""
    model = ScriptedModel(*script, repeat=True)
    model.requests = deque(maxlen=1)
    return model


@dataclass
class Workload:
    """The model makes `calls` one by one, and gives `answer` only if it then reads `heard`."""

    prompt: str = "Go ahead."
    calls: list = field(default_factory=list)  # of (name, arguments)
    heard: str = "Go ahead."
    answer: object = "Done."
    options: dict = field(default_factory=dict)
    floor: object = None  # the validation that the job needs

    @property
    def text(self):
        return self.answer if isinstance(self.answer, str) else json.dumps(self.answer)

    def agent(self, model=None, **options):
        text = self.text

        def last(request):
            return text if self.heard in request.messages[-1].text else "That is wrong."

        model = model or scripted(*(call(name, **values) for name, values in self.calls), last)
        return Agent(model, **{"limits": UNLIMITED} | self.options | options)


def workload(title, size):
    def register(function):
        WORKLOADS[function.__name__] = title, size, cache(function)
        return WORKLOADS[function.__name__][2]

    return register


@tool(effect="read")
async def look(key: int, note: str | None = None) -> str:
    """Look up a key."""
    return f"record{key} " + "x" * 200


@workload("A run of {n:,} steps", 30)
def steps(n):
    calls = [("look", {"key": key}) for key in range(n - 1)]
    return Workload(calls=calls, heard=f"record{n - 2} ", options={"tools": [look]})


def toolbox(n):
    things = "invoice ticket parcel order client room flight table".split()  # noqa: SIM905
    return [
        tool(look, name=f"look_{k}", description=f"Find the {things[k % 8]} in region r{k}.")
        for k in range(n)
    ]


@workload("{n:,} tools, searched", 50)
def tools(n):
    calls, prompt = [("look_7", {"key": 7})], "Find the table in region r7."
    return Workload(prompt, calls, "record7 ", options={"tools": toolbox(n)})


@workload("{n:,} tools, all shown", 50)
def all_tools(n):
    return replace(tools(n), options=tools(n).options | {"limits": Limits(tools=None)})


@workload("An output type {n} deep", 3)
def deep(n):
    kind, value = Row, rows(1)[0]
    for level in range(n - 1):
        kind = create_model(f"Level{level}", name=(str, ...), inner=(kind | None, ...))
        value = {"name": f"level {level}", "inner": value}
    return Workload(answer=value, options={"output": kind})


@workload("A prompt of {n:,} KB", 100)
def prompt(n):
    return Workload(words(n * 127) + " Go ahead.")


@workload("Arguments of {n:,} KB", 100)
def arguments(n):
    async def store(rows: list[Row]) -> str:
        return f"stored{len(rows)}"

    values = {"rows": rows(n * 10)}
    text, adapter = json.dumps(values["rows"]), TypeAdapter(list[Row])
    work = Workload(calls=[("store", values)], heard=f"stored{n * 10}", options={"tools": [store]})
    return replace(work, floor=lambda: adapter.validate_json(text))


@workload("A result of {n:,} KB", 100)
def result(n):
    adapter = TypeAdapter(list[Row])
    found = adapter.validate_python(rows(n * 10))

    async def fetch() -> list[Row]:
        return found

    work = Workload(calls=[("fetch", {})], heard=f"{n * 10 - 1}.5", options={"tools": [fetch]})
    return replace(work, floor=lambda: adapter.dump_json(found))


@workload("An answer of {n:,} words", 1000)
def text(n):
    return Workload(answer=words(n))


@workload("Typed output of {n:,} rows", 100)
def typed(n):
    kind = create_model("Table", rows=(list[Row], ...))
    work = Workload(answer={"rows": rows(n)}, options={"output": kind})
    answer = work.text
    return replace(work, floor=lambda: kind.model_validate_json(answer))


def __getattr__(name):
    kind, _, size = name.rpartition("_")
    if kind not in WORKLOADS:
        raise AttributeError(name)
    return WORKLOADS[kind][2](int(size)).agent(name=name)


talker = Agent(
    scripted("An answer of some length. " * 4), name="talker", limits=Limits(context=8000)
)
