"""A team's diff by file, with line counts, for front ends that display it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ramet.diff.binary import omit_binary_data
from ramet.errors import SettingsError
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.secrets import KnownSecrets
from ramet.settings.config import load_config
from ramet.text.dotenv import is_dotenv_name

if TYPE_CHECKING:
    from ramet.workspace.team_changes import FileDiff, TeamDiff

_FILE_NAME_LINES_PATTERN = re.compile(r"^--- .*\n\+\+\+ .*\n(?=@@)", re.MULTILINE)


class ChangedFile(Struct, frozen=True):
    """The changes to one file. Control characters in `name` and `diff` are not escaped."""

    name: str
    agents: list[str]
    """The paths of the agents that are known to have changed the file."""
    added_line_count: int
    removed_line_count: int
    diff: str
    """The unified diff, without the header lines that name the file."""


class ChangedFileList(Struct, frozen=True):
    files: list[ChangedFile]
    """Sorted by name."""
    notes: list[str]
    """One line for each change that is uncertain, omitted or not merged."""


def build_changed_file_list(team_diff: "TeamDiff") -> ChangedFileList:
    files = [_build_changed_file(file_diff) for file_diff in team_diff.files if any(file_diff.patches)]
    return ChangedFileList(sorted(files, key=lambda file: file.name), team_diff.notes)


async def redact_file_list(file_list: ChangedFileList, directory: Path, environ: Mapping[str, str]) -> ChangedFileList:
    """Remove the secrets that are known in `directory`, and the earlier ones that the diff of a `.env` file shows."""
    try:
        config = load_config(directory, environ=environ)
        key_names = [provider.env_key for provider in config.settings.providers.values() if provider.env_key]
        sandbox_config = SandboxConfig.from_config(config, directory, key_names)
    except SettingsError:  # Invalid settings must not prevent reading a stored team.
        sandbox_config = SandboxConfig(home=directory, shared_directory=directory, environ=environ)
    secrets = KnownSecrets(sandbox_config)
    await secrets.scan_project(directory)
    for file in file_list.files:
        if is_dotenv_name(Path(file.name).name):
            for other_side in ("-", "+"):
                lines = [line[1:] for line in file.diff.split("\n") if not line.startswith(other_side)]
                secrets.scan_dotenv_text("\n".join(lines))
    files = [replace(file, diff=secrets.redactor.redact(file.diff)) for file in file_list.files]
    return replace(file_list, files=files)


def _build_changed_file(file_diff: "FileDiff") -> ChangedFile:
    diff = _replace_invalid_bytes("".join(_remove_file_names(omit_binary_data(patch)) for patch in file_diff.patches))
    return ChangedFile(
        _replace_invalid_bytes(file_diff.name), file_diff.agents, diff.count("\n+"), diff.count("\n-"), diff
    )


def _remove_file_names(patch: str) -> str:
    """Remove the `diff --git`, `---` and `+++` lines. A change of file type has two sections, each with its own."""
    sections = re.split(r"(?m)^diff --git .*\n", patch)
    return "".join(_FILE_NAME_LINES_PATTERN.sub("", section, count=1) for section in sections)


def _replace_invalid_bytes(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").decode(errors="replace")
