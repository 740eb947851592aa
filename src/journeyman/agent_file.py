"""An agent that a YAML or JSON file describes."""

import asyncio
import copy
import functools
import inspect
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError, WithJsonSchema

from journeyman import guards, secrets, tools
from journeyman.agent import Agent
from journeyman.agent_schema import AgentFile, GuardEntry, ModelEntry, ToolEntry, ToolFacts
from journeyman.brief import Guard
from journeyman.context import Context
from journeyman.errors import UsageError
from journeyman.home import home
from journeyman.messages import Json
from journeyman.model import Model
from journeyman.models import resolve
from journeyman.schema import checker, first_line, type_hints
from journeyman.scope import active
from journeyman.toolkit import Tool, tool
from journeyman.usercode import digest, imported
from journeyman.userfiles import Document, Place, read_text, suggest

MAX_AGENTS = 100
logger = logging.getLogger("journeyman")
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
_IS_SECRET = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL", re.IGNORECASE)
_LENIENT = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
_mask = functools.cache(secrets.api_key)  # a secret is masked only while something holds it


def load_agent_file(
    path: str | PathLike[str], *, model: str | Model | None = None
) -> Agent[Any, Any]:
    """The file's agent, on `model` if that is given. The Python files that it names run now."""
    chosen = resolve(model) if model else None
    return _File(Path(path).expanduser(), {}).agent(chosen, replace_model=bool(chosen))


def index_of(documents: str | Path) -> Path:
    """Where the command, and agent files, keep the index of a folder."""
    return home().resolve() / "indexes" / f"{digest(Path(documents).expanduser().resolve())}.db"


class _File:
    """`team` has the agent of each file that is loaded, and `None` while it still lacks tools."""

    def __init__(self, path: Path, team: dict[Path, Agent[Any, Any] | None]) -> None:
        self.path, self.folder, self.team = path.resolve(), path.resolve().parent, team
        self.document = Document(str(path), read_text(path), path.suffix.lower() == ".json")
        if not isinstance(self.document.data, dict):
            raise self.document.error((), "this is no agent. Begin with `instructions: ...`.")

    def agent(self, model: Model | None, replace_model: bool = False) -> Agent[Any, Any]:
        skipped = ("$schema", "model") if replace_model else ("$schema",)
        given = {k: v for k, v in self.document.data.items() if v is not None and k not in skipped}
        self.document.data = self._expanded(given, ())
        spec = self.document.validate(AgentFile)
        self.team[self.path], is_unnamed = None, self.path.stem == "agent"
        with self._at("model"):
            model = self._model(spec.model) if spec.model or not model else model
        with self._at("output"):
            agent: Agent[Any, Any] = Agent(
                model,
                name=spec.name or (self.folder.name if is_unnamed else self.path.stem),
                instructions=spec.instructions,
                output=self._output(spec.output),
                settings=spec.settings,
                limits=spec.limits,
                memory=spec.memory,
                journal=self._located(spec.journal) if spec.journal else None,
            )
        adders: dict[str, Callable[..., object]] = {
            "guards": self._add_guard,
            "tools": lambda parent, entry: parent.tool(self._tool(entry)),
            "mcp": self._add_server,
            "documents": self._add_documents,
            "agents": lambda parent, path: parent.tool(self._member(path, parent)),
            "handoffs": self._add_handoff,
        }
        for key, add in adders.items():
            if key == "handoffs":  # these may lead back here
                self.team[self.path] = agent
            for number, entry in enumerate(getattr(spec, key)):
                with self._at(key, number):
                    add(agent, entry)
        return agent

    @contextmanager
    def _at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self.document.error(place, secrets.scrub(str(error))) from error.__cause__

    def _expanded(self, value: Any, place: Place) -> Any:
        def fill(match: re.Match[str]) -> str:
            escaped, name, default = match.groups()
            if escaped:
                return match[0][1:]
            if (text := os.environ.get(name) or default) is None:
                problem = f"{name} is not set. Set it, or give a default: ${{{name}:-text}}."
                raise self.document.error(place, problem)
            if text != default and _IS_SECRET.search(f"{name} {place[-1]}"):
                _mask(text)
            return text

        if isinstance(value, dict):
            return {key: self._expanded(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expanded(item, (*place, n)) for n, item in enumerate(value)]
        return _VARIABLE.sub(fill, value) if isinstance(value, str) else value

    def _located(self, path: str) -> str:
        return path if "://" in path else str(self.folder / os.path.expanduser(path))

    def _model(self, entry: str | ModelEntry | None) -> Model:
        options = dict(entry) if isinstance(entry, ModelEntry) else {"name": entry}
        name = options.pop("name")
        if name and name.startswith("local:") and os.path.exists(self._located(name[6:])):
            name = f"local:{self._located(name[6:])}"
        return resolve(name, **{key: x for key, x in options.items() if x is not None})

    def _output(self, output: str | Json | None) -> Any:
        if not isinstance(output, dict):
            return imported(output, self.folder) if output else str
        if not output.keys() & {"type", "enum", "anyOf", "oneOf", "allOf"}:
            raise UsageError("this should be a JSON schema. Begin it with `type: object`.")
        if '"$ref"' in json.dumps(output):
            raise UsageError("$ref is not read here. Use a YAML anchor, or FILE.py:CLASS.")
        try:
            return Annotated[Any, AfterValidator(checker(output)), WithJsonSchema(output)]
        except ValueError as error:
            raise UsageError(first_line(error)) from None

    def _made(self, maker: Callable[..., Any], options: Json) -> Any:
        """Call a class with the file's options, each as the type that its parameter declares."""
        parameters, values = inspect.signature(maker).parameters, {}
        try:
            hints = type_hints(maker)
        except NameError:  # a type that is imported only for checkers
            given = {name: one.annotation for name, one in parameters.items()}
            hints = {name: hint for name, hint in given.items() if hint in (bool, int, float, str)}
        for name, value in options.items():
            if name not in parameters:
                raise UsageError(f"there is no option {name}. {suggest(name, parameters)}")
            hint = hints.get(name, Any)
            if "ToolOptions" in str(hint):
                hint = dict[str, Annotated[ToolFacts, AfterValidator(ToolFacts.given)]]
            elif isinstance(value, str) and re.search(r"(Collection|Iterable)\[", str(hint)):
                value = [value]
            elif isinstance(value, str) and "PathLike" in str(hint) and name != "server":
                value = self._located(value)
            try:
                adapter = TypeAdapter(tuple[hint], config=_LENIENT)  # type: ignore[valid-type]
                values[name] = adapter.validate_python([value])[0]
            except ValidationError as error:
                first = error.errors()[0]
                where = ".".join(map(str, (name, *first["loc"][1:])))
                raise UsageError(f"{where}: {first['msg']}.") from None
        for name, parameter in parameters.items():
            if parameter.default is parameter.empty and name not in values:
                raise UsageError(f"{maker.__name__} needs the option {name}.")
        return maker(**values)

    def _tool(self, given: str | Json | ToolEntry) -> Any:
        entry = ToolEntry.model_validate({"use": given} if isinstance(given, str) else given)
        if ":" in entry.use:
            found = imported(entry.use, self.folder)
        elif entry.use in dir(tools):
            found = getattr(tools, entry.use)
        else:
            hint = suggest(entry.use, dir(tools))
            raise UsageError(f"{entry.use} is not built in. {hint} For yours: FILE.py:NAME.")
        if entry.use == "CodeMode" and isinstance(inner := entry.options.get("tools"), list):
            found = self._made(found, entry.options | {"tools": list(map(self._tool, inner))})
        elif inspect.isclass(found):
            found = self._made(found, entry.options)
        elif entry.options:
            raise UsageError(f"`with` is for a class, such as Calendar, which {entry.use} is not.")
        if facts := entry.given():
            if hasattr(found, "tools") or isinstance(found, Agent):
                raise UsageError(f"{min(facts)} is for a single tool. Try it under `with`.")
            found = tool(found, **facts)
        return found

    def _add_server(self, agent: Agent[Any, Any], given: str | Json) -> None:
        options = {"server": given} if isinstance(given, str) else given
        is_url = str(options.get("server")).lower().startswith(("http://", "https://"))
        agent.tool(self._made(tools.MCP, options if is_url else {"cwd": ".", **options}))

    def _add_documents(self, agent: Agent[Any, Any], given: str | Json) -> None:
        from journeyman.knowledge import Knowledge

        options = {"path": given} if isinstance(given, str) else dict(given)
        if "path" not in options:
            raise UsageError("path is missing. Add it.")
        if not (path := Path(self._located(str(options.pop("path")))).resolve()).exists():
            raise UsageError(f"there is no {path}.")
        knowledge = self._made(Knowledge, {"index": str(index_of(path)), **options})
        agent.tool(_Documents(knowledge, path))

    def _add_guard(self, agent: Agent[Any, Any], given: str | GuardEntry) -> None:
        entry = GuardEntry.model_validate({"use": given}) if isinstance(given, str) else given
        built_in = ("off_topic", "prompt_injection", "verdict")
        if entry.use in built_in:
            found = self._made(getattr(guards, entry.use), entry.options)
        elif ":" not in entry.use:
            raise UsageError(f"{entry.use} is not built in. {suggest(entry.use, built_in)}")
        elif entry.options or not callable(found := imported(entry.use, self.folder)):
            raise UsageError(f"{entry.use} must be a function of the text, and takes no `with`.")
        guard = copy.copy(found) if isinstance(found, Guard) else Guard(found)
        guard.on = entry.on or guard.on
        side = f"{guard.on}_guards"
        setattr(agent.brief, side, [*getattr(agent.brief, side), guard])

    def _add_handoff(self, agent: Agent[Any, Any], path: str) -> None:
        from journeyman.patterns import handoff

        agent.tool(handoff(self._member(path, agent)))

    def _member(self, name: str, parent: Agent[Any, Any]) -> Agent[Any, Any]:
        path = Path(self._located(name)).resolve()
        if path not in self.team:
            if len(self.team) >= MAX_AGENTS:
                raise UsageError(f"a team may have {MAX_AGENTS} files.")
            return _File(path, self.team).agent(parent.model)
        if not (member := self.team[path]):
            raise UsageError(f"{name} would contain itself. Only handoffs may go in a circle.")
        return member


class _Documents:
    """A `Knowledge` that catches up with its folder when the agent first runs."""

    def __init__(self, knowledge: Any, path: Path) -> None:
        self._knowledge, self._path, self.middleware = knowledge, path, knowledge.middleware
        self._indexing, self._is_indexed = asyncio.Lock(), False

    async def tools(self, context: Context) -> Sequence[Tool]:
        if not self._is_indexed:
            scope = active()  # a replay passes over it, and so needs no embedder
            await (scope.look_up("tools", "documents", self._index) if scope else self._index())
        return await self._knowledge.tools(context)  # type: ignore[no-any-return]

    async def _index(self) -> None:
        async with self._indexing:
            if not self._is_indexed:
                report = await self._knowledge.add(self._path)
                for name, reason in report.skipped.items():
                    logger.warning("Skipped the document %r: %r", name, reason)
                if not (report.added or report.changed or report.unchanged):
                    raise UsageError(f"{self._path} has no document that can be read.")
                self._is_indexed = True
