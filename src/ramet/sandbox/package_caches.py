"""Gives package managers writable caches that the user's own tools never read.

A command that could write to the user's cache could replace a package that is later run outside the sandbox. Each
project therefore has separate caches. They are seeded from the user's, so that downloaded packages work offline.
"""

import asyncio
import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ramet.sandbox import guarded_files
from ramet.sandbox.policy import SandboxPolicy

_SUBDIRECTORIES_BY_VARIABLE = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
}
_PNPM_SUBDIRECTORIES_BY_VARIABLE = {
    f"{prefix}_config_{setting}_dir": f"pnpm/{setting}"
    for prefix in ("npm", "pnpm")
    for setting in ("store", "cache", "state")
}


class _CacheSeed(NamedTuple):
    """The part of a user's cache that is made available in the project's."""

    command_pattern: str
    """The seed is applied before the first command that matches, or that runs in a directory with `manifest_name`."""
    manifest_name: str | None
    source_variable: str
    default_source: str
    """The user's cache, relative to their home directory, if `source_variable` is not set."""
    target: str
    entries: tuple[str, ...]
    immutable_pattern: str
    """Matching files become symlinks. The others are copied, because the tool rewrites them."""


_SEEDS = (
    _CacheSeed(r"\bnp[mx]\b", None, "npm_config_cache", ".npm", "npm", ("_cacache",), r"/content-v2/"),
    _CacheSeed(
        r"\bcargo\b",
        "Cargo.toml",
        "CARGO_HOME",
        ".cargo",
        "cargo",
        ("config", "config.toml", "registry/cache", "registry/index", "git/db"),
        r"\.(crate|pack|idx)$|/config(\.toml)?$",
    ),
    _CacheSeed(r"\bgo\s", "go.mod", "GOMODCACHE", "go/pkg/mod", "go/pkg/mod", ("cache/download",), r"\.(zip|mod)$"),
    _CacheSeed(r"\bmvnw?\b", "pom.xml", "", ".m2/repository", "maven", (".",), r"^(?!.*SNAPSHOT).*\.(jar|pom)$"),
)


class PackageCaches:
    """`environ` is the user's environment, which locates their caches."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._subdirectories = dict(_SUBDIRECTORIES_BY_VARIABLE)
        if shutil.which("pnpm", path=environ.get("PATH")):  # npm warns about pnpm's variables.
            self._subdirectories |= _PNPM_SUBDIRECTORIES_BY_VARIABLE
        self._seed_tasks: dict[Path, asyncio.Task[None]] = {}

    def build_variables(self, cache_directory: Path, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `environment`, so that package managers use `cache_directory`."""
        variables = {name: f"{cache_directory}/{subdirectory}" for name, subdirectory in self._subdirectories.items()}
        if "NPM_CONFIG_CACHE" in environment:
            variables["NPM_CONFIG_CACHE"] = variables["npm_config_cache"]
        maven_option = f"-Dmaven.repo.local={cache_directory}/maven"
        variables["MAVEN_OPTS"] = f"{environment.get('MAVEN_OPTS', '')} {maven_option}".lstrip()
        return variables

    async def seed_caches(self, policy: SandboxPolicy, command_text: str, working_directory: Path) -> None:
        """Seed the caches that the command is likely to use. Each cache is seeded once in a run."""
        assert policy.cache_directory
        for seed in _SEEDS:
            has_manifest = seed.manifest_name and os.path.lexists(working_directory / seed.manifest_name)
            if not has_manifest and not re.search(seed.command_pattern, command_text):
                continue
            target = policy.cache_directory / seed.target
            if target not in self._seed_tasks:
                seeding = asyncio.to_thread(self._apply_seed, seed, target, policy.unreadable_paths)
                self._seed_tasks[target] = asyncio.create_task(seeding)
            await asyncio.shield(self._seed_tasks[target])

    def _apply_seed(self, seed: _CacheSeed, target_root: Path, unreadable_paths: Collection[Path]) -> None:
        default_source = Path(self._environ.get("HOME", "/"), seed.default_source)
        source_root = Path(self._environ.get(seed.source_variable) or default_source).resolve()
        denied_prefixes = tuple(f"{path}/" for path in unreadable_paths)
        for entry in seed.entries:
            for source in _list_files(source_root / entry):
                target = target_root / source.relative_to(source_root)
                if not os.path.lexists(target) and not f"{source}/".startswith(denied_prefixes):
                    with suppress(OSError):
                        _seed_file(source, target, is_immutable=bool(re.search(seed.immutable_pattern, str(source))))


def _list_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    return [Path(directory, name) for directory, _, names in os.walk(path) for name in names]


def _seed_file(source: Path, target: Path, *, is_immutable: bool) -> None:
    if is_immutable:
        with guarded_files.open_directory(target.parent, create=True) as directory_fd:
            os.symlink(source, target.name, dir_fd=directory_fd)
    else:
        guarded_files.copy_file(source, target)
