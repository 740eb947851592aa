"""Values that must reach no journal, log, error or `repr`."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import msgspec
from pydantic import SecretStr

T = TypeVar("T")
MASK = "[secret]"
_IDENTIFIERS = frozenset({"run", "scope", "id", "call_id", "pending_id", "effect", "kind"})
_live: WeakValueDictionary[int, SecretStr] = WeakValueDictionary()


class Secret(SecretStr):
    """Text that is masked wherever it turns up in a run, for as long as this object lives.

    token = Secret(os.environ["CRM_TOKEN"])
    headers = {"Authorization": f"Bearer {token.get_secret_value()}"}
    """

    def __init__(self, secret_value: str) -> None:
        super().__init__(secret_value)
        _live[id(self)] = self


def api_key(value: str | SecretStr) -> SecretStr:
    """Wrap a key. A placeholder such as "ollama" is a word that results may fairly hold."""
    text = (value.get_secret_value() if isinstance(value, SecretStr) else value).strip()
    is_word = len(text) < 8 or (len(text) < 12 and text.isalpha())
    return SecretStr(text) if is_word else Secret(text)


def watch(deps: object, depth: int = 3) -> None:
    """Treat each `SecretStr` among the attributes of `deps` as a `Secret`."""
    if isinstance(deps, SecretStr):
        _live[id(deps)] = deps
    elif depth and deps is not None:
        fields = deps if isinstance(deps, dict) else getattr(deps, "__dict__", {})
        slots = [getattr(deps, name, None) for name in getattr(type(deps), "__slots__", ())]
        if len(fields) <= 200:  # anything larger is data, not settings
            for value in [*fields.values(), *slots]:
                watch(value, depth - 1)


def scrub(value: T) -> T:
    """`value`, or a copy with secrets masked and broken Unicode mended, so that JSON holds it."""
    secrets = {s.get_secret_value() for ref in _live.valuerefs() if (s := ref())}
    try:
        data = msgspec.json.encode(value)
        if not any(msgspec.json.encode(secret)[1:-1] in data for secret in secrets):
            return value
    except UnicodeEncodeError:
        pass
    return cast("T", _masked(value, sorted(secrets, key=len, reverse=True)))


def _masked(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, msgspec.Struct):
        names = set(value.__struct_fields__) - _IDENTIFIERS
        changes = {name: _masked(getattr(value, name), secrets) for name in names}
        return msgspec.structs.replace(value, **changes)
    if isinstance(value, Mapping):
        return {_masked(key, secrets): _masked(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_masked(item, secrets) for item in value)
    return value
