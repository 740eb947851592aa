"""Tools as the Python functions that a program sees."""

import builtins
import copy
import json
import keyword
import textwrap
from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter, WithJsonSchema

from journeyman.brief import Handoff
from journeyman.context import Context
from journeyman.errors import UsageError
from journeyman.messages import Json
from journeyman.schema import Untitled, type_hints
from journeyman.toolkit import Tool

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_RULES = ("format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


class Functions:
    """`tools` by their names in Python, `stubs` for the model, and the names of the `texts`."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools, self.texts, known, lines = dict[str, Tool](), set[str](), dict[str, str](), []
        for tool in tools:
            name, result = tool.name.replace("-", "_"), _result_schema(tool)
            name += "_" * (keyword.iskeyword(name) or name in vars(builtins))  # which would win
            if isinstance(tool, Handoff):
                raise UsageError(f"{tool.name} is a handoff. Put it beside CodeMode, not in it.")
            if name in self.tools:
                raise UsageError(
                    f"Two tools are named {name}. Rename one with tool(..., name=...)."
                )
            if result == {"type": "string"}:  # dates and enums have more, and are recorded as JSON
                self.texts.add(tool.name)
            self.tools[name] = tool if tool.name in self.texts else _exact(tool)
            for source in (tool.spec.schema, result):
                for title, part in (source.get("$defs") or source.get("definitions") or {}).items():
                    if known.get(title) != (shape := _type(part)):
                        known[title] = shape
                        lines.append(f"{title} = {shape}")
            lines.append(_stub(name, tool, result))
        self.stubs = "\n".join(lines)


def decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _exact(tool: Tool) -> Tool:
    """A copy whose recorded text tells the string "12" from the number 12."""

    async def invoke(values: Json, context: Context) -> Any:
        value = await tool.invoke(values, context)
        is_json = isinstance(value, str) and decoded(value) is not value
        return json.dumps(value, ensure_ascii=False) if is_json else value

    exact = copy.copy(tool)
    exact.invoke = invoke  # type: ignore[method-assign]
    return exact


def _result_schema(tool: Tool) -> Json:
    """The JSON that a tool's return type stands for, or `{}` if that is not known."""
    try:
        hint = type_hints(tool.function).get("return", Any)
        for note in getattr(hint, "__metadata__", ()):
            if isinstance(note, WithJsonSchema):  # pydantic cannot follow its references
                return note.json_schema or {}
        return TypeAdapter(hint).json_schema(mode="serialization", schema_generator=Untitled)
    except Exception:  # any object may be a result, though only some have a schema
        return {}


def _stub(name: str, tool: Tool, result: Json) -> str:
    schema, parameters, about = tool.spec.schema, [], [tool.spec.description]
    for key, part in schema.get("properties", {}).items():
        part = part if isinstance(part, dict) else {}
        default = f" = {part['default']!r}" if "default" in part else " = ..."
        parameters.append(
            f"{key}: {_type(part)}{default * (key not in schema.get('required', ()))}"
        )
        if not key.isidentifier() or keyword.iskeyword(key):
            about.append(f"Pass {key} as **{{{key!r}: ...}}.")
        if part.get("description"):
            about.append(f"{key}: {part['description']}")
    docstring = textwrap.indent("\n".join(filter(None, about)), "    ")
    return f"async def {name}({', '.join(parameters)}) -> {_type(result)}\n{docstring}".rstrip()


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
