"""What all HTTP providers share. A provider adds only its codec."""

import os
import ssl
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from os import PathLike
from typing import ClassVar, Protocol

import msgspec
from pydantic import SecretStr

from journeyman import secrets
from journeyman.errors import BadKey, Unavailable, UsageError
from journeyman.model import Model, ModelCall, Price, RealRequests, Reply
from journeyman.models.failures import failure
from journeyman.models.transport import Endpoint, Reader


class Decoder(Reader, Protocol):
    def reply(self) -> Reply:
        """What was read. Raises `Unavailable` if that is not a whole reply."""


class RemoteModel(Model):
    """A model behind HTTP.

    Args:
        name: The model's name at the endpoint.
        base_url: As in the vendor's SDK. A key from the environment is never sent to it.
        api_key: By default the vendor's variable, unless `base_url` is given.
        headers: More headers for each request.
        timeout: Seconds to wait for a reply, or for a stream's first event.
        stall_timeout: Seconds of silence after which a stream counts as stalled.
        retries: How often a failure that may pass is retried.
        proxy: A proxy's URL. By default `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` decide.
        verify: A file of certificate authorities to trust, or an `ssl.SSLContext`.
        price: For limits in dollars, where the public price list lacks the model.
        window: The context size in tokens, where it is not publicly known.
    """

    default_url: ClassVar[str]
    url_variable: ClassVar[str]
    key_variable: ClassVar[str]

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | SecretStr | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 600,
        stall_timeout: float = 120,
        retries: int = 3,
        proxy: str | None = None,
        verify: str | PathLike[str] | ssl.SSLContext | None = None,
        price: Price | None = None,
        window: int | None = None,
    ) -> None:
        if not name.strip():
            raise UsageError("The model's name is empty.")
        self.name, self.retries, self.price, self.window = name, retries, price, window
        if base_url is None:
            base_url = os.environ.get(self.url_variable) or self.default_url
            api_key = api_key or os.environ.get(self.key_variable)
        self.base_url = base_url.rstrip("/")
        self._key = secrets.api_key(api_key) if api_key else None
        key = self._key.get_secret_value() if self._key else None
        self._endpoint = partial(
            Endpoint,
            headers={**self.headers(key), **(headers or {})},
            timeout=timeout,
            stall_timeout=stall_timeout,
            proxy=proxy,
            verify=verify,
        )
        self._keyless = not key and not headers and self.base_url == self.default_url
        self._whole = self._endpoint(self.url(stream=False))
        self._streamed = self._endpoint(self.url(stream=True))

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def url(self, stream: bool) -> str: ...

    @abstractmethod
    def encode(self, call: ModelCall) -> bytes: ...

    @abstractmethod
    def decoder(self, call: ModelCall) -> Decoder: ...

    async def complete(self, call: ModelCall) -> Reply:
        RealRequests.check(self)
        if self._keyless:
            raise BadKey(f"{self.id} needs an API key. Set {self.key_variable}, or pass api_key.")
        endpoint = self._streamed if call.listener else self._whole
        body, decoder = self.encode(call), self.decoder(call)
        try:
            await endpoint.post(body, decoder, partial(failure, self.id))
            return decoder.reply()
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Unavailable(
                f"{endpoint.name} sent a reply that cannot be read ({error}). Is base_url right?",
                billed=True,
            ) from None
