"""YAML and JSON files that people write, as validated values, with errors that say where."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, reduce
from operator import getitem
from os import PathLike
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BeforeValidator, TypeAdapter, ValidationError

from journeyman.errors import UsageError

T = TypeVar("T")
Place = tuple[str | int, ...]
MAX_BYTES, MAX_DEPTH = 50 << 20, 64
_VALUE_BYTES = 25  # what a value counts for beside its text, so there are two million at most
_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# Only JSON's spellings count, so `no`, `007`, `12:30` and dates stay as they were typed.
LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {"": None, "~": None, "True": True, "False": False, "TRUE": True, "FALSE": False}
Several = Annotated[
    list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]
_adapter = cache(TypeAdapter[Any])


def read_text(path: str | PathLike[str]) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES >> 20} MB. Split it.")
    return text


def suggest(word: object, known: Iterable[str]) -> str:
    names = list(known)
    close = _near(word, names)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."


def _near(word: object, known: Iterable[str]) -> list[str]:
    return difflib.get_close_matches(str(word).lower(), known, 1)


class Document:
    """Parsed text, as `data`. For a part of a file, `first` is the line or row it begins at."""

    def __init__(
        self, name: str, text: str, is_json: bool, first: int = 1, unit: str = "line"
    ) -> None:
        self._name, self._text, self._first, self._unit = name, text, first, unit
        self._nodes: dict[Place, tuple[int, yaml.Node]] = {}
        try:
            self.data = json.loads(text, object_pairs_hook=self._once) if is_json else self._yaml()
        except json.JSONDecodeError as error:
            fix = "Look for a missing or extra comma, a comment, or quotes that are not straight."
            raise self._at(error.lineno - 1, f"this is not JSON ({error.msg}). {fix}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            fix = "Indent evenly with spaces, and quote text that has : # * or brackets in it."
            raise self._at(line, f"this is not YAML ({error.problem}). {fix}") from None
        except UsageError:
            raise
        except RecursionError:
            raise self._at(0, f"it is nested over {MAX_DEPTH} deep, or holds itself.") from None
        except (yaml.YAMLError, ValueError) as error:
            raise UsageError(f"Cannot read {name}: {error}") from None

    def error(self, place: Sequence[str | int], problem: str) -> UsageError:
        """An error about the value at `place`, such as `("tools", 2)`."""
        found = self._find(place)
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in found)
        line = self._nodes[found][0] if found in self._nodes else 0
        return self._at(line, f"{path.lstrip('.')}: {problem}".removeprefix(": "))

    def validate(self, kind: type[T]) -> T:
        adapter = _adapter(kind)  # type: ignore[arg-type]
        try:
            return adapter.validate_python(self.data)  # type: ignore[no-any-return]
        except ValidationError as error:
            problems = error.errors()
        numbers = {self._find(one["loc"]) for one in problems if one["type"] == "string_type"}
        mended = False
        for place in filter(None, numbers):  # text that looks like a number is taken as typed
            holder, node = reduce(getitem, place[:-1], self.data), self._nodes[place][1]
            if isinstance(holder[place[-1]], int | float):
                holder[place[-1]], mended = node.value, True
        if mended:
            return self.validate(kind)
        # Of a union's complaints, the deepest is about the form that was meant.
        one = max(problems[:20], key=lambda x: (len(self._find(x["loc"])), _is_unknown(x)))
        message = f"{one['msg'].removeprefix('Value error, ').rstrip('.')}."
        if _is_unknown(one):
            key, schema = one["loc"][-1], adapter.json_schema()
            parts = [schema, *schema.get("$defs", {}).values()]
            siblings = set(reduce(getitem, self._find(one["loc"])[:-1], self.data))
            keys = [part.get("properties", {}) for part in parts]
            known = max(keys, key=lambda names: (len(siblings & set(names)), _near(key, names)))
            message = f"there is no such key. {suggest(key, known)}"
        elif one["type"] == "missing":
            message = f"{one['loc'][-1]} is missing. Add it."
        elif one["type"] == "string_type" and isinstance(one["input"], dict):
            message = "this should be text. Put it in quotes if it has a colon."
        raise self.error(one["loc"], message)

    def _at(self, line: int, problem: str) -> UsageError:
        return UsageError(f"{self._name}, {self._unit} {line + self._first}: {problem}")

    def _find(self, place: Sequence[str | int]) -> Place:
        if not self._nodes:  # JSON is YAML too, and that parser knows the lines
            self._text = self._text.replace("\t", " ")
            with suppress(yaml.YAMLError, UsageError):
                self._yaml()
        found: Place = ()
        for part in place:  # pydantic's places also name the members of unions
            found = (*found, part) if (*found, part) in self._nodes else found
        return found

    def _once(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            self._yaml()  # it raises, with the line
        return found

    def _yaml(self) -> Any:
        self._measure()
        self._lines = self._text.split("\n")
        root = yaml.compose(self._text, _LOADER)
        return root and self._value(root, (), root.start_mark.line)

    def _measure(self) -> None:
        """Refuse what is too deep or too large before composing, which recurses in C."""
        size, sizes, opened = 0, dict[str | None, int](), list[tuple[str | None, int]]()
        event: Any
        for event in yaml.parse(self._text, _LOADER):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, size))
                size += _VALUE_BYTES
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = size - before
            elif isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = _VALUE_BYTES + len(event.value)
            if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
                size += sizes.get(event.anchor, 0)
            if len(opened) > MAX_DEPTH:
                raise self._at(event.start_mark.line, f"it is nested over {MAX_DEPTH} deep.")
            if size > MAX_BYTES:
                raise self._at(event.start_mark.line, "too many values, or aliases that multiply.")

    def _value(self, node: yaml.Node, place: Place, line: int) -> Any:
        self._nodes[place] = line, node
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map"):
            raise self._at(line, f"tags such as {node.tag} are not read. Quote the text.")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else self._unquoted(node)
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return [self._value(x, (*place, n), x.start_mark.line) for n, x in items]
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            at = key.start_mark.line
            if not isinstance(key.value, str):
                raise self._at(at, "a key must be text. Quote text that starts with a brace.")
            if key.value in own:
                raise self._at(at, f"{key.value} is given twice. Keep one.")
            if key.value == "<<" and not key.style and isinstance(item, yaml.MappingNode):
                merged = self._value(item, place, line)
            else:
                own[key.value] = self._value(item, (*place, key.value), at)
        return merged | own

    def _unquoted(self, node: yaml.ScalarNode) -> Any:
        end: Any = node.end_mark
        rest = "".join(self._lines[end.line : end.line + 1])[end.column :]
        if cut := re.match(r" (#\d+)", rest):
            raise self._at(end.line, f"YAML takes {cut[1]} for a comment. Quote the text.")
        if LITERAL.fullmatch(node.value):
            return json.loads(node.value)
        return _WORDS.get(node.value, node.value)


def _is_unknown(problem: Any) -> bool:
    return problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
