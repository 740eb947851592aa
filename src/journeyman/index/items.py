"""What goes into an index, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from journeyman.errors import UsageError
from journeyman.messages import Json

Where: TypeAlias = Mapping[str, Any]
"""Conditions on metadata, all of which must hold.

{"team": "sales", "year": {">=": 2024}, "kind": ["faq", "policy"], "source": {"prefix": "hr/"}}
"""
Condition: TypeAlias = tuple[str, str, str, list[tuple[Any, Any]]]  # see `_condition`
_OPERATORS = ("<", "<=", ">", ">=", "prefix")


@dataclass(frozen=True, slots=True)
class Item:
    """`title` and `text` are searched. `metadata` is JSON data, for filters."""

    id: str
    text: str
    metadata: Json = field(default_factory=dict)
    title: str = ""


@dataclass(frozen=True, slots=True)
class Source:
    """The items that came from one thing, such as a file, with a `stamp` of its version."""

    stamp: str
    items: Sequence[Item] | None  # None: they are as they were


@dataclass(frozen=True, slots=True)
class Hit:
    """An item that a search found.

    Attributes:
        score: Orders the hits of one search, and means nothing beyond it.
        coverage: The share of the query's words that it has, 0 to 1. Rare words count more.
        similarity: The cosine of its embedding and the query's, if there is an embedder.
        relevant: Whether either is high enough for it to be about the query at all.
    """

    item: Item
    score: float
    coverage: float
    similarity: float | None
    relevant: bool


def conditions(where: Where | None) -> list[Condition]:
    if not isinstance(where, Mapping | None):
        raise UsageError("A filter is a dict, such as {'team': 'sales'}.")
    found = []
    for key, wanted in (where or {}).items():
        if not isinstance(wanted, Mapping):
            is_many = isinstance(wanted, list | tuple | set | frozenset)
            found.append(_condition(key, "=", list(wanted) if is_many else [wanted]))
        elif wanted and all(operator in _OPERATORS for operator in wanted):
            found += [_condition(key, operator, [value]) for operator, value in wanted.items()]
        else:
            raise UsageError(f"The filter on {key!r} may use only {', '.join(_OPERATORS)}.")
    return found


def _condition(key: str, operator: str, values: list[Any]) -> Condition:
    """The key, two comparisons, and the pairs of values for which both may hold."""
    kinds = str if operator == "prefix" else str | int | float
    if wrong := [value for value in values if not isinstance(value, kinds)]:
        raise UsageError(f"The filter on {key!r} cannot compare with {wrong[0]!r}.")
    if operator == "=":
        return key, "=", "=", [(value, value) for value in values]
    if operator == "prefix":
        return key, ">=", "<", [(values[0], f"{values[0]}\U0010ffff")]
    # Numbers sort before all text, and a comparison keeps to its own kind.
    return key, operator, ">=" if isinstance(values[0], str) else "<", [(values[0], "")]
