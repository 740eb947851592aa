"""Requests to addresses that a model chose, which must not reach the user's own network."""

import ipaddress
import re
import socket
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from yarl import URL

from journeyman.errors import ToolError, UsageError
from journeyman.tools.web.service import USER_AGENT, reaching

MAX_REDIRECTS = 10
_NAT64, _GLOBAL_V6 = ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("2000::/3")
# Older Pythons count most of the first as global. The second is Azure's host agent.
_INTERNAL = ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32")
_ACCEPT = "text/markdown, text/html;q=0.9, application/pdf;q=0.9, */*;q=0.5"


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet, as is any IPv4 address wrapped in it."""
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        if inner := inner or ip.ipv4_mapped or ip.sixtofour:
            return is_public(str(inner))
        return ip.is_global and ip in _GLOBAL_V6
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _INTERNAL)


class LeftAllowedHosts(ToolError):
    def __init__(self, target: URL) -> None:
        super().__init__("The page redirects to a host that is not in allowed_hosts.")
        self.target = target


class PublicWeb:
    def __init__(self, hosts: Collection[str], networks: Iterable[str], timeout: float) -> None:
        try:
            self._networks = [ipaddress.ip_network(one, strict=False) for one in networks]
        except ValueError as error:
            raise UsageError(f"Give private_networks such as ['10.1.0.0/16']: {error}.") from None
        self._hosts, self._timeout = hosts, timeout

    @asynccontextmanager
    async def get(self, url: URL) -> AsyncIterator[tuple[aiohttp.ClientResponse, int]]:
        """The last response, with its body unread, and the number of redirects before it."""
        barred: list[str] = []

        def checked(target: aiohttp.AddrInfoType) -> socket.socket:
            # This sees each address as it is dialled, so no DNS answer can change in between.
            address = str(target[4][0])
            if not is_public(address) and not self._is_allowed(address):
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
                    raise LeftAllowedHosts(url)
        raise ToolError(f"{name} redirects more than {MAX_REDIRECTS} times.")

    def _is_allowed(self, address: str) -> bool:
        return any(ipaddress.ip_address(address) in network for network in self._networks)


def web_address(text: str, referrer: URL | None = None) -> URL:
    """What a model wrote or, with `referrer`, where a redirect points."""
    text = text.strip()
    try:
        if referrer:
            text = urljoin(str(referrer), text)
        elif not re.match(r"\w+://", text):
            text = f"https://{text}"
        url, parts = URL(text), urlsplit(text)
        if url.scheme in ("http", "https") and url.host and url.port and "@" not in parts.netloc:
            url.host.encode("idna")
            rest = f"{parts.path}?{parts.query}" if parts.query else parts.path
            # Escapes stay as they are, or a signed link would no longer match its signature.
            rest = quote(rest, safe="%/:?@!$&'()*+,;=[]", errors="surrogateescape")
            return URL(f"{url.origin()}{rest}", encoded=True)
    except ValueError:
        pass
    problem = "The page redirects to no" if referrer else "Give a"
    raise ToolError(f"{problem} plain web address, such as https://example.com/page.")
