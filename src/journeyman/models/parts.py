"""A reply as its provider ordered it, so that it can go back intact.

The neutral message holds the words and the calls. Its `Opaque` holds only where each part lies
in them, and the part's other fields, such as a signature.
"""

import zlib
from collections.abc import Hashable
from typing import Any, Literal, TypeAlias

from journeyman.messages import Assistant, Call, Json, Opaque
from journeyman.model import Listener

Kind: TypeAlias = Literal["text", "reasoning", "call", "other"]


class Part:
    __slots__ = ("call", "fields", "gap", "kind", "words")

    def __init__(self, kind: Kind, fields: Json, call: Call | None) -> None:
        self.kind, self.fields, self.call = kind, fields, call
        self.words: list[str] = []
        self.gap = ""


class Parts:
    """Collects the parts of a reply, and passes words and calls on to the listener.

    `gap` goes between parts of one kind, for formats in which they are paragraphs.
    """

    def __init__(self, listener: Listener | None = None, gap: str = "") -> None:
        self._listener, self._gap = listener, gap
        self._begun: set[Kind] = set()
        self.all: dict[Hashable, Part] = {}

    def add(
        self,
        kind: Kind,
        value: Call | str = "",
        fields: Json | None = None,
        key: Hashable = None,
    ) -> Part:
        part = Part(kind, fields or {}, value if isinstance(value, Call) else None)
        self.all[part if key is None else key] = part
        if not isinstance(value, Call):
            self.write(part, value)
        elif self._listener:
            self._listener.call(value)
        return part

    def write(self, part: Part, delta: str) -> None:
        if not isinstance(delta, str):
            raise TypeError("a part's text is not text")
        if not delta:
            return
        if not part.words:
            part.gap = self._gap if part.kind in self._begun else ""
            self._begun.add(part.kind)
        part.words.append(delta)
        if listener := self._listener:
            hear = listener.text if part.kind == "text" else listener.reasoning
            hear(part.gap + delta if len(part.words) == 1 else delta)

    def message(self, maker: str) -> Assistant:
        words = {"text": "", "reasoning": ""}
        calls: list[Call] = []
        layout: list[list[Any]] = []
        is_plain = True  # at most text and then calls, which needs no record
        for part in self.all.values():
            start = end = 0
            if part.call:
                start = end = len(calls)
                calls.append(part.call)
            elif part.kind in words:
                start = len(words[part.kind]) + len(part.gap)
                words[part.kind] += part.gap + "".join(part.words)
                end = len(words[part.kind])
            if part.fields or (not part.call and (layout or part.kind != "text")):
                is_plain = False
            layout.append([part.kind, start, end, part.fields])
        text, reasoning = words["text"], words["reasoning"]
        if is_plain:
            return Assistant(text, tuple(calls))
        kept = {"parts": layout, "check": _check(text, reasoning, len(calls))}
        return Assistant(text, tuple(calls), reasoning, Opaque(maker, kept))


def parts_of(message: Assistant, maker: str) -> list[tuple[Kind, Any, Json]]:
    """Each part's kind, its words or call, and its other fields.

    Another maker's message gives only text and calls. So does one that was edited since, as when
    a secret is masked, because its signatures no longer hold.
    """
    text, reasoning, calls, opaque = message.text, message.reasoning, message.calls, message.opaque
    kept = opaque.data if opaque and opaque.provider == maker else None
    if not kept or kept.get("check") != _check(text, reasoning, len(calls)):
        plain: list[tuple[Kind, Any, Json]] = [("text", text, {})] if text.strip() else []
        return plain + [("call", call, {}) for call in calls]
    return [
        (kind, calls[at] if kind == "call" else (text if kind == "text" else reasoning)[at:end], f)
        for kind, at, end, f in kept["parts"]
    ]


def _check(text: str, reasoning: str, calls: int) -> int:
    return zlib.crc32(f"{text}\0{reasoning}".encode(errors="replace"), calls)
