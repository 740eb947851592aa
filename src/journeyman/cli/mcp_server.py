"""`mcp`: serve an agent, or its tools, to MCP clients. Every call is a run in the journal."""

import asyncio
import base64
import hmac
import os
import secrets
import socket
import sys
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from journeyman import events as e
from journeyman import steps
from journeyman.agent import Agent
from journeyman.brief import Handoff
from journeyman.cli import options
from journeyman.cli.answers import describe_pending
from journeyman.cli.terminal import say
from journeyman.context import Context
from journeyman.effects import Runner
from journeyman.errors import JourneymanError, UsageError, needs_extra
from journeyman.jobs import Job, drive
from journeyman.journal import new_id
from journeyman.messages import Call, Json, Media, ToolResult
from journeyman.metering import in_time
from journeyman.run import Run
from journeyman.scope import Scope
from journeyman.store import Query
from journeyman.taint import Taint
from journeyman.toolkit import Tool, render

if TYPE_CHECKING:
    from mcp import types
    from mcp.server import Server

TOKEN = "JOURNEYMAN_MCP_TOKEN"


@click.command()
@options.agent_options
@click.option("--tools", "only_tools", is_flag=True, help="Serve its tools, and use no model.")
@click.option(
    "--client-asks",
    is_flag=True,
    help="With --tools: the client asks its user about each call, so carry no taint between calls.",
)
@click.option("--port", type=click.IntRange(0, 65535), help="Serve HTTP on 127.0.0.1, not stdio.")
def mcp(
    only_tools: bool, client_asks: bool, port: int | None, journal: str | None, **choice: Any
) -> None:
    """Serve an agent as one MCP tool or, with --tools, each of its tools.

    A call that needs approval waits for `journeyman approve`. No client can give it.
    """
    with needs_extra("mcp"):
        import mcp.server  # noqa: F401
    if only_tools and not choice["agent"]:
        choice["model"] = choice["model"] or "local"  # it is never asked, so nothing downloads
    with redirect_stdout(sys.stderr):  # stdout belongs to the protocol
        agent = options.load_agent(journal, **choice)
    if not isinstance(agent, Agent):
        raise UsageError("Only an agent can be served. Call the workflow from one of its tools.")
    server = _Service(agent, only_tools, client_asks).server()
    asyncio.run(_over_stdio(server) if port is None else _over_http(server, port))


class _Service:
    def __init__(self, agent: Agent[Any, Any], only_tools: bool, client_asks: bool) -> None:
        self._agent, self._only_tools = agent, only_tools
        self._taint = None if client_asks else Taint()  # the client's model has read every result

        def ask(task: str, conversation: str | None = None) -> None:
            """Give the agent a task.

            Args:
                task: All that the agent needs to know.
                conversation: Any name. Calls with the same name see each other's messages.
            """

        own = agent.as_tool()
        effect: e.Effect = "read" if own.effect == "read" else "write"
        self._ask = Tool(ask, name=own.name, description=own.description, effect=effect, sends=True)

    def server(self) -> "Server[Any]":
        from mcp import types
        from mcp.server import Server

        async def list_tools(*_: Any) -> types.ListToolsResult:
            tools = await self._tools(Context(None))
            return types.ListToolsResult(tools=[_described(tool) for tool in tools.values()])

        async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
            try:
                result = await self._call(call.name, call.arguments or {})
            except JourneymanError as error:
                text = f"Error: {error}"
                if error.run and _has_written(error.run):
                    text += (
                        "\nIt has changed things already. The same call again goes on from there, "
                        f"unless a person runs `journeyman cancel {error.run.id}`."
                    )
                result = ToolResult("", call.name, text, error=True)
            content = [types.TextContent(text=result.text), *map(_block, result.media)]
            return types.CallToolResult(content=content, is_error=result.error)

        return Server(
            self._agent.name,
            version=version("journeyman"),
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )

    async def _tools(self, context: Context) -> dict[str, Tool]:
        if not self._only_tools:
            return {self._ask.name: self._ask}
        tools = await self._agent.brief.all_tools(context)
        return {name: tool for name, tool in tools.items() if not isinstance(tool, Handoff)}

    async def _call(self, name: str, arguments: Json) -> ToolResult:
        """The same call again takes up its unfinished run, so that a retry repeats no write."""
        prefix = f"mcp-{steps.digest([self._agent.name, self._only_tools, name, arguments])}-"
        run_id = await self._unfinished(prefix) or prefix + new_id()
        perform = self._use_tool if self._only_tools else self._ask_agent
        run = await perform(run_id, name, arguments)
        if run.status == "paused":
            waits = "\n".join(map(describe_pending, run.pending))
            say(waits, color="yellow")
            text = (
                f"Paused for a person:\n{waits}\nTell the user to answer that id with `journeyman "
                f"approve`, `deny` or `resolve`. Then call {name} again with exactly the same "
                "arguments, to go on from here."
            )
            return ToolResult("", name, text, error=True)
        if self._only_tools:
            return next(one.result for one in reversed(run.events) if type(one) is e.ToolFinished)
        return ToolResult("", name, render(run.output)[0])

    async def _unfinished(self, prefix: str) -> str | None:
        journal = self._agent.journal
        for status in ("paused", "interrupted", "failed"):
            for info in await journal.store.runs(Query(status=status, prefix=prefix)):
                if status != "failed":
                    return info.id
                chat = info.conversation
                is_last = not chat or (await journal.runs(conversation=chat))[0].id == info.id
                if is_last and _has_written(await journal.get(info.id)):
                    return info.id
        return None

    async def _ask_agent(self, run_id: str, name: str, arguments: Json) -> Run[Any]:
        if name != self._ask.spec.name:
            raise UsageError(f"There is no tool named {name[:100]!r}, only {self._ask.name}.")
        try:
            given = self._ask.parse(arguments)
        except ValueError as error:
            raise UsageError(f"Invalid arguments: {error}") from None
        # A client must not read, or cancel, the other conversations in the journal.
        chat = given["conversation"] and f"mcp:{self._agent.name}:{given['conversation']}"
        return await self._agent.run(given["task"], run_id=run_id, conversation=chat or None)

    async def _use_tool(self, run_id: str, name: str, arguments: Json) -> Run[Any]:
        brief = self._agent.brief

        async def work(root: Scope) -> tuple[None, None]:
            driver = root.driver
            scope = Scope(driver, None, "", (("", brief.limits),), brief.approver, brief.model)
            if self._taint:
                scope.taint(self._taint.source)
                self._taint.source, driver.log.taint = driver.log.taint.source, self._taint
            tools = await scope.child("~setup").enter(self._tools(scope.context))
            running = Runner(scope, tools, brief.middleware).run(Call("call", name, arguments))
            await in_time(running, brief.limits.seconds)
            driver.log.taint.is_safe_url("", ())  # so that it keeps URLs, and not whole results
            return None, None

        started = e.RunStarted(name[:64], arguments=arguments)
        return await drive(
            Job(self._agent.journal, run_id, [started], work, lambda _: None, is_workflow=True)
        )


def _has_written(run: Run[Any]) -> bool:
    return any(getattr(event, "effect", "read") != "read" for event in run.events)


def _described(tool: Tool) -> "types.Tool":
    from mcp import types

    # What is harmless here only leaves its checks to the calls that it makes, which may write.
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect == "read",
        idempotent_hint=tool.effect == "read",
        open_world_hint=bool(tool.untrusted or tool.sends or tool.harmless),
    )
    spec = tool.spec
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=spec.schema, annotations=hints
    )


def _block(media: Media) -> "types.ContentBlock":
    from mcp import types

    data = base64.b64encode(media.data).decode()
    if media.type.startswith("image/"):
        return types.ImageContent(data=data, mime_type=media.type)
    file = types.BlobResourceContents(
        uri=f"media:{quote(media.name)}", blob=data, mime_type=media.type
    )
    return types.EmbeddedResource(resource=file)


async def _over_stdio(server: "Server[Any]") -> None:
    from mcp.server.stdio import stdio_server

    async with stdio_server() as (read, write):
        with redirect_stdout(sys.stderr):  # what a tool prints must not wait in stdout's buffer
            await server.run(read, write, server.create_initialization_options())


async def _over_http(server: "Server[Any]", port: int) -> None:
    import uvicorn
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse

    chosen = os.environ.get(TOKEN, "").strip()
    token, app = chosen or secrets.token_urlsafe(24), server.streamable_http_app()

    async def guarded(request: Any, receive: Any, send: Any) -> None:
        """Every user of a machine can reach its loopback address."""
        if request["type"] != "lifespan":
            given = Headers(scope=request).get("authorization", "")
            if not hmac.compare_digest(given.encode(), f"Bearer {token}".encode()):
                refusal = PlainTextResponse("Send the header Authorization: Bearer TOKEN.", 401)
                return await refusal(request, receive, send)
        return await app(request, receive, send)

    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        shown = f"${TOKEN}" if chosen else token
        say(f"Serving {url} with the header Authorization: Bearer {shown}")
        config = uvicorn.Config(
            guarded, log_level="warning", ws="none", timeout_graceful_shutdown=5
        )
        await uvicorn.Server(config).serve([listener])
