"""Keeps on disk what the engine made of a request's fixed start, for the next process."""

import hashlib
import mmap
import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from msgspec.json import encode

from journeyman.messages import Json

MAX_PREFIX_BYTES = 2 << 30
_FORMAT = 1
_SHORTEST = 200  # characters; less is read about as quickly as it is restored
_QUESTION = "\ue000?"  # stands where the first words that are not fixed will be

Post: TypeAlias = Callable[[str, Json], Json]
Read: TypeAlias = Callable[[str], int]


class Prefixes:
    """`post` asks a route of the engine, and `identity` tells its weights and its version."""

    def __init__(self, folder: Path, identity: object, post: Post) -> None:
        self._folder, self._identity, self._post = folder, identity, post
        self._met: set[bytes] = set()
        self._is_idle = True

    def prepare(self, request: Json, fixed: int, read: Read) -> int:
        """Have the engine hold the tools and the first `fixed` messages, if they are new to it.

        `read` makes the engine take in a text, and gives how many of its tokens were not cached,
        or 0 if it failed. That is the result here too.
        """
        start: Json = {
            name: request[name] for name in ("tools", "chat_template_kwargs") if name in request
        }
        start["messages"] = [*request["messages"][:fixed], {"role": "user", "content": _QUESTION}]
        was_idle, self._is_idle = self._is_idle, False
        if (mark := hashlib.sha256(encode(start)).digest()) in self._met:
            return 0
        self._met.add(mark)
        tokens = 0
        with suppress(OSError, ValueError):  # the request itself does not need any of this
            text = self._post("/apply-template", start)["prompt"].partition(_QUESTION)[0]
            if len(text) < _SHORTEST:
                return 0
            key = hashlib.sha256(encode([_FORMAT, self._identity, text])).hexdigest()[:32]
            for file in self._folder.glob(f"{key}-*.kv"):
                if not was_idle:  # a restore overwrites the last prompt; this moves it to memory
                    read(_QUESTION[-1])
                if self._restore(file):
                    return 0
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if tokens := read(text):
                self._save(key)
        return tokens

    def _restore(self, file: Path) -> bool:
        try:
            if file.stem.endswith(_checksum(file)):  # the engine would take wrong numbers on trust
                self._post("/slots/0?action=restore", {"filename": file.name})
                os.utime(file)
                return True
        except ValueError:
            pass
        file.unlink()
        return False

    def _save(self, key: str) -> None:
        handle, name = tempfile.mkstemp(".partial", dir=self._folder)  # for its owner alone
        os.close(handle)
        partial = Path(name)
        try:
            saved = self._post("/slots/0?action=save", {"filename": partial.name})
            if saved["n_written"] == partial.stat().st_size:
                partial.replace(self._folder / f"{key}-{_checksum(partial)}.kv")
        finally:
            partial.unlink(missing_ok=True)
        total, facts = 0, {file: file.stat() for file in self._folder.iterdir()}
        for file in sorted(facts, key=lambda file: -facts[file].st_mtime_ns):
            if (total := total + facts[file].st_size) > MAX_PREFIX_BYTES:
                file.unlink(missing_ok=True)


def _checksum(path: Path) -> str:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return f"{zlib.crc32(data):08x}"
