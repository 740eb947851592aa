"""JSON schemas in the dialects that providers enforce.

A keyword that a dialect lacks moves into the description. Nothing is lost by that, since
arguments and answers are checked against their own types afterwards.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Raw
from msgspec.json import decode, encode

from journeyman.errors import UsageError
from journeyman.messages import Json
from journeyman.toolkit import ToolSpec

Dialect: TypeAlias = Literal["openai", "anthropic", "gemini"]

_MAPS = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_COMMON = {"type", "title", "description", "enum", "required", "format", "$ref", *_MAPS, *_NESTED}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems"}
_KEYWORDS: dict[Dialect, set[str]] = {
    "openai": _COMMON | _BOUNDS | {"exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"},
    "anthropic": _COMMON,
    "gemini": _COMMON | _BOUNDS | {"$id", "$anchor"},
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_UNSAID = {"$schema", "$comment", "discriminator"}
_NEVER_STRICT = {"allOf", "prefixItems", "patternProperties", "not", "if", "dependentSchemas"}
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


class Explained(dict[str, Any]):
    """An output schema that the instructions explain already, so that no codec spells it out."""


class Fitted(NamedTuple):
    schema: Raw
    optional: int  # properties, of which Anthropic allows a request only so many
    unions: int


class _Unfit(Exception):
    pass


def fitted(schema: Json, dialect: Dialect) -> Fitted | None:
    """The schema as the dialect can enforce it, or `None` if that would rule out valid values."""
    return _fitted(encode(schema), dialect)


@lru_cache(maxsize=1024)
def _fitted(source: bytes, dialect: Dialect) -> Fitted | None:
    root, counts = decode(source), Counter[str]()

    def fit(node: Json, depth: int) -> Json:
        node = dict(node)
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if dialect != "gemini":
            _close(node, dialect, depth, counts)
        if counts["properties"] > 5000:
            raise _Unfit
        rest = {key: node.pop(key) for key in list(node) if not _keeps(dialect, key, node)}
        if said := {key: value for key, value in rest.items() if key not in _UNSAID}:
            node["description"] = f"{node.get('description', '')} {encode(said).decode()}".strip()
        if "$ref" in node and len(node) > 1:
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        return _mapped(node, lambda inner: fit(inner, depth + ("type" in node)))

    try:
        if dialect != "openai" and _is_recursive(root, only_required=dialect == "gemini"):
            raise _Unfit
        if dialect != "gemini" and is_union(root):
            raise _Unfit
        return Fitted(Raw(encode(fit(root, 0))), counts["optional"], counts["unions"])
    except _Unfit:
        return None


def _keeps(dialect: Dialect, key: str, node: Json) -> bool:
    if key == "format" and dialect != "gemini":
        return node[key] in _FORMATS or (dialect, node[key]) == ("anthropic", "uri")
    return key in _KEYWORDS[dialect] and not (key == "pattern" and _LOOKAROUND.search(node[key]))


def _close(node: Json, dialect: Dialect, depth: int, counts: Counter[str]) -> None:
    """Make one level strict: typed, and with no property that is not listed."""
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    inner = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    if (
        node.keys() & {*_NEVER_STRICT, "oneOf"}
        or not node.keys() & {"type", "anyOf", "$ref", "enum"}
        or not all(isinstance(one, dict) for one in inner)
        or any(isinstance(value, dict | list) for value in node.get("enum", ()))
        or ("array" in kinds and not isinstance(node.get("items"), dict))
        or (dialect == "openai" and depth >= 10)
    ):
        raise _Unfit
    counts["unions"] += "anyOf" in node or len(kinds) > 1
    if "object" not in kinds:
        return
    properties, required = node.setdefault("properties", {}), set(node.get("required", ()))
    if node.get("additionalProperties", not properties) is not False or required - set(properties):
        raise _Unfit
    node["additionalProperties"] = False
    optional = [one for name, one in properties.items() if name not in required]
    counts.update(optional=len(optional), properties=len(properties))
    if dialect == "openai":  # where nothing may be left out, so null has to mean the same
        if not all(one.get("default", ...) is None and _is_nullable(one) for one in optional):
            raise _Unfit
        node["required"] = list(properties)


def _is_nullable(node: Json) -> bool:
    return "null" in node.get("type", ()) or {"type": "null"} in node.get("anyOf", ())


def _mapped(node: Json, change: Callable[[Json], Json]) -> Json:
    """A copy in which each schema directly inside has been changed."""

    def one(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(one, value))
        return change(value) if isinstance(value, dict) else value

    maps = {k: {name: one(v) for name, v in node[k].items()} for k in _MAPS if k in node}
    return node | maps | {key: one(node[key]) for key in _NESTED if key in node}


def _target(root: Json, ref: str) -> Json:
    node: Any = root
    for step in ref.split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        node = node.get(step) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _is_recursive(root: Json, only_required: bool) -> bool:
    def refs(node: Any) -> Iterator[str]:
        if isinstance(node, list):
            for item in node:
                yield from refs(item)
        elif isinstance(node, dict):
            yield from [node["$ref"]] if "$ref" in node else ()
            for name, inner in node.get("properties", {}).items():
                if not only_required or name in node.get("required", ()):
                    yield from refs(inner)
            yield from refs([node.get(key) for key in _NESTED])

    every = {ref.decode() for ref in re.findall(rb'"\$ref":"([^"]*)"', encode(root))}
    try:
        TopologicalSorter({ref: set(refs(_target(root, ref))) for ref in every}).prepare()
    except CycleError:
        return True
    return False


def inlined(root: Json) -> Json:
    """The schema without references. Where it recurs, or past 1,000 of them, anything goes."""
    if b'"$ref"' not in encode(root):
        return root
    room = iter(range(1000))

    def inline(node: Json, within: tuple[str, ...]) -> Json:
        node = {key: value for key, value in node.items() if key not in ("$defs", "definitions")}
        if (ref := node.pop("$ref", None)) is None:
            return _mapped(node, lambda inner: inline(inner, within))
        if ref in within or next(room, None) is None:
            return node
        return inline(_target(root, ref) | node, (*within, ref))

    return inline(root, ())


def is_union(schema: Json) -> bool:
    return bool(schema.keys() & {"anyOf", "oneOf", "allOf"})


def parameters(tool: ToolSpec, provider: str) -> Json:
    """The tool's schema, for a provider that insists on a plain object at the top."""
    if is_union(tool.schema) or tool.schema.get("type", "object") != "object":
        raise UsageError(
            f"{provider} cannot take the tool {tool.name}: the top of its schema must be an "
            "object, with no anyOf, oneOf or allOf. Move the alternatives into a property."
        )
    return {"type": "object", "properties": {}, **tool.schema}
