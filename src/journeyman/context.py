"""What the user's functions know about the run that calls them."""

import hashlib
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

Deps_co = TypeVar("Deps_co", covariant=True, default=Any)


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

    @property
    def key(self) -> str:
        """An idempotency key: the same whenever this call is repeated, and no other call's."""
        return hashlib.sha256(f"{self.run_id}\n{self.scope}".encode()).hexdigest()[:32]


def is_context(hint: object) -> bool:
    """Whether a type hint is `Context`, `Context[...]`, or an optional or annotated one."""
    if typing.get_origin(hint) in (typing.Annotated, typing.Union, type(int | str)):
        return any(map(is_context, typing.get_args(hint)))
    return (typing.get_origin(hint) or hint) is Context


def with_context(function: Callable[..., Any], values: int) -> Callable[..., Any]:
    """Let a callback on `values` arguments be called with the context first, wanted or not."""
    needed = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
    ]
    return function if len(needed) > values else lambda _, *rest: function(*rest)


async def settled(value: Any) -> Any:
    """What a callback returned, awaited if the callback was async."""
    return await value if inspect.isawaitable(value) else value
