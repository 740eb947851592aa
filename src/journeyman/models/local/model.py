"""The `Local` model."""

import os
from dataclasses import replace
from itertools import takewhile
from os import PathLike
from threading import Event, Lock

import msgspec

from journeyman.errors import ContextOverflow, ModelError, UsageError
from journeyman.messages import Json, Message, ToolResult, User
from journeyman.model import Model, ModelCall, Price, RealRequests, Reply
from journeyman.models.chat import OpenAIChat
from journeyman.models.chat_reply import ChatDecoder
from journeyman.models.failures import allowed_tools, check_choice, is_forced
from journeyman.models.local.engine import Engine, shared_engine
from journeyman.models.local.grammar import calls_grammar, value_grammar
from journeyman.models.local.progress import holding
from journeyman.models.local.sources import default_name, locate
from journeyman.models.small import Guided, lessons
from journeyman.models.wire import readable
from journeyman.schema import checker
from journeyman.threads import in_thread

_TEXTS = {"messages", "tools"}
_LESSONS = [one for one in vars(lessons).values() if isinstance(one, lessons.Lesson)]
_EXAMPLES = [turn.text for lesson in _LESSONS for turn in lesson.turns]
_REPLY_CAP = 2048  # a small model that starts to loop would otherwise fill the window


class Local(Model):
    """A model that runs in this process. It is downloaded and loaded at first use.

    Agent(Local("HuggingFaceTB/SmolLM2-360M-Instruct", window=4096))

    Args:
        source: A GGUF file, or a folder or Hugging Face repository with GGUF files or with
            safetensors of the Llama architecture. A suffix such as ":Q8_0" picks the
            quantisation. By default Qwen3-4B or, if the hub refuses that, SmolLM2-1.7B.
        window: The context size in tokens, lowered on loading to what the model was trained for.
        threads: By default up to four cores, or half of them if that is more.
        native_tools: Whether to present tools through the chat template, if it can. Otherwise
            the model is guided, as by `guided`.
    """

    provider = "local"
    price = Price(0, 0)
    media_types = ()

    def __init__(
        self,
        source: str | PathLike[str] | None = None,
        *,
        window: int = 8192,
        threads: int | None = None,
        native_tools: bool = True,
    ) -> None:
        if window < 1 or (threads is not None and threads < 1):
            raise UsageError("A local model's window and threads must be at least 1.")
        self._source = None if source is None else os.fspath(source).strip()
        self.name, self.window = self._source or default_name(), window
        self._size = window, threads or _default_threads()
        self._native_tools = native_tools
        self._engine: Engine | None = None
        self._process = 0
        self._loading = Lock()
        # Only its encoder is used, so nothing is ever sent to this address.
        self._codec = OpenAIChat("local", base_url="http://localhost")

    async def load(self) -> None:
        """Download and load the model now, so that the first request need not wait."""
        await self._loaded()

    async def complete(self, call: ModelCall) -> Reply:
        RealRequests.check(self)
        if any(isinstance(message, User) and message.media for message in call.messages):
            raise UsageError(f"{self.id} reads only text. Use a hosted model for images and files.")
        call = _with_chosen_tool(
            replace(call, messages=call.each_once(self._text_only, call.messages))
        )
        reply = await self._answer(await self._loaded(), call)
        check_choice(call, reply, self.id)  # the engine ignores a grammar that it cannot build
        return reply

    async def _answer(self, engine: Engine, call: ModelCall) -> Reply:
        if not self._native_tools:
            return await Guided(_Plain(self, engine), calls_grammar).complete(call)
        reply = await self._ask(engine, call)
        if not (call.tools and call.output) or _settles(reply, call.output):
            return reply
        # A grammar for the answer rules out calls, so it applies once the model has made none.
        if call.listener:
            call.listener.discard("The answer did not fit its type.")
        typed = await self._ask(engine, replace(call, tools=()))
        return msgspec.structs.replace(typed, usage=reply.usage + typed.usage)

    def _text_only(self, message: Message) -> Message:
        return readable(message, (), self.id) if isinstance(message, ToolResult) else message

    async def _loaded(self) -> Engine:
        if self._engine and self._process == os.getpid():
            return self._engine
        stop = Event()
        try:
            return await in_thread(self._load, stop)
        finally:
            stop.set()

    def _load(self, stop: Event) -> Engine:
        with holding(self._loading, stop):
            self.name, path = locate(self._source, stop)
            engine = shared_engine(path, *self._size, stop)
            self._native_tools = self._native_tools and engine.takes_tools
            self.window, self._engine, self._process = engine.window, engine, os.getpid()
            return engine

    async def _ask(self, engine: Engine, call: ModelCall) -> Reply:
        decoder = ChatDecoder(self.id, call.listener)

        def hear(chunk: bytes) -> None:
            if chunk.startswith(b'{"error"'):
                raise self._failure(msgspec.json.decode(chunk)["error"])
            decoder.event(chunk)

        request = self._request(engine, call)
        fixed = len(list(takewhile(_is_fixed, request["messages"])))
        ahead, reply = await engine.chat(request, fixed, hear), decoder.reply()
        cached = max(reply.usage.cached_tokens - ahead, 0)
        return msgspec.structs.replace(
            reply, usage=msgspec.structs.replace(reply.usage, cached_tokens=cached)
        )

    def _request(self, engine: Engine, call: ModelCall) -> Json:
        thinks = call.settings.reasoning not in (None, "none")
        request: Json = {
            "chat_template_kwargs": {"enable_thinking": thinks},
            # Always taking the likeliest token sends a thinking model round in circles.
            **({"temperature": 0.6} if thinks else {"temperature": 0, "max_tokens": _REPLY_CAP}),
            **msgspec.json.decode(self._codec.encode(call)),
        }
        if call.output and not call.tools and not self._native_tools:
            request.pop("response_format", None)
            request["grammar"] = value_grammar(call.output)
        return request | {key: engine.defuse(request[key]) for key in request.keys() & _TEXTS}

    def _failure(self, error: Json) -> ModelError:
        if error.get("type") == "exceed_context_size_error":
            return ContextOverflow(
                f"The request has {error['n_prompt_tokens']:,} tokens, and the window of {self.id} "
                f"holds {error['n_ctx']:,}. Shorten it, or pass a larger window to Local."
            )
        return ModelError(f"{self.id} could not answer: {str(error.get('message'))[:500]}")


class _Plain(Model):
    """The loaded model as the guide sees it: text in, text out."""

    def __init__(self, local: Local, engine: Engine) -> None:
        self.provider, self.name = local.provider, local.name
        self._local, self._engine = local, engine

    async def complete(self, call: ModelCall) -> Reply:
        return await self._local._ask(self._engine, call)


def _is_fixed(message: Json) -> bool:
    return message["role"] == "system" or message["content"] in _EXAMPLES


def _with_chosen_tool(call: ModelCall) -> ModelCall:
    """The engine cannot be told which tool to call, so it is offered only that one."""
    if not is_forced(call):
        return call
    settings = replace(call.settings, tool_choice="required")
    return replace(call, tools=allowed_tools(call), settings=settings)


def _settles(reply: Reply, schema: Json) -> bool:
    if reply.message.calls or reply.stop != "end":
        return True
    try:
        checker(schema)(msgspec.json.decode(reply.message.text))
    except ValueError:
        return False
    return True


def _default_threads() -> int:
    """On a large machine half the cores are usually hyperthreads, which only slow the engine."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(min(cores, 4), cores // 2)
