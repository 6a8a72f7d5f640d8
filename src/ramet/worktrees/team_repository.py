"""The bare repository that holds a team's snapshots and refs, so that the user's repository gains neither.

It borrows the user's objects through git's alternates. It is in the team's shared directory, which commands can read
and cannot write.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ramet.system.git import run_git

_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding\n"
"""Snapshots hold the bytes of the working tree, so any conversion would make unchanged files differ from them."""

_CONFIG_TEMPLATE = """\
[core]
repositoryFormatVersion = {format_version}
bare = {is_bare}
autocrlf = false
[gc]
auto = 0
"""
_SHA256_CONFIG = "[extensions]\nobjectFormat = sha256\n"
_COPIED_REF_PREFIXES = ("refs/heads", "refs/remotes", "refs/tags")


class TeamRepository:
    def __init__(self, team_directory: Path, project_git_directory: Path) -> None:
        """`project_git_directory` is the common git directory of the user's repository."""
        self.directory = team_directory / "shared" / "repository.git"
        self.project_git_directory = project_git_directory

    async def initialize(self) -> None:
        """Create the repository unless it exists."""
        head_path = self.directory / "HEAD"
        if head_path.exists():
            return
        is_sha256 = await self._run_project_git("rev-parse", "--show-object-format") == b"sha256\n"
        if not head_path.exists():  # Another task may have created it meanwhile.
            self._write_git_directory(self.directory, self.project_git_directory, is_bare=True, is_sha256=is_sha256)

    async def create_git_directory(self, git_directory: Path) -> None:
        """Create the `.git` of a worktree, with the user's refs, identity and exclude file, but no remote or hook."""
        await self.initialize()
        ref_lines = await self._run_project_git(
            "for-each-ref", "--format=%(objectname) %(refname)", *_COPIED_REF_PREFIXES
        )
        identity = await self._run_project_git("config", "-z", "--get-regexp", r"^user\.(name|email)$", exit_code=1)
        self._write_git_directory(git_directory, self.directory, is_bare=False, is_sha256=self.is_sha256)
        (git_directory / "packed-refs").write_bytes(ref_lines)
        with (git_directory / "config").open("ab") as config_file:
            config_file.write(_format_identity(identity))
        with suppress(FileNotFoundError):
            shutil.copyfile(self.project_git_directory / "info" / "exclude", git_directory / "info" / "exclude")

    @property
    def is_sha256(self) -> bool:
        return _SHA256_CONFIG in (self.directory / "config").read_text()

    async def set_ref(self, name: str, commit: str | None) -> None:
        """Update a ref, or delete it if `commit` is None. Only ramet writes it, so a lock file is left from a crash."""
        await self.initialize()
        (self.directory / f"{name}.lock").unlink(missing_ok=True)
        arguments = (name, commit) if commit else ("-d", name)
        await self._run_git("update-ref", "--no-deref", *arguments)

    async def copy_objects(self, commits: Sequence[str]) -> None:
        """Copy `commits` and their trees, without history, so that the user's `git gc` cannot remove them."""
        await self.initialize()
        object_list = await self._run_git("rev-list", "--objects", "--no-walk", *commits)
        kept_packs = [f"--keep-pack={path.name}" for path in self.directory.glob("objects/pack/*.pack")]
        options = ("--quiet", "--window=0", "--non-empty", *kept_packs)
        await self._run_git("pack-objects", *options, "objects/pack/pack", stdin=object_list)

    def _write_git_directory(self, directory: Path, alternate: Path, *, is_bare: bool, is_sha256: bool) -> None:
        """`HEAD` is written last and atomically, so its existence means that the rest is complete."""
        for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        config = _CONFIG_TEMPLATE.format(format_version=int(is_sha256), is_bare=str(is_bare).lower())
        (directory / "config").write_text(config + (_SHA256_CONFIG if is_sha256 else ""))
        (directory / "info" / "attributes").write_text(_ATTRIBUTES)
        (directory / "objects" / "info" / "alternates").write_bytes(_quote_value(bytes(alternate / "objects")) + b"\n")
        with suppress(FileNotFoundError):
            shutil.copyfile(self.project_git_directory / "shallow", directory / "shallow")
        staged_path = directory / f"HEAD.{os.getpid()}"
        staged_path.write_text("ref: refs/heads/none\n")
        staged_path.replace(directory / "HEAD")

    async def _run_git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return await run_git(*arguments, cwd=self.directory, variables={"GIT_DIR": "."}, stdin=stdin)

    async def _run_project_git(self, *arguments: str, exit_code: int = 0) -> bytes:
        directory = self.project_git_directory
        return await run_git(*arguments, cwd=directory, variables={"GIT_DIR": directory}, allowed_exit_code=exit_code)


def _format_identity(config_output: bytes) -> bytes:
    """Convert the output of `git config -z` to a `[user]` section. Missing values get ramet's defaults."""
    values = {b"user.name": b"ramet", b"user.email": b"ramet@localhost"}
    for entry in config_output.split(b"\0")[:-1]:
        key, _, value = entry.partition(b"\n")
        values[key] = value
    lines = [b"%b = %b\n" % (key.removeprefix(b"user."), _quote_value(value)) for key, value in values.items()]
    return b"[user]\n" + b"".join(lines)


def _quote_value(value: bytes) -> bytes:
    return b'"%b"' % value.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
