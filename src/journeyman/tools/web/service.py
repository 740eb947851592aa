"""Requests to a web service that the program chose, with failures that a model can act on."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import aiohttp
import msgspec
from pydantic import SecretStr
from yarl import URL

from journeyman import secrets
from journeyman.errors import ToolError, UsageError
from journeyman.models import transport
from journeyman.tools.toolbox import key_from_environment, one_line, require_positive

MAX_REPLY_BYTES, PATIENCE = 10 << 20, 3
USER_AGENT = "Journeyman/0.1"


class Refusal(ToolError):
    """The service answered with an error, of which `body` is the JSON or the text."""

    def __init__(self, message: str, status: int, body: Any) -> None:
        super().__init__(message)
        self.status, self.body = status, body


class Service:
    """A service at its own `url`, with its key in `variable`, unless the program gives others."""

    def __init__(
        self,
        name: str,
        url: str,
        variable: str,
        base_url: str | None,
        api_key: str | SecretStr | None,
        timeout: float,
    ) -> None:
        require_positive(timeout=timeout)
        self.name, self.url, self.variable, self.base_url = name, url, variable, base_url
        self._given, self._timeout = api_key and secrets.api_key(api_key), timeout

    def key(self, needed: bool = False) -> str:
        """A key from the environment goes only to the service's own address."""
        found = "" if self.base_url else os.environ.get(self.variable, "")
        key = (self._given or key_from_environment(found)).get_secret_value()
        if needed and not key:
            raise UsageError(f"{self.name} needs a key. Set {self.variable}, or pass api_key.")
        return key

    async def json(self, path: str, query: Any = None, at: str = "", **options: Any) -> Any:
        """The decoded reply to a GET, or to a POST of `json`. A short wait is sat out once."""
        root = self.base_url or at or self.url
        url = http_url(root.rstrip("/") + path).update_query(query or {})
        method = "POST" if "json" in options else "GET"
        ask = partial(send, self.name, method, url, MAX_REPLY_BYTES, self._timeout, **options)
        response, data = await ask()
        if response.status in (429, 503) and 0 <= retry_after(response) <= PATIENCE:
            await asyncio.sleep(retry_after(response))
            response, data = await ask()
        try:
            reply = msgspec.json.decode(data)
        except ValueError:
            reply = data.decode(errors="replace")
        if response.status != 200:
            message = f"{self.name} {refused(response)} {explanation(reply)}".strip()
            raise Refusal(message, response.status, reply)
        if not isinstance(reply, dict):
            raise ToolError(f"{self.name} answered, but not with its usual JSON. Try again later.")
        return reply

    @contextmanager
    def understood(self) -> Iterator[None]:
        """Around the code that picks a reply apart."""
        try:
            yield
        except UsageError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"{type(error).__name__}: {one_line(secrets.scrub(str(error)), 80)}"
            raise ToolError(f"The reply of {self.name} is not as documented ({cause}).") from None


def http_url(text: str) -> URL:
    try:
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise UsageError("The address of a service must be a URL such as https://example.com.")


async def send(
    name: str, method: str, url: URL, limit: int, seconds: float, **options: Any
) -> tuple[aiohttp.ClientResponse, bytes]:
    """One request. A redirect is not followed, since it would take a key somewhere else."""
    options["headers"] = {"User-Agent": USER_AGENT, **options.get("headers", {})}
    http, proxy = await transport.session(), transport.proxy_for(url)
    async with (
        reaching(name, seconds),
        http.request(method, url, proxy=proxy, allow_redirects=False, **options) as response,
    ):
        return response, await read_body(response, limit, f"The reply of {name}")


@asynccontextmanager
async def reaching(name: str, seconds: float) -> AsyncIterator[None]:
    """Bound a request, and report its failure without the URL, which may hold a key."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except aiohttp.ClientSSLError:
        raise ToolError(f"{name} has no valid certificate, so nothing was sent.") from None
    except aiohttp.ClientConnectorDNSError:
        raise ToolError(f"Cannot find {name}: no such host, or no network.") from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        raise ToolError(f"Cannot connect to {name}. It may be down.") from None
    except TimeoutError:
        raise ToolError(f"{name} gave no whole answer in {seconds:g} s.") from None
    except aiohttp.ClientError as error:
        raise ToolError(f"The connection to {name} broke ({type(error).__name__}).") from None


async def read_body(response: aiohttp.ClientResponse, limit: int, what: str) -> bytes:
    """The body, whose size is counted after decompression."""
    body = bytearray()
    while max(len(body), response.content_length or 0) <= limit:
        if not (chunk := await response.content.read(1 << 16)):
            return bytes(body)
        body += chunk
    raise ToolError(f"{what} is larger than the limit of {limit / (1 << 20):.3g} MB.")


def retry_after(response: aiohttp.ClientResponse) -> int:
    """The seconds that the server asks for, or -1."""
    text = response.headers.get("Retry-After", "")
    return int(text) if text.isdecimal() and len(text) < 10 else -1


def refused(response: aiohttp.ClientResponse) -> str:
    status, wait = response.status, retry_after(response)
    if status == 429:
        when = f"in {wait} s" if wait > 0 else "later"
        return f"has had too many requests (429). Try again {when}."
    if status >= 500:
        return f"has a fault ({status}). Try again later."
    return f"{'has no such page' if status in (404, 410) else 'refused the request'} ({status})."


def explanation(reply: Any) -> str:
    """The words in an error, wherever a service keeps them."""
    if isinstance(reply, dict):
        places = ("reason", "message", "detail", "info", "error")
        return next(filter(None, (explanation(reply.get(place)) for place in places)), "")
    is_words = isinstance(reply, str) and not reply.lstrip().startswith("<")
    return one_line(secrets.scrub(reply)) if is_words else ""
