"""From Python types to the JSON schemas that models read, and from their JSON back to types."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from journeyman.context import Context, is_context
from journeyman.docstrings import described
from journeyman.errors import UsageError, needs_extra
from journeyman.messages import Json

RESULT = "return"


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


class Signature:
    """Takes a function's values to the journal's JSON and back to their declared types.

    Hints are read at first use, so that they may name types that are defined later.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self._name = function, name
        self._adapters: dict[str, TypeAdapter[Any]] = {}

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        try:
            return type_hints(self.function)
        except NameError as error:
            raise UsageError(f"Cannot read the type hints of {self._name}: {error}.") from None

    @functools.cached_property
    def whole(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def injected(self) -> list[str]:
        return [name for name in self.whole.parameters if is_context(self.hints.get(name))]

    @functools.cached_property
    def positional(self) -> list[str]:
        return [
            one.name for one in self.whole.parameters.values() if one.kind is one.POSITIONAL_ONLY
        ]

    @functools.cached_property
    def given(self) -> inspect.Signature:
        """Without the context, which callers do not pass."""
        kept = [one for one in self.whole.parameters.values() if one.name not in self.injected]
        return self.whole.replace(parameters=kept)

    def bind(self, args: tuple[Any, ...], kwargs: Json) -> Json:
        bound = self.given.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def unbind(self, values: Json, context: Context) -> inspect.BoundArguments:
        arguments: Any = {**values, **dict.fromkeys(self.injected, context)}
        return inspect.BoundArguments(self.whole, arguments)

    def adapter(self, name: str) -> TypeAdapter[Any]:
        if name not in self._adapters:
            hint, parameter = self.hints.get(name, Any), self.whole.parameters.get(name)
            if parameter and parameter.kind is parameter.VAR_POSITIONAL:
                hint = tuple[hint, ...]  # type: ignore[valid-type]
            elif parameter and parameter.kind is parameter.VAR_KEYWORD:
                hint = dict[str, hint]  # type: ignore[valid-type]
            try:
                self._adapters[name] = TypeAdapter(hint)
            except Exception as error:
                raise self._unfit(name, first_line(error)) from None
        return self._adapters[name]

    def dump(self, name: str, value: Any) -> Any:
        """`value` as plain data that `load` is known to accept."""
        adapter = self.adapter(name)
        try:
            text = adapter.dump_json(value, round_trip=True, by_alias=True, warnings=False)
            adapter.validate_json(text)
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else first_line(error)
            raise self._unfit(name, cause) from None
        if b'"**********"' in text and "('**********')" in repr(value):
            raise self._unfit(name, "it holds a secret")
        return msgspec.json.decode(text)

    def load(self, name: str, data: Any) -> Any:
        """Raises `ValueError` if the data does not fit."""
        try:
            return self.adapter(name).validate_json(msgspec.json.encode(data))
        except ValidationError as error:
            raise ValueError(f"{name}: {explain(error)}") from None

    def _unfit(self, name: str, cause: str) -> UsageError:
        what = "result" if name == RESULT else f"argument {name}"
        return UsageError(
            f"The {what} of {self._name} cannot be recorded as JSON of its declared type: {cause}. "
            "Clients, connections and secrets belong in deps."
        )


class Parameters:
    """A function's parameters as the model sees them."""

    def __init__(self, signature: Signature) -> None:
        function, hints = signature.function, signature.hints
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        documented = getattr(function, "func", function)
        self.description, about = described(inspect.getdoc(documented) or "")
        self._names: list[str] = []
        fields: dict[str, Any] = {}
        for name, parameter in signature.given.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"a model cannot fill {parameter}; give each parameter a name")
            if name in ("self", "ctx") and name not in hints:
                fix = "annotate it as Context" if name == "ctx" else "take it from an instance"
                raise TypeError(f"the model would have to fill {name!r}; {fix}")
            if name not in fixed:
                # Aliases let a parameter have a name that pydantic keeps for itself.
                said: Json = {"description": about[name]} if about.get(name) else {}
                hint: Any = Annotated[hints.get(name, Any), Field(alias=name, **said)]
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
