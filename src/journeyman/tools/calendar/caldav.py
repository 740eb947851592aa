"""A calendar on a CalDAV server (RFC 4791).

It is spoken directly, because a change that may have arrived must never be sent again or be
reported as failed.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import aiohttp
from pydantic import SecretStr
from yarl import URL

from journeyman import secrets
from journeyman.errors import ToolError, UsageError
from journeyman.models.transport import LOOPBACK
from journeyman.threads import in_thread
from journeyman.tools.calendar.ics import Document
from journeyman.tools.web.service import http_url, refused, send

MAX_BYTES, TIMEOUT = 50 << 20, 25
_NAMES = {"d": "DAV:", "c": "urn:ietf:params:xml:ns:caldav"}
_PREFIXES = " ".join(f'xmlns:{prefix}="{name}"' for prefix, name in _NAMES.items())
_DISCOVER = f"""<d:propfind {_PREFIXES}><d:prop><d:resourcetype/><d:displayname/>
<d:current-user-principal/><c:calendar-home-set/><c:supported-calendar-component-set/>
</d:prop></d:propfind>"""
_QUERY = f"""<c:calendar-query {_PREFIXES}><d:prop><d:getetag/><c:calendar-data/></d:prop>
<c:filter><c:comp-filter name="VCALENDAR"><c:comp-filter name="VEVENT">{{}}</c:comp-filter>
</c:comp-filter></c:filter></c:calendar-query>"""


class CalDAV:
    def __init__(
        self, url: str, name: str | None, username: str | None, password: str | SecretStr | None
    ) -> None:
        given = http_url(url)
        self._url, self._name = given.with_user(None), name
        self._user = username or given.user
        self._password = secrets.api_key(password or given.password or "")
        if self._user and given.scheme == "http" and given.host not in LOOPBACK:
            raise UsageError("A calendar's password is sent only over https.")
        self._calendar: URL | None = None

    async def read(self, start: datetime, end: datetime) -> list[str]:
        # The server reads all-day events in a zone of its own.
        edges = (start - timedelta(1)).astimezone(UTC), (end + timedelta(1)).astimezone(UTC)
        test = '<c:time-range start="{:%Y%m%dT%H%M%SZ}" end="{:%Y%m%dT%H%M%SZ}"/>'.format(*edges)
        return [text for _, _, text in await self._query(test)]

    async def edit(self, id: str, change: Callable[[str], str]) -> None:
        match = f"<c:text-match>{escape(id)}</c:text-match>"
        test = f'<c:prop-filter name="UID">{match}</c:prop-filter>'
        found = [one for one in await self._query(test) if id in Document(one[2])]
        url, tag, text = found[0] if found else (None, "", "")
        if (changed := await in_thread(change, text)) == text:
            return
        headers = {"If-Match": tag or "*"} if url else {"If-None-Match": "*"}
        url = url or await self._find() / f"{id}.ics"
        if id in Document(changed):
            headers["Content-Type"] = "text/calendar; charset=utf-8"
            body = changed.replace("\r\n", "\n").replace("\n", "\r\n")
            await self._write("PUT", url, body, headers)
        else:
            await self._write("DELETE", url, "", headers)

    async def _write(self, method: str, url: URL, body: str, headers: dict[str, str]) -> None:
        in_doubt = False

        async def once(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            nonlocal in_doubt
            if in_doubt:  # aiohttp repeats a PUT whose connection was lost
                raise TimeoutError
            in_doubt = True
            try:
                return await send(request)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                in_doubt = False
                raise

        try:
            response, _ = await self._send(method, url, body, headers, middlewares=[once])
        except ToolError:
            if not in_doubt:
                raise
            raise TimeoutError("The calendar server did not confirm the change.") from None
        if response.status >= 500:  # perhaps from a gateway that gave up waiting
            raise TimeoutError(f"The calendar server answered {response.status}.")
        if response.status == 412:
            raise ToolError("Someone else changed the event just now. List it, and try again.")
        _check(response)

    async def _send(
        self, method: str, url: URL, body: str, headers: dict[str, str], **options: Any
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        if not _same_site(url, self._url):
            raise ToolError(f"The calendar is kept at {url.origin()}. The user must give that URL.")
        if self._user:
            password = self._password.get_secret_value()
            headers["Authorization"] = aiohttp.encode_basic_auth(self._user, password)
        options |= {"data": body.encode(errors="replace"), "headers": headers}
        return await send("the calendar server", method, url, MAX_BYTES, TIMEOUT, **options)

    async def _ask(
        self, method: str, url: URL, body: str, depth: int
    ) -> list[tuple[URL, ElementTree.Element]]:
        headers = {"Depth": str(depth), "Content-Type": "application/xml; charset=utf-8"}
        for _ in range(4):
            response, data = await self._send(method, url, body, headers)
            if response.status // 100 != 3 or "Location" not in response.headers:
                break
            url = url.join(URL(response.headers["Location"]))
        _check(response)
        try:
            if response.status != 207:
                raise ElementTree.ParseError
            found = (await in_thread(ElementTree.fromstring, data)).findall("d:response", _NAMES)
        except ElementTree.ParseError:
            raise ToolError(f"{url} does not speak CalDAV.") from None
        return [(url.join(URL(_text(one, "d:href"), encoded=True)), one) for one in found]

    async def _query(self, test: str) -> list[tuple[URL, str, str]]:
        found = await self._ask("REPORT", await self._find(), _QUERY.format(test), 1)
        items = [(u, _text(one, "d:getetag"), _text(one, "c:calendar-data")) for u, one in found]
        return [(url, tag, f"{text}\n") for url, tag, text in items if text]

    async def _find(self) -> URL:
        """The calendar, from its own URL or from that of the server, the user or their home."""
        if self._calendar:
            return self._calendar
        url, found = self._url, await self._ask("PROPFIND", self._url, _DISCOVER, 0)
        if not any(_holds_events(one) for _, one in found):
            for link in ("d:current-user-principal/d:href", "c:calendar-home-set/d:href"):
                if found and (path := _text(found[0][1], link)):
                    url = found[0][0].join(URL(path, encoded=True))
                    found = await self._ask("PROPFIND", url, _DISCOVER, int(link[0] == "c"))
        named = [(_text(one, "d:displayname"), url) for url, one in found if _holds_events(one)]
        chosen = [url for name, url in named if (self._name or name).lower() == name.lower()]
        if len(chosen) != 1:
            names = ", ".join(repr(name) for name, _ in named) or "none"
            raise UsageError(f"Choose a calendar by Calendar(url, name=...). There are: {names}.")
        self._calendar = chosen[0]
        return self._calendar


def _same_site(url: URL, given: URL) -> bool:
    """Large providers keep calendars on a host beside or under the one that users are told."""
    host, own = url.host or "", given.host or ""
    is_sibling = host.endswith((f".{own}", f"-{own}") if own.endswith(".icloud.com") else f".{own}")
    return url.origin() == given.origin() or (url.scheme == "https" and is_sibling)


def _text(element: ElementTree.Element, path: str) -> str:
    return element.findtext(f".//{path}", "", _NAMES).strip()


def _holds_events(element: ElementTree.Element) -> bool:
    kinds = [one.get("name") for one in element.iterfind(".//c:comp", _NAMES)]
    is_calendar = element.find(".//d:resourcetype/c:calendar", _NAMES) is not None
    return is_calendar and (not kinds or "VEVENT" in kinds)


def _check(response: aiohttp.ClientResponse) -> None:
    if response.status == 401:
        raise ToolError("The calendar server refused the user name or the password.")
    if response.status >= 300:
        raise ToolError(f"The calendar server {refused(response)}")
