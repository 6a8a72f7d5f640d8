"""The MCP client, connected to streamable HTTP servers, and the example in the manual."""

import asyncio
import shutil
import socket

import pytest
import uvicorn

from ramet.settings.config import load_config
from ramet.testing import call
from ramet.tools.mcp.startup import start_mcp_servers
from tests.tools.mcp.notes_server import create_notes_server
from tests.tools.mcp.server_config import (
    SCRIPTS_DIRECTORY,
    SERVERS_DIRECTORY,
    find_manual_example,
)

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-the-wiki"


class FaultInjectingApp:
    """ASGI middleware that checks the bearer token, and can hang or reject a session."""

    def __init__(self, app, port):
        self.app = app
        self.url = f"http://127.0.0.1:{port}/mcp"
        self.is_hung = False
        self.session_ids = set()
        self.error_status_by_session_id = {}

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        headers = dict(scope["headers"])
        self.session_ids |= {headers.get(b"mcp-session-id")} - {None}
        while self.is_hung:
            if (await receive())["type"] == "http.disconnect":
                return None
        status = self.error_status_by_session_id.get(headers.get(b"mcp-session-id"))
        if headers.get(b"authorization") != f"Bearer {TOKEN}".encode():
            status = 401
        if not status:
            return await self.app(scope, receive, send)
        await send({"type": "http.response.start", "status": status})
        return await send({"type": "http.response.body"})


@pytest.fixture
async def wiki():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        wiki = FaultInjectingApp(
            create_notes_server().streamable_http_app(json_response=True), listener.getsockname()[1]
        )
        server = uvicorn.Server(uvicorn.Config(wiki, log_config=None, ws="none", timeout_graceful_shutdown=1))
        server_task = asyncio.create_task(server.serve([listener]))
        yield wiki
        server.should_exit = True
        await server_task


def prepare_client(project, environ, **settings):
    """Return the list of notices, and a context manager that connects to the server and yields its tools."""
    config = load_config(project, {"mcp_servers": {"wiki": settings}}, environ)
    return config.notices, start_mcp_servers(config)


async def test_manual_example_runs(harness, wiki):
    async def root_script(view):
        assert [name for name in view.request.tools if name.startswith("mcp__")] == [
            "mcp__notes__erase",
            "mcp__notes__find",
            "mcp__wiki__find",
        ]
        yield [call("mcp__notes__find", word="roots"), call("mcp__wiki__find", word="shoots"), call("mcp__wiki__find")]
        assert view.outputs[:2] == ["A note on roots, for ada.", "A note on shoots, for anybody."]
        assert view.output.startswith("Error: ")
        yield "done"

    shutil.copy(SERVERS_DIRECTORY / "notes_server.py", harness.workspace)
    harness.cli.settings = find_manual_example("toml", "mcp_servers.notes")
    harness.cli.environ |= {"NOTES_TOKEN": "ada", "WIKI_URL": wiki.url, "WIKI_TOKEN": TOKEN}
    harness.cli.environ["PATH"] = f"{SCRIPTS_DIRECTORY}:{harness.cli.environ['PATH']}"
    await harness.run_and_assert_done({"/root": root_script})


@pytest.mark.parametrize(
    ("settings", "expected_reason"),
    [
        ({"http_headers": {"Authorization": "Bearer not-the-secret"}}, "(HTTP 401)"),
        (
            {"http_headers": {"Authorization": "Bearer not-the-secret\nx"}},
            "its header Authorization contains a character",
        ),
        ({"bearer_token_env_var": "UNSET"}, "bearer_token_env_var names is not set"),
    ],
)
async def test_authentication_failure_is_reported_without_secret(project, environ, wiki, settings, expected_reason):
    notices, connection = prepare_client(project, environ, url=f"{wiki.url}?key=not-the-secret", **settings)
    async with connection as tools:
        assert tools == []
    assert expected_reason in notices[0]
    assert "not-the-secret" not in notices[0]


async def test_unreachable_server_adds_notice(project, environ):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}/mcp"
        notices, connection = prepare_client(project, environ, url=url, startup_timeout_sec=2)
        async with connection as tools:
            assert tools == []
    assert notices[0].startswith("The MCP server wiki did not start: ")


async def test_expired_session_is_renewed_and_hung_server_times_out(project, environ, wiki):
    headers = {"Authorization": "WIKI"}
    environ["WIKI"] = f"Bearer {TOKEN}"
    _, connection = prepare_client(project, environ, url=wiki.url, env_http_headers=headers, tool_timeout_sec=1)
    async with connection as (erase, _):
        assert (await erase(None, "{}")).text == "Erased."
        wiki.error_status_by_session_id = dict.fromkeys(wiki.session_ids, 404)
        assert (await erase(None, "{}")).text == "Erased."
        wiki.error_status_by_session_id = dict.fromkeys(wiki.session_ids, 400)
        assert "(HTTP 400)" in (await erase(None, "{}")).text
        assert (await erase(None, "{}")).text == "Erased."
        assert len(wiki.session_ids) == 3
        wiki.is_hung = True
        assert "did not answer in 1 s" in (await erase(None, "{}")).text
