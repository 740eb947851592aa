"""The tools of an MCP server."""

import asyncio
import base64
import logging
import os
import re
import shlex
import weakref
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from concurrent.futures import wait
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import SecretStr, WithJsonSchema

from journeyman import steps
from journeyman.context import Context, active
from journeyman.errors import ToolError, UsageError, needs_extra
from journeyman.messages import Json, Media
from journeyman.secrets import api_key
from journeyman.threads import background_loop, in_thread
from journeyman.toolkit import Tool, ToolOptions, tool
from journeyman.tools.toolbox import require_positive

if TYPE_CHECKING:
    import mcp
    from mcp import types

    from journeyman.tools.mcp.connection import Connection

T = TypeVar("T")
MAX_TOOLS, MAX_MEDIA_BYTES = 10_000, 3 << 20
logger = logging.getLogger("journeyman.mcp")
_IS_SECRET = re.compile("AUTHORIZATION|COOKIE|KEY|TOKEN|SECRET|PASS", re.IGNORECASE)
_SHOWN = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class MCP:
    """The tools of an MCP server. It connects at first use, and again whenever it has to.

        Agent(model, tools=[MCP("npx -y @modelcontextprotocol/server-filesystem notes")])
        Agent(model, tools=[MCP("https://example.com/mcp", headers={"Authorization": bearer})])

    Args:
        server: A URL, or a command as a list or a line. No shell reads the line.
        trusted: Whether to believe its results, and what it says its tools do. Otherwise every
            tool is a write, and the conversation holds untrusted content from the start.
        only: The tools to offer, by the server's names. By default all.
        prefix: Put before each name, to keep two servers' tools apart.
        approval: Whether a person must agree to every call.
        options: What you know of single tools, as in `{"search": {"effect": "read"}}`.
        env: Variables for a command. It inherits only the likes of PATH and HOME.
        timeout: Seconds for a call.
        connect_timeout: Seconds to start or connect, and to list the tools.
    """

    remote = True

    def __init__(
        self,
        server: str | Sequence[str | PathLike[str]],
        *,
        trusted: bool = False,
        only: Collection[str] | None = None,
        prefix: str = "",
        approval: bool = False,
        options: Mapping[str, ToolOptions] | None = None,
        headers: Mapping[str, str | SecretStr] | None = None,
        env: Mapping[str, str | SecretStr] | None = None,
        cwd: str | PathLike[str] | None = None,
        timeout: float = 120,
        connect_timeout: float = 60,
    ) -> None:
        require_positive(timeout=timeout, connect_timeout=connect_timeout)
        target, self._label = _target(server)
        if (env or cwd) if isinstance(target, str) else headers:
            raise UsageError("`headers` are for a URL, and `env` and `cwd` for a command.")
        settings, self._keys = dict[str, str](), list[SecretStr]()
        for name, value in (headers or env or {}).items():
            if not isinstance(value, str | SecretStr):
                raise UsageError(f"{name} for {self._label} must be text, not {value!r}.")
            text = value if isinstance(value, str) else value.get_secret_value()
            settings[name] = text.strip() if headers else text
            if isinstance(value, SecretStr) or _IS_SECRET.search(name):
                self._keys.append(api_key(re.sub(r"(?i)^\s*(bearer|basic|token) ", "", text)))
        self._address = target, settings, os.fspath(cwd) if cwd else None
        self._only = [only] if isinstance(only, str) else only
        self._trusted, self._prefix, self._approval = trusted, prefix, approval
        self._options, self._timeout, self._patience = options or {}, timeout, connect_timeout
        self._connection: Connection | None = None
        self._last: tuple[list[types.Tool], list[Tool]] | None = None

    def __repr__(self) -> str:
        return f"<MCP {self._label}>"

    async def close(self) -> None:
        """End the connection and its process now, and not at exit. A later run connects again."""
        if connection := self._connection:
            connection.stop()
            await in_thread(wait, [connection.closed], 10)

    async def tools(self, context: Context) -> Sequence[Tool]:
        try:
            listed = await self._ask(_listing, self._patience)
        except (ToolError, ConnectionRefusedError, TimeoutError) as error:
            problem = f"Cannot get the tools of the MCP server {self._label}: {error}."
            logger.warning("%r", problem)  # the run goes on, and each call tells how things stand
            if not self._last:
                return [self._notice(problem)]
        else:
            if not self._last or self._last[0] != listed:
                self._last = listed, self._tools(listed)
        if not self._trusted and (scope := active()):  # the model reads them before any call
            scope.taint(f"the tool descriptions of the MCP server {self._label}")
        return self._last[1]

    def _notice(self, problem: str) -> Tool:
        """In place of the server's tools, so that the model knows what it lacks."""

        async def why() -> str:
            raise ToolError(problem)

        about = (
            f"The MCP server {self._label} is not available, so its tools are missing. If the task "
            "needs them, tell the user. Call this for the cause."
        )
        name = f"mcp_unavailable_{steps.digest([self._prefix, self._address[0]])[:6]}"
        return Tool(why, name=name, description=about, effect="read", untrusted=not self._trusted)

    async def _ask(self, request: Callable[["mcp.Client"], Awaitable[T]], seconds: float) -> T:
        loop = background_loop(os.getpid())
        if not self._connection:  # the SDK takes most of a second to load
            with needs_extra("mcp"):
                await in_thread(import_module, "journeyman.tools.mcp.connection")
        from journeyman.tools.mcp.connection import Connection

        async def ask() -> T:
            if (old := self._connection) and old.is_usable:
                try:
                    return await old.ask(request, seconds)
                except ConnectionRefusedError:
                    if old.is_usable:
                        raise
            if not (self._connection and self._connection.is_usable):
                self._connection = Connection(*self._address, self._patience)
                weakref.finalize(self, self._connection.stop)
            return await self._connection.ask(request, seconds)

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(ask(), loop))

    def _tools(self, listed: list["types.Tool"]) -> list[Tool]:
        names = [one.name for one in listed]
        if missing := [name for name in [*(self._only or ()), *self._options] if name not in names]:
            raise UsageError(
                f"The MCP server {self._label} has no tool {missing[0]!r}. "
                f"It has: {', '.join(names[:100])}."
            )
        tools: dict[str, Tool] = {}
        for one in listed:
            if self._only is not None and one.name not in self._only:
                continue
            exact = self._prefix + one.name
            name = re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", exact, flags=re.ASCII)
            if len(name) > 64 or (name != exact and (name in tools or one.name != name in names)):
                name = f"{name[:55]}_{steps.digest(exact)[:8]}"
            made = self._tool(one, name)
            try:
                _ = made.spec
            except UsageError as error:
                logger.warning("A tool of %s is left out: %r", self._label, str(error))
            else:
                # The connection keeps the time, since it also has to see whether the server hangs.
                tools[name] = tool(tool(made, **self._options.get(one.name, {})), timeout=None)
        return list(tools.values())

    def _tool(self, listed: "types.Tool", name: str) -> Tool:
        schema, wrapper = _unwrapped(listed.output_schema)
        own = self._options.get(listed.name, {})
        seconds = own.get("timeout") or self._timeout

        async def call(**arguments: Any) -> Any:
            server = f"The MCP server {self._label}"
            try:
                result = await self._ask(lambda c: c.call_tool(listed.name, arguments), seconds)
            except ConnectionRefusedError as error:
                raise ToolError(f"{server} is not available, so nothing ran: {error}.") from None
            except TimeoutError as error:  # for a write, the run pauses with an unknown outcome
                raise TimeoutError(f"{server} failed during the call: {error}.") from None
            return _value(result, bool(listed.output_schema), wrapper)

        call.__annotations__["return"] = Annotated[Any, WithJsonSchema(schema)]
        hints = listed.annotations if self._trusted else None
        open_world = hints and hints.open_world_hint
        is_read, is_idempotent = hints and hints.read_only_hint, hints and hints.idempotent_hint
        return Tool(
            call,
            name=name,
            description=listed.description or listed.title or "",
            schema={"properties": {}, **listed.input_schema},
            effect="read" if is_read else "idempotent" if is_idempotent else "write",
            untrusted=not self._trusted or open_world is True,
            sends=open_world is not False,
            approval=self._approval,
            timeout=None,
        )


def _target(server: str | Sequence[str | PathLike[str]]) -> tuple[str | list[str], str]:
    """The URL or the command's words, and a name for messages that holds no key."""
    try:
        if isinstance(server, str) and re.match(r"\s*https?://", server, re.IGNORECASE):
            url = urlsplit(server.strip())
            if url.hostname:
                return server.strip(), url.netloc.rpartition("@")[2]
        elif isinstance(server, str):
            words = shlex.split(server.replace("\\", "\\\\") if os.name == "nt" else server)
            if words and "://" not in words[0]:
                return _target(words)
        elif words := [os.fspath(word) for word in server]:
            script = [word for word in words[1:] if word not in ("-y", "-m", "run")][:1]
            is_runner = re.search(r"(python[\d.]*|node|npx|uvx?)(\.exe)?$", words[0])
            named = [word for word in script if is_runner and not word.startswith("-")]
            return words, " ".join(map(os.path.basename, [words[0], *named]))
    except (TypeError, ValueError):
        pass
    raise UsageError(
        "An MCP server is an http(s) URL, or a command such as ['python', 'server.py']."
    )


async def _listing(client: "mcp.Client") -> list["types.Tool"]:
    tools: list[types.Tool] = []
    cursor = None
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
        if not (cursor := page.next_cursor):
            break
    return tools


def _unwrapped(schema: Json | None) -> tuple[Json, str | None]:
    """A result's type, without the object that SDKs put around a plain value, and its key."""
    if not schema:
        return {"type": "string"}, None
    match schema.get("properties"):
        case {"result": dict(inner), **rest} if not rest:
            key = "result"
        case {"content": {"type": "string"} as inner, **rest} if not rest:
            key = "content"
        case _:
            return schema, None
    shared = {name: schema[name] for name in ("$defs", "definitions") if name in schema}
    return {name: part for name, part in (inner | shared).items() if name != "title"}, key


def _value(result: "types.CallToolResult", has_schema: bool, wrapper: str | None) -> Any:
    parts = [_part(block) for block in result.content]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise ToolError(text or "The tool failed, and the server gave no reason.")
    if media := [part for part in parts if isinstance(part, Media)]:
        return [text, *media]
    data = result.structured_content
    if data is None or (text and not has_schema):
        return text or "The call is done, and has no result."
    return data[wrapper] if isinstance(data, dict) and list(data) == [wrapper] else data


def _part(block: Any) -> str | Media:
    block = getattr(block, "resource", block)
    if hasattr(block, "text"):
        return str(block.text)
    if (encoded := getattr(block, "data", getattr(block, "blob", None))) is None:
        return f"{block.name}: {block.uri}"
    if block.mime_type in _SHOWN and len(encoded) * 3 // 4 <= MAX_MEDIA_BYTES:
        try:
            return Media(block.mime_type, base64.b64decode(encoded))
        except ValueError:
            pass
    return f"[A file that cannot be shown: {block.mime_type}, {len(encoded) * 3 // 4:,} bytes]"
