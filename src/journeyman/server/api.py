"""The routes under /v1, each a few words to the caller's `Access`."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from time import monotonic
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Query
from fastapi.responses import Response, StreamingResponse
from starlette.background import BackgroundTask

from journeyman import events as e
from journeyman.agent import Agent
from journeyman.errors import JourneymanError, NotFound, UsageError
from journeyman.messages import Media
from journeyman.run import Run
from journeyman.secrets import scrub
from journeyman.server import forms
from journeyman.server.access import Access
from journeyman.server.gate import Caller
from journeyman.server.refusals import as_refusal, once_recorded
from journeyman.timeline import summary

KEEP_ALIVE_SECONDS = 15
Limit = Annotated[int, Query(ge=1, le=200)]
Before = Annotated[str | None, Query(description="The id of the previous page's last run.")]
IdempotencyKey = Annotated[str | None, Header(description="The same key twice is the same run.")]
EVENTS: dict[int | str, Any] = {200: {"content": {"text/event-stream": {}}}}
_MODES = {**EVENTS, 202: {"model": forms.Run, "description": "It runs in the background."}}
router = APIRouter(prefix="/v1")


def frame(data: object, name: str = "", id: str = "") -> bytes:
    head = (f"id: {id}\n" if id else "") + (f"event: {name}\n" if name else "")
    return b"%bdata: %b\n\n" % (head.encode(), msgspec.json.encode(scrub(data)))


async def event_stream(
    followed: AsyncGenerator[Any], frames: Callable[[Any], Iterable[bytes]]
) -> Response:
    """What `Access.follow` gives, as server-sent events."""
    await anext(followed)  # while an error can still be a status

    async def body() -> AsyncIterator[bytes]:
        last = monotonic()
        try:
            async for item in followed:
                data = b"".join(frames(item)) if item else b""
                if data or monotonic() > last + KEEP_ALIVE_SECONDS:
                    last = monotonic()
                    yield data or b":\n\n"
        except JourneymanError as error:
            yield frame(as_refusal(error).body(), "error")

    async def close() -> None:
        await followed.aclose()  # at once, even if the client left in the middle of a frame

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(body(), 200, headers, "text/event-stream", BackgroundTask(close))


def _frames(item: tuple[str, e.Event] | Run[Any]) -> list[bytes]:
    return [] if isinstance(item, Run) else [frame(item[1], type(item[1]).__name__, item[0])]


def _shown(run: Run[Any]) -> forms.Run:
    return forms.Run(**summary(run), cost=run.cost, metadata=run.metadata)


async def _reply(access: Access, run_id: str, mode: str, response: Response) -> Any:
    if mode == "stream":
        return await event_stream(access.follow(run_id), _frames)
    response.status_code = 200 if mode == "wait" else 202
    with once_recorded(run_id):
        return _shown(await (access.wait if mode == "wait" else access.run)(run_id))


@router.get("/agents")
async def list_agents(access: Caller) -> dict[str, str]:
    """Each name, and whether it is an agent or a workflow."""
    kinds = access.agents.items()
    return {name: "agent" if isinstance(one, Agent) else "workflow" for name, one in kinds}


@router.post("/runs", responses=_MODES, response_model=forms.Run)
async def start_run(
    access: Caller, body: forms.Start, response: Response, idempotency_key: IdempotencyKey = None
) -> Any:
    """The run is in the journal before the reply begins, and goes on if the client leaves."""
    prompt: list[str | Media] = [body.prompt, *(Media(**dict(one)) for one in body.media)]
    has_prompt = bool(body.prompt or body.media)
    if has_prompt and body.arguments is not None:
        raise UsageError("Give a prompt or arguments, not both.")
    run_id = await access.start(
        body.agent,
        prompt if has_prompt else body.arguments or {},
        conversation=body.conversation,
        user=body.user,
        metadata=body.metadata,
        idempotency_key=idempotency_key,
    )
    return await _reply(access, run_id, body.mode, response)


@router.get("/runs", response_model=list[forms.Listed])
async def list_runs(
    access: Caller,
    conversation: str | None = None,
    user: str | None = None,
    status: e.Status | None = None,
    text: str | None = None,
    before: Before = None,
    limit: Limit = 50,
) -> Any:
    """Newest first. A search for `text` takes the right to trace."""
    return await access.runs(
        conversation=conversation, user=user, status=status, text=text, before=before, limit=limit
    )


@router.get("/runs/{id}")
async def read_run(access: Caller, id: str) -> forms.Run:
    return _shown(await access.run(id))


@router.get("/runs/{id}/events", responses=EVENTS, response_class=Response)
async def follow_run(
    access: Caller, id: str, last_event_id: Annotated[str | None, Header()] = None
) -> Response:
    """From the start or after `Last-Event-ID`, until the run ends or pauses."""
    return await event_stream(access.follow(id, last_event_id), _frames)


@router.get("/runs/{id}/trace", response_model=list[dict[str, Any]])
async def read_trace(access: Caller, id: str) -> Any:
    """All that the journal holds about the run. It takes the right to trace."""
    access.need("trace")
    return msgspec.to_builtins((await access.run(id)).events)


@router.post("/runs/{id}/cancel")
async def cancel_run(access: Caller, id: str, body: forms.Cancellation | None = None) -> forms.Run:
    await access.cancel(id, body.reason if body else "")
    return _shown(await access.run(id))


@router.post("/runs/{id}/resume", responses=_MODES, response_model=forms.Run)
async def resume_run(
    access: Caller, id: str, response: Response, body: forms.Moded | None = None
) -> Any:
    """Go on with a run that failed, or whose budget has grown."""
    await access.resume(id)
    return await _reply(access, id, body.mode if body else "wait", response)


@router.delete("/runs/{id}", status_code=204)
async def erase_run(access: Caller, id: str) -> None:
    """Only a run that is alone in its conversation."""
    await access.erase_run(id)


@router.put("/runs/{id}/feedback", status_code=204)
async def give_feedback(access: Caller, id: str, body: forms.Rating) -> None:
    await access.give_feedback(id, body.score, body.comment)


@router.get("/runs/{id}/feedback", response_model=forms.Feedback)
async def read_feedback(access: Caller, id: str) -> Any:
    if not (found := await access.feedback(id)):
        raise NotFound(f"There is no feedback on a run {id!r}.")
    return found


@router.get("/pending")
async def list_pending(access: Caller, before: Before = None, limit: Limit = 50) -> list[forms.Run]:
    """The paused runs, each with what it waits for."""
    return [_shown(run) for run in await access.pending(before, limit)]


@router.post("/pending/{id}", responses=_MODES, response_model=forms.Run)
async def answer_pending(access: Caller, id: str, body: forms.Answer, response: Response) -> Any:
    """It takes the right to approve. The first answer wins, and the run goes on by itself."""
    run_id = await access.answer(id, body.decision, body.value)
    return await _reply(access, run_id, body.mode, response)


@router.get("/conversations", response_model=list[forms.Listed])
async def list_conversations(
    access: Caller, user: str | None = None, before: Before = None, limit: Limit = 50
) -> Any:
    """The last run of each, newest first."""
    return await access.runs(user=user, before=before, limit=limit, latest=True)


@router.delete("/conversations/{name:path}", status_code=204)
async def erase_conversation(access: Caller, name: str) -> None:
    await access.erase_conversation(name)


@router.get("/memories", response_model=list[forms.Fact])
async def list_memories(access: Caller, user: str | None = None) -> Any:
    return await access.facts(user)


@router.delete("/memories", status_code=204)
async def erase_memories(access: Caller, user: str | None = None) -> None:
    """All the facts of one user or, without one, those learnt in runs that named none."""
    await access.forget(user)


@router.delete("/memories/{id}", status_code=204)
async def forget_fact(access: Caller, id: str, user: str | None = None) -> None:
    await access.forget(user, id)
