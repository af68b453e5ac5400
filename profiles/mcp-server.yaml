# Serves every tool over MCP, on stdio unless mcp-server.transport is http. Needs the "mcp" extra.
extends: base
plugins:
  - name: mcp-server
