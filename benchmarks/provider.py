"""A provider that plays any workload in any wire format. It prints its URL, and ends with stdin."""

import json
import sys
from collections import Counter

from providers.formats import Says, pieces
from support import Server, delta, events

from benchmarks.workloads import WORKLOADS

replies, asked = {}, Counter()


def call_in_pieces(step, name, arguments):
    parts = [{"function": {"arguments": piece}} for piece in pieces(json.dumps(arguments))]
    parts.insert(0, {"id": f"call_{step}", "type": "function", "function": {"name": name}})
    deltas = [delta(tool_calls=[{"index": 0, **part}]) for part in parts]
    return events(*deltas, delta("tool_calls"), "[DONE]")


def respond(request):
    kind, size, _ = script = tuple(request.headers["X-Workload"].split())
    work = WORKLOADS[kind][2](int(size))
    step = asked[script] % (len(work.calls) + 1)
    asked[script] += 1
    server.requests.clear()
    if step == len(work.calls) and work.heard.encode() not in request.body:
        return Says("That is wrong.")
    if (script, step) not in replies:
        says = Says(calls=[work.calls[step]]) if work.calls[step:] else Says(work.text)
        is_chat_stream = request.path.endswith("/chat/completions") and request.json.get("stream")
        reply = (
            call_in_pieces(step, *says.calls[0]) if says.calls and is_chat_stream else says(request)
        )
        replies[script, step] = reply
        if getattr(reply, "chunks", None):  # one write, so that the scheduler adds no noise
            reply.chunks = [b"".join(reply.chunks)]
    return replies[script, step]


with Server() as server:
    server.default = respond
    print(server.url, flush=True)
    sys.stdin.read()
