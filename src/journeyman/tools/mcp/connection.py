"""One connection to an MCP server.

The SDK ties a connection to one task of one event loop, while runs come and go on many. So each
connection has a thread of its own.
"""

import asyncio
import atexit
import codecs
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from encodings import utf_8
from functools import partial
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from pydantic import SecretStr

from journeyman.errors import JourneymanError, UsageError, needs_extra
from journeyman.secrets import scrub

if TYPE_CHECKING:
    import mcp

T = TypeVar("T")
MAX_MESSAGE = 64 << 20
logger = logging.getLogger("journeyman.mcp")
_open: set["Connection"] = set()


class NotSent(JourneymanError):
    """The server was not reached, or turned the request away, so it did nothing."""


class NoAnswer(JourneymanError):
    """The server may have got the request, and may have acted on it."""


@dataclass(frozen=True)
class Address:
    target: str | Sequence[str] = field(repr=False)  # a URL, or a command
    settings: Mapping[str, SecretStr]  # its headers, or its environment
    cwd: str | None


class Connection:
    def __init__(self, address: Address, seconds: float) -> None:
        self._address, self._seconds, self._pid = address, seconds, os.getpid()
        self._ready: Future[mcp.Client] = Future()
        self._ready.set_running_or_notify_cancel()  # a run that stops waiting must not cancel it
        self._said: deque[str] = deque(maxlen=3)
        self._is_over, self._ending = False, "the connection closed"
        self._stop = asyncio.Event()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._work, name="journeyman-mcp", daemon=True)
        _open.add(self)
        atexit.unregister(_close_all)
        atexit.register(_close_all)
        self._thread.start()

    @property
    def is_usable(self) -> bool:
        return not self._is_over and self._pid == os.getpid()

    def stop(self) -> None:
        """Begin to close. A server that ignores the end of its input is killed within 5 s."""
        if self.is_usable:
            self._is_over = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._stop.set)

    def join(self) -> None:
        self._thread.join(10)

    async def ask(self, request: Callable[["mcp.Client"], Awaitable[T]], seconds: float) -> T:
        """Raises `NotSent`, `NoAnswer`, or the `MCPError` that the server answered with."""
        client = await asyncio.wrap_future(self._ready)
        work = self._ask(client, request, seconds)
        try:
            if not self.is_usable:
                raise RuntimeError
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        except RuntimeError:
            work.close()
            raise NotSent(f"it has stopped{self._last_words()}") from None
        ended = asyncio.wrap_future(future)
        try:
            await asyncio.wait([ended], timeout=seconds + 15)  # its loop may close without a word
            if not ended.done() or ended.cancelled():
                raise NoAnswer(self._ending + self._last_words())
            return ended.result()
        finally:
            ended.cancel()

    async def _ask(
        self,
        client: "mcp.Client",
        request: Callable[["mcp.Client"], Awaitable[T]],
        seconds: float,
    ) -> T:
        import httpx2
        from mcp import MCPError, types
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        try:
            async with asyncio.timeout(seconds):
                return await request(client)
        except TimeoutError:
            try:  # a server that is merely slow at one call keeps its state
                async with asyncio.timeout(min(seconds, 5)):
                    await client.list_tools()
            except Exception:
                self.stop()
            raise NoAnswer(f"it gave no answer in {seconds:g} s") from None
        except SessionNotFoundError:
            self.stop()
            raise NotSent("it has forgotten the session") from None
        except ConnectionClosedError as error:
            cause = error.__cause__  # a GET is an attempt to take up a broken answer
            if (
                isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
                and cause.request.method == "POST"
            ):
                raise NotSent(_cause(error)) from None
            raise NoAnswer(self._ending + self._last_words()) from None
        except MCPError as error:  # the SDK uses these codes for a gateway's errors, too
            if error.code in (types.INTERNAL_ERROR, types.PARSE_ERROR, types.INVALID_REQUEST):
                raise NoAnswer(_cause(error)) from None
            raise
        except Exception as error:
            raise NoAnswer(f"its answer is not valid: {_cause(error)}") from None

    def _work(self) -> None:
        try:
            with self._runner:
                self._runner.run(self._hold())
        except (FileNotFoundError, PermissionError) as error:  # no wait would mend it
            self._ready.set_exception(UsageError(f"Cannot start an MCP server: {error}."))
        except JourneymanError as error:
            self._ready.set_exception(error)
        except BaseException as error:
            self._ending = _cause(error)
            logger.info("The connection to an MCP server ended: %s", self._ending)
        self._is_over = True
        if not self._ready.done():
            self._ready.set_exception(NotSent(self._ending + self._last_words()))
        _open.discard(self)

    async def _hold(self) -> None:
        with needs_extra("mcp"):
            import anyio
            import mcp

        async def watch(scope: anyio.CancelScope) -> None:
            await self._stop.wait()
            if not self._ready.done():
                scope.cancel()

        target = self._address.target
        transport = self._http(target) if isinstance(target, str) else self._stdio(target)
        # A result that breaks its own schema still tells of a call that was done.
        client = mcp.Client(transport, cache=None, validate_tool_results=False)
        with anyio.CancelScope(deadline=anyio.current_time() + self._seconds) as scope:
            watching = asyncio.create_task(watch(scope))
            async with client:
                scope.deadline = float("inf")
                self._ready.set_result(client)
                await watching
        if not self._ready.done() and not self._stop.is_set():
            raise TimeoutError(f"it gave no answer in {self._seconds:g} s")

    def _overflow(self) -> None:
        self._ending = f"it sent a message of more than {MAX_MESSAGE >> 20} MB"
        self.stop()

    def _settings(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self._address.settings.items()}

    @asynccontextmanager
    async def _http(self, url: str) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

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
                headers=self._settings(),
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
        import anyio
        import mcp

        server = mcp.StdioServerParameters(
            command=command[0], args=list(command[1:]), env=self._settings(), cwd=self._address.cwd
        )
        forward, relayed = anyio.create_memory_object_stream[Any]()

        async def relay(messages: Any) -> None:
            """A server that dies between calls must not put the next write in doubt."""
            with forward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await forward.send(message)
                await anyio.sleep(0.05)  # for its last words
                self._is_over = True
                if self._ready.done():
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

    def _last_words(self) -> str:
        return f" (it last wrote: {' | '.join(self._said.copy())})" if self._said else ""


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
    if type(error).__name__ == "ConnectionClosedError":
        error = error.__cause__ or error
    return scrub(str(error) or type(error).__name__)[:500]


def _close_all() -> None:
    connections = list(_open)
    for connection in connections:
        connection.stop()
    for connection in connections:
        connection.join()
