"""What every codec needs to put a neutral history, whoever made it, on the wire."""

import base64
import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeAlias, TypeVar

from msgspec.structs import replace

from journeyman.errors import UsageError
from journeyman.messages import Assistant, Json, Media, Message, Stop, ToolResult, User
from journeyman.model import ModelCall

T = TypeVar("T")
Heard: TypeAlias = User | ToolResult
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def turns(
    call: ModelCall,
    said: Callable[[Assistant], Iterable[T]],
    heard: Callable[[list[Heard]], Iterable[T]],
) -> list[T]:
    """The history, by `said` for each reply and `heard` for all that lies between two replies.

    Like `ModelCall.each_once`, it works only on what is new since the run's last request.
    """
    last: tuple[list[Message], list[T]] = call.memo.get(said) or ([], [])
    before, done = last
    now = list(call.messages)
    new: list[Any] = now[len(before) :]
    if now[: len(before)] != before or (new and not isinstance(new[0], Assistant)):
        new, done = now, []
    done = done.copy()
    for is_reply, group in groupby(new, Assistant.__instancecheck__):
        if is_reply:
            for message in group:
                done += said(message)
        else:
            done += heard(list(group))
    call.memo[said] = now, done
    return done


def given(**fields: Any) -> Json:
    """The fields that are set. Models refuse many a parameter even at its default."""
    return {name: value for name, value in fields.items() if value is not None}


def merged(body: Json, extra: Mapping[str, Any] | None) -> Json:
    """`extra` wins, but an object in it adds to ours, so that a nested option can be set."""
    for name, value in (extra or {}).items():
        both = isinstance(value, Mapping) and isinstance(body.get(name), dict)
        body = {**body, name: merged(body[name], value) if both else value}
    return body


def portable_id(id: str) -> str:
    """A call's id in a form that the large providers all take, and always the same one."""
    return id if _PORTABLE_ID.fullmatch(id) else f"call_{digest(id)[:24]}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def readable(message: Heard, types: tuple[str, ...], model: str) -> Heard:
    """The message, with only files whose type starts with one of `types`.

    Any other file in a prompt is refused. A tool's result is in the history for good, so a
    refusal would end the conversation: there the model is told what it cannot see.
    """
    text, kept = message.text, []
    for media in message.media:
        if media.data and media.type.startswith(types):
            kept.append(media)
            continue
        takes = f"it takes {', '.join(types)}" if types else "it takes only text"
        cause = takes if media.data else "the file is empty"
        problem = f"{model} cannot read {media.name or 'a file'} ({media.type}): {cause}."
        if isinstance(message, User):
            raise UsageError(f"{problem} Convert the file, or put its text in the prompt.")
        logging.getLogger("journeyman").warning("%s", problem)
        text = f"{text}\n[The tool's file is not shown. {problem}]".lstrip()
    return message if text is message.text else replace(message, text=text, media=tuple(kept))


def shown_apart(results: Sequence[Heard]) -> list[User]:
    """The files of tools as a user's messages, for formats whose results hold only text."""
    return [
        User(f"The files in the result of {one.name} ({one.call_id}):", one.media)
        for one in results
        if one.media and isinstance(one, ToolResult)
    ]


def data_url(media: Media) -> str:
    return f"data:{media.type};base64,{base64.b64encode(media.data).decode()}"


@lru_cache(maxsize=64)
def stop_of(reason: str) -> Stop | None:
    """What a server's word for the end of a reply means, or `None` if the reply broke off."""
    if re.search(r"length|max_|limit|window|trunc|pause", reason):
        return "length"
    if re.search(r"filter|safety|refus|recit|sensitive|prohibit|block|guard|moderat", reason):
        return "refusal"
    broke = re.search(r"error|abort|cancel|insufficient|fail|time_?out|interrupt|malformed", reason)
    return None if broke else "end"


def count(source: object, name: str) -> int:
    """A token count, which servers leave out or give as null."""
    value = source.get(name) if isinstance(source, dict) else None
    return int(value) if isinstance(value, (int, float)) and value > 0 else 0
