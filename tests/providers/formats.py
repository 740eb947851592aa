"""One reply in each wire format, so that a behaviour is tested on all of them alike."""

import itertools
import json
from dataclasses import dataclass, field

import pytest
from support import Response, chat, events

from journeyman.models import Anthropic, Gemini, Ollama, OpenAIChat, OpenAIResponses

_ids = itertools.count()


@dataclass
class Says:
    """A reply of 10 tokens in and 5 out, in the format of whichever route is asked."""

    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    thought: str = ""
    stop: str = "end"

    def __call__(self, request):
        if request.path.endswith("/chat/completions"):
            finish = {"length": "length", "refusal": "content_filter"}.get(self.stop)
            return chat(self.text or None, self.calls, finish)(request)
        routes = {"/responses": _responses, "/messages": _messages, "/api/chat": _ollama}
        write = next((w for end, w in routes.items() if request.path.endswith(end)), _gemini)
        whole, stream = write(self)
        if not (request.json.get("stream") or "alt=sse" in request.path):
            return whole
        if write is _ollama:
            lines = [f"{json.dumps(one)}\n".encode() for one in stream]
            return Response(headers={"Content-Type": "application/x-ndjson"}, chunks=lines)
        return events(*stream)


def pieces(text):
    return [text[n : n + 4] for n in range(0, len(text), 4)]


def _responses(says):
    items, stream = [], [{"type": "response.created", "response": {"status": "in_progress"}}]

    def add(item, kind, words):
        items.append(item := {"id": f"item_{next(_ids)}", **item})
        stream.append({"type": "response.output_item.added", "item": item})
        delta = {"type": f"response.{kind}.delta", "item_id": item["id"]}
        stream.extend({**delta, "delta": piece} for piece in pieces(words))
        stream.append({"type": "response.output_item.done", "item": item})

    if says.thought:
        summary = [{"type": "summary_text", "text": says.thought}]
        item = {"type": "reasoning", "summary": summary, "encrypted_content": "U0VBTEVE"}
        add(item, "reasoning_summary_text", says.thought)
    if says.text:
        content = [{"type": "output_text", "text": says.text}]
        add({"type": "message", "role": "assistant", "content": content}, "output_text", says.text)
    for name, arguments in says.calls:
        call = {"call_id": f"call_{next(_ids)}", "name": name, "arguments": json.dumps(arguments)}
        add({"type": "function_call", **call}, "function_call_arguments", call["arguments"])
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(says.stop)
    whole = {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": items,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }
    return whole, [*stream, {"type": f"response.{whole['status']}", "response": whole}]


def _messages(says):
    blocks, stream = [], [{"type": "message_start", "message": {"usage": {"input_tokens": 10}}}]

    def add(block, empty, deltas):
        at = {"index": len(blocks)}
        blocks.append(block)
        stream.append({"type": "content_block_start", **at, "content_block": block | empty})
        stream.extend({"type": "content_block_delta", **at, "delta": one} for one in deltas)
        stream.append({"type": "content_block_stop", **at})

    if says.thought:
        deltas = [{"type": "thinking_delta", "thinking": one} for one in pieces(says.thought)]
        block = {"type": "thinking", "thinking": says.thought, "signature": "U0VBTEVE"}
        signed = {"type": "signature_delta", "signature": "U0VBTEVE"}
        add(block, {"thinking": "", "signature": ""}, [*deltas, signed])
    if says.text:
        deltas = [{"type": "text_delta", "text": one} for one in pieces(says.text)]
        add({"type": "text", "text": says.text}, {"text": ""}, deltas)
    for name, arguments in says.calls:
        block = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": arguments}
        parts = pieces(json.dumps(arguments))
        add(block, {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in parts])
    end = "tool_use" if says.calls else "end_turn"
    stop = {"stop_reason": {"length": "max_tokens", "refusal": "refusal"}.get(says.stop, end)}
    stream.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}})
    whole = {"content": blocks, **stop, "usage": {"input_tokens": 10, "output_tokens": 5}}
    return whole, [*stream, {"type": "message_stop"}]


def _gemini(says):
    def chunk(parts, **more):
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}
        return {"candidates": [{"content": {"parts": parts}, **more}], "usageMetadata": usage}

    def parts(cut):
        calls = [{"functionCall": {"name": name, "args": args}} for name, args in says.calls]
        if says.thought and calls:
            calls[0]["thoughtSignature"] = "U0VBTEVE"
        thoughts = [{"text": one, "thought": True} for one in cut(says.thought) if one]
        return [*thoughts, *({"text": one} for one in cut(says.text) if one), *calls]

    finish = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[says.stop]
    stream = [*(chunk([part]) for part in parts(pieces)), chunk([], finishReason=finish)]
    return chunk(parts(lambda text: [text]), finishReason=finish), stream


def _ollama(says):
    calls = [{"function": {"name": name, "arguments": args}} for name, args in says.calls]
    end = {"done": True, "done_reason": says.stop, "prompt_eval_count": 10, "eval_count": 5}
    deltas = [
        *({"thinking": one} for one in pieces(says.thought)),
        *({"content": one} for one in pieces(says.text)),
        *({"tool_calls": [one]} for one in calls),
    ]
    whole = {"message": {"content": says.text, "thinking": says.thought, "tool_calls": calls}}
    return whole | end, [*({"message": one, "done": False} for one in deltas), end]


class MetOllama(Ollama):
    """Skips the opening question, so that a script holds the same replies for every format."""

    async def prepare(self, call):
        pass


MODELS = {
    "chat": (OpenAIChat, "gpt-4.1"),
    "responses": (OpenAIResponses, "gpt-6-luna"),
    "anthropic": (Anthropic, "claude-sonnet-5-6"),
    "gemini": (Gemini, "gemini-3.8-flash"),
    "ollama": (MetOllama, "qwen3"),
}
VENDORS = ["chat", "responses", "anthropic", "gemini"]
every_format = pytest.mark.parametrize("format", MODELS)
every_vendor = pytest.mark.parametrize("format", VENDORS)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def model_at(server, format, name=None, **options):
    """A model that writes the requests that its vendor would get, and sends them to `server`."""
    kind, default = MODELS[format]
    model = kind(name or default, base_url=server.url, **options)
    model.official = format != "ollama"
    return model


def history_of(request):
    body = request.json
    return body.get("messages") or body.get("input") or body["contents"]


async def answer(agent, prompt="Go.", stream=False, **options):
    if not stream:
        return (await agent.run(prompt, **options)).output
    return [event async for event in agent.stream(prompt, **options)][-1].output


class Heard:
    def __init__(self):
        self.discard("")

    def text(self, delta):
        self.said += delta

    def reasoning(self, delta):
        self.thought += delta

    def call(self, call):
        self.calls += (call,)

    def discard(self, reason):
        self.said, self.thought, self.calls = "", "", ()
