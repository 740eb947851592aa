"""Real sockets and processes for the tests."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def shared(name):
    """A path in the folder of outside test data, without which the test is skipped."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}", allow_module_level=True)
    return path


def journeyman(*arguments, input="", **options):
    command = [sys.executable, "-m", "journeyman", *map(str, arguments)]
    return subprocess.run(command, input=input, capture_output=True, text=True, **options)


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes
    time: float = field(default_factory=time.time)

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    """A dict body is sent as JSON. In `chunks`, bytes are one write and a number is a pause."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    chunks: object = None
    reset: bool = False  # drop the connection after the chunks


def events(*items, **options):
    """A stream of server-sent events, from dicts and text. Bytes and numbers pass as they are."""
    frames = [
        item
        if isinstance(item, bytes | int | float)
        else f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n".encode()
        for item in items
    ]
    return Response(headers={"Content-Type": "text/event-stream"}, chunks=frames, **options)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def chat(content=None, calls=(), finish=None, usage=None):
    """A Chat Completions reply in the form that the request asks for. A call is (name, args)."""

    def respond(request):
        wire = [
            {
                "index": index,
                "id": f"c{len(request.json['messages'])}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(calls)
        ]
        reason = finish or ("tool_calls" if calls else "stop")
        counts = usage or {"prompt_tokens": 10, "completion_tokens": 5}
        if request.json.get("stream"):
            text = [delta(content=content[n : n + 4]) for n in range(0, len(content or ""), 4)]
            parts = [delta(tool_calls=[one]) for one in wire]
            return events(*text, *parts, delta(reason), {"choices": [], "usage": counts}, "[DONE]")
        message = {"role": "assistant", "content": content, "tool_calls": wire or None}
        return {"choices": [{"message": message, "finish_reason": reason}], "usage": counts}

    return respond


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.script.pop(0) if self.server.script else self.server.default
        while callable(reply):
            reply = reply(request)
        reply = reply if isinstance(reply, Response) else Response(reply)
        data, headers = reply.body, reply.headers
        if isinstance(data, dict | list):
            data, headers = json.dumps(data), {"Content-Type": "application/json", **headers}
        data = data.encode() if isinstance(data, str) else data
        framing = {"Transfer-Encoding": "chunked"}
        framing = {"Content-Length": len(data)} if reply.chunks is None else framing
        self.send_response(reply.status)
        for name, value in {**framing, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if reply.chunks is None:
            self.wfile.write(data if self.command != "HEAD" else b"")
            return
        for chunk in reply.chunks:
            if not isinstance(chunk, bytes):
                time.sleep(chunk)
            elif chunk:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.close_connection = reply.reset
        self.wfile.write(b"" if reply.reset else b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = answer


class Server(ThreadingHTTPServer):
    """Answers from `script`, then with `default`. A reply may be a function of the request."""

    block_on_close = False
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.script, self.requests = [], []
        self.default = Response({"error": {"message": "the script has ended"}}, 400)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reply(self, *replies):
        self.script += replies

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def told(model, request=-1):
    """What the tools' results said, in a request to a scripted model."""
    return [m.text for m in model.requests[request].messages if hasattr(m, "call_id")]


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]
