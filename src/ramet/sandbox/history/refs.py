"""Reads a repository's refs, and queries its objects, without loading its configuration."""

import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from ramet.sandbox import guarded_files
from ramet.system.git import GitError, run_git

SAVED_REF_PREFIX = "refs/ramet/saved/"

_OBJECT_ID_PATTERN = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_SHA256_CONFIG = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"


def read_refs(git_directory: Path, file_names: Iterable[str]) -> dict[str, str]:
    """Return the object id of each ref, each stash entry and a detached `HEAD`, by name."""
    refs = {}
    for line in guarded_files.read_text(git_directory / "packed-refs").splitlines():
        object_id, _, name = line.partition(" ")
        refs[name] = object_id
    for name in file_names:
        if name.startswith("refs/") or name == "HEAD":
            refs[name] = guarded_files.read_text(git_directory / name).strip()
    if "refs/stash" in refs:
        for object_id in re.findall(r"(?m)^\w+ (\w+)", guarded_files.read_text(git_directory / "logs/refs/stash")):
            refs[f"the stash entry {object_id[:7]}"] = object_id
    return {name: object_id for name, object_id in refs.items() if _OBJECT_ID_PATTERN.fullmatch(object_id)}


class ObjectQueries:
    """Runs `git rev-list` in an empty repository in `scratch_directory`, with the objects of `git_directory`."""

    def __init__(self, git_directory: Path, scratch_directory: Path) -> None:
        self._git_directory = git_directory
        self._scratch_directory = scratch_directory

    async def is_reachable(self, object_id: str, tips: Iterable[str]) -> bool:
        """Return whether the commit `object_id` is known to be an ancestor of one of `tips`."""
        revisions = [object_id, *(f"^{tip}" for tip in tips)]
        return await self._list_revisions(revisions, "--max-count=1") == b""

    async def has_all_objects(self, tips: Iterable[str]) -> bool:
        """Return whether every object that is reachable from `tips` exists."""
        revisions = list(tips)
        return bool(revisions) and await self._list_revisions(revisions, "--objects", "--quiet") is not None

    async def _list_revisions(self, revisions: list[str], *options: str) -> bytes | None:
        """Return the output of `git rev-list`, or None if it fails."""
        with TemporaryDirectory(dir=self._scratch_directory) as directory_name:
            directory = Path(directory_name)
            (directory / "refs").mkdir()
            (directory / "HEAD").write_text("ref: refs/heads/main\n")
            (directory / "config").write_text(_SHA256_CONFIG if len(revisions[0]) == 64 else "")
            (directory / "shallow").write_text(
                guarded_files.read_text(self._git_directory / "shallow"), errors="replace"
            )
            variables = {"GIT_DIR": directory, "GIT_OBJECT_DIRECTORY": self._git_directory / "objects"}
            stdin = "".join(f"{revision}\n" for revision in revisions).encode()
            try:
                return await run_git("rev-list", *options, "--stdin", cwd=directory, variables=variables, stdin=stdin)
            except GitError:
                return None
