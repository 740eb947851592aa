"""The engine's HTTP routes, some of which its binding lacks, for this process alone."""

import os
import secrets
import shutil
import socket
import tempfile
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Any

from msgspec.json import decode, encode

from journeyman.messages import Json

_MAX_SOCKET_PATH = 100


class Routes:
    """A Unix socket in a folder that only its owner can enter, behind a random key."""

    def __init__(self) -> None:
        self.key = secrets.token_urlsafe(32)
        fits = os.name == "nt" or len(os.fsencode(tempfile.gettempdir())) + 20 < _MAX_SOCKET_PATH
        self._folder = tempfile.mkdtemp(dir=None if fits else "/tmp")
        self.address = "127.0.0.1" if os.name == "nt" else os.path.join(self._folder, "e.sock")

    def post(self, route: str, body: Json) -> Json:
        """Raises `ValueError` if the engine refuses, and `OSError` if it cannot be reached."""
        if os.name == "nt":
            raise OSError("Python has no Unix sockets here.")
        with closing(HTTPConnection("localhost")) as http:
            http.sock = socket.socket(socket.AF_UNIX)
            http.sock.connect(self.address)
            try:
                http.request("POST", route, encode(body), {"Authorization": f"Bearer {self.key}"})
                response = http.getresponse()
                answer = decode(response.read(), type=dict[str, Any])
            except HTTPException as error:
                raise OSError(error) from None
        if response.status != 200:
            raise ValueError(answer)
        return answer

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
