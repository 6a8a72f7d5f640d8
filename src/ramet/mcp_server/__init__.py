"""`ramet mcp`: an MCP server that lets its host act as the root of a team."""
