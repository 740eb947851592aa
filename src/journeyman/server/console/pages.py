"""The console's routes. None changes anything, but for signing in and out."""

from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response

from journeyman import events as e
from journeyman.errors import NotFound
from journeyman.journal import new_id
from journeyman.server.console import figures, trace
from journeyman.server.console.rendering import HEADERS, page, redirect
from journeyman.server.gate import COOKIE, Caller, refuse_if_forged
from journeyman.server.keys import SESSION_SECONDS
from journeyman.server.service import Service
from journeyman.threads import in_thread
from journeyman.timeline import working_seconds

PAGE, CHARTED, SPANS = 50, 500, 500
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
router = APIRouter()


async def _rows(request: Request, access: Caller, **query: Any) -> list[figures.Row]:
    return await figures.rows_of(access, await access.runs(**query), request.app.state.rows)


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in _STATIC:
        raise NotFound("There is no such file.")
    data = await in_thread(files(__package__).joinpath("static", name).read_bytes)
    return Response(data, 200, HEADERS | {"Cache-Control": "max-age=300"}, _STATIC[name])


@router.get("/signin")
async def sign_in_page(request: Request, token: str = "") -> Response:
    """A link only shows a button, so that a preview of it does not use it up."""
    return await page(request, "signin", token=token)


@router.post("/signin")
async def sign_in(request: Request) -> Response:
    refuse_if_forged(request)
    service: Service = request.app.state.service
    token = parse_qs((await request.body()).decode("latin-1")).get("token", [""])[0].strip()
    if key := await service.keys.by_secret(token):
        await service.count_request(key.tenant)
    if not (session := await service.keys.sign_in(token)):
        return await page(request, "signin", 401, refused=True)
    response, is_secure = redirect(request, "/"), request.url.scheme == "https"
    response.set_cookie(COOKIE, session, SESSION_SECONDS, secure=is_secure, httponly=True)
    return response


@router.post("/signout")
async def sign_out(request: Request) -> Response:
    await request.app.state.service.keys.sign_out(request.cookies.get(COOKIE, ""))
    (response := redirect(request, "/signin")).delete_cookie(COOKIE)
    return response


@router.get("/")
async def overview(request: Request, access: Caller) -> Response:
    rows = await _rows(request, access, limit=CHARTED)
    total, bars = figures.Totals(rows), rows and figures.by_time(rows)
    budget = await access.budget()
    return await page(request, "overview", rows=rows[:8], total=total, bars=bars, budget=budget)


@router.get("/runs")
async def runs(
    request: Request, access: Caller, text: str = "", status: str = "", before: str = ""
) -> Response:
    query = {"text": text, "status": status, "before": before}
    rows = await _rows(request, access, limit=PAGE + 1, **{k: v for k, v in query.items() if v})
    statuses = dict.fromkeys([*e.STATUS_AFTER.values(), "interrupted"])
    more = len(rows) > PAGE
    return await page(request, "runs", rows=rows[:PAGE], more=more, statuses=statuses, query=query)


@router.get("/runs/{id}")
async def run(request: Request, access: Caller, id: str, skip: int = 0) -> Response:
    found, skip = await access.run(id), max(skip, 0)
    spans = await in_thread(trace.spans, found) if "trace" in access.key.rights else []
    return await page(
        request,
        "run",
        run=found,
        spans=spans[skip : skip + SPANS],
        next=skip + SPANS if spans[skip + SPANS :] else None,
        seconds=working_seconds(found.events),
        feedback=await access.feedback(id),
    )


@router.get("/runs/{id}/fixture")
async def fixture(access: Caller, id: str) -> Response:
    text = await access.fixture(id)
    saved = {"Content-Disposition": 'attachment; filename="fixture.yaml"'}
    return Response(text, 200, HEADERS | saved, "application/yaml")


@router.get("/inbox")
async def inbox(request: Request, access: Caller, before: str = "") -> Response:
    paused = await access.pending(before or None, PAGE)
    return await page(request, "inbox", runs=paused, more=len(paused) == PAGE)


@router.get("/chat")
async def chat(request: Request, access: Caller, conversation: str = "") -> Response:
    infos = await access.runs(conversation=conversation, limit=PAGE) if conversation else []
    return await page(
        request,
        "chat",
        conversation=conversation or f"chat-{new_id()[:12]}",
        turns=[run async for run in access.read(infos)],
        agents=[name for name, one in access.agents.items() if hasattr(one, "brief")],
    )


@router.get("/runs/{id}/reply")
async def reply(request: Request, access: Caller, id: str) -> Response:
    return await page(request, "reply", run=await access.run(id))


@router.get("/memories")
async def memories(request: Request, access: Caller, user: str = "") -> Response:
    users = sorted({info.user for info in await access.runs(limit=CHARTED) if info.user})
    facts = await access.facts(user or None)
    return await page(request, "memories", user=user, users=users, facts=facts)
