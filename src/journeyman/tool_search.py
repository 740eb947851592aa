"""Shows the model of an agent with many tools only those that it is likely to need.

The tools open every request, so any change to them costs the provider's prompt cache. The list
therefore changes seldom, grows only at its end, and is cut in one big step when it is full.
"""

import asyncio
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING

import msgspec

from journeyman import events as e
from journeyman.index import Hit, Index, Item
from journeyman.messages import Assistant, ToolResult
from journeyman.model import ModelCall
from journeyman.scope import Scope
from journeyman.secrets import scrub
from journeyman.toolkit import Tool, ToolSpec

if TYPE_CHECKING:
    from journeyman.brief import Brief

FIRST, LATER, FOUND = 20, 10, 5  # the tools that a first prompt, a later one and a search bring
_SURE = 3  # a later prompt changes nothing if so many of its best matches are shown already
_FEW = 8


class Catalogue:
    """An index of one set of tools, which is built at the first search."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self._specs, self._index = specs, Index()
        self._building: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def search(self, query: str, k: int) -> list[Hit]:
        loop = asyncio.get_running_loop()
        if not self._building or self._building[0] is not loop:
            self._building = loop, asyncio.Lock()
        async with self._building[1]:  # runs that start together would each embed every tool
            if self._specs:
                await self._index.put(map(_item, self._specs))
                self._specs = ()
        if len(query) > 1400:  # the request comes before a pasted text, or after it
            query = f"{query[:700]}\n{query[-700:]}"
        return await self._index.search(query, k)


@lru_cache(maxsize=16)
def _catalogue(specs: bytes, embedder: str | None) -> Catalogue:
    """Found by content, since a tool set may make its tools anew for each run."""
    return Catalogue(msgspec.json.decode(specs, type=list[ToolSpec]))


def _item(spec: ToolSpec) -> Item:
    name = re.sub(r"[_-]+|(?<=[a-z0-9])(?=[A-Z])", " ", spec.name)
    return Item(spec.name, " ".join([spec.description, *_words(spec.schema)])[:4000], title=name)


def _words(schema: object) -> Iterator[str]:
    """The names, descriptions and choices of the parameters, at any depth."""
    if isinstance(schema, list):
        for part in schema:
            yield from _words(part)
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == "description" and isinstance(value, str):
            yield value
        elif key in ("properties", "enum") and isinstance(value, dict | list):
            yield from (word for word in value if isinstance(word, str))
        yield from _words(value)


class ToolSearch:
    """Chooses what one agent's model is shown. It adds its own tool to `tools`."""

    def __init__(self, scope: Scope, tools: dict[str, Tool], most: int, fixed: set[str]) -> None:
        self._scope, self._tools, self._most = scope, tools, max(int(most), 1)
        self._hidden = {name: tool.spec for name, tool in tools.items() if name not in fixed}
        specs = msgspec.json.encode(scrub(list(self._hidden.values())))
        self._catalogue = _catalogue(specs, os.environ.get("JOURNEYMAN_EMBEDDER"))
        self._name = "search_tools"
        while self._name in tools:
            self._name += "_"
        self._fixed = [self._name, *(name for name in tools if name in fixed)]
        tools[self._name] = Tool(self._search, name=self._name, effect="read")

    @classmethod
    async def of(cls, brief: "Brief", scope: Scope, tools: dict[str, Tool]) -> "ToolSearch":
        """No prompt asks for a memory, a scratchpad or a handoff by name, so they always show."""
        groups = [[tool for tool in tools.values() if getattr(tool, "target", None)]]
        for one in brief.tool_sets:
            is_remote = getattr(one, "remote", False)
            if not is_remote and (hasattr(one, "reminder") or hasattr(one, "middleware")):
                groups.append(list(await one.tools(scope.context)))
        fixed = {tool.name for group in groups if len(group) <= _FEW for tool in group}
        fixed.add(brief.settings.tool_choice or "")
        return cls(scope, tools, brief.limits.tools or 0, fixed)

    async def narrowed(self, call: ModelCall) -> ModelCall:
        """`call` with the tools to show now. They are recorded, so a resume shows the same."""
        names = await self._scope.look_up("selection", "", self._choose)
        return replace(call, tools=[self._tools[n].spec for n in names if n in self._tools])

    async def _choose(self) -> list[str]:
        scope, state = self._scope, self._scope.state
        pad, turn = f"~tools/{scope.path}", [scope.context.run_id, state.agent]
        saved = scope.driver.log.scratchpads.get(pad, {})
        shown = [name for name in saved.get("shown", ()) if name in self._hidden]
        wanted = self._just_used()
        if saved.get("turn") != turn and state.prompted:
            most = min(LATER if shown else FIRST, (self._most + 1) // 2)
            hits = await self._catalogue.search(state.prompted.messages[-1].text, most)
            best = [hit for hit in hits[:_SURE] if hit.relevant or hit.similarity is None]
            if not shown or any(hit.item.id not in shown for hit in best):
                wanted += [hit.item.id for hit in hits]
        wanted = list(dict.fromkeys(wanted))[: self._most]
        shown += [name for name in wanted if name not in shown]
        if len(shown) > self._most:
            replies = (one for one in reversed(state.messages) if isinstance(one, Assistant))
            used = [one.name for reply in replies for one in reply.calls if one.name in shown]
            ranked = list(dict.fromkeys([*wanted, *used, *reversed(shown)]))
            kept = ranked[: len(wanted) + (self._most - len(wanted)) // 3]
            shown = [name for name in shown if name in kept]
        if (value := {"turn": turn, "shown": shown}) != saved:
            scope.note(e.ScratchpadSaved(pad, value), show=False)
        later = [name for name in self._tools if not (name in self._hidden or name in self._fixed)]
        return [*self._fixed, *shown, *later]

    def _just_used(self) -> list[str]:
        """The tools that the last reply called or found."""
        names: list[str] = []
        latest = takewhile(
            lambda m: isinstance(m, ToolResult), reversed(self._scope.state.messages)
        )
        for result in reversed(list(latest)):
            assert isinstance(result, ToolResult)
            is_search = result.name == self._name
            names += re.findall(r"(?m)^- ([\w-]+):", result.text) if is_search else [result.name]
        return [name for name in names if name in self._hidden]

    async def _search(self, query: str) -> str:
        """Find more tools. You have many besides those shown, so search before you give up.

        Args:
            query: What the tool should do, in a few words.
        """
        hits = await self._catalogue.search(query, min(FOUND, self._most))
        specs = [self._hidden[hit.item.id] for hit in hits]
        lines = [f"- {one.name}: {' '.join(one.description.split())[:100]}" for one in specs]
        return "\n".join(["You can now call:", *lines]) if lines else "No match. Try other words."
