"""An MCP server whose one tool returns the PNG file that its argument names."""

import sys

from mcp.server.mcpserver import Image, MCPServer

server = MCPServer("screen")


@server.tool()
def take_screenshot() -> Image:
    return Image(path=sys.argv[1])


server.run()
