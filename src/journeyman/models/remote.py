"""What all HTTP providers share. A provider adds only its codec."""

import logging
import os
import re
import ssl
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from os import PathLike
from typing import Any, ClassVar, Protocol
from urllib.parse import parse_qsl, urlsplit

import msgspec
from pydantic import SecretStr

from journeyman import models, prices, secrets
from journeyman.errors import BadKey, ModelError, Unavailable, UnknownModel, UsageError
from journeyman.messages import Assistant, Json, Usage
from journeyman.model import Model, ModelCall, Price, RealRequests, Reply, output_instructions
from journeyman.models.dropping import Dropping
from journeyman.models.failures import BadCall, check_choice, failure, is_forced
from journeyman.models.schemas import Explained
from journeyman.models.transport import LOOPBACK, Endpoint, Reader
from journeyman.models.wire import IMAGES, PDF, Heard, count, merged, readable, turns
from journeyman.threads import in_thread

logger = logging.getLogger("journeyman")
_GARBLED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_MISSHAPEN = (KeyError, IndexError, TypeError, AttributeError)
_NOT = r"(not support|unsupported|deprecated|not allowed|not permitted|may not|invalid|cannot)"
_SMALL_MODEL = 3e9  # weights
_SAMPLING = ("temperature", "top_p")

# Lists of models age in weeks, so what a model lacks is learnt from its own refusal.
COMPLAINTS = {
    "tools": r"not support (tools|function calling)|enable-auto-tool-choice|requires --jinja"
    r"|no endpoints found that support tool use"
    r"|(tool calling|function calling|tool use)\W+is not (supported|enabled)",
    "tool_choice": rf"tool_choice.*{_NOT}|{_NOT}.*tool_choice",
    **{
        name: rf"{name}\W+(is |are )?(not support|deprecated|may only)"
        rf"|unsupported (parameter|value)\W+{name}"
        for name in _SAMPLING
    },
    "schemas": r"response_format|json_schema|text\.format|output_config\.format|output format"
    r"|response.?(json.?)?schema|response mime type|json mode",
}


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
        stall_timeout: Seconds of silence after which a stream counts as stalled. By default
            120, or 600 in formats that are silent while the model reasons.
        retries: How often a failure that may pass is retried.
        proxy: A proxy's URL. By default `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` decide.
        verify: A file of certificate authorities to trust, or an `ssl.SSLContext`.
        price: For limits in dollars, where the public price list lacks the model.
        window: The context size in tokens, where it is not publicly known.

    Attributes:
        official: The vendor itself answers, so a schema for the output does not rule out calls.
        lacks: The names, among `complaints`, of what the endpoint is known not to take.
    """

    default_url: ClassVar[str]
    url_variables: ClassVar[tuple[str, ...]]
    key_variables: ClassVar[tuple[str, ...]]
    header_variables: ClassVar[Mapping[str, str]] = {}
    complaints: ClassVar[Mapping[str, str]] = COMPLAINTS
    self_hosted: ClassVar[bool] = False
    is_vendor: ClassVar[bool | None] = None  # or else it is, at the default URL
    longest_silence: ClassVar[float] = 120
    media_types: tuple[str, ...] = (*IMAGES, PDF)
    lacks: frozenset[str] = frozenset()
    _is_small = False

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | SecretStr | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 600,
        stall_timeout: float | None = None,
        retries: int = 3,
        proxy: str | None = None,
        verify: str | PathLike[str] | ssl.SSLContext | None = None,
        price: Price | None = None,
        window: int | None = None,
    ) -> None:
        if not name.strip():
            raise UsageError("The model's name is empty.")
        self.name, self.retries, self.price, self.window = name, retries, price, window
        headers, ambient = dict(headers or {}), {}
        if base_url is None:
            base_url = _variable(self.url_variables) or self.default_url
            api_key = api_key or _variable(self.key_variables)
            ambient = {h: v for h, n in self.header_variables.items() if (v := _variable((n,)))}
        self.base_url = self.complete_url(base_url.strip().rstrip("/"))
        is_hosted = self.base_url == self.default_url and not self.self_hosted
        self.official = is_hosted if self.is_vendor is None else self.is_vendor
        self._key = secrets.api_key(api_key) if api_key else None
        url = urlsplit(self.base_url)
        named = [*(headers or {}).items(), *parse_qsl(url.query), ("password", url.password or "")]
        self._other_keys = [  # kept, so that they stay masked
            secrets.api_key(value.split()[-1])
            for label, value in named
            if value.strip() and re.search(r"(?i)key|auth|token|secret|password|cookie", label)
        ]
        key = self._key.get_secret_value() if self._key else None
        self._headers = {**ambient, **self.headers(key), **headers}
        endpoint = partial(
            Endpoint,
            headers=self._headers,
            timeout=timeout,
            stall_timeout=stall_timeout or self.longest_silence,
            proxy=proxy,
            verify=verify,
        )
        self._endpoint = cache(endpoint)
        self._keyless = is_hosted and not key and not headers
        self._whole = self._endpoint(self.url(stream=False))
        self._streamed = self._endpoint(self.url(stream=True))
        self._template_checked, self._dropping = False, Dropping(self)
        if self.self_hosted and self._whole.url.host in LOOPBACK and not name.endswith("cloud"):
            self.price = price or Price(0, 0)

    def complete_url(self, base_url: str) -> str:
        return base_url

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def added_headers(self) -> dict[str, str] | None:
        return None

    def streams(self, call: ModelCall) -> bool:
        return call.listener is not None

    @abstractmethod
    def url(self, stream: bool) -> str: ...

    @abstractmethod
    def body(self, call: ModelCall) -> Json: ...

    @abstractmethod
    def said(self, message: Assistant) -> Iterable[Json]: ...

    @abstractmethod
    def heard(self, messages: list[Heard]) -> Iterable[Json]:
        """All that lies between two replies."""

    @abstractmethod
    def decoder(self, call: ModelCall) -> Decoder: ...

    async def prepare(self, call: ModelCall) -> None:
        """Ask the server what it would otherwise get wrong in silence."""

    def encode(self, call: ModelCall) -> bytes:
        return msgspec.json.encode(merged(self.body(call), call.settings.extra_body))

    def history(self, call: ModelCall, instructions: str = "") -> list[Any]:
        system = [{"role": "system", "content": instructions}] if instructions else []
        return [*system, *turns(call, self._said, self._heard)]

    def _said(self, message: Assistant) -> Iterable[msgspec.Raw]:
        return map(msgspec.Raw, map(msgspec.json.encode, self.said(message)))

    def _heard(self, messages: list[Heard]) -> Iterable[msgspec.Raw]:
        shown = [readable(m, self.media_types, self.id) if m.media else m for m in messages]
        return map(msgspec.Raw, map(msgspec.json.encode, self.heard(shown)))

    def check_ready(self) -> None:
        RealRequests.check(self)
        if self._keyless:
            variable = " or ".join(self.key_variables)
            raise BadKey(f"{self.id} needs an API key. Set {variable}, or pass api_key.")

    async def complete(self, call: ModelCall) -> Reply:
        self.check_ready()
        await self.prepare(call)
        while True:
            lacks = self.lacks
            if call.tools and "tools" in lacks and self._is_small and _is_text(call):
                return await self._guided.complete(call)
            if is_forced(call) and lacks & {"tools", "tool_choice"}:
                return await self._forcing.complete(call)
            if call.tools and "tools" in lacks:
                return await self._reacting.complete(call)
            sent = self._without_refused(call) if lacks else call
            try:
                reply = await self.post(sent)
            except ModelError as error:
                self._learn(error, sent, lacks)
                continue
            if not sent.tools or reply.message.calls or await self._saw_tools(call):
                break
            if call.listener:
                call.listener.discard("The server did not show the model its tools.")
        try:
            check_choice(call, reply, self.id)
        except BadCall:
            self.lacks |= {"tool_choice"}  # so that the retry does not rely on the server
            raise
        return reply

    def _without_refused(self, call: ModelCall) -> ModelCall:
        if call.settings.tool_choice == "none" and "tool_choice" in self.lacks:
            call = call if self.official else replace(call, tools=())
        refused: Json = {name: None for name in _SAMPLING if _lesson(name, call) in self.lacks}
        return replace(call, settings=replace(call.settings, **refused)) if refused else call

    async def note_size(self, weights: int) -> None:
        """Have a small model guided, if it turns out to lack tools.

        Not one that has a price: this is learnt after money was reserved for a single request.
        """
        if 0 < weights < _SMALL_MODEL and find_spec("jsonschema_rs"):
            usd = await in_thread(prices.cost, self.id, Usage(1000, 1000), self.price)
            self._is_small = not usd

    @cached_property
    def _guided(self) -> Model:
        return models.guided(self)

    @cached_property
    def _reacting(self) -> Model:
        return models.react(self)

    @cached_property
    def _forcing(self) -> Model:
        return models.steps(self, max_thoughts=0)

    async def post(self, call: ModelCall) -> Reply:
        if native := self._dropping.native:
            return await native.complete(call)
        body, decoder = self.encode(call), self.decoder(call)
        reply = await self.send(call, body, decoder)
        return await self._dropping.checked(call, reply, len(body), decoder)

    async def send(self, call: ModelCall, body: bytes, decoder: Decoder) -> Reply:
        endpoint = self._streamed if self.streams(call) else self._whole
        try:
            await endpoint.post(body, decoder, partial(failure, self.id), self.added_headers())
            return decoder.reply()
        except (*_GARBLED, *_MISSHAPEN) as error:
            raise Unavailable(
                f"{endpoint.name} sent a reply that cannot be read ({error}). Is base_url right?",
                billed=True,
            ) from None

    def _learn(self, error: ModelError, sent: ModelCall, known: frozenset[str]) -> None:
        """Note what the error says that the endpoint lacks, or raise it if that is no news."""
        # An overflow or a refusal may name an option too, but is not about it.
        is_complaint = type(error) in (ModelError, UnknownModel, Unavailable) and not error.billed
        if is_complaint and error.status in (400, 404, 422, 500):
            said = str(error).removeprefix(self.id)
            for name, pattern in self.complaints.items():
                lesson = _lesson(name, sent)
                if lesson and lesson not in known and re.search(pattern, said, re.IGNORECASE):
                    level = logging.WARNING if name in _SAMPLING else logging.INFO
                    logger.log(level, "Going on without %s: %s", name, error)
                    self.lacks |= {lesson}
                    return
        raise error

    async def _saw_tools(self, call: ModelCall) -> bool:
        if (self._streamed if self.streams(call) else self._whole).server == "llama.cpp":
            await self.check_template()
        return "tools" not in self.lacks

    async def check_template(self) -> None:
        """llama-server drops the tools, and says nothing, if its chat template ignores them."""
        if self._template_checked:
            return
        function = {"name": "canary", "description": "", "parameters": {"type": "object"}}
        question = {
            "messages": [{"role": "user", "content": "Hello"}],
            "tools": [{"type": "function", "function": function}],
        }
        try:
            shown = "canary" in str((await self.inquire("/apply-template", question)).get("prompt"))
        except ModelError as error:
            if error.status not in (400, 404, 405, 500):
                raise
            shown = False  # the text protocol is right either way
        if not shown:
            with suppress(ModelError, *_MISSHAPEN):
                served = (await self.inquire("models"))["data"]
                own = [one for one in served if len(served) == 1 or one["id"] == self.name]
                await self.note_size(count(own[0]["meta"], "n_params"))
            self.lacks |= {"tools"}
        self._template_checked = True

    async def inquire(self, path: str, question: Json | None = None) -> Json:
        """Ask another route about this model. One that starts with a slash lies outside /v1."""
        root = self.base_url.removesuffix("/v1") if path[0] == "/" else f"{self.base_url}/"
        endpoint = self._endpoint(root + path, method="GET" if question is None else "POST")
        body = b"" if question is None else msgspec.json.encode({"model": self.name, **question})
        answer = _Answer()
        try:
            await endpoint.post(body, answer, partial(failure, self.id))
        except _GARBLED:
            raise ModelError(f"{endpoint.name} sent no JSON object. Is base_url right?") from None
        return answer.value

    def may_enforce_output(self, call: ModelCall) -> bool:
        """Other servers enforce a schema from the first token, which rules out tool calls."""
        return (
            bool(call.output) and "schemas" not in self.lacks and (self.official or not call.tools)
        )

    def instructions(self, call: ModelCall, enforced: bool = False) -> str:
        """With the output's schema, unless the vendor has it. Others may take it and ignore it."""
        if not call.output or (enforced and self.official) or isinstance(call.output, Explained):
            return call.instructions
        return f"{call.instructions}\n\n{output_instructions(call.output)}".lstrip()


def _is_text(call: ModelCall) -> bool:
    return not any(message.media for message in call.messages if not isinstance(message, Assistant))


def _lesson(name: str, call: ModelCall) -> str | None:
    """What a complaint about `name` teaches. Nothing, if the request did not hold that option."""
    settings = call.settings
    if name in _SAMPLING:  # many models refuse these only while they reason
        return None if getattr(settings, name) is None else f"{name} at {settings.reasoning}"
    held = {"tools": call.tools, "tool_choice": settings.tool_choice, "schemas": call.output}
    return name if held.get(name.removeprefix("strict "), True) else None


class _Answer:
    def __init__(self) -> None:
        self.value: Json = {}

    def whole(self, data: bytes, /) -> None:
        self.value = msgspec.json.decode(data, type=dict[str, Any])

    event = whole


def _variable(names: tuple[str, ...]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
