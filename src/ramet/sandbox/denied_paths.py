"""Determines the files that commands may not read or write: credential files, and those that rules deny."""

import glob
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.policy import DeniedPath, PathDenial, SandboxPolicy
from ramet.settings.file_reading import InvalidFileError, read_text, resolve_path
from ramet.settings.project_root import find_project_root
from ramet.settings.search_paths import get_user_home
from ramet.system.globs import GlobCache, matches_glob
from ramet.system.paths import find_deepest_ancestor
from ramet.text.lazy_pattern import compile_lazily

CREDENTIAL_PATHS = (
    ".ssh",
    ".gnupg",
    ".netrc",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".config/hub",
    ".password-store",
    ".local/share/keyrings",
    "Library/Keychains",
    # Clouds and databases
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/doctl",
    ".config/rclone",
    ".oci",
    ".kube",
    ".docker/config.json",
    ".config/containers/auth.json",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    ".s3cfg",
    ".pgpass",
    ".my.cnf",
    # Package registries
    ".npmrc",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".config/pypoetry/auth.toml",
    ".m2/settings-security.xml",
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    # Other agents
    ".codex/auth.json",
    ".codex/.credentials.json",
    ".claude/.credentials.json",
    ".claude.json",
    ".gemini/oauth_creds.json",
    ".gemini/.env",
    ".config/github-copilot",
    ".local/share/opencode/auth.json",
)
"""Relative to the user's home directory."""

_MAX_SEARCHED_DIRECTORIES = 100_000
_RELOCATING_VARIABLES = {
    ".codex": "CODEX_HOME",
    ".claude": "CLAUDE_CONFIG_DIR",
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".cache/huggingface": "HF_HOME",
    ".cargo": "CARGO_HOME",
    ".docker": "DOCKER_CONFIG",
    ".gnupg": "GNUPGHOME",
    ".kube": "KUBECONFIG",
    ".netrc": "NETRC",
    ".aws": "AWS_SHARED_CREDENTIALS_FILE",
    ".config/gcloud": "GOOGLE_APPLICATION_CREDENTIALS",
}
"""The variable that gives another location for each prefix of `CREDENTIAL_PATHS`."""
_NPM_CREDENTIAL_PATTERN = compile_lazily(r"(?im)auth|token|password|key|//.*@|^[^=;#\n]*\w[^=\n]*$")
"""Matches a credential in `.npmrc`, or a line that is not a setting."""


class DeniedPathFinder:
    def __init__(self, config: SandboxConfig) -> None:
        self._config = config
        self._glob_cache = GlobCache(_MAX_SEARCHED_DIRECTORIES)
        self._unreadable_versions: dict[Path, set[tuple[int, int]]] = {}
        """The inode and the modification time of each denied file that has been seen, by writable parent directory."""

    def list_denials(self, directory: Path, *, is_confined: bool) -> tuple[PathDenial, ...]:
        """Return the denials for an agent that works in `directory`. In a worktree, the project's rules also apply."""
        credential_denials = self._credential_denials if is_confined else []
        denials = [denial for denial in credential_denials if not matches_glob(directory, denial.pattern)]
        if not self._config.path_denials:
            return tuple(denials)
        project_prefix = glob.escape(f"{self._config.project_root or directory}/")
        checkout_prefix = glob.escape(f"{find_project_root(directory)}/")
        for denial in self._config.path_denials:
            denials.append(denial)
            prefix, separator, suffix = denial.pattern.partition("**/")
            if denial.pattern.startswith(project_prefix):
                denials.append(denial._replace(pattern=checkout_prefix + denial.pattern.removeprefix(project_prefix)))
            elif separator and project_prefix.startswith(prefix):
                # A search that starts above the project may reach its limit before it gets there.
                denials.append(denial._replace(pattern=checkout_prefix + separator + suffix))
        return tuple(dict.fromkeys(denials))

    async def find_denied_paths(self, policy: SandboxPolicy) -> tuple[DeniedPath, ...]:
        """Return the existing paths that `policy.denials` match now, without those inside an unreadable one."""
        denied_paths: dict[Path, DeniedPath] = {}
        for is_readable in (True, False):
            patterns = tuple(denial.pattern for denial in policy.denials if denial.is_readable == is_readable)
            paths = await self._glob_cache.expand_patterns(patterns)
            for path in paths if is_readable else [*paths, *self._find_renamed_files()]:
                with suppress(OSError):
                    status = os.stat(path)  # noqa: PTH116 (This runs for every credential path and command.)
                    real_path = resolve_path(Path(path))
                    is_directory = stat.S_ISDIR(status.st_mode)
                    if is_directory or stat.S_ISREG(status.st_mode):
                        denied_paths[real_path] = DeniedPath(real_path, is_directory, is_readable, status.st_ino)
                    if not (is_readable or is_directory) and find_deepest_ancestor(real_path, policy.writable_roots):
                        versions = self._unreadable_versions.setdefault(real_path.parent, set())
                        versions.add((status.st_ino, status.st_mtime_ns))
        unreadable_directories = [
            denied.path for denied in denied_paths.values() if denied.is_directory and not denied.is_readable
        ]
        return tuple(
            denied
            for path, denied in sorted(denied_paths.items())
            if not find_deepest_ancestor(path.parent, unreadable_directories) and not policy.is_in_hidden_home(path)
        )

    def _find_renamed_files(self) -> Iterator[str]:
        """Yield the current names of denied files. Under Landlock, an untraced command can rename or link one."""
        for directory, versions in self._unreadable_versions.items():
            inodes = {inode for inode, _ in versions}
            with suppress(OSError), os.scandir(directory) as entries:
                for entry in entries:
                    if entry.inode() in inodes and (entry.inode(), entry.stat().st_mtime_ns) in versions:
                        yield entry.path

    @cached_property
    def _credential_denials(self) -> list[PathDenial]:
        allowed_paths = [resolve_path(Path(path)) for path in self._config.allowed_read_paths]
        return [
            PathDenial(glob.escape(str(path)), "it holds credentials, and allow_read does not list it")
            for credential_path in self._list_credential_paths()
            for path in _exclude_paths(resolve_path(credential_path), allowed_paths)
        ]

    def _list_credential_paths(self) -> Iterator[Path]:
        environ = self._config.environ
        user_home = get_user_home(environ)
        for name in CREDENTIAL_PATHS:
            if name != ".npmrc" or _has_npm_credentials(user_home / name):
                yield user_home / name
            for prefix, variable in _RELOCATING_VARIABLES.items():
                if environ.get(variable, "").startswith("/") and f"{name}/".startswith(f"{prefix}/"):
                    yield Path(environ[variable] + name.removeprefix(prefix))


def _has_npm_credentials(path: Path) -> bool:
    """A `.npmrc` with plain settings stays readable, because npm would otherwise use another registry."""
    try:
        return bool(_NPM_CREDENTIAL_PATTERN.search(read_text(path)))
    except InvalidFileError:
        return True


def _exclude_paths(path: Path, excluded_paths: list[Path]) -> Iterator[Path]:
    """Yield the smallest set of paths that contains everything in `path` except `excluded_paths`."""
    if find_deepest_ancestor(path, excluded_paths):
        return
    if not any(excluded.is_relative_to(path) for excluded in excluded_paths):
        yield path
        return
    with suppress(OSError):
        for child in path.iterdir():
            yield from _exclude_paths(child, excluded_paths)
