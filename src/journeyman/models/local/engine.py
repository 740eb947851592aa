"""llama.cpp in this process: one loaded copy of a model, answering one request at a time."""

import asyncio
import atexit
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from threading import Event, Lock
from typing import Any

from msgspec.json import encode

from journeyman.errors import ModelError, needs_extra
from journeyman.home import home
from journeyman.messages import Json
from journeyman.models.local.header import read_header
from journeyman.models.local.markers import defuser
from journeyman.models.local.prefixes import Prefixes
from journeyman.models.local.progress import Abandoned, check, holding
from journeyman.models.local.routes import Routes
from journeyman.threads import in_thread

_BATCH = 64  # prompt tokens between two chances to cancel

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
        self._routes, folder, file = Routes(), home().absolute() / "prefixes", path.stat()
        try:
            self._server = _start(path, self.window, threads, self._routes, folder, stop)
        except BaseException:
            self._routes.close()
            raise
        identity = bytes(path.resolve()), file.st_size, file.st_mtime_ns, version("xllamacpp")
        self._prefixes = Prefixes(folder, identity, self._routes.post)

    async def chat(self, request: Json, fixed: int, hear: Callable[[bytes], None]) -> int:
        """Send a Chat Completions request. `hear` gets each chunk, on the event loop.

        Its tools and first `fixed` messages hold nothing of a conversation, and are kept on disk.
        The result is how many tokens were read for that, which the reply then calls cached.
        """
        loop, stop = asyncio.get_running_loop(), Event()
        chunks: asyncio.Queue[bytes | None] = asyncio.Queue()
        work = in_thread(
            self._generate,
            request,
            fixed,
            lambda chunk: _post(loop, chunks.put_nowait, chunk),
            stop,
        )
        work.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while (chunk := await chunks.get()) is not None:
                hear(chunk)
            return await work
        finally:
            stop.set()
            if not work.cancel():
                work.exception()  # or asyncio reports it as never retrieved

    def _generate(
        self, request: Json, fixed: int | None, hear: Callable[[bytes], bool], stop: Event
    ) -> int:
        """Always streamed, with progress: only from a chunk can a request be ended early."""
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        body = encode({**request, **streamed, "return_progress": True}).decode()

        def should_end(chunk: str) -> bool:
            return stop.is_set() or self._closing or not hear(chunk.encode())

        with holding(self._busy, stop):
            if self._closing:
                raise Abandoned
            read = partial(self._read, stop)
            ahead = 0 if fixed is None else self._prefixes.prepare(request, fixed, read)
            try:
                self._server.handle_chat_completions(body, should_end)
            except (RuntimeError, ValueError) as error:
                hear(encode({"error": {"code": 400, "message": str(error)}}))
            return ahead

    def _read(self, stop: Event, text: str) -> int:
        """The one token that is asked for is never read back, so the engine holds only `text`."""
        chunks: list[Json] = []

        def should_end(chunk: Json) -> bool:
            chunks.append(chunk)
            return stop.is_set() or self._closing

        request = {"prompt": text, "n_predict": 1, "stream": True, "return_progress": True}
        with suppress(RuntimeError):
            self._server.handle_completions(request, should_end)
        if stop.is_set() or self._closing:
            raise Abandoned
        return sum(chunk["timings"]["prompt_n"] for chunk in chunks if chunk.get("usage"))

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
        self._generate({"messages": messages, "tools": tools}, None, hear_one, Event())
        return any(b"exceed_context_size" in chunk for chunk in first)

    def close(self) -> None:
        self._closing = True
        with self._busy:
            self._server = None
            self._routes.close()


def _post(loop: asyncio.AbstractEventLoop, put: Callable[[bytes], None], chunk: bytes) -> bool:
    try:
        loop.call_soon_threadsafe(put, chunk)
    except RuntimeError:  # the loop has closed
        return False
    return True


def _start(path: Path, window: int, threads: int, routes: Routes, folder: Path, stop: Event) -> Any:
    with needs_extra("local"):
        import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx, params.n_batch, params.n_ubatch = window, _BATCH, _BATCH
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.cache_ram_mib = 1024  # for the prefixes of prompts other than the latest
    params.verbosity, params.warmup, params.fit_params = -1, False, False
    params.ui, params.endpoint_slots, params.n_threads_http = False, False, 1
    params.hostnames, params.api_keys = [routes.address], [routes.key]
    params.slot_save_path = f"{folder}{os.sep}"
    # The binding holds the interpreter lock while it loads, so the disk's part is done first.
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 22):
            check(stop)
    try:
        return xllamacpp.Server(params)
    except RuntimeError:
        raise ModelError(
            f"Cannot load {path}. It may be damaged (delete it and get it again), too large for "
            "the memory (try a smaller window), or too new (pip install -U xllamacpp)."
        ) from None
