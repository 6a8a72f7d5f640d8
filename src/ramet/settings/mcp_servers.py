"""The settings of MCP servers, from `[mcp_servers.NAME]` tables and `.mcp.json` files."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from ramet.settings.file_reading import InvalidFileError, read_json
from ramet.text.name_matching import normalize_name

_TimeoutSeconds = Annotated[float, Meta(gt=0, le=1_000_000)]

_VARIABLE_REFERENCE = r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}"
_LOCAL_URL_PATTERN = r"https?://([^/]*@)?(localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1\])([:/]|$)"
_METADATA_KEY_PREFIXES = ("$", "_", "//")
# These names are in the form that `normalize_name` returns.
_SERVER_TABLE_KEYS = ("mcpservers", "servers")
_TRANSPORT_KEYS = ("type", "transport", "transporttype")
_SUPPORTED_TRANSPORTS = ("stdio", "http", "streamablehttp")
_OTHER_HOST_KEYS = ("description", "autoapprove", "alwaysallow", "alwaysload")


class McpServerSettings(Struct, frozen=True, kw_only=True):
    """A stdio process (`command`) or a streamable HTTP endpoint (`url`). The values can contain secrets."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    env_vars: tuple[str, ...] = ()
    """The names of the variables that the server inherits from ramet's environment."""
    cwd: str | None = None
    url: str | None = None
    bearer_token_env_var: str | None = None
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    """Maps a header name to the name of the variable that holds its value."""
    enabled: bool = True
    required: bool = False
    enabled_tools: tuple[str, ...] | None = None
    disabled_tools: tuple[str, ...] = ()
    allow_in_worktrees: bool = False
    startup_timeout_sec: _TimeoutSeconds = 30.0
    tool_timeout_sec: _TimeoutSeconds = 300.0

    def __post_init__(self) -> None:
        if self.enabled and bool(self.command) == bool(self.url):
            raise ValueError("it needs either command or url")
        # An unset variable stays in the URL. That makes only this server fail, at start-up.
        if self.url and not self.url.lower().startswith(("http://", "https://", "${")):
            raise ValueError("url must start with http:// or https://")

    @property
    def shares_user_checkout(self) -> bool:
        """Whether the server runs on this machine, and the user has not declared it safe for agents in worktrees."""
        is_local = self.url is None or re.match(_LOCAL_URL_PATTERN, self.url, re.IGNORECASE) is not None
        return is_local and not self.allow_in_worktrees

    def is_tool_enabled(self, tool_name: str) -> bool:
        """Apply `enabled_tools` and `disabled_tools` to a tool name as the server lists it."""
        return (self.enabled_tools is None or tool_name in self.enabled_tools) and tool_name not in self.disabled_tools


def expand_variables(text: str, environ: Mapping[str, str], on_unset: Callable[[str], None]) -> str:
    """Expand `${NAME}` and `${NAME:-default}`. An unset `NAME` with no default stays, and is passed to `on_unset`."""

    def get_replacement(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None:
            return environ.get(name) or default
        if name not in environ:
            on_unset(name)
        return environ.get(name, match[0])

    return re.sub(_VARIABLE_REFERENCE, get_replacement, text) if "${" in text else text


def read_mcp_file(path: Path, add_notice: Callable[[str], None]) -> dict[str, dict[str, object]]:
    """Return the servers of a `.mcp.json` in the form of the `[mcp_servers]` table."""
    document = read_json(path)
    if isinstance(document, dict):
        document = next(
            (value for key, value in document.items() if normalize_name(key) in _SERVER_TABLE_KEYS), document
        )
    if not isinstance(document, dict):
        raise InvalidFileError(path, 'it must contain {"mcpServers": {NAME: SERVER}}.')
    servers = {}
    for name, server in document.items():
        if not isinstance(server, dict):
            if not name.startswith(_METADATA_KEY_PREFIXES):
                add_notice(f"{path}: {name} is not a server, and is ignored.")
            continue
        transport = _get_transport(server)
        if transport in _SUPPORTED_TRANSPORTS:
            servers[name] = _extract_settings(server, path.parent)
        else:
            add_notice(
                f"{path}: the server {name} is ignored: ramet supports stdio and streamable HTTP, not {transport}."
            )
    return servers


def _get_transport(server: dict[str, object]) -> str:
    for key, value in server.items():
        if value and normalize_name(key) in _TRANSPORT_KEYS:
            return normalize_name(str(value))
    return "stdio"


def _extract_settings(server: dict[str, object], default_directory: Path) -> dict[str, object]:
    settings: dict[str, object] = {}
    if "command" in map(normalize_name, server):
        settings["cwd"] = str(default_directory)
    for key, value in server.items():
        if value is not None and normalize_name(key) not in (*_TRANSPORT_KEYS, *_OTHER_HOST_KEYS):
            settings[key] = value
    return settings
