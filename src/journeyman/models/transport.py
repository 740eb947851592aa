"""HTTP for every provider: shared connections, time-outs and server-sent events."""

from __future__ import annotations

import asyncio
import atexit
import io
import ssl
import time
import urllib.request
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from os import PathLike
from typing import TYPE_CHECKING, Protocol

from yarl import URL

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

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        return self._events(lines)

    def _events(self, lines: list[bytes]) -> list[bytes]:
        events, data = [], self._data
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                data.append(line.partition(b":")[2].removeprefix(b" "))
            elif not line and data:
                events.append(b"\n".join(data))
                data.clear()
        return events


class LineSplitter(EventSplitter):
    """For streams that have one JSON value on each line."""

    def _events(self, lines: list[bytes]) -> list[bytes]:
        return [line for line in lines if line.strip()]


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
    ) -> None:
        try:
            self.url = URL(url)
        except ValueError:
            self.url = URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise UsageError("base_url must be a URL such as http://localhost:8080/v1.")
        if not all(value.isprintable() and value.isascii() for value in headers.values()):
            raise UsageError("The API key or a header holds a line break or an odd character.")
        self.name = str(self.url.with_user(None).with_query(None))  # no password, for messages
        self.server: str | None = None  # what the last reply said that it came from
        self._headers = {"Content-Type": "application/json", **headers}
        self._timeout, self._stall_timeout = timeout, stall_timeout
        self._proxy = proxy or proxy_for(self.url)
        self._ssl = verify if isinstance(verify, ssl.SSLContext) else _trusting(verify)

    async def post(
        self,
        body: bytes,
        reader: Reader,
        refusal: Callable[[int, bytes], ModelError],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Send one request. `refusal` makes the error for a status other than 200."""
        import aiohttp

        http, status = await session(), None
        raw: list[bytes] = []
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                async with http.post(
                    self.url,
                    data=body if len(body) < 1 << 20 else io.BytesIO(body),  # or aiohttp warns
                    headers={**self._headers, **headers} if headers else self._headers,
                    proxy=self._proxy,
                    ssl=self._ssl,
                    allow_redirects=False,  # a redirect would take the key somewhere else
                ) as response:
                    if (status := response.status) != 200:
                        raise _advised(refusal(status, await _body(response, raw)), response)
                    self.server = response.headers.get("Server")
                    held = response.connection.protocol if response.connection else None
                    if self.server == "llama.cpp" and held is not None:
                        held.force_close()  # it hangs up after a stream, unannounced
                    kind = response.headers.get("Content-Type", "")
                    if "ndjson" in kind:
                        await self._read_events(response, LineSplitter(), reader, deadline, raw)
                    elif "json" in kind:
                        reader.whole(await _body(response, raw))
                    else:
                        await self._read_events(response, EventSplitter(), reader, deadline, raw)
        except (aiohttp.ClientSSLError, aiohttp.ServerFingerprintMismatch) as error:
            raise ModelError(
                f"The certificate of {self.name} was refused: {error}. "
                "To trust your own authority, pass verify='ca.pem'."
            ) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unavailable(
                f"Cannot reach {self.name}: {error}. Is the server running, and the URL right?"
            ) from None
        except aiohttp.ClientHttpProxyError as error:
            raise Unavailable(f"The proxy answered {error.status} for {self.name}.") from None
        except TimeoutError:
            raise Unavailable(
                f"{self.name} stalled: no reply in {self._timeout:g} s, or a silence of "
                f"{self._stall_timeout:g} s within one.",
                billed=True,
            ) from None
        except aiohttp.ClientError as error:
            cause = type(error).__name__
            raise Unavailable(
                f"The connection to {self.name} broke ({cause}).", billed=True
            ) from None
        finally:
            for tap in taps:
                tap(self.name, body, status, b"".join(raw))

    async def _read_events(
        self,
        response: aiohttp.ClientResponse,
        splitter: EventSplitter,
        reader: Reader,
        deadline: asyncio.Timeout,
        raw: list[bytes],
    ) -> None:
        loop, size = asyncio.get_running_loop(), 0
        slack, next_move = self._stall_timeout / 10, 0.0
        while chunk := await response.content.readany():
            size = _within_limit(size + len(chunk))
            events = splitter.feed(chunk)
            # Comments that keep a connection open are not progress. Moving the deadline costs
            # as much as parsing an event, so it moves in steps.
            if events and (now := loop.time()) >= next_move:
                next_move = now + slack
                deadline.reschedule(now + self._stall_timeout + slack)
            if taps or not next_move:  # a JSON reply under the wrong content type has no events
                raw.append(chunk)
            for data in events:
                reader.event(data)
        last = splitter.feed(b"\n\n")
        for data in last:
            reader.event(data)
        if not next_move and not last:
            reader.whole(b"".join(raw))


async def _body(response: aiohttp.ClientResponse, parts: list[bytes]) -> bytes:
    size = 0
    while chunk := await response.content.readany():
        size = _within_limit(size + len(chunk))
        parts.append(chunk)
    return b"".join(parts)


def _within_limit(size: int) -> int:
    if size > MAX_REPLY_BYTES:
        raise ModelError(f"The reply is larger than {MAX_REPLY_BYTES >> 20} MB.", billed=True)
    return size


def _advised(error: ModelError, response: aiohttp.ClientResponse) -> ModelError:
    """Add what the headers say about asking again."""
    headers = response.headers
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
