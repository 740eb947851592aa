"""llama.cpp in this process: one loaded copy of a model, answering one request at a time."""

import asyncio
import atexit
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Event, Lock
from typing import Any

from msgspec.json import encode

from journeyman.errors import ModelError, needs_extra
from journeyman.messages import Json
from journeyman.models.local.header import read_header
from journeyman.models.local.markers import defuser
from journeyman.models.local.progress import Abandoned, check, holding
from journeyman.threads import in_thread

_BATCH = 64  # prompt tokens between two chances to cancel
_MAX_SOCKET_PATH = 100

_engines: dict[tuple[int, Path, int, int], "Engine"] = {}
_loading = Lock()


def shared_engine(path: Path, window: int, threads: int, stop: Event) -> "Engine":
    """The engine for these weights, which stays loaded until the process ends. This blocks."""
    key = os.getpid(), path.resolve(), window, threads  # an engine's threads do not survive a fork
    with holding(_loading, stop):
        if key not in _engines:
            atexit.unregister(_close_all)
            atexit.register(_close_all)
            _engines[key] = Engine(path, window, threads, stop)
        return _engines[key]


def _close_all() -> None:
    """Native threads that outlive the interpreter would crash it as it exits."""
    for (process, *_), engine in list(_engines.items()):
        if process == os.getpid():
            engine.close()


class Engine:
    def __init__(self, path: Path, window: int, threads: int, stop: Event) -> None:
        self._header = read_header(path)
        self.window = min(window, self._header.window)
        self.defuse = defuser(self._header.markers)
        self._busy, self._closing = Lock(), False
        self._server = _start(path, self.window, threads, stop)

    async def chat(self, request: Json, hear: Callable[[bytes], None]) -> None:
        """Send a Chat Completions request. `hear` gets each chunk, on the event loop."""
        loop, stop = asyncio.get_running_loop(), Event()
        chunks: asyncio.Queue[bytes | None] = asyncio.Queue()
        work = in_thread(
            self._generate,
            request,
            lambda chunk: _post(loop, chunks.put_nowait, chunk),
            stop,
        )
        work.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while (chunk := await chunks.get()) is not None:
                hear(chunk)
            await work
        finally:
            stop.set()
            if not work.cancel():
                work.exception()  # or asyncio reports it as never retrieved

    def _generate(self, request: Json, hear: Callable[[bytes], bool], stop: Event) -> None:
        """Always streamed, with progress: only from a chunk can a request be ended early."""
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        body = encode({**request, **streamed, "return_progress": True}).decode()

        def should_end(chunk: str) -> bool:
            return stop.is_set() or self._closing or not hear(chunk.encode())

        with holding(self._busy, stop):
            if self._closing:
                raise Abandoned
            try:
                self._server.handle_chat_completions(body, should_end)
            except (RuntimeError, ValueError) as error:
                hear(encode({"error": {"code": 400, "message": str(error)}}))

    @cached_property
    def takes_tools(self) -> bool:
        """Whether the chat template shows the model both its tools and their results.

        Text too long for the window makes the engine refuse, at no cost, exactly if it is shown.
        """
        if "tools" not in self._header.template:
            return False
        return self._shows("x. " * self.window, "") and self._shows("", "x. " * self.window)

    def _shows(self, description: str, result: str) -> bool:
        function = {"name": "f", "description": description, "parameters": {"type": "object"}}
        call = {"id": "a" * 9, "type": "function", "function": {"name": "f", "arguments": "{}"}}
        messages = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]
        first: list[bytes] = []

        def hear_one(chunk: bytes) -> bool:
            first.append(chunk)
            return False

        tools = [{"type": "function", "function": function}]
        self._generate({"messages": messages, "tools": tools}, hear_one, Event())
        return any(b"exceed_context_size" in chunk for chunk in first)

    def close(self) -> None:
        self._closing = True
        with self._busy:
            self._server = None


def _post(loop: asyncio.AbstractEventLoop, put: Callable[[bytes], None], chunk: bytes) -> bool:
    try:
        loop.call_soon_threadsafe(put, chunk)
    except RuntimeError:  # the loop has closed
        return False
    return True


def _start(path: Path, window: int, threads: int, stop: Event) -> Any:
    with needs_extra("local"):
        import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx, params.n_batch, params.n_ubatch = window, _BATCH, _BATCH
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.cache_ram_mib = 1024  # for the prefixes of prompts other than the latest
    params.verbosity, params.warmup, params.fit_params = -1, False, False
    params.ui, params.endpoint_slots, params.n_threads_http = False, False, 1
    params.api_keys = [secrets.token_urlsafe(32)]
    # The binding holds the interpreter lock while it loads, so the disk's part is done first.
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 22):
            check(stop)
    try:
        with _unreachable_address() as address:
            params.hostnames = [address]
            return xllamacpp.Server(params)
    except RuntimeError:
        raise ModelError(
            f"Cannot load {path}. It may be damaged (delete it and get it again), too large for "
            "the memory (try a smaller window), or too new (pip install -U xllamacpp)."
        ) from None


@contextmanager
def _unreachable_address() -> Iterator[str]:
    """The engine insists on listening. A Unix socket whose file is gone takes no connection."""
    if os.name == "nt":
        yield "127.0.0.1"  # guarded by the random key
        return
    fits = len(os.fsencode(tempfile.gettempdir())) + 20 < _MAX_SOCKET_PATH
    with tempfile.TemporaryDirectory(dir=None if fits else "/tmp") as folder:
        yield os.path.join(folder, "e.sock")
