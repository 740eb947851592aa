"""What the loop asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

import msgspec

from journeyman.context import Context
from journeyman.errors import UsageError
from journeyman.messages import Assistant, Call, Data, Json, Message, Stop, Usage
from journeyman.toolkit import ToolSpec

T = TypeVar("T")
Item = TypeVar("Item")

Next: TypeAlias = Callable[[Any], Awaitable[Any]]
Middleware: TypeAlias = Callable[[Any, Next], Awaitable[Any]]
"""`async def middleware(call, next)`, where `call` is a `ModelCall` or a `ToolCall`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """How the model should answer. What is left at `None` is not sent.

    Args:
        max_tokens: The cap on one reply, reasoning included.
        tool_choice: "auto", "none", "required" or a tool's name. The last two bind only
            until a run's first call, since it could otherwise never end.
        reasoning: The effort, in the provider's words, such as "low" or "high".
        extra_body: More fields for the request, passed on as they are.
    """

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    tool_choice: str | None = None
    reasoning: str | None = None
    extra_body: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.stop, str):
            object.__setattr__(self, "stop", [self.stop])


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens. The cache prices default to the input price."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None


class Listener(Protocol):
    """Hears a reply while it is being written."""

    def text(self, delta: str) -> None: ...

    def reasoning(self, delta: str) -> None: ...

    def call(self, call: Call) -> None:
        """The next call, in the reply's order, has all its arguments. Telling is optional."""

    def discard(self, reason: str) -> None:
        """Everything so far is void, and the reply starts again."""


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One request. Middleware passes on `dataclasses.replace(call, ...)` to change it.

    `output` is the JSON schema of an object that the final answer's text must fit. There is a
    `listener` exactly when the reply should stream.
    """

    model: "Model"
    messages: Sequence[Message]
    instructions: str = ""
    tools: Sequence[ToolSpec] = ()
    output: Json | None = None
    settings: Settings = Settings()
    listener: Listener | None = None
    context: Context = field(default_factory=lambda: Context(None))
    memo: dict[Hashable, Any] = field(default_factory=dict, repr=False)  # lasts for the run

    def about(self, messages: Sequence[Message]) -> "ModelCall":
        """As `dataclasses.replace(call, messages=...)`, which is slow for every step."""
        asked = self.instructions, self.tools, self.output, self.settings
        return ModelCall(self.model, messages, *asked, self.listener, self.context, self.memo)

    def fixed_size(self) -> int:
        """Roughly the bytes of all but the messages."""
        return len(msgspec.json.encode([self.instructions, self.tools, self.output]))

    def each_once(self, encode: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """`encode` applied to each item, reusing the results of this run's last request.

        This is what keeps the cost of a step flat as the history grows. Do not change the list.
        """
        before, results = self.memo.get(encode) or ([], [])
        now = list(items)
        if now[: len(before)] != before:  # quick, since the objects are the same ones
            results = []
        results = [*results, *map(encode, now[len(results) :])]
        self.memo[encode] = now, results
        return results


class Reply(Data, frozen=True):
    """A whole reply. `stop` is "length" if it was cut short, and "refusal" if it was filtered."""

    message: Assistant
    usage: Usage = Usage()
    stop: Stop = "end"
    model: str = ""  # filled in by the loop, as is the price
    usd: float | None = None


class Model(ABC):
    """Subclass this to bring your own model.

    `price` overrides the public price list, `window` is the context size in tokens if known,
    and `retries` says how often a retryable `ModelError` is retried.
    """

    provider: str = "custom"
    name: str = "model"
    price: Price | None = None
    window: int | None = None
    retries: int = 0
    most_requests: int = 1  # that one `complete` may make, so that enough money is reserved

    @abstractmethod
    async def complete(self, call: ModelCall) -> Reply:
        """Make one attempt, and raise a `ModelError` if it fails."""

    @property
    def id(self) -> str:
        return f"{self.provider}:{self.name}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


def parse_call(id: str, name: str, arguments: object) -> Call:
    """A call from what a model wrote. Broken JSON is never repaired: a cut 1250 would be 12."""
    value = arguments
    try:
        for _ in range(2):  # some servers encode the arguments twice
            if isinstance(value, str):
                value = msgspec.json.decode(value) if value.strip() else None
    except (ValueError, RecursionError):
        value = ...
    is_flat = isinstance(arguments, str) and len(arguments) < 2 * MAX_DEPTH
    if value is None or (isinstance(value, dict) and (is_flat or not _too_deep(value, MAX_DEPTH))):
        return Call(id, name, value or {})
    return Call(id, name, malformed=str(arguments)[:500])


MAX_DEPTH = 64


def _too_deep(value: object, room: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not room or any(_too_deep(item, room - 1) for item in items)


def output_instructions(schema: Json) -> str:
    """Words that ask for typed output, for endpoints that cannot be given the schema."""
    return (
        "Give your final answer as one JSON object, with no other text, that fits this JSON "
        f"schema:\n{msgspec.json.encode(schema).decode()}"
    )


def chain(middleware: Sequence[Middleware], innermost: Next) -> Next:
    """One function that runs the middleware, first to last, around `innermost`."""
    if not middleware:
        return innermost
    first, rest = middleware[0], chain(middleware[1:], innermost)
    return lambda call: first(call, rest)


class RealRequests:
    """The switch behind `testing.forbid_real_requests`. Every real model calls `check`."""

    allowed = True

    @classmethod
    def check(cls, model: Model) -> None:
        if not cls.allowed:
            raise UsageError(
                f"Real model requests are forbidden here, and {model.id} was asked. "
                "Give the agent a journeyman.testing.ScriptedModel."
            )
