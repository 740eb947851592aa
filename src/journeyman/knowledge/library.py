"""Your documents, searchable by a program and by an agent."""

from collections.abc import Awaitable, Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from journeyman.context import Context, settled
from journeyman.errors import ToolError, UsageError
from journeyman.events import ToolFinished
from journeyman.index import EmbedderChoice, Index, Where
from journeyman.index.search import MAX_QUERY
from journeyman.knowledge import folder
from journeyman.knowledge.citations import TOOL, Excerpt
from journeyman.knowledge.passage import PLACES, Passage, from_hit
from journeyman.messages import Assistant, Call, Json
from journeyman.model import ModelCall, Next, Reply
from journeyman.scope import active
from journeyman.threads import in_thread
from journeyman.toolkit import Tool

NOTHING = (
    "Nothing relevant was found. Try other words once or, failing that, say that the documents "
    "do not answer this."
)
_DESCRIPTION = (
    "Search {about} for passages. Answer only from what they say, and name their sources. If "
    "they do not hold the answer, say so."
)


class Knowledge:
    """Documents in an index. It is a tool set too.

        knowledge = Knowledge("handbook.db")
        await knowledge.add("handbook/")
        agent = Agent(tools=[knowledge], output=Answer)

    Args:
        index: A file, an `Index`, or `None` for memory.
        embedder: As for `Index`.
        name: Tells an agent's several collections apart. It ends the tool's name.
        about: What the documents are, for the model.
        k: The most passages that the tool gives at once.
        where: A filter that binds the tool, or a function of the context that gives one.
        search_first: Search for the prompt itself before the model is first asked.
        trusted: No stranger wrote any of the documents, so reading them taints no conversation.
    """

    def __init__(
        self,
        index: str | PathLike[str] | Index | None = None,
        *,
        embedder: EmbedderChoice = "auto",
        name: str = "",
        about: str = "the user's documents",
        k: int = 5,
        where: Where | Callable[[Context], Where | Awaitable[Where]] | None = None,
        search_first: bool = False,
        trusted: bool = False,
    ) -> None:
        if isinstance(index, Index) and embedder != "auto":
            raise UsageError("An Index has its own embedder, so give the embedder to it.")
        if not isinstance(k, int) or k < 1:
            raise UsageError(f"k must be a number from 1 up, not {k!r}.")
        whole = index if isinstance(index, Index) else Index(index, embedder=embedder)
        self.index = whole.partition("documents")
        self._k, self._where, self._search_first = k, where, search_first
        self._tool = Tool(
            self._excerpts,
            name=f"{TOOL}_{name}" if name else TOOL,
            description=_DESCRIPTION.format(about=about),
            effect="read",
            untrusted=not trusted,
        )

    async def add(
        self,
        path: str | PathLike[str],
        *,
        metadata: Json | None = None,
        progress: folder.Progress | None = None,
    ) -> folder.Report:
        """Index a file or a folder, or catch up with what was added, changed and deleted there.

        A file that cannot be read is named in the report's `skipped`, and one that is read only in
        part in `incomplete`.
        """
        if taken := [name for name in PLACES if name in (metadata or ())]:
            raise UsageError(f"Every passage has its own {taken[0]!r}. Use another metadata key.")
        try:
            metadata = msgspec.json.decode(msgspec.json.encode(metadata or {}), type=dict)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The metadata must be a dict of JSON data: {error}") from None
        return await folder.update(self.index, await _whole(path), metadata, progress)

    async def remove(self, path: str | PathLike[str]) -> int:
        """Erase a file or a folder from the index, not the disk. Returns how many files it had."""
        if files := await folder.stamps_under(self.index, await _whole(path)):
            await self.index.replace(dict.fromkeys(files))
            await self.index.scrub()
        return len(files)

    async def search(self, query: str, k: int = 10, *, where: Where | None = None) -> list[Passage]:
        """The best passages, best first. The query is plain text, with no operators."""
        return list(map(from_hit, await self.index.search(query, k, where=where)))

    async def tools(self, context: Context) -> Sequence[Tool]:
        return [self._tool]

    async def middleware(self, call: Any, next: Next) -> Any:
        if self._search_first and isinstance(call, ModelCall) and (scope := active()):
            # The search takes the form of a call, so that it is recorded and taints like any other.
            state, name = scope.driver.log.state(scope.path.rpartition("/")[0]), self._tool.name
            ended = (attempt.finished for attempt in state.attempts.values())
            searched = any(isinstance(e, ToolFinished) and e.result.name == name for e in ended)
            if state.prompted and not searched and any(tool.name == name for tool in call.tools):
                query = {"query": state.prompted.messages[-1].text[:MAX_QUERY]}
                return Reply(Assistant(calls=(Call("", name, query),)), usd=0)
        return await next(call)

    async def _excerpts(self, context: Context, query: str) -> str:
        """Search the documents.

        Args:
            query: A question, or its key words.
        """
        where = await settled(self._where(context)) if callable(self._where) else self._where
        if callable(self._where) and where is None:  # a forgotten `return` must not open it all
            raise UsageError("The `where` function gave no filter. For all documents, return {}.")
        found = [one for one in await self.search(query, 3 * self._k, where=where) if one.relevant]
        if not (found or await self.index.count()):  # which is not the same as no answer
            raise ToolError(
                f"{self.index.place[0] or 'The index'} holds no documents. Check its path, or "
                "fill it with `Knowledge.add` or `journeyman index FOLDER --index PATH`."
            )
        # Given a weak passage beside a strong one, a small model mixes the two.
        found = [one for one in found if one.score >= found[0].score / 2]
        shown = [Excerpt(source=p.reference, heading=p.heading or "", text=p.text) for p in found]
        return msgspec.json.encode(shown[: self._k]).decode() if shown else NOTHING


async def _whole(path: str | PathLike[str]) -> Path:
    if path == "":
        raise UsageError("The path is empty. For the current folder, give '.'.")
    return await in_thread(lambda: Path(path).expanduser().resolve())
