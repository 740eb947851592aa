"""What every request passes before any route sees it: who sends it, how often, and how much."""

import asyncio
import codecs
import logging
import re
from itertools import accumulate
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Request
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from journeyman.errors import JourneymanError
from journeyman.server.access import Access
from journeyman.server.console.rendering import page, redirect
from journeyman.server.refusals import Refusal, as_refusal
from journeyman.server.service import Service

COOKIE = "journeyman_session"
MAX_BYTES, MAX_OPEN_BYTES, MAX_DEPTH, MAX_VALUES, BODY_SECONDS = 10_000_000, 4096, 64, 100_000, 60
_OPEN = re.compile(r"/(health|signin|docs|openapi\.json|(static|docs)/.*)")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
logger = logging.getLogger("journeyman")


class _Caller(HTTPBearer):
    async def __call__(self, request: HTTPConnection) -> Any:
        return request.state.access


Caller = Annotated[Access, Depends(_Caller(scheme_name="Key"))]
"""The parameter by which a route or a page acts for whoever sent the request."""


class Gate:
    """Closed by default: a path needs a key or a session unless `_OPEN` lists it."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        self._service.start()  # an app that is mounted in another hears of no start-up
        request = Request(scope, receive)
        try:
            is_open = _OPEN.fullmatch(_path(request))
            if not is_open:
                await self._authenticate(request)
            bodies = [await _body(request, MAX_OPEN_BYTES if is_open else MAX_BYTES)]
        except JourneymanError as error:
            response = await refuse(request, error)
            return await response(scope, receive, send)

        async def again() -> Message:
            return {"type": "http.request", "body": bodies.pop()} if bodies else await receive()

        return await self._app(scope, again, send)

    async def _authenticate(self, request: Request) -> None:
        keys, key = self._service.keys, None
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            key = await keys.by_secret(secret)
        elif session := request.cookies.get(COOKIE):
            refuse_if_forged(request)
            key = await keys.by_session(session)
        if not key:
            raise Refusal(401, "Send a valid key, as `Authorization: Bearer KEY`.")
        request.state.access = Access(self._service, key)
        await self._service.count_request(key.tenant)


def refuse_if_forged(request: Request) -> None:
    """A browser sends cookies for other sites' pages too, but says whose page it is."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin", "")
    is_own = site == "same-origin" if site else origin.partition("://")[2] == request.url.netloc
    if request.method not in ("GET", "HEAD") and not is_own:
        raise Refusal(403, "A session serves only the console's own pages. Send a key.")


async def _body(request: Request, most: int) -> bytes:
    body, too_large = bytearray(), Refusal(413, f"The body is over the limit of {most:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    if body and "json" in request.headers.get("content-type", "").lower():
        _check_json(bytes(body))
    return bytes(body)


def _check_json(body: bytes) -> None:
    """Refuse what the journal could not hold, and what would take far more memory than bytes."""
    outside, strings = _STRING.subn(b"", body, 2 * MAX_VALUES + 2)
    commas, opened, closed = (sum(map(outside.count, marks)) for marks in (b",", b"[{", b"]}"))
    if max(strings // 2, commas + opened, closed) > MAX_VALUES:
        raise Refusal(413, f"The body is over the limit of {MAX_VALUES:,} values.")
    depths = accumulate(1 if mark in b"[{" else -1 for mark in re.findall(rb"[][{}]", outside))
    if any(depth > MAX_DEPTH for depth in depths):
        raise Refusal(413, f"The body is nested more than {MAX_DEPTH} deep.")
    try:
        msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON in UTF-8: {error}.") from None


async def refuse(request: Request, error: Exception) -> Response:
    """A page for a browser, and otherwise the form that OpenAI's clients read."""
    assert isinstance(error, JourneymanError)
    refusal, access = as_refusal(error), getattr(request.state, "access", None)
    if refusal.status == 503 and refusal is not error:
        logger.error("%s", error)
    headers = {"Retry-After": str(refusal.wait)} if refusal.wait else {}
    if refusal.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if not (refusal is error and refusal.wait):  # a new run might repeat an old one's effects
        headers["X-Should-Retry"] = "false"
    message = access.worded(str(refusal)) if access else str(refusal)
    if _path(request).startswith("/v1") or "text/html" not in request.headers.get("accept", ""):
        return JSONResponse(refusal.body(message), refusal.status, headers)
    if refusal.status == 401:
        return redirect(request, "/signin")
    shown = await page(request, "problem", refusal.status, message=message)
    shown.headers.update(headers)
    return shown


def _path(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(request.scope.get("root_path", ""))
