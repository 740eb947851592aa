"""Addresses that a model chose, which must not reach the user's own network."""

import ipaddress
import re
from urllib.parse import quote, urljoin, urlsplit

from yarl import URL

from journeyman.errors import ToolError

_NAT64, _GLOBAL_V6 = ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("2000::/3")
# Older Pythons count most of the first as global. The second is Azure's host agent.
_INTERNAL = ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32")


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
