"""Reads a Chat Completions reply, streamed or whole, in the many forms that servers give it."""

from typing import Any

import msgspec
from msgspec import Struct

from journeyman.messages import Assistant, Call, Json, Opaque, Usage
from journeyman.model import Listener, Reply, parse_call
from journeyman.models.failures import failure, half_a_reply
from journeyman.models.thinking import TextSorter
from journeyman.models.wire import count, stop_of


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Fragment(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None


class Delta(Struct, gc=False):
    content: str | list[Any] | None = None
    tool_calls: list[_Fragment] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Any] | None = None
    extra_content: Any = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    x_groq: Any = None
    system_fingerprint: Any = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class _Draft:
    """A call whose fragments are arriving."""

    def __init__(self, id: str, name: str) -> None:
        self.id, self.name = id, name
        self.parts: list[str] = []
        self.extra: Json = {}
        self.named_again = False

    def call(self) -> Call:
        return parse_call(self.id, self.name, "".join(self.parts))

    def is_whole(self) -> bool:
        is_closed = bool(self.parts) and self.parts[-1].rstrip()[-1:] == "}"
        return is_closed and self.call().malformed is None


class Calls:
    """Joins fragments into calls, though indexes and ids may be missing, repeated or reused."""

    def __init__(self) -> None:
        self.drafts: list[_Draft] = []
        self._at: dict[int | None, _Draft] = {}

    def add(self, fragment: _Fragment, alone: bool) -> None:
        function = fragment.function or _Function()
        id, name, text = str(fragment.id or ""), function.name or "", function.arguments
        if not isinstance(text, str):
            text = "" if text is None else msgspec.json.encode(text).decode()
        draft = None if alone else self._continued(fragment.index, id, name, text)
        if draft is None:
            draft = _Draft(id, name)
            self.drafts.append(draft)
        self._at[fragment.index] = self._at[None] = draft
        if text and draft.named_again and text.lstrip().startswith("{"):
            self.drafts.append(draft := _Draft(draft.id, draft.name))
            self._at[fragment.index] = self._at[None] = draft
        if text.lstrip().startswith("{") and draft.parts == ["{}"]:  # only a placeholder
            draft.parts.clear()
        if text:
            draft.parts.append(text)
        if fragment.extra_content:
            draft.extra = {"extra_content": fragment.extra_content}

    def _continued(self, index: int | None, id: str, name: str, text: str) -> _Draft | None:
        draft = self._at.get(index)
        if draft is None:
            return None
        if id and draft.id and id != draft.id:
            if known := next((one for one in self.drafts if one.id == id), None):
                draft = known
            elif name and (not draft.parts or name != draft.name or text[:1] in ("", "{")):
                return None
        if name and name != draft.name:
            if draft.name and draft.parts:
                return None
            draft.name += name  # a name may come in pieces too
        elif name and draft.parts != ["{}"] and draft.is_whole():
            draft.named_again = True  # a second call in the same slot, if arguments follow
        draft.id = draft.id or id
        return draft

    def finish(self) -> list[tuple[Call, Json]]:
        """The calls with their extra fields. One that the server sent twice counts once."""
        found: list[tuple[Call, Json]] = []
        before = None
        for draft in self.drafts:
            call = draft.call()
            may_be_echo = call.id or (before and before.named_again)
            if not (found and may_be_echo and any(call == other for other, _ in found)):
                found.append((call, draft.extra))
            before = draft
        return found


class ChatDecoder:
    def __init__(self, model: str, listener: Listener | None) -> None:
        self._model, self._listener = model, listener
        self._text = TextSorter(listener)
        self._calls = Calls()
        self._announced = 0
        self._kept: Json = {}
        self._usage: Json = {}
        self._finish: str | None = None
        self._ended = self._refused = self.is_ollama = False

    def whole(self, body: bytes, /) -> None:
        self.event(body)
        self._ended = bool(body.strip())

    def event(self, data: bytes) -> None:
        if len(data) < 10 and data.strip() in (b"[DONE]", b""):
            self._ended |= b"DONE" in data
            return
        chunk = _decode(data)
        if chunk.error or (chunk.choices is None and b'"error"' in data[:30]):
            raise failure(self._model, None, data)
        if chunk.usage:
            self._usage = chunk.usage
            self.is_ollama = chunk.system_fingerprint == "fp_ollama"
        elif chunk.x_groq:
            self._usage = chunk.x_groq.get("usage") or self._usage
        for choice in chunk.choices or ():
            if choice.index:  # an alternative that `n` asked for
                continue
            if choice.error:
                raise failure(self._model, None, msgspec.json.encode({"error": choice.error}))
            if delta := choice.delta or choice.message:
                self._read(delta, alone=choice.delta is None)
            if choice.finish_reason:
                self._finish = choice.finish_reason.lower()

    def _read(self, delta: Delta, alone: bool) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._kept["reasoning_field"] = field
            self._text.reasoning(thought)
        if isinstance(content := delta.content, str):
            self._text.text(content)
        elif content:
            self._read_parts(content)
        if delta.tool_calls:
            for fragment in delta.tool_calls:
                self._calls.add(fragment, alone)
            self._announce()
        if delta.reasoning_details:
            kept = self._kept.setdefault("message", {}).setdefault("reasoning_details", [])
            for detail in delta.reasoning_details:
                _join_detail(kept, detail)
        if delta.extra_content:
            self._kept.setdefault("message", {})["extra_content"] = delta.extra_content
        if delta.refusal:
            self._refused = True
            self._text.text(delta.refusal)

    def _read_parts(self, parts: list[Any], thinking: bool = False) -> None:
        for part in parts:
            if isinstance(part, str):
                (self._text.reasoning if thinking else self._text.text)(part)
            elif isinstance(part, dict):
                is_thought = part.get("type") in ("thinking", "reasoning")
                inner = part.get("text") or part.get("thinking") or part.get("reasoning") or []
                inner = inner if isinstance(inner, list) else [inner]
                self._read_parts(inner, thinking or is_thought)

    def _announce(self) -> None:
        drafts = self._calls.drafts
        while self._listener and self._announced < len(drafts):
            draft = drafts[self._announced]
            is_last = draft is drafts[-1]
            # Parsing long arguments again at every closing brace would take quadratic time.
            if (is_last and len(draft.parts) > 200) or not draft.is_whole():
                return
            self._announced += 1
            self._listener.call(draft.call())

    def reply(self) -> Reply:
        stop, found = stop_of(self._finish or ""), self._calls.finish()
        lost_calls = self._finish == "tool_calls" and not found
        if not stop or lost_calls or not (self._ended or self._finish):
            raise half_a_reply(self._model, self._finish)
        text, reasoning = self._text.finish()
        calls, extras = zip(*found, strict=True) if found else ((), ())
        if any(extras):
            self._kept["calls"] = list(extras)
        opaque = Opaque(self._model, self._kept) if self._kept else None
        message = Assistant(text, calls, reasoning, opaque)
        stop = "refusal" if self._refused else stop
        # OpenRouter says what it charged, which with the user's own key is only its fee.
        cost = None if self._usage.get("is_byok", True) else self._usage.get("cost")
        usd = float(cost) if isinstance(cost, (int, float)) and cost >= 0 else None
        return Reply(message, usage_of(self._usage, "prompt", "completion"), stop, usd=usd)


def _join_detail(details: list[Any], new: Any) -> None:
    """OpenRouter streams a thought in pieces, and its signature holds only for the whole."""
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(new.get("type"))
    last = details[-1] if details else {}
    same = all(last.get(key) == new.get(key) for key in ("type", "index"))
    if field and same and not last.get("signature"):
        words = (last.get(field) or "") + (new.get(field) or "")
        last |= {key: value for key, value in new.items() if value} | {field: words}
    else:
        details.append(new)


def usage_of(usage: Json, asked: str, answered: str) -> Usage:
    """OpenAI's counts, which have other names in each of its formats."""
    read, written = count(usage, f"{asked}_tokens"), count(usage, f"{answered}_tokens")
    unlisted = max(count(usage, "total_tokens") - read - written, 0)  # Gemini's reasoning
    details = usage.get(f"{asked}_tokens_details")
    return Usage(
        read,
        written + unlisted,
        count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        count(details, "cache_write_tokens"),
        count(usage.get(f"{answered}_tokens_details"), "reasoning_tokens") or unlisted,
    )
