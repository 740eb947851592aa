"""What a GGUF file says about its model.

`gguf.GGUFReader` takes seconds over a vocabulary, which every start would pay.
"""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from journeyman.errors import ModelError

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4


@dataclass(frozen=True, slots=True)
class Header:
    window: int
    template: str
    markers: tuple[str, ...]  # texts that the tokenizer reads as structure, such as <|im_end|>


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            facts = _facts(data)
        template = facts.get("tokenizer.chat_template", "")
        kinds = facts.get("tokenizer.ggml.token_type", ())
        markers = tuple(
            token
            for token, kind in zip(facts["tokenizer.ggml.tokens"], kinds, strict=False)
            if kind in (_UNKNOWN, _CONTROL)
            or (kind == _USER_DEFINED and token.startswith(("<", "[")) and token in template)
        )
        return Header(facts[f"{facts['general.architecture']}.context_length"], template, markers)
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error.strerror}.") from None
    except (ValueError, KeyError, OverflowError, RecursionError, struct.error):
        raise ModelError(
            f"{path} is damaged, or is not a language model in GGUF form. "
            "Delete it and get it again."
        ) from None


def _facts(data: mmap.mmap) -> dict[str, Any]:
    def numbers(code: str, count: int = 1) -> tuple[Any, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, data.read(struct.calcsize(layout)))

    def value(kind: int) -> Any:
        if kind == _STRING:
            return data.read(*struct.unpack("<Q", data.read(8))).decode(errors="replace")
        if kind != _ARRAY:
            return numbers(_NUMBERS[kind])[0]
        item, count = struct.unpack("<IQ", data.read(12))
        if item in _NUMBERS:
            return numbers(_NUMBERS[item], count)
        return [value(item) for _ in range(count)]

    magic, _version, _tensors, count = struct.unpack("<4sIQQ", data.read(24))
    if magic != b"GGUF":
        raise ValueError(magic)
    return {value(_STRING): value(*numbers("I")) for _ in range(count)}
