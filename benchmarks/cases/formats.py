"""Each workload through each provider's format"""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import aiohttp
from msgspec import json
from providers.formats import MODELS, answer, model_at
from pydantic_core import to_jsonable_python

from benchmarks import serving
from benchmarks.timing import case, lasting, uncounted
from benchmarks.workloads import WORKLOADS
from journeyman.observers import capture_raw

NAMES = {"chat": "Chat Completions", "responses": "Responses"}


@lasting
async def provider():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    async with (
        serving.process(sys.executable, "-m", "benchmarks.provider", **pipes) as child,
        aiohttp.ClientSession() as session,
    ):
        uncounted.add(child.pid)
        yield SimpleNamespace(url=(await child.stdout.readline()).decode().strip(), http=session)


async def answers(kind, format, stream, trial, n):
    work, server = WORKLOADS[kind][2](n), await provider()
    headers = {"X-Workload": f"{kind} {n} {format}{stream}"}
    model = model_at(server, format, headers=headers, window=10**8)
    ask = partial(answer, work.agent(model), work.prompt, stream)
    with capture_raw(file := trial.new(".jsonl")):
        await ask()
    await trial.time(ask, work.answer, read=to_jsonable_python)
    exchanges = json.Decoder().decode_lines(file.read_bytes())
    file.unlink()
    requests = [(one["url"], json.encode(one["request"])) for one in exchanges]

    async def bare():
        for url, body in requests:
            async with server.http.post(url, data=body, headers=headers) as reply:
                for line in (await reply.read()).splitlines():
                    if line.endswith(b"}"):
                        json.decode(line.removeprefix(b"data: "))

    await trial.floor("aiohttp and JSON", bare)


for format in MODELS:
    for kind, (title, size, _) in WORKLOADS.items():
        if kind == "tools":  # the search is the same whatever the format
            continue
        # Streaming changes how a reply is read, and nothing in a request.
        for stream in (False, True) if kind in ("steps", "arguments", "text", "typed") else [False]:
            through = NAMES.get(format, format.title())
            case(title + ", streamed" * stream, size, through)(
                partial(answers, kind, format, stream)
            )
