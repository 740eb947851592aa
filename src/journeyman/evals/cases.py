"""What to ask and what to expect, and the files that say so."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    field_validator,
    model_validator,
)

from journeyman.errors import UsageError
from journeyman.messages import Json
from journeyman.usercode import imported
from journeyman.userfiles import Document, Several, read_text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Fill it in, or take it out")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]
_WithArguments = Annotated[dict[str, Json], Field(min_length=1)]
_TOOL_LISTS = ("tools_called", "tools_not_called", "tool_order", "approvals_asked")
_SETUP = {"description", "notes", "input", "user", "approve", "answers", "tool_results", "within"}


class Case(BaseModel, extra="forbid"):
    """An input with at least one check. docs/evaluation.md describes each field.

    Case(input="What is 17% of 200?", expected_elements=["34"], tools_called=["calculator"])
    """

    description: str = ""
    notes: Any = None
    input: str | Json | Annotated[list[Text], Field(min_length=1)]
    user: str | None = None
    approve: bool | None = None
    answers: Several[Text] = []
    tool_results: Json = {}
    within: Text | None = None

    expected_elements: Several[Text] = []
    forbidden_elements: Several[Text] = []
    expected_error: bool | Text = False
    equals: Any = None
    pattern: Text | None = None
    fields: Json = {}
    tools_called: Several[Text | _WithArguments] = []
    tools_not_called: Several[Text] = []
    tool_order: Several[Text] = []
    approvals_asked: Several[Text] = []
    max_usd: float | None = Field(None, ge=0)
    max_seconds: float | None = Field(None, gt=0)
    rubric: Text | None = None
    check: Callable[..., Any] | Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        return {k: v for k, v in given.items() if v is not None} if type(given) is dict else given

    @field_validator("expected_error", mode="before")
    @classmethod
    def _yes_or_no(cls, value: Any) -> Any:
        words = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
        return words.get(str(value).lower(), value)

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            return re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"this is no regular expression: {error}") from None

    @field_validator(*_TOOL_LISTS)
    @classmethod
    def _names(cls, tools: list[Any]) -> list[Any]:
        if odd := [one for one in tools if isinstance(one, str) and re.search("[,;|]", one)]:
            raise ValueError(f"{odd[0]!r} is not one name. Write a list, as in [first, second]")
        return tools

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        checks = self.checks()
        if not checks:
            raise ValueError("the case has no check. Add one, such as expected_elements")
        of_answer = {"expected_elements", "forbidden_elements", "equals", "pattern", "fields"}
        if self.expected_error and (odd := checks.keys() & {*of_answer, "rubric"}):
            raise ValueError(f"a run that fails has no answer. Drop expected_error or {min(odd)}")
        if not self.description.strip():
            is_text = isinstance(self.input, str) and self.input.strip()
            self.description = is_text or json.dumps(self.input, ensure_ascii=False, default=str)
        return self

    def checks(self) -> Json:
        """The checks that are set, by name."""
        return {
            name: value
            for name, value in self.__dict__.items()
            if name not in _SETUP and value is not None
            if value or name in ("equals", "max_usd")
        }


class _File(BaseModel, extra="forbid"):
    cases: list[Case]


def load_cases(path: str | PathLike[str]) -> list[Case]:
    """The cases in a YAML, JSON, JSON Lines or CSV file. It imports each named `check`."""
    cases: dict[str, Case] = {}
    for case, document, place in _read(Path(path)):
        if cases.setdefault(case.description, case) is not case:
            raise document.error(place, "an earlier case has this description. Give each its own.")
        if isinstance(name := case.check, str):
            try:
                case.check = imported(name, Path(path).parent)
            except UsageError as error:
                raise document.error((*place, "check"), str(error)) from None
    if not cases:
        raise UsageError(f"{path} has no cases. Each needs an input and a check.")
    return list(cases.values())


def _read(path: Path) -> Iterator[tuple[Case, Document, tuple[str | int, ...]]]:
    name, text, suffix = str(path), read_text(path), path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        lines = enumerate(text.split("\n"), 1)
        documents = [Document(name, line, True, number) for number, line in lines if line.strip()]
    elif suffix in (".csv", ".tsv"):
        documents = list(_rows(name, text))
    elif suffix in (".json", ".yaml", ".yml"):
        documents = [Document(name, text, suffix == ".json")] if text.strip() else []
    else:
        raise UsageError(f"{path} must end in .yaml, .json, .jsonl or .csv.")
    for document in documents:
        if isinstance(document.data, list):
            yield from ((x, document, (n,)) for n, x in enumerate(document.validate(list[Case])))
        elif isinstance(document.data, dict) and any("cases" in key for key in document.data):
            cases = document.validate(_File).cases
            yield from ((case, document, ("cases", n)) for n, case in enumerate(cases))
        elif document.data is not None:
            yield document.validate(Case), document, ()


def _rows(name: str, text: str) -> Iterator[Document]:
    from journeyman.documents import Unreadable
    from journeyman.documents.rows import delimited

    try:
        rows = list(delimited(text))
    except Unreadable as error:
        raise UsageError(f"Cannot read {name}: {error}.") from None
    while rows and not rows[0].fields:  # titles above the header
        del rows[0]
    for row in rows:
        cells = {re.sub(r"[ -]", "_", key.lower()): cell for key, cell in row.fields.items()}
        data = {key: _cell(key, cell) for key, cell in cells.items()}
        document = Document(name, json.dumps(data), True, row.place["row"], "row")
        if row.text != "\n".join(f"{key}: {cell}" for key, cell in row.fields.items()):
            raise document.error((), "a cell has no column. Quote text that has a comma in it.")
        yield document


def _cell(name: str, text: str) -> Any:
    if text[0] in "[{" and name not in ("pattern", "description", "rubric"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    if name in _TOOL_LISTS or name in ("expected_elements", "forbidden_elements", "answers"):
        parts = re.split("[|;\n,]" if name in _TOOL_LISTS else "[|;\n]", text)
        return [part.strip() for part in parts if part.strip()]
    if name.startswith("max_") and re.fullmatch(r"0,\d+|\d+,\d\d?", text):  # but 1,000 is unclear
        return text.replace(",", ".")
    return text
