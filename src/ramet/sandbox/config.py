"""The immutable configuration of a team's sandbox."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal, Self

from msgspec import Struct

from ramet.sandbox.policy import PathDenial
from ramet.settings.config import Config
from ramet.settings.environment_policy import EnvironmentPolicy
from ramet.settings.rules.types import Rule
from ramet.settings.schema import Settings


class SandboxConfig(Struct, frozen=True, kw_only=True):
    """What all commands of a team have in common. `SandboxPolicy` holds what differs between agents."""

    home: Path
    """ramet's home directory, which is hidden from commands."""
    shared_directory: Path
    """The team's shared directory. Commands can read it, even inside `home`."""
    environ: Mapping[str, str]
    """The environment of commands, before secrets are removed."""
    secret_variables: Collection[str] = ()
    """The names of the variables in `environ` that contain API keys."""
    backend: Literal["auto", "bubblewrap", "landlock", "seatbelt"] = "auto"
    worktree_setup: str | None = None
    """The command that runs in each new worktree."""
    change_detection: Literal["auto", "scan"] = "auto"
    get_readable_paths: Callable[[], Collection[Path]] = tuple
    """Returns further directories inside `home` that commands can read. It is called when the first policy is built."""
    environment_policy: EnvironmentPolicy = EnvironmentPolicy()
    configured_variables: Collection[tuple[str, str]] = ()
    """The variables and headers that the settings give to MCP servers and providers. They can contain secrets."""
    project_root: Path | None = None
    path_denials: Collection[PathDenial] = ()
    """What the rules deny, in addition to the credential files."""
    allowed_read_paths: Collection[str] = ()
    """The credential files and directories that the user has made readable."""
    allowed_domains: tuple[str, ...] = ()
    find_host_rule: Callable[[str], Rule | None] = lambda _: None
    """Returns the strictest permission rule for a host."""
    notify_user: Callable[[str], None] = lambda _: None
    """Receives a message for the user, such as that a change to git's configuration was reverted."""

    @classmethod
    def from_config(cls, config: Config, shared_directory: Path, secret_variables: Collection[str] = ()) -> Self:
        """Derive the configuration from the user's settings. The cluster's key is added to `secret_variables`."""
        all_secret_variables = set(secret_variables)
        if config.settings.cluster.api_key_env:
            all_secret_variables.add(config.settings.cluster.api_key_env)
        return cls(
            home=config.home,
            shared_directory=shared_directory,
            environ=dict(config.environ),
            secret_variables=frozenset(all_secret_variables),
            backend=config.settings.sandbox_backend,
            worktree_setup=config.settings.worktree_setup,
            change_detection=config.settings.change_detection,
            get_readable_paths=lambda: config.readable_skill_directories,
            environment_policy=config.settings.shell_environment_policy,
            configured_variables=tuple(_list_configured_variables(config.settings)),
            project_root=config.project_root,
            path_denials=[
                PathDenial(target.pattern, f"{rule.format_origin()} denies it", is_readable=target.access == "write")
                for rule, target in config.rules.file_rules
            ],
            allowed_domains=config.settings.allowed_domains,
            find_host_rule=config.rules.find_host_rule,
            allowed_read_paths=config.settings.allow_read,
        )

    def __repr__(self) -> str:
        """Omit `environ`, which contains API keys."""
        return (
            f"SandboxConfig(home={self.home!r}, shared_directory={self.shared_directory!r}, backend={self.backend!r})"
        )


def _list_configured_variables(settings: Settings) -> Iterator[tuple[str, str]]:
    all_headers = [server.http_headers for server in settings.mcp_servers.values()]
    all_headers += [provider.headers or {} for provider in settings.providers.values()]
    for headers in all_headers:
        for name, value in headers.items():
            # The credential follows a scheme such as "Bearer".
            yield (
                ("AUTHORIZATION_TOKEN", value.rpartition(" ")[2]) if name.lower() == "authorization" else (name, value)
            )
    for server in settings.mcp_servers.values():
        yield from server.env.items()
        yield "MCP_URL", server.url or ""
