"""Reading a web page or a PDF, and timing a site."""

import html
import re
import socket
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from ipaddress import ip_address, ip_network

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from journeyman import documents
from journeyman.errors import ToolError, UsageError, needs_extra
from journeyman.threads import in_thread
from journeyman.toolkit import ToolOptions
from journeyman.tools.toolbox import Toolbox, one_line, require_positive
from journeyman.tools.web.public import is_public, web_address
from journeyman.tools.web.service import USER_AGENT, reaching, read_body, refused

MAX_HTML_BYTES, MAX_TAGS, MAX_REDIRECTS = 5 << 20, 300_000, 10
PAGE_CHARACTERS, KEPT, KEPT_SECONDS = 20_000, 8, 600
_ACCEPT = "text/markdown, text/html;q=0.9, application/pdf;q=0.9, */*;q=0.5"
_READABLE = re.compile(r"text/.*|.*(json|xml|yaml|javascript|pdf|octet-stream|download)")


class Web(Toolbox):
    """The tools `fetch_url` and `response_time`, configured.

        Agent(model, tools=[Web(allowed_hosts=["docs.python.org"])])

    Args:
        allowed_hosts: Hosts that need no approval even after untrusted content.
        private_networks: Addresses or networks, such as "10.1.0.0/16", that are within reach
            although they are not public.
        max_bytes: The largest download, counted after decompression.
        timeout: Seconds for a download with all its redirects.
    """

    def __init__(
        self,
        *,
        allowed_hosts: Collection[str] = (),
        private_networks: Iterable[str] = (),
        max_bytes: int = 25 << 20,
        timeout: float = 30,
    ) -> None:
        require_positive(max_bytes=max_bytes, timeout=timeout)
        listed = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self._hosts = [host.lower() for host in listed]
        try:
            self._networks = [ip_network(one, strict=False) for one in private_networks]
        except ValueError as error:
            raise UsageError(f"Give private_networks such as ['10.1.0.0/16']: {error}.") from None
        self._max_bytes, self._timeout = max_bytes, timeout
        self._kept: dict[str, tuple[float, str, list[str]]] = {}
        facts: ToolOptions = {"sends": "url", "allowed_hosts": self._hosts, "timeout": timeout + 60}
        self._offer(self.fetch_url, **facts | {"effect": "read", "untrusted": True})
        self._offer(self.response_time, **facts | {"effect": "read"})

    async def fetch_url(self, url: str, page: int = 1) -> str:
        """Read a web page or a PDF, as Markdown.

        Args:
            page: Which part of a long text.
        """
        kept = self._kept.pop(url, None)
        if not (kept and page > 1 and time.monotonic() - kept[0] < KEPT_SECONDS):
            kept = time.monotonic(), *await self._download(url)
        _, source, pages = kept
        if len(pages) > 1:  # so that later pages come from the same version of the text
            self._kept = dict([*self._kept.items(), (url, kept)][-KEPT:])
        if not 1 <= page <= len(pages):
            raise ToolError(f"page must be from 1 to {len(pages)}.")
        more = f" For more, call fetch_url with page={page + 1}." * (page < len(pages))
        position = f"\n\n[Page {page} of {len(pages)}.{more}]" * (len(pages) > 1)
        return f"Source: {source}\n\n{pages[page - 1]}{position}"

    async def _download(self, address: str) -> tuple[str, list[str]]:
        async with self._get(url := web_address(address), untrusted=True) as (response, _):
            if response.status >= 300:
                raise ToolError(f"{url.host} {refused(response)}")
            if not _READABLE.fullmatch(kind := response.content_type):
                raise ToolError(f"This is a file of type {kind[:60]}, not a page or a PDF.")
            data = await read_body(response, self._max_bytes, "The download")
        source = str(response.url)
        text = await in_thread(_as_markdown, data, kind, response.charset, source)
        return source, _paged(text.strip() or "There is no text. The page may need JavaScript.")

    async def response_time(self, url: str) -> str:
        """Measure how long a website takes to answer, and get its HTTP status."""
        began = time.perf_counter()
        async with self._get(target := web_address(url), untrusted=False) as (response, redirects):
            took = (time.perf_counter() - began) * 1000
        detour = f" and {redirects} redirect{'s' * (redirects > 1)}" if redirects else ""
        return (
            f"{target.host} answered with status {response.status} in {took:.0f} ms, which "
            f"includes connecting{detour}."
        )

    @asynccontextmanager
    async def _get(self, url: URL, untrusted: bool) -> AsyncIterator[tuple[ClientResponse, int]]:
        """The last response, with its body unread, and the number of redirects before it.

        Only an error that counts as `untrusted` may quote what a site said.
        """
        barred: list[object] = []

        def checked(target: aiohttp.AddrInfoType) -> socket.socket:
            # This sees each address as it is dialled, so no DNS answer can change in between.
            address = ip_address(target[4][0])
            if not (is_public(str(address)) or any(address in one for one in self._networks)):
                barred.append(address)
                raise PermissionError
            return socket.socket(*target[:3])

        name, is_listed = str(url.host), url.host in self._hosts
        async with (
            reaching(name, self._timeout),
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(socket_factory=checked),
                headers={"User-Agent": USER_AGENT, "Accept": _ACCEPT},
                timeout=aiohttp.ClientTimeout(),
                max_field_size=1 << 16,
            ) as http,
        ):
            for redirects in range(MAX_REDIRECTS + 1):
                barred.clear()
                try:
                    response = await http.get(url, allow_redirects=False)
                except aiohttp.ClientConnectorError:
                    if not barred:
                        raise
                    raise ToolError(
                        f"{name} {'redirects' if redirects else 'leads'} to a private address, "
                        "which is refused unless the program lists it in private_networks."
                    ) from None
                async with response:
                    if response.status // 100 != 3 or "Location" not in response.headers:
                        yield response, redirects
                        return
                url = web_address(response.headers["Location"], url)
                if is_listed and url.host not in self._hosts:  # it would pass the data on
                    advice = f" To follow it, fetch {str(url)[:2000]}" if untrusted else ""
                    raise ToolError(f"It redirects to a host that is not in allowed_hosts.{advice}")
        raise ToolError(f"{name} redirects more than {MAX_REDIRECTS} times.")


def _as_markdown(data: bytes, kind: str, charset: str | None, url: str) -> str:
    try:
        if data.lstrip().startswith(b"%PDF-") or kind.endswith("pdf"):
            with needs_extra("tools"):
                import pypdfium2  # type: ignore[import-untyped]  # noqa: F401
            pages = enumerate(documents.pdf_pages(data), 1)
            return "\n\n".join(f"## PDF page {number}\n{text}" for number, text in pages)
        if "html" in kind or (re.match(rb"(?i)\s*<(!doctype html|html)", data) and "octet" in kind):
            return _from_html(data, charset, url)
    except documents.Unreadable as error:
        raise ToolError(f"Cannot read this, because {error}.") from None
    try:
        text = data.decode(charset or "utf-8")
    except (ValueError, LookupError):
        text = "\0"
    if "\0" in text:
        raise ToolError("This is a binary file, or text that does not state its encoding.")
    return text.removeprefix("\ufeff")


def _from_html(data: bytes, charset: str | None, url: str) -> str:
    with needs_extra("tools"):
        import markdownify  # noqa: F401
        from bs4 import UnicodeDammit

    if len(data) > MAX_HTML_BYTES or data.count(b"<") > MAX_TAGS:
        raise ToolError(f"The page is over {MAX_HTML_BYTES >> 20} MB or {MAX_TAGS:,} tags.")
    if b"\0" in data[:1000] and data[:2] not in (b"\xff\xfe", b"\xfe\xff"):
        raise ToolError("This is a binary file, not a page or a PDF.")
    stated = [charset] if charset else []
    decoded = UnicodeDammit(data, stated, is_html=True, user_encodings=["utf-8"])
    text = documents.html_markdown(source := decoded.unicode_markup or "", base=url)
    title = re.search(r"(?i)<title[^<>]{0,200}>([^<]*)", source)
    name = one_line(html.unescape(title[1])) if title else ""
    return f"Title: {name}\n\n{text}" if text and name not in text[:300] else text


def _paged(text: str) -> list[str]:
    pages, start = [], 0
    while start < len(text):
        if (end := start + PAGE_CHARACTERS) < len(text):
            breaks = (text.rfind(gap, end - PAGE_CHARACTERS // 4, end) + 1 for gap in "\n ")
            end = next(filter(None, breaks), end)
        pages.append(text[start:end])
        start = end
    return pages


_DEFAULT = Web()
fetch_url, response_time = _DEFAULT.fetch_url, _DEFAULT.response_time
