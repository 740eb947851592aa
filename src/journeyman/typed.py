"""Takes a step's or a workflow's values to the journal's JSON and back to their declared types."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError

from journeyman.context import Context, is_context
from journeyman.errors import UsageError
from journeyman.messages import Json
from journeyman.schema import explain, first_line, type_hints

RESULT = "return"


class Signature:
    """Hints are read at first use, so that they may name types that are defined later."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._adapters: dict[str, TypeAdapter[Any]] = {}

    @cached_property
    def _hints(self) -> dict[str, Any]:
        try:
            return type_hints(self._function)
        except NameError as error:
            raise UsageError(f"Cannot read the type hints of {self._name}: {error}.") from None

    @cached_property
    def _whole(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @cached_property
    def injected(self) -> list[str]:
        return [name for name in self._whole.parameters if is_context(self._hints.get(name))]

    @cached_property
    def given(self) -> inspect.Signature:
        """Without the context, which callers do not pass."""
        kept = [one for one in self._whole.parameters.values() if one.name not in self.injected]
        return self._whole.replace(parameters=kept)

    def bind(self, args: tuple[Any, ...], kwargs: Json) -> Json:
        bound = self.given.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def unbind(self, values: Json, context: Context) -> inspect.BoundArguments:
        arguments: Any = {**values, **dict.fromkeys(self.injected, context)}
        return inspect.BoundArguments(self._whole, arguments)

    def adapter(self, name: str) -> TypeAdapter[Any]:
        if name not in self._adapters:
            hint, parameter = self._hints.get(name, Any), self._whole.parameters.get(name)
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
