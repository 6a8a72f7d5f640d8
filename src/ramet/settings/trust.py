"""Persistent records of which projects the user trusts, and of which trust notices they have seen.

Each record is a separate file under `$RAMET_HOME/projects`, so concurrent runs cannot overwrite each other's records.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from ramet.errors import SettingsError
from ramet.settings.file_reading import InvalidFileError, read_text
from ramet.settings.project_root import find_project_root, list_project_directories
from ramet.system.paths import path_exists

logger = logging.getLogger(__name__)

MCP_FILE_NAME = ".mcp.json"
RULE_DIRECTORY_NAMES = (".ramet", ".codex", ".claude")

# The record kinds are file name prefixes, and so are part of the stored format.
_PROJECT_RECORD = "trusted"
_FILE_RECORD = "servers"
_HOOK_RECORD = "hook"
_NOTICE_RECORD = "said"


def trust_project(home: Path, directory: Path) -> Path:
    """Trust the project of `directory` and the current content of its MCP and rule files. Return the project root.

    A repository nested in the project is a separate project.
    """
    project_directories = list_project_directories(directory)
    project_root = project_directories[0]
    try:
        for project_directory in project_directories:
            rule_files = [path for name in RULE_DIRECTORY_NAMES for path in list_rule_files(project_directory / name)]
            for path in (project_directory / MCP_FILE_NAME, *rule_files):
                with suppress(InvalidFileError):
                    _write_record(_get_file_record_path(home, project_root, path), project_root)
        _write_record(_get_record_path(home, project_root, _PROJECT_RECORD), project_root)
    except OSError as error:
        raise SettingsError(f"Cannot write in {home}: {error.strerror}. Set RAMET_HOME to a writable path.") from None
    return project_root


def revoke_trust(home: Path, directory: Path) -> Path:
    """Delete all records of the project of `directory`. Return the project root."""
    project_root = find_project_root(directory)
    try:
        for record_path in _get_record_directory(home, project_root).glob("*"):
            record_path.unlink(missing_ok=True)
    except OSError as error:
        raise SettingsError(f"Cannot write in {home}: {error.strerror}.") from None
    return project_root


def is_trusted(home: Path, directory: Path) -> bool:
    return path_exists(_get_record_path(home, find_project_root(directory), _PROJECT_RECORD))


def list_rule_files(config_directory: Path) -> list[Path]:
    """Return the files with permission rules in a directory such as `.codex`."""
    paths = [config_directory / "settings.json", config_directory / "settings.local.json"]
    with suppress(OSError):
        paths += sorted(path for path in (config_directory / "rules").iterdir() if path.suffix == ".rules")
    return list(filter(path_exists, paths))


def is_file_content_trusted(home: Path, path: Path, project_root: Path) -> bool:
    """Return whether the user has trusted the current content of a project's `.mcp.json` or rule file.

    Project trust is not sufficient: agents can write the file, and it lets commands run outside the sandbox.
    """
    return path_exists(_get_file_record_path(home, project_root, path))


def trust_hook(home: Path, project_root: Path, fingerprint: str) -> None:
    try:
        _write_record(_get_record_path(home, project_root, _HOOK_RECORD, fingerprint), project_root)
    except OSError as error:
        raise SettingsError(f"Cannot write in {home}: {error.strerror}.") from None


def is_hook_trusted(home: Path, project_root: Path, fingerprint: str) -> bool:
    return path_exists(_get_record_path(home, project_root, _HOOK_RECORD, fingerprint))


def mark_notice_shown(home: Path, project_root: Path, notice: str) -> bool:
    """Record that `notice` has been shown for the project. Return True if it had not been shown before."""
    record_path = _get_record_path(home, project_root, _NOTICE_RECORD, notice)
    if path_exists(record_path):
        return False
    try:
        _write_record(record_path, project_root)
    except OSError as error:  # The only consequence is that the notice is shown again.
        logger.debug("Cannot write %s: %s", record_path, error)
    return True


def _get_record_directory(home: Path, project_root: Path) -> Path:
    return home / "projects" / _compute_digest(str(project_root))


def _get_record_path(home: Path, project_root: Path, kind: str, content: str = "") -> Path:
    file_name = f"{kind}-{_compute_digest(content)}" if content else kind
    return _get_record_directory(home, project_root) / file_name


def _get_file_record_path(home: Path, project_root: Path, path: Path) -> Path:
    return _get_record_path(home, project_root, _FILE_RECORD, f"{path}\n{read_text(path)}")


def _write_record(record_path: Path, project_root: Path) -> None:
    # `mode` applies only to the last component, so the three directories from `home` down are created one by one.
    for directory in reversed(record_path.parents[:3]):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    record_path.write_bytes(os.fsencode(project_root) + b"\n")


def _compute_digest(text: str) -> str:
    from hashlib import sha256

    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
