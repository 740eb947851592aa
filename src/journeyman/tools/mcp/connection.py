"""One connection to an MCP server.

The SDK ties a connection to one task of one event loop, while runs come and go on many. So all
connections live on the background loop.
"""

import asyncio
import atexit
import codecs
import contextvars
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager, contextmanager, suppress
from encodings import utf_8
from functools import partial
from typing import Any, TextIO, TypeVar

import anyio
import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR

from journeyman.errors import ToolError, UsageError
from journeyman.secrets import scrub

T = TypeVar("T")
MAX_MESSAGE = 64 << 20
logger = logging.getLogger("journeyman.mcp")
_open: set["Connection"] = set()


class Connection:
    def __init__(
        self, target: str | Sequence[str], settings: dict[str, str], cwd: str | None, seconds: float
    ) -> None:
        """`target` is a URL or a command, and `settings` are its headers or its environment."""
        self._settings, self._cwd, self._seconds, self.pid = settings, cwd, seconds, os.getpid()
        self._said: deque[str] = deque(maxlen=3)
        self._ending, self._mistake = "the connection closed", ""
        self._ready, self._stop, self.closed = asyncio.Event(), asyncio.Event(), Future[None]()
        transport = self._http(target) if isinstance(target, str) else self._stdio(target)
        # A result that breaks its own schema still tells of a call that was done.
        self._client = mcp.Client(transport, cache=None, validate_tool_results=False)
        self._task = asyncio.create_task(self._hold(), context=contextvars.Context())
        _open.add(self)
        atexit.unregister(_close_all)
        atexit.register(_close_all)  # last, so that it runs while the loop still does

    @property
    def is_usable(self) -> bool:
        return not self._stop.is_set() and self.pid == os.getpid()

    def stop(self) -> None:
        """Begin to close, from any thread. A server that ignores it is killed within 5 s."""
        with suppress(RuntimeError):  # the loop has closed
            self._task.get_loop().call_soon_threadsafe(self._stop.set)

    async def ask(self, request: Callable[[mcp.Client], Awaitable[T]], seconds: float) -> T:
        """Raises `ConnectionRefusedError` if nothing ran, and `TimeoutError` if that is unknown."""
        await self._ready.wait()
        if self._mistake:
            raise UsageError(self._mistake)
        if not self.is_usable:
            raise ConnectionRefusedError(self._why())
        try:
            async with asyncio.timeout(seconds):
                return await request(self._client)
        except TimeoutError:
            try:  # a server that is merely slow at one call keeps its state
                async with asyncio.timeout(min(seconds, 5)):
                    await self._client.list_tools()
            except Exception:
                self._stop.set()
            raise TimeoutError(f"it gave no answer in {seconds:g} s") from None
        except SessionNotFoundError:
            self._stop.set()
            raise ConnectionRefusedError("it has forgotten the session") from None
        except ConnectionClosedError as error:
            cause = error.__cause__  # a GET is an attempt to take up a broken answer
            if (
                isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
                and cause.request.method == "POST"
            ):
                raise ConnectionRefusedError(_cause(error)) from None
            raise TimeoutError(self._why()) from None
        except mcp.MCPError as error:  # the SDK uses these codes for a gateway's errors, too
            if error.code in (INTERNAL_ERROR, PARSE_ERROR, INVALID_REQUEST):
                raise TimeoutError(_cause(error)) from None
            raise ToolError(f"The MCP server refused the request: {error.message[:2000]}") from None
        except Exception as error:
            raise TimeoutError(f"its answer is not valid: {_cause(error)}") from None

    async def _hold(self) -> None:
        async def watch(scope: anyio.CancelScope) -> None:
            await self._stop.wait()
            if not self._ready.is_set():
                scope.cancel()

        try:
            with anyio.move_on_after(self._seconds) as scope:
                watching = asyncio.create_task(watch(scope))
                async with self._client:
                    scope.deadline = float("inf")
                    self._ready.set()
                    await watching
            if not self._stop.is_set():
                self._ending = f"it gave no answer in {self._seconds:g} s"
        except (FileNotFoundError, PermissionError) as error:  # no wait would mend it
            self._mistake = f"Cannot start an MCP server: {error}."
        except Exception as error:
            self._ending = _cause(error)
            logger.info("The connection to an MCP server ended: %s", self._ending)
        finally:
            self._stop.set()
            self._ready.set()
            self.closed.set_result(None)
            _open.discard(self)

    def _overflow(self) -> None:
        self._ending = f"it sent a message of more than {MAX_MESSAGE >> 20} MB"
        self._stop.set()

    @asynccontextmanager
    async def _http(self, url: str) -> AsyncIterator[Any]:
        async def check(response: httpx2.Response) -> None:
            if response.status_code in (401, 403, 429):  # the SDK would hide the status
                status = f"HTTP {response.status_code} {response.reason_phrase}"
                raise httpx2.ConnectError(f"it answered {status}", request=response.request)
            if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
                response.aiter_bytes = partial(bounded, response.aiter_bytes)  # type: ignore[assignment]

        async def bounded(chunks: Callable[..., AsyncIterator[bytes]]) -> AsyncIterator[bytes]:
            size = 0
            async for chunk in chunks():
                if (size := size + len(chunk)) > MAX_MESSAGE:
                    self._overflow()
                    raise httpx2.ReadError(self._ending)
                yield chunk

        async with (
            httpx2.AsyncClient(
                headers=self._settings,
                timeout=httpx2.Timeout(None, connect=self._seconds),
                event_hooks={"response": [check]},
            ) as http,
            streamable_http_client(
                url,
                http_client=http,
                keep_open_on_network_error=True,
                max_sse_event_size=MAX_MESSAGE,
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _stdio(self, command: Sequence[str]) -> AsyncIterator[Any]:
        server = mcp.StdioServerParameters(
            command=command[0], args=list(command[1:]), env=self._settings, cwd=self._cwd
        )
        forward, relayed = anyio.create_memory_object_stream[Any]()

        async def relay(messages: Any) -> None:
            """A server that dies between calls must not put the next write in doubt."""
            with forward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await forward.send(message)
                await anyio.sleep(0.05)  # for its last words
                if self._ready.is_set():
                    self._stop.set()

        with self._errors() as errors, _short_lines(self._overflow) as encoding, forward, relayed:
            server.encoding = encoding
            async with (
                mcp.stdio_client(server, errors) as (read, write),
                anyio.create_task_group() as group,
            ):
                group.start_soon(relay, read)
                try:
                    yield relayed, write
                finally:
                    group.cancel_scope.cancel()

    @contextmanager
    def _errors(self) -> Iterator[TextIO]:
        """The server's stderr goes to the log, and its last lines explain a failure."""
        source, sink = os.pipe()

        def listen() -> None:
            with open(source, encoding="utf-8", errors="replace") as lines:
                while line := lines.readline(100_000):
                    if line := scrub(line.strip()):
                        self._said.append(line[:300])
                        logger.debug("%r", line)

        threading.Thread(target=listen, name="journeyman-mcp-log", daemon=True).start()
        with open(sink, "w") as errors:
            yield errors

    def _why(self) -> str:
        said = f" (it last wrote: {' | '.join(self._said.copy())})" if self._said else ""
        return self._ending + said


@contextmanager
def _short_lines(overflow: Callable[[], None]) -> Iterator[str]:
    """UTF-8 under a name of its own. The SDK's reader has no limit, and no other place for one."""

    class Decoder(utf_8.IncrementalDecoder):
        length = 0

        def decode(self, data: Any, final: bool = False) -> str:
            if self.length > MAX_MESSAGE:
                overflow()
                return ""
            self.length = 0 if b"\n" in data else self.length + len(data)
            return super().decode(data, final)

    name = f"mcp_{os.urandom(8).hex()}"
    codec = codecs.CodecInfo(utf_8.encode, utf_8.decode, incrementaldecoder=Decoder)
    codecs.register(search := {name: codec}.get)
    try:
        yield name
    finally:
        codecs.unregister(search)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        error = error.__cause__ or error
    return scrub(str(error) or type(error).__name__)[:500]


def _close_all() -> None:
    connections = [one for one in list(_open) if one.pid == os.getpid()]
    for connection in connections:
        connection.stop()
    wait([connection.closed for connection in connections], 10)
