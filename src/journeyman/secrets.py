"""Values that must reach no journal, log, error or `repr`."""

import json
import re
import weakref
from collections.abc import Mapping
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus

import msgspec
from pydantic import SecretStr

T = TypeVar("T")
MASK = "[secret]"
# The fields that tie events together, which no mask may change.
_IDENTIFIER = re.compile(
    "run|scope|id|call_id|pending_id|effect|kind|name|tool|digest|model|role|decision|stop|to"
    "|provider"
)
_live: dict[int, dict[str, bytes]] = {}  # each secret's spellings, and theirs within JSON


class Secret(SecretStr):
    """Text that is masked wherever it turns up in a run, for as long as this object lives.

    token = Secret(os.environ["CRM_TOKEN"])
    headers = {"Authorization": f"Bearer {token.get_secret_value()}"}
    """

    def __init__(self, secret_value: str) -> None:
        super().__init__(secret_value)
        _register(self)


def _register(secret: SecretStr) -> None:
    if id(secret) not in _live and (text := secret.get_secret_value()):
        forms = text, json.dumps(text)[1:-1], repr(text)[1:-1], quote(text), quote_plus(text)
        _live[id(secret)] = {form: msgspec.json.encode(form)[1:-1] for form in forms}
        weakref.finalize(secret, _live.pop, id(secret)).atexit = False


def api_key(value: str | SecretStr) -> SecretStr:
    """Wrap a key. A placeholder such as "ollama" is a word that results may fairly hold."""
    text = (value.get_secret_value() if isinstance(value, SecretStr) else value).strip()
    is_word = len(text) < 8 or (len(text) < 12 and text.isalpha())
    return SecretStr(text) if is_word else Secret(text)


def watch(deps: object, depth: int = 3) -> None:
    """Treat each `SecretStr` among the attributes of `deps` as a `Secret`."""
    if isinstance(deps, SecretStr):
        _register(deps)
    elif depth and deps is not None:
        fields = deps if isinstance(deps, dict) else getattr(deps, "__dict__", {})
        slots = [getattr(deps, name, None) for name in getattr(type(deps), "__slots__", ())]
        if len(fields) <= 200:  # anything larger is data, not settings
            for value in [*fields.values(), *slots]:
                watch(value, depth - 1)


def scrub(value: T) -> T:
    """`value`, or a copy with secrets masked and broken Unicode mended, so that JSON holds it."""
    live = list(_live.values())
    try:
        data = msgspec.json.encode(value)
        if not live or not any(needle in data for forms in live for needle in forms.values()):
            return value
    except UnicodeEncodeError:
        pass
    secrets = sorted({form for forms in live for form in forms}, key=len, reverse=True)
    return cast("T", _masked(value, secrets))


def _masked(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, msgspec.Struct):
        names = [name for name in value.__struct_fields__ if not _IDENTIFIER.fullmatch(name)]
        changes = {name: _masked(getattr(value, name), secrets) for name in names}
        return msgspec.structs.replace(value, **changes)
    if isinstance(value, Mapping):
        return {_masked(key, secrets): _masked(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_masked(item, secrets) for item in value)
    return value
