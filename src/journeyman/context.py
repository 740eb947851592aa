"""What the user's functions know about the run that calls them."""

import hashlib
import inspect
import typing
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from journeyman.errors import UsageError
from journeyman.threads import in_thread

if TYPE_CHECKING:
    from pydantic import BaseModel

    from journeyman.scope import Scope

Deps_co = TypeVar("Deps_co", covariant=True, default=Any)
Pad = TypeVar("Pad", bound="BaseModel")
current: ContextVar["Scope | None"] = ContextVar("journeyman_scope", default=None)


def active() -> "Scope | None":
    """The scope of the running code, unless that is a task which has outlived its run."""
    scope = current.get()
    return scope if scope and not scope.driver.is_over else None


def refuse_if_replayed(name: str, instead: str) -> None:
    if (scope := active()) and scope.replayed:
        raise UsageError(
            f"This call of {name} would not be recorded in the workflow, and would happen again "
            f"on every resume. Use `await {instead}(...)`."
        )


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps_co]):
    """Given to a tool that has a parameter of this type. The model never sees it.

    async def refund(ctx: Context[Shop], order_id: str) -> str:
        return await ctx.deps.refund(order_id, idempotency_key=ctx.key)
    """

    deps: Deps_co = field(repr=False)
    run_id: str = ""
    conversation: str | None = None
    user: str | None = None
    scope: str = ""
    _pads: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)

    @property
    def key(self) -> str:
        """An idempotency key: the same whenever this call is repeated, and no other call's."""
        return hashlib.sha256(f"{self.run_id}\n{self.scope}".encode()).hexdigest()[:32]

    def scratchpad(self, kind: type[Pad]) -> Pad:
        """The conversation's one instance of a pydantic model whose fields all have defaults.

        Change it in place. It is saved with the result of the tool or step.
        """
        return self._pads(kind) if self._pads else kind()


def is_context(hint: object) -> bool:
    """Whether a type hint is `Context`, `Context[...]`, or an optional or annotated one."""
    if typing.get_origin(hint) in (typing.Annotated, typing.Union, type(int | str)):
        return any(map(is_context, typing.get_args(hint)))
    return (typing.get_origin(hint) or hint) is Context


class Callback:
    """A user's function of some values, sync or async, which may take the context first."""

    def __init__(self, function: Callable[..., Any], values: int, blocks: bool = False) -> None:
        needed = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
        ]
        self._function, self._skip = function, int(len(needed) <= values)
        self._threaded = blocks and not inspect.iscoroutinefunction(function)

    async def __call__(self, context: Context, *values: Any) -> Any:
        given = (context, *values)[self._skip :]
        if self._threaded:
            return await settled(await in_thread(self._function, *given))
        return await settled(self._function(*given))


async def settled(value: Any) -> Any:
    """What a callback returned, awaited if the callback was async."""
    return await value if inspect.isawaitable(value) else value
