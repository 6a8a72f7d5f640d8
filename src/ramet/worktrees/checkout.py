"""Git plumbing for one working tree, byte for byte and independent of the user's index and configuration.

Objects are written to the team's repository. The index, the configuration and the attributes are in a private git
directory, so no filter, merge driver or line-ending conversion applies, and no `.git` file in the tree is ever read.
"""

import asyncio
import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ramet.errors import Refused
from ramet.system.git import GitError, join_nul_terminated, run_git, split_nul_terminated
from ramet.worktrees.snapshot_paths import classify_paths, omit_installed_files
from ramet.worktrees.team_repository import TeamRepository

logger = logging.getLogger(__name__)

MAX_BLOB_BYTES = 512 * 2**20
"""The limit for one file in a snapshot, and for the total size of the files that one merge changes."""

CHILD_LABEL = "ramet-child"
PARENT_LABEL = "ramet-parent"
"""The labels of the two sides in conflict markers."""

_CACHED_INDEX_ATTEMPTS = 2
_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff !conflict-marker-size\n"
_CONFIG_TEMPLATE = """\
[core]
repositoryFormatVersion = 1
[extensions]
objectFormat = {object_format}
[merge]
directoryRenames = false
[checkout]
workers = 0
"""


class Blob(NamedTuple):
    mode: int
    id: str


class TreeDiffEntry(NamedTuple):
    """One file that differs between two git trees. None is a missing file."""

    name: str
    old: Blob | None
    new: Blob | None


class Checkout:
    """A working tree. A `tree` or `commit` parameter is a git object id, and file names are relative to the root."""

    def __init__(
        self, root_directory: Path, git_directory: Path, common_git_directory: Path, team_directory: Path
    ) -> None:
        """`git_directory` belongs to the user's working tree. It is ignored for a checkout in `team_directory`."""
        self.root_directory = root_directory
        self.repository = TeamRepository(team_directory, common_git_directory)
        self.is_owned_by_team = root_directory.is_relative_to(team_directory)
        self.private_git_directory = team_directory / "git" / hashlib.sha256(bytes(root_directory)).hexdigest()[:16]
        self._git_directory = common_git_directory if self.is_owned_by_team else git_directory
        self._common_git_directory = common_git_directory
        self._cached_index = self.private_git_directory / "index"
        self._head_path = self.private_git_directory / "head-commit"

    def move_to(self, destination: "Checkout") -> None:
        """Rename one of ramet's checkouts. Its cached index stays valid."""
        destination.root_directory.parent.mkdir(parents=True, exist_ok=True)
        self.root_directory.rename(destination.root_directory)
        self.private_git_directory.rename(destination.private_git_directory)

    async def create_snapshot(
        self,
        extra_names: Iterable[str] = (),
        hidden_paths: Iterable[Path] = (),
        *,
        should_skip_large_files: bool = False,
        should_save_index: bool = True,
    ) -> str:
        """Write a git tree with the files that git does not ignore and those in `extra_names`, and return its id.

        Submodules and nested repositories are treated as plain directories. Nothing under `hidden_paths` is read. A
        file over `MAX_BLOB_BYTES` raises `Refused` unless `should_skip_large_files`. With `should_save_index`, files
        are not read again until they change, and they stay in later snapshots even if they become ignored.
        """
        await self._initialize_private_directory()
        hidden_prefixes = tuple(
            f"{path.relative_to(self.root_directory)}/"
            for path in hidden_paths
            if path.is_relative_to(self.root_directory)
        )
        extra_name_set = set(extra_names)

        async def write_tree(is_empty: bool) -> str:
            with self.use_temporary_index(is_empty=is_empty, should_save=should_save_index) as index:
                await self._update_index(index, extra_name_set, hidden_prefixes, should_skip_large_files)
                return (await self.run_git_private("write-tree", index=index)).decode().strip()

        for _ in range(_CACHED_INDEX_ATTEMPTS):
            try:
                return await write_tree(is_empty=False)
            except GitError as error:  # A command may have deleted a file while git was reading it.
                logger.debug("Retrying the snapshot of %s: %s", self.root_directory, error)
        return await write_tree(is_empty=True)  # `git gc` may have pruned objects that the cached index refers to.

    async def list_omitted_names(self) -> list[str]:
        """Return the files and directories that are not in the last snapshot whose index was saved."""
        arguments = ("ls-files", "-z", "-o", "--directory", "--no-empty-directory")
        return split_nul_terminated(await self.run_git_private(*arguments, index=self._cached_index))

    async def list_omitted_matches(self, pattern_file_name: str, excluded_names: Iterable[str]) -> list[str]:
        """Return the omitted files that a file of gitignore patterns matches, except under `excluded_names`."""
        pathspecs = [f":(exclude,literal){name}" for name in excluded_names]
        arguments = ("ls-files", "-z", "-o", "-i", f"--exclude-from={pattern_file_name}", "--", ".", *pathspecs)
        names = split_nul_terminated(await self.run_git_private(*arguments, index=self._cached_index))
        return [name.removesuffix("/") for name in names]

    async def remove_omitted_files(self, retained_names: Iterable[str]) -> None:
        """Delete everything that is not in the cached index, except `retained_names`."""
        options = ["--exclude=/" + re.sub(r"([\\*?\[ ])", r"\\\1", name) for name in retained_names]
        await self.run_git_private("clean", "-ffdxq", *options, index=self._cached_index)

    async def get_head_commit(self) -> str | None:
        """Return None on a branch that has no commit yet. The commits that an agent makes in a worktree are ignored."""
        if self.is_owned_by_team:
            return self._head_path.read_text() if self._head_path.exists() else None
        output = await self._run_git_project("rev-parse", "-q", "--verify", "HEAD^{commit}", allowed_exit_code=1)
        return output.decode().strip() or None

    async def create_commit(self, tree: str, parent_commit: str | None, message: str) -> str:
        """Return a new commit of `tree`, or `parent_commit` itself if it already has that tree."""
        if parent_commit and await self.get_commit_tree(parent_commit) == tree:
            return parent_commit
        parent_arguments = ("-p", parent_commit) if parent_commit else ()
        return (await self.run_git_private("commit-tree", tree, *parent_arguments, "-m", message)).decode().strip()

    async def get_commit_tree(self, commit: str) -> str:
        return await self.resolve_revision(f"{commit}^{{tree}}")

    async def resolve_revision(self, revision: str) -> str:
        return (await self.run_git_private("rev-parse", "--verify", revision)).decode().strip()

    async def populate_files(self, commit: str) -> None:
        """Write the files of `commit` into the working tree, which is empty or described by the cached index."""
        await self._initialize_private_directory()
        with self.use_temporary_index() as index:
            await self.run_git_private("read-tree", "--reset", "-u", commit, index=index)

    async def switch_commit(self, old_commit: str, new_commit: str) -> None:
        """Write the files that differ between two commits. `old_commit` must be the last snapshot."""
        with self.use_temporary_index() as index:
            await self.run_git_private("read-tree", "--reset", "-u", old_commit, new_commit, index=index)

    async def write_untracked_files(self, commit: str, names: list[str]) -> None:
        """Write the files `names` of `commit` without adding them to the cached index."""
        with self.use_temporary_index(is_empty=True, should_save=False) as index:
            await self.run_git_private("read-tree", commit, index=index)
            await self.run_git_private(
                "checkout-index", "-fz", "--stdin", index=index, stdin=join_nul_terminated(names)
            )

    async def reset_head(self, commit: str) -> None:
        """Set HEAD and the index of one of ramet's worktrees, so that `git diff` there compares with `commit`."""
        await self._initialize_private_directory()
        with self.use_temporary_index(should_save=False) as index:
            await self.run_git_private("read-tree", "--reset", commit, index=index)
            staged_head = index.with_name("HEAD")
            staged_head.write_text(f"{commit}\n")
            # Commands can write to `.git`, so no symlink in it is followed.
            git_directory_fd = os.open(self.root_directory / ".git", os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                for staged_path in (index, staged_head):
                    os.replace(staged_path, staged_path.name, dst_dir_fd=git_directory_fd)
            finally:
                os.close(git_directory_fd)
            staged_head.write_text(commit)
            staged_head.replace(self._head_path)

    async def set_ref(self, name: str, commit: str | None) -> None:
        """Update a ref in the team's repository, or delete it if `commit` is None."""
        await self.repository.set_ref(name, commit)

    async def merge_trees(self, base_tree: str, child_tree: str, parent_tree: str) -> tuple[str, dict[str, str]]:
        """Return the tree of a three-way merge, and git's messages for each file that is in conflict."""
        if parent_tree in (base_tree, child_tree):
            return child_tree, {}
        # A root commit makes `base_tree` the merge base, and needs no history that a shallow clone may lack.
        base_commit = await self.create_commit(base_tree, None, "Base")
        for label, tree in ((CHILD_LABEL, child_tree), (PARENT_LABEL, parent_tree)):
            commit = await self.create_commit(tree, base_commit, label)
            (self.private_git_directory / "refs" / label).write_text(f"{commit}\n")
        # For a file that git cannot merge, the result has the version of the first side.
        arguments = ("merge-tree", "--write-tree", "-z", "--name-only", CHILD_LABEL, PARENT_LABEL)
        merged_tree, *fields = split_nul_terminated(await self.run_git_private(*arguments, allowed_exit_code=1))
        names = fields[: fields.index("")] if "" in fields else fields
        messages = [field.strip() for field in fields[len(names) :] if field.startswith("CONFLICT") and "): " in field]
        return merged_tree, {name: "\n".join(message for message in messages if name in message) for name in names}

    async def find_conflict_markers(self, old_tree: str, new_tree: str) -> list[str]:
        """Return the files that have gained ramet's conflict markers between two trees."""
        marker_filter = f"-G^(<<<<<<<+ {CHILD_LABEL}|>>>>>>>+ {PARENT_LABEL})"
        arguments = ("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", marker_filter, old_tree, new_tree)
        return split_nul_terminated(await self.run_git_private(*arguments))

    async def diff_trees(self, old_tree: str, new_tree: str) -> list[TreeDiffEntry]:
        output = await self.run_git_private("diff-tree", "-r", "-z", "--no-renames", old_tree, new_tree)
        fields = split_nul_terminated(output)
        entries = []
        for metadata, name in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = metadata.removeprefix(":").split()
            entries.append(TreeDiffEntry(name, _parse_blob(old_mode, old_id), _parse_blob(new_mode, new_id)))
        return entries

    async def read_blobs(self, blobs: Iterable[Blob | None]) -> dict[str, bytes]:
        """Return the data of each blob by id. Raises `Refused` if the total size is over `MAX_BLOB_BYTES`."""
        blob_ids = [blob.id for blob in blobs if blob]
        request = "".join(f"{blob_id}\n" for blob_id in blob_ids).encode()
        size_output = await self.run_git_private("cat-file", "--batch-check=%(objectsize)", stdin=request)
        sizes = [int(size) for size in size_output.split()]
        if sum(sizes) > MAX_BLOB_BYTES:
            raise Refused(f"The changed files are over the limit of {MAX_BLOB_BYTES // 2**20} MiB.")
        # With an empty format, git prints one newline before and one after each blob.
        output = await self.run_git_private("cat-file", "--batch=", stdin=request)
        data_by_id = {}
        offset = 1
        for blob_id, size in zip(blob_ids, sizes, strict=True):
            data_by_id[blob_id] = output[offset : offset + size]
            offset += size + 2
        return data_by_id

    async def _update_index(
        self, index: Path, extra_names: set[str], hidden_prefixes: tuple[str, ...], should_skip_large_files: bool
    ) -> None:
        outputs = await asyncio.gather(
            # The first two commands use the user's configuration for its ignore rules. Neither reads file contents.
            self._run_git_project("ls-files", "-z", "-t", "-c", "-o", "--exclude-standard", index=index),
            self._run_git_project("ls-files", "-z", index=self._get_staging_index()),
            self.run_git_private("diff-files", "-z", "--name-only", index=index),
        )
        tagged_names, user_tracked_names, modified_names = map(split_nul_terminated, outputs)
        indexed_names = {entry[2:] for entry in tagged_names if entry[0] != "?"}
        untracked_names = omit_installed_files([entry[2:] for entry in tagged_names if entry[0] == "?"])
        all_names = indexed_names.union(untracked_names, user_tracked_names, extra_names)
        pending_names = (all_names - indexed_names).union(modified_names)
        names_to_add: set[str] = set()
        while pending_names:
            names = {name for name in pending_names if not f"{name}/".startswith(hidden_prefixes)}
            file_names, repository_names = await asyncio.to_thread(
                classify_paths, self.root_directory, names, MAX_BLOB_BYTES, should_skip_large_files
            )
            names_to_add |= file_names
            names_to_remove = (names & indexed_names) - file_names
            if names_to_remove:
                await self._run_update_index(index, names_to_remove, "--force-remove")
            pending_names = set()
            for repository_name in repository_names:
                pending_names.update(await self._list_nested_files(repository_name))
            pending_names -= indexed_names
        if names_to_add:
            await self._run_update_index(index, names_to_add, "--add", "--remove", "--replace")

    def _get_staging_index(self) -> Path | None:
        """Return the index that `git add` writes in one of ramet's checkouts, or None for the user's."""
        if not self.is_owned_by_team:
            return None
        index = self.root_directory / ".git" / "index"
        return index if index.is_file() else self.private_git_directory / "no-index"

    async def _run_update_index(self, index: Path, names: set[str], *options: str) -> None:
        stdin = join_nul_terminated(sorted(names))
        await self.run_git_private("update-index", *options, "-z", "--stdin", index=index, stdin=stdin)

    async def _list_nested_files(self, repository_name: str) -> list[str]:
        arguments = ("ls-files", "-z", "-o", "--exclude-standard")
        output = await self.run_git_private(*arguments, work_tree=self.root_directory / repository_name)
        return [f"{repository_name}/{name}" for name in split_nul_terminated(output)]

    async def _initialize_private_directory(self) -> None:
        """The attributes file is written last and atomically, so its existence means that the rest is complete."""
        directory = self.private_git_directory
        attributes_path = directory / "info" / "attributes"
        await self.repository.initialize()
        if attributes_path.exists():
            return
        (directory / "info").mkdir(parents=True, exist_ok=True)
        (directory / "refs").mkdir(exist_ok=True)
        (directory / "HEAD").write_text("ref: refs/heads/none\n")
        object_format = "sha256" if self.repository.is_sha256 else "sha1"
        (directory / "config").write_text(_CONFIG_TEMPLATE.format(object_format=object_format))
        staged_path = attributes_path.with_suffix(".new")
        staged_path.write_text(_ATTRIBUTES)
        staged_path.replace(attributes_path)

    @contextmanager
    def use_temporary_index(self, *, is_empty: bool = False, should_save: bool = True) -> Iterator[Path]:
        """Yield a copy of the cached index, so that neither a crash nor another process can leave the index locked."""
        with tempfile.TemporaryDirectory(dir=self.private_git_directory) as temporary_directory:
            index = Path(temporary_directory, "index")
            if not is_empty:
                with suppress(FileNotFoundError):
                    shutil.copy2(self._cached_index, index)
            yield index
            if should_save and index.exists():
                index.replace(self._cached_index)

    async def run_git_private(
        self,
        *arguments: str,
        index: Path | None = None,
        work_tree: Path | None = None,
        stdin: bytes = b"",
        allowed_exit_code: int = 0,
    ) -> bytes:
        """Run git with the private git directory and no user configuration. The default `index` is empty."""
        await self._initialize_private_directory()
        work_tree = work_tree or self.root_directory
        variables: dict[str, str | Path] = {
            "GIT_DIR": self.private_git_directory,
            "GIT_WORK_TREE": work_tree,
            "GIT_INDEX_FILE": index or self.private_git_directory / "no-index",
            "GIT_OBJECT_DIRECTORY": self.repository.directory / "objects",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        return await run_git(
            *arguments, cwd=work_tree, variables=variables, stdin=stdin, allowed_exit_code=allowed_exit_code
        )

    async def _run_git_project(self, *arguments: str, index: Path | None = None, allowed_exit_code: int = 0) -> bytes:
        """Run git with the project's git directory and configuration. The default `index` is the user's."""
        variables = {
            "GIT_DIR": self._git_directory,
            "GIT_COMMON_DIR": self._common_git_directory,
            "GIT_WORK_TREE": self.root_directory,
        }
        if index:
            variables["GIT_INDEX_FILE"] = index
        return await run_git(
            *arguments, cwd=self.root_directory, variables=variables, allowed_exit_code=allowed_exit_code
        )


def _parse_blob(mode: str, object_id: str) -> Blob | None:
    """Return None unless `mode` is that of a regular file or a symbolic link."""
    return Blob(int(mode, 8), object_id) if mode.startswith(("100", "120")) else None
