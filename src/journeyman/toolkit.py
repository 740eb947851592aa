"""Tools: functions that a model may call, and the facts that decide when they may run."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Protocol, TypedDict, Unpack, overload, runtime_checkable

import pydantic_core
from typing_extensions import ParamSpec, TypeVar

from journeyman.context import Context, refuse_if_replayed, settled
from journeyman.errors import UsageError
from journeyman.events import Effect
from journeyman.messages import Data, Json, Media
from journeyman.schema import Parameters, Signature, checker, first_line
from journeyman.threads import in_thread

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolSpec(Data, frozen=True):
    """What the model is told about a tool."""

    name: str
    description: str
    schema: Json
    reads: bool = False  # it changes nothing, so a wrong call does no harm


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    schema: Json
    effect: Effect
    untrusted: bool
    links: bool
    sends: bool | str
    allowed_hosts: Collection[str]
    harmless: bool
    internal: bool
    approval: bool | Callable[..., bool | Awaitable[bool]]
    timeout: float | None


@dataclass(eq=False, repr=False)
class Tool(Generic[P, R]):
    """A function with the facts about it. `tool` makes one, and it stays callable.

    Args:
        name: By default the function's.
        description: By default the docstring.
        schema: A JSON schema for the keyword arguments, in place of type hints.
        effect: A "read" changes nothing, an "idempotent" call may be repeated with the same
            `ctx.key`, and a "write" never runs twice.
        untrusted: The result may hold a stranger's words.
        links: The result is found, not computed from the arguments, so its URLs may be fetched
            even after untrusted content. That goes without saying for a tool that `sends`.
        sends: The arguments reach a place that the model chooses. Give a parameter's name if
            only that one does.
        allowed_hosts: Hosts that a read may send to even after untrusted content.
        harmless: It needs no approval even after untrusted content.
        internal: It touches nothing but its own run, so replays and evaluations let it run.
        approval: Whether a person must agree first, or a function that decides. The function
            takes any of the tool's parameters, by name.
        timeout: Seconds, or `None` for no limit.
    """

    function: Callable[P, R]
    _: KW_ONLY
    name: str = ""
    description: str = ""
    schema: Json | None = None
    effect: Effect = "write"
    untrusted: bool = False
    links: bool = False
    sends: bool | str = False
    allowed_hosts: Collection[str] = ()
    harmless: bool = False
    internal: bool = False
    approval: bool | Callable[..., bool | Awaitable[bool]] = False
    timeout: float | None = 120
    _is_async: bool = field(init=False)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"A tool must be a function, not {type(self.function).__name__}.")
        named = getattr(self.function, "func", self.function)
        self.name = self.name or getattr(named, "__name__", type(named).__name__)
        self.__doc__, self.signature = named.__doc__, Signature(self.function, self.name)
        self._is_async = any(map(inspect.iscoroutinefunction, (named, type(named).__call__)))
        if not _PORTABLE_NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name!r} cannot be a tool's name. Give one of up to 64 letters, digits, "
                "_ and -, as in tool(function, name='look_up')."
            )
        if self.effect not in typing.get_args(Effect):
            raise UsageError(
                f"The effect of {self.name} must be 'read', 'idempotent' or 'write', "
                f"not {self.effect!r}."
            )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        refuse_if_replayed(self.name, f"step({self.name})")
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        if instance is None or not inspect.isfunction(self.function):
            return self
        return replace(self, function=self.function.__get__(instance, owner))

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @cached_property
    def spec(self) -> ToolSpec:
        """Built at first use, so that hints may name types that are defined after the tool."""
        try:
            if self.schema is None:
                found = Parameters(self.signature)
                self.parse: Callable[[Json], Json] = found.parse
                description, schema = self.description or found.description, found.schema
            else:
                self.parse = checker(self.schema)
                description = self.description or inspect.getdoc(self.function) or ""
                schema = {"type": "object", **self.schema}
        except Exception as error:
            cause = first_line(error)
            raise UsageError(f"Cannot build a schema for the tool {self.name}: {cause}") from None
        self.check_names(schema.get("properties", ()))
        return ToolSpec(self.name, description, schema, self.effect == "read" and not self.sends)

    def check_names(self, parameters: Collection[str]) -> None:
        known = [*parameters, *self.signature.injected]
        for name in [*self._approval_parameters(known), self.sends]:
            if isinstance(name, str) and name not in (*known, "ctx"):
                raise UsageError(
                    f"`approval` or `sends` names {name!r}, but the tool {self.name} has only "
                    f"these parameters: {', '.join(known)}."
                )

    def _approval_parameters(self, known: Collection[str]) -> list[str]:
        if not callable(self.approval):
            return []
        parameters = inspect.signature(self.approval).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return list(known)
        return [name for name, p in parameters.items() if name in known or p.default is p.empty]

    async def wants_approval(self, values: Json, context: Context) -> bool:
        if not callable(self.approval):
            return bool(self.approval)
        given = {**values, **dict.fromkeys(self.signature.injected, context)}
        wanted = self._approval_parameters(given)
        chosen = {name: given.get(name, context if name == "ctx" else None) for name in wanted}
        return bool(await settled(self.approval(**chosen)))

    async def invoke(self, values: Json, context: Context) -> Any:
        """Call the function with parsed arguments, in a thread if it blocks."""
        signature, first = self.signature, []
        if signature.injected or signature.positional:
            values = {**values, **dict.fromkeys(signature.injected, context)}
            first = [values.pop(name) for name in signature.positional]
        function: Callable[..., Any] = self.function
        if self._is_async:
            return await function(*first, **values)
        result = await settled(await in_thread(function, *first, **values))
        if inspect.isgenerator(result):  # its body has not run yet
            return await in_thread(list, result)
        return [item async for item in result] if inspect.isasyncgen(result) else result


@runtime_checkable
class ToolSet(Protocol):
    """Several tools in one object. It is asked for them whenever a run starts or resumes.

    It may also have a `middleware` method, which runs inside the agent's own, and an async
    `reminder(context, messages)`, which is asked before each model call. Its text, if that is
    new, is added to the last message. If `tools` asks a server, set `remote = True`, and a replay
    will take the list from its recording.
    """

    async def tools(self, context: Context) -> Sequence[Tool]: ...


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call as middleware sees it. Pass on `dataclasses.replace(call, arguments=...)`."""

    tool: Tool
    arguments: Json
    id: str
    context: Context


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a function or method, or a changed copy of a tool. See `Tool` for options.

    @tool(approval=lambda amount: amount > 100)
    def refund(order_id: str, amount: int) -> str: ...
    """
    if function is None:
        return lambda later: tool(later, **options)
    return replace(function, **options) if isinstance(function, Tool) else Tool(function, **options)


def render(value: object) -> tuple[str, tuple[Media, ...]]:
    """A tool's result as the text and the files that the model gets."""
    if isinstance(value, str):
        return value, ()
    items = value if isinstance(value, list | tuple) else [value]
    if media := tuple(item for item in items if isinstance(item, Media)):
        return "\n".join(render(item)[0] for item in items if not isinstance(item, Media)), media
    try:
        return pydantic_core.to_json(value, inf_nan_mode="strings", fallback=str).decode(), ()
    except ValueError:  # cycles, raw bytes and broken Unicode have no JSON form
        return repr(value), ()
