"""MCP server settings and `.mcp.json`."""

import json

import pytest

from ramet.errors import SettingsError
from ramet.settings.mcp_servers import McpServerSettings


def load_trusted_mcp_file(files, document, overrides=None, **environ):
    files.write_file(".mcp.json", document if isinstance(document, str) else json.dumps(document))
    files.trust_project()
    return files.load_config(overrides, **environ)


@pytest.mark.parametrize("table_key", ["mcpServers", "servers", None])
def test_mcp_file_formats_are_equivalent(files, table_key):
    servers = {
        "wiki": {"url": "https://wiki.test:${PORT:-81}/", "headers": {"Key": "${KEY}"}, "description": "The wiki"},
        "db": {"type": "stdio", "command": "db", "args": ["-p", 5], "env": {"N": 1}, "timeout": 5000, "url": None},
        "old": {"command": "old", "disabled": True, "timeout": 90},
    }
    config = load_trusted_mcp_file(files, {table_key: servers} if table_key else {"$schema": "x", **servers}, KEY="k")
    project_directory = str(files.project)
    assert config.settings.mcp_servers == {
        "wiki": McpServerSettings(url="https://wiki.test:81/", http_headers={"Key": "k"}),
        "db": McpServerSettings(
            command="db", args=("-p", "5"), env={"N": "1"}, cwd=project_directory, tool_timeout_sec=5
        ),
        "old": McpServerSettings(command="old", cwd=project_directory, enabled=False, tool_timeout_sec=90),
    }
    assert config.notices == []


def test_unset_variable_is_retained_and_unsupported_transport_is_ignored(files):
    config = load_trusted_mcp_file(
        files, {"a": {"command": "a", "args": ["${GONE}"]}, "b": {"type": "sse", "url": "http://b.test"}}
    )
    assert [server.args for server in config.settings.mcp_servers.values()] == [("${GONE}",)]
    assert "not sse" in config.notices[0]
    assert "GONE" in config.notices[1]


def test_redefined_server_does_not_inherit_token(files):
    files.write_file(
        "~/.ramet/config.toml", "[mcp_servers.a]\nurl = 'https://own.test'\nbearer_token_env_var = 'TOKEN'"
    )
    config = load_trusted_mcp_file(
        files, {"a": {"url": "https://other.test"}}, {"mcp_servers.a.disabled_tools": ["erase"]}
    )
    server = config.settings.mcp_servers["a"]
    assert server == McpServerSettings(url="https://other.test", disabled_tools=("erase",))
    assert server.is_tool_enabled("read")
    assert not server.is_tool_enabled("erase")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [('{"a": {"command": "a"},}', "trailing commas"), ("[]", "must contain"), ('{"a": {"url": "a.test"}}', "http://")],
)
def test_invalid_mcp_file_error_names_file(files, text, expected_message):
    with pytest.raises(SettingsError, match=rf"\.mcp\.json: .*{expected_message}"):
        load_trusted_mcp_file(files, text)
