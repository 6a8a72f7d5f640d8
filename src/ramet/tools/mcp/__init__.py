"""The MCP client: starts the configured servers and converts their tools to ramet tools."""
