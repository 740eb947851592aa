"""Each agent as a model of OpenAI's Chat Completions API."""

import base64
import time
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from fastapi import APIRouter
from msgspec.structs import replace
from pydantic import BaseModel, Field

from journeyman import events as e
from journeyman.agent import Agent
from journeyman.errors import UsageError
from journeyman.messages import Assistant, Json, Media, User
from journeyman.run import Run
from journeyman.server.api import EVENTS, IdempotencyKey, event_stream, frame
from journeyman.server.gate import Caller
from journeyman.server.refusals import Refusal

router = APIRouter(prefix="/v1")


class Image(BaseModel):
    url: str = Field(pattern=r"^data:image/[\w.+-]+;base64,", description="No URL is fetched.")


class Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Image | None = None


class Said(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]

    def message(self) -> User | Assistant:
        """A client's system text counts as a user's, below the agent's own instructions."""
        parts = self.content
        parts = [Part(type="text", text=parts)] if isinstance(parts, str) else parts
        text = "\n\n".join(part.text for part in parts if part.text)
        media = tuple(_media(part.image_url.url) for part in parts if part.image_url)
        return Assistant(text) if self.role == "assistant" else User(text, media)


class Completion(BaseModel):
    """Sampling parameters are ignored. What would change the form of the reply is refused."""

    model: str
    messages: list[Said] = Field(min_length=1)
    stream: bool | None = False
    stream_options: dict[str, bool | None] | None = None
    user: str | None = None
    n: Literal[1] | None = 1
    tools: list[Any] | None = Field(None, max_length=0)
    response_format: dict[Literal["type"], Literal["text"]] | None = None


def _media(url: str) -> Media:
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    try:
        return Media(kind, base64.b64decode(data, validate=True))
    except ValueError:
        raise UsageError("An image_url does not hold valid base64.") from None


def _may_read_untrusted(agent: Agent[Any, Any]) -> bool:
    tools = agent.brief.tools.values()
    return bool(agent.brief.tool_sets) or any(tool.untrusted or tool.internal for tool in tools)


def _answer(run: Run[Any]) -> str:
    if run.status == "paused":
        waits = " ".join(f"[{one.id}] {one.reason}" for one in run.pending)
        raise Refusal(409, f"Run {run.id} waits for an answer at /v1/pending. {waits}")
    if run.status != "finished":
        raise Refusal(424, f"Run {run.id} is {run.status}: {run.error}")
    return run.output if isinstance(run.output, str) else msgspec.json.encode(run.output).decode()


def _usage(run: Run[Any]) -> Json:
    counts = run.usage.input_tokens, run.usage.output_tokens, run.usage.tokens
    return dict(zip(("prompt_tokens", "completion_tokens", "total_tokens"), counts, strict=True))


class _Chunks:
    def __init__(self, head: Json, with_usage: bool) -> None:
        self._head, self._with_usage = head | {"object": "chat.completion.chunk"}, with_usage
        self._has_text, self._gap = False, ""

    def __call__(self, item: tuple[str, e.Event] | Run[Any]) -> Iterator[bytes]:
        match item:
            case Run():
                answer = _answer(item)
                if not self._has_text:
                    yield self._chunk({"content": answer})
                yield self._chunk({}, "stop")
                if self._with_usage:
                    yield frame(self._head | {"choices": [], "usage": _usage(item)})
                yield b"data: [DONE]\n\n"
            case _, e.RunStarted():
                yield self._chunk({"role": "assistant", "content": ""})
            case _, e.TextDelta(text=text):
                yield self._chunk({"content": self._gap + text})
                self._has_text, self._gap = True, ""
            case _, e.ModelReplied(message=message) if message.calls and self._has_text:
                self._has_text, self._gap = False, "\n\n"
            case _, e.ReplyDiscarded() | e.AnswerRejected() if self._has_text:
                # This protocol cannot take text back, and a void reply must not pass as good.
                raise Refusal(424, f"The text so far is void. Run {self._head['id']} goes on.")

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return frame(self._head | {"choices": [choice]})


@router.get("/models")
async def list_models(access: Caller) -> Json:
    names = (name for name, one in access.agents.items() if isinstance(one, Agent))
    model = {"object": "model", "created": 0, "owned_by": "journeyman"}
    return {"object": "list", "data": [{"id": name, **model} for name in names]}


@router.post("/chat/completions", responses=EVENTS)
async def complete(access: Caller, body: Completion, idempotency_key: IdempotencyKey = None) -> Any:
    """A run of the agent named by `model`. The reply's id is the run's."""
    *history, last = (one.message() for one in body.messages)
    if not isinstance(last, User):
        raise UsageError("The last of the messages must be the user's.")
    agent = access.agents.get(body.model)
    is_follow_up = any(isinstance(one, Assistant) for one in history)
    if is_follow_up and isinstance(agent, Agent) and _may_read_untrusted(agent):
        # Its earlier answers may repeat a stranger's words, and this protocol cannot say so.
        history = [replace(m, untrusted=True) if isinstance(m, User) else m for m in history]
    run_id = await access.start(
        body.model,
        [last.text, *last.media],
        user=body.user or None,
        history=[one for one in history if one.text.strip() or getattr(one, "media", None)],
        idempotency_key=idempotency_key,
    )
    head = {"id": run_id, "created": int(time.time()), "model": body.model}
    if body.stream:
        with_usage = bool((body.stream_options or {}).get("include_usage"))
        return await event_stream(access.follow(run_id), _Chunks(head, with_usage))
    run = await access.wait(run_id)
    message = {"role": "assistant", "content": _answer(run)}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return head | {"object": "chat.completion", "choices": [choice], "usage": _usage(run)}
