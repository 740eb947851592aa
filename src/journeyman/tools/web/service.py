"""Requests to a web service that the program chose, with failures that a model can act on."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from pydantic import SecretStr
from yarl import URL

from journeyman import secrets
from journeyman.errors import ToolError, UsageError
from journeyman.models import transport
from journeyman.tools.toolbox import one_line

MAX_REPLY_BYTES, PATIENCE = 10 << 20, 3
USER_AGENT = "Journeyman/0.1"
THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Refusal(ToolError):
    """The service answered with an error, of which `body` is the JSON or the text."""

    def __init__(self, message: str, status: int, body: Any) -> None:
        super().__init__(message)
        self.status, self.body = status, body


class Key:
    """A key from code or, if the service's own address is in use, from the environment."""

    def __init__(self, given: str | SecretStr | None, base_url: str | None) -> None:
        self._given, self._own_address = given and secrets.api_key(given), not base_url
        self._found: dict[str, SecretStr] = {}  # a secret is masked only while it is held

    def get(self, variable: str) -> str:
        if self._given:
            return self._given.get_secret_value()
        if not (self._own_address and (value := os.environ.get(variable))):
            return ""
        return self._found.setdefault(value, secrets.api_key(value)).get_secret_value()


@dataclass(frozen=True)
class Service:
    name: str
    url: str
    timeout: float

    async def json(
        self,
        path: str,
        query: Mapping[str, str | int | float] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        body: object = None,
    ) -> Any:
        """The decoded reply to a GET, or to a POST of `body`. A short wait is sat out once."""
        url = http_url(self.url.rstrip("/") + path).update_query(query or {})
        http = await transport.session()
        for may_retry in (True, False):
            async with (
                reaching(self.name, self.timeout),
                http.request(
                    "GET" if body is None else "POST",
                    url,
                    json=body,
                    headers={"User-Agent": USER_AGENT, **(headers or {})},
                    proxy=transport.proxy_for(url),
                    allow_redirects=False,  # a redirect would take the key somewhere else
                ) as response,
            ):
                data = await read_body(response, MAX_REPLY_BYTES, f"The reply of {self.name}")
            wait = retry_after(response)
            if not (may_retry and response.status in (429, 503) and 0 <= wait <= PATIENCE):
                break
            await asyncio.sleep(wait)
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
        return (
            f"has had too many requests (429). Try again {f'in {wait} s' if wait > 0 else 'later'}."
        )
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
