"""From Python types to the JSON schemas that models read, and from their JSON back to types."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from journeyman.context import is_context
from journeyman.docstrings import described
from journeyman.errors import UsageError, needs_extra
from journeyman.messages import Json


class Untitled(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name, since each costs tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def explain(error: ValidationError) -> str:
    """What is wrong, short enough for a model to act on."""
    problems = error.errors(include_url=False)
    lines = [
        f"{'.'.join(map(str, one['loc']))}: {one['msg']}".removeprefix(": ")
        for one in problems[:10]
    ]
    return "; ".join(lines) + (f"; and {len(problems) - 10} more" if problems[10:] else "")


def first_line(error: Exception) -> str:
    """The cause, without pydantic's advice, which users of a tool cannot follow."""
    return str(error).partition("\n")[0].partition(". Set `arbitrary")[0]


def type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    """The hints of a function, a partial or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    target = function if inspect.isroutine(function) else type(function).__call__
    return typing.get_type_hints(
        function.__init__ if inspect.isclass(function) else target, include_extras=True
    )


class Parameters:
    """A function's parameters as the model sees them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        hints = type_hints(function)
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        documented = getattr(function, "func", function)
        self.description, about = described(inspect.getdoc(documented) or "")
        self.positional: list[str] = []
        self._names: list[str] = []
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"a model cannot fill {parameter}; give each parameter a name")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self.positional.append(name)
            hint = hints.get(name, Any)
            if is_context(hint):
                continue
            if name in ("self", "ctx") and name not in hints:
                fix = "annotate it as Context" if name == "ctx" else "take it from an instance"
                raise TypeError(f"the model would have to fill {name!r}; {fix}")
            if name not in fixed:
                # Aliases let a parameter have a name that pydantic keeps for itself.
                hint = Annotated[hint, Field(alias=name)]
                if about.get(name):
                    hint = Annotated[hint, Field(description=about[name])]
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p{len(fields)}"] = (hint, default)
                self._names.append(name)
        model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self._validator = model.__pydantic_validator__
        self.schema: Json = model.model_json_schema(schema_generator=Untitled)
        del self.schema["title"]

    def parse(self, arguments: Json) -> Json:
        """Keyword arguments of the declared types. Raises `ValueError` if they do not fit."""
        try:
            parsed = self._validator.validate_json(msgspec.json.encode(arguments))
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        return dict(zip(self._names, parsed.__dict__.values(), strict=True))


def checker(schema: Json) -> Callable[[Json], Json]:
    """A function that returns arguments that fit a JSON schema, and raises `ValueError` if not."""
    with needs_extra("schema"):
        import jsonschema_rs

    def refuse(uri: str) -> Any:
        raise UsageError(f"the schema refers to {uri}, which is outside it")

    validator = jsonschema_rs.validator_for(schema, retriever=refuse)

    def check(arguments: Json) -> Json:
        for error in validator.iter_errors(arguments):
            place = ".".join(map(str, error.instance_path))
            raise ValueError(f"{place}: {error.message[:300]}".removeprefix(": "))
        return arguments

    return check
