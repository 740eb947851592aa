"""Tools as the Python functions that a program sees."""

import builtins
import keyword
import textwrap
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, WithJsonSchema

from journeyman.messages import Json
from journeyman.schema import Untitled, type_hints
from journeyman.toolkit import Tool

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_RULES = ("format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def python_name(name: str) -> str:
    """A built-in would win over a tool of its name."""
    name = name.replace("-", "_")
    return f"{name}_" if keyword.iskeyword(name) or name in vars(builtins) else name


def result_schema(tool: Tool) -> Json:
    """The JSON that a tool's return type stands for, or `{}` if that is not known."""
    try:
        hint = type_hints(tool.function).get("return", Any)
        for note in getattr(hint, "__metadata__", ()):
            if isinstance(note, WithJsonSchema):  # pydantic cannot follow its references
                return note.json_schema or {}
        return TypeAdapter(hint).json_schema(mode="serialization", schema_generator=Untitled)
    except Exception:  # any object may be a result, though only some have a schema
        return {}


def stubs(functions: Mapping[str, tuple[Tool, Json]]) -> str:
    """Each function's signature and description, after the named types that it uses."""
    lines, known = [], dict[str, str]()
    for name, (tool, result) in functions.items():
        schema = tool.spec.schema
        for source in (schema, result):
            for title, part in (source.get("$defs") or source.get("definitions") or {}).items():
                if known.get(title) != (shape := _type(part)):
                    known[title] = shape
                    lines.append(f"{title} = {shape}")
        parameters, about = [], [tool.spec.description]
        for key, part in schema.get("properties", {}).items():
            part = part if isinstance(part, dict) else {}
            default = f" = {part['default']!r}" if "default" in part else " = ..."
            parameters.append(
                f"{key}: {_type(part)}{'' if key in schema.get('required', ()) else default}"
            )
            if not key.isidentifier() or keyword.iskeyword(key):
                about.append(f"Pass {key} as **{{{key!r}: ...}}.")
            if part.get("description"):
                about.append(f"{key}: {part['description']}")
        lines.append(f"async def {name}({', '.join(parameters)}) -> {_type(result)}")
        lines.append(textwrap.indent("\n".join(filter(None, about)), "    "))
    return "\n".join(filter(None, lines))


def _type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if "enum" in schema or "const" in schema:
        return " | ".join(map(repr, schema.get("enum") or [schema.get("const")]))
    kind = schema.get("type")
    if isinstance(kind, list):
        return " | ".join(_type({**schema, "type": one}) for one in kind)
    if fields := schema.get("properties"):
        return f"{{{', '.join(_field(schema, key, part) for key, part in fields.items())}}}"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(_type, choices)))
    if "allOf" in schema:
        return " & ".join(map(_type, schema["allOf"]))
    if "prefixItems" in schema:
        return f"[{', '.join(map(_type, schema['prefixItems']))}]"
    if kind == "array":
        return f"list[{_type(schema.get('items'))}]"
    if kind == "object":
        return f"dict[str, {_type(schema.get('additionalProperties'))}]"
    rules = ", ".join(f"{rule} {schema[rule]}" for rule in _RULES if rule in schema)
    return _TYPES.get(str(kind), "Any") + (f" ({rules})" if rules else "")


def _field(owner: Json, key: str, schema: Any) -> str:
    about = isinstance(schema, dict) and schema.get("description")
    optional = "" if key in owner.get("required", ()) else "?"
    return f"{key!r}{optional}: {_type(schema)}" + (f" ({about})" if about else "")
