"""HTTP for every provider: shared connections, time-outs and server-sent events."""

from __future__ import annotations

import asyncio
import atexit
import ssl
import time
import urllib.request
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Protocol

from yarl import URL

from journeyman.deadlines import Deadline
from journeyman.errors import ModelError, Unavailable, UsageError

if TYPE_CHECKING:  # it is a quarter of the start-up time, so it loads at the first request
    import aiohttp

MAX_REPLY_BYTES = 256 << 20
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_sessions: dict[
    asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]
] = {}
taps: list[Callable[[str, bytes, int | None, bytes], None]] = []
"""Each is given the URL, the body, the status and the raw reply of every request."""


async def session() -> aiohttp.ClientSession:
    """The running loop's pool of connections, which closes when the loop does."""
    loop = asyncio.get_running_loop()
    if found := _sessions.get(loop):
        return found[0]
    import aiohttp

    _close_abandoned()
    atexit.unregister(_close_abandoned)
    atexit.register(_close_abandoned, at_exit=True)
    http = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
    )

    async def keep() -> AsyncGenerator[None, None]:
        # A loop closes its async generators as it shuts down, and offers no other hook.
        try:
            yield
        finally:
            _sessions.pop(loop, None)
            await http.close()

    keeper = keep()
    _sessions[loop] = http, keeper
    await anext(keeper)
    return http


def _close_abandoned(at_exit: bool = False) -> None:
    """Close the pools of loops that were stopped by hand, with no proper shutdown."""
    for loop, (_, keeper) in list(_sessions.items()):
        if loop.is_closed():
            with suppress(StopIteration, RuntimeError):
                keeper.aclose().send(None)
        elif at_exit and not loop.is_running():
            loop.run_until_complete(keeper.aclose())


class EventSplitter:
    """Cuts a stream of bytes into the data of its server-sent events, in linear time."""

    def __init__(self, by_line: bool = False) -> None:
        self._by_line = by_line  # for streams that have one JSON value on each line
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr, lines = chunk.endswith(b"\r"), chunk.splitlines()
        rest = [] if chunk[-1:] in b"\r\n" else [lines.pop()]
        if lines and self._unfinished:
            lines[0], self._unfinished = b"".join([*self._unfinished, lines[0]]), []
        self._unfinished += rest
        if self._by_line:
            return [line for line in lines if line.strip()]
        events, data = [], self._data
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                data.append(line.partition(b":")[2].removeprefix(b" "))
            elif not line and data:
                events.append(b"\n".join(data))
                data.clear()
        return events


class Reader(Protocol):
    """Takes in the body of a successful response."""

    def event(self, data: bytes, /) -> None:
        """One event of a stream."""

    def whole(self, body: bytes, /) -> None:
        """A reply that was not streamed, which some servers send even if asked for a stream."""


class Endpoint:
    """A URL that takes JSON and answers with JSON or a stream of events."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        *,
        timeout: float,
        stall_timeout: float,
        proxy: str | None = None,
        verify: str | PathLike[str] | ssl.SSLContext | None = None,
        method: str = "POST",
    ) -> None:
        try:
            self.url = URL(url)
        except ValueError:
            self.url = URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise UsageError("base_url must be a URL such as http://localhost:8080/v1.")
        if not all(text.isprintable() and text.isascii() for text in (*headers, *headers.values())):
            raise UsageError("The API key or a header holds a line break or an odd character.")
        self.name = str(self.url.with_user(None).with_query(None))  # no password, for messages
        self.server: str | None = None  # what the last reply said that it came from
        self._headers = {"Content-Type": "application/json", **headers}
        self._timeout, self._stall_timeout, self._method = timeout, stall_timeout, method
        self._proxy = proxy or proxy_for(self.url)
        self._ssl = verify if isinstance(verify, ssl.SSLContext) else _trusting(verify)
        self._heads: dict[tuple[tuple[str, str], ...], bytes] = {}

    @cached_property
    def _request(self) -> aiohttp.ClientRequest:
        """Made once and sent by `post`. A session would make it anew, at half a step's cost."""
        import aiohttp

        proxy = URL(self._proxy) if self._proxy else None
        if proxy and proxy.scheme not in ("http", "https"):
            raise UsageError(
                f"The proxy for {self.name} is not an http:// or https:// URL, and SOCKS is not "
                "supported. Name another in `proxy` or HTTPS_PROXY, or list the host in NO_PROXY."
            )
        return aiohttp.ClientRequest(
            self._method, self.url, headers=self._headers, proxy=proxy, ssl=self._ssl
        )

    def _head(self, added: tuple[tuple[str, str], ...]) -> bytes:
        """All that comes before the body's length. Connecting adds a proxy's password to it."""
        request, headers = self._request, self._request.headers.copy()
        headers.update(added)
        headers.popall("Content-Length", None)
        url = request.url.with_user(None)
        target = url if request.proxy and not request.is_ssl() else url.raw_path_qs
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"{self._method} {target} HTTP/1.1\r\n{lines}Content-Length: "
        self._heads = {added: head.encode()}
        return self._heads[added]

    async def post(
        self,
        body: bytes,
        reader: Reader,
        refusal: Callable[[int, bytes], ModelError],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Send one request. `refusal` makes the error for any status but 200, a redirect too."""
        http, added = await session(), tuple(headers.items()) if headers else ()
        connection = status = None
        raw: list[bytes] = []
        try:
            with Deadline(self._timeout) as deadline:
                assert http.connector
                connection = await http.connector.connect(self._request, [], http.timeout)
                # A response that came while the connection lay idle is no answer to this request.
                while connection.protocol is not None and len(connection.protocol):
                    connection.close()
                    connection = await http.connector.connect(self._request, [], http.timeout)
                protocol, transport = connection.protocol, connection.transport
                if protocol is None or transport is None or transport.is_closing():
                    raise ConnectionResetError
                protocol.set_response_params(read_until_eof=True)
                head = self._heads.get(added) or self._head(added)
                transport.write(b"%b%d\r\n\r\n%b" % (head, len(body), body))
                while status is None or status < 200:
                    response, content = await protocol.read()
                    status = response.code
                kind = response.headers.get("Content-Type", "")
                is_whole = status != 200 or ("json" in kind and "ndjson" not in kind)
                splitter = None if is_whole else EventSplitter("ndjson" in kind)
                has_events = await self._read(content, splitter, reader, deadline, raw)
                if status != 200:
                    raise _advised(refusal(status, b"".join(raw)), response.headers)
                self.server = response.headers.get("Server")
                if not has_events:  # JSON may come under any content type
                    reader.whole(b"".join(raw))
                # llama.cpp hangs up after a stream, unannounced.
                if self.server != "llama.cpp" and not transport.get_write_buffer_size():
                    connection.release()
        except Exception as error:
            if explained := self._explained(error, connection is not None):
                raise explained from None
            raise
        finally:
            if connection and connection.protocol is not None:
                connection.protocol.abort()
                connection.close()
            for tap in taps:
                tap(self.name, body, status, b"".join(raw))

    def _explained(self, error: Exception, sent: bool) -> ModelError | None:
        import aiohttp

        if isinstance(error, aiohttp.ClientSSLError | aiohttp.ServerFingerprintMismatch):
            return ModelError(
                f"The certificate of {self.name} was refused: {error}. "
                "To trust your own authority, pass verify='ca.pem'."
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Unavailable(f"The proxy answered {error.status} for {self.name}.")
        if not isinstance(error, aiohttp.ClientError | aiohttp.http.HttpProcessingError | OSError):
            return None
        if not sent:
            cause = str(error) if isinstance(error, aiohttp.ClientConnectorError) else "no answer"
            return Unavailable(
                f"Cannot reach {self.name}: {cause}. Is the server running, and the URL right?"
            )
        if isinstance(error, TimeoutError):
            return Unavailable(
                f"{self.name} stalled: no reply in {self._timeout:g} s, or a silence of "
                f"{self._stall_timeout:g} s within one.",
                billed=True,
            )
        cause = type(error).__name__
        return Unavailable(f"The connection to {self.name} broke ({cause}).", billed=True)

    async def _read(
        self,
        content: aiohttp.StreamReader,
        splitter: EventSplitter | None,
        reader: Reader,
        deadline: Deadline,
        raw: list[bytes],
    ) -> bool:
        """Pass on the body's events, and give whether it had any. If not, `raw` has all of it."""
        size, has_events = 0, False
        while True:
            chunk = await content.readany()
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                megabytes = MAX_REPLY_BYTES >> 20
                raise ModelError(f"The reply is larger than {megabytes} MB.", billed=True)
            if taps or not has_events:
                raw.append(chunk)
            if events := splitter and splitter.feed(chunk or b"\n\n"):
                has_events = True
                deadline.move(self._stall_timeout)  # but not for comments, which are no progress
                for data in events:
                    reader.event(data)
            if not chunk or (not splitter and content.at_eof()):
                return has_events


def _advised(error: ModelError, headers: Mapping[str, str]) -> ModelError:
    """Add what the headers say about asking again."""
    if headers.get("x-should-retry") == "false":
        error.retryable = False
    with suppress(ValueError):
        if milliseconds := headers.get("retry-after-ms"):
            error.wait = float(milliseconds) / 1000
        elif after := headers.get("retry-after", "").strip():
            is_date = after[0].isalpha()
            error.wait = (
                parsedate_to_datetime(after).timestamp() - time.time() if is_date else float(after)
            )
    return error


def proxy_for(url: URL) -> str | None:
    """The environment's proxy. aiohttp's `trust_env` would double the cost of each request."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or url.host in LOOPBACK:
        return None
    if urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _trusting(authority: str | PathLike[str] | None) -> ssl.SSLContext | bool:
    if authority is None:
        return True
    try:
        return ssl.create_default_context(cafile=authority)
    except (OSError, TypeError) as error:
        raise UsageError(f"verify={authority!r} is not a file of certificates: {error}") from None
