"""An MCP server built on the official SDK. As a script, it uses the stdio transport."""

import os

from mcp.server import MCPServer


def create_notes_server():
    server = MCPServer("notes", log_level="ERROR")

    @server.tool(name="find")
    def find_note(word: str) -> str:
        """Find a note."""
        return f"A note on {word}, for {os.environ.get('NOTES_TOKEN', 'anybody')}."

    @server.tool(name="erase")
    def erase_notes() -> str:
        """Erase every note."""
        return "Erased."

    return server


if __name__ == "__main__":
    create_notes_server().run()
