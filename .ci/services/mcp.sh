# A public MCP server, made with another SDK than ours, for the client's tests.
command -v npm >/dev/null || apt_install nodejs npm
[ -x "$SERVICES/mcp/node_modules/.bin/mcp-server-filesystem" ] ||
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$SERVICES/mcp" \
    @modelcontextprotocol/server-filesystem@2026.8.31
