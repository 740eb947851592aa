"""An MCP server of the SDK's own, with as many tools as its argument says."""

import sys

from mcp.server import MCPServer


async def echo(text: str) -> str:
    return text


server = MCPServer("shop", log_level="ERROR")
for number in range(int(sys.argv[1])):
    server.add_tool(echo, f"echo_{number}", description=f"Repeat to room r{number}.")
server.run()
