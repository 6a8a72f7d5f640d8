"""Queries on the git worktrees of isolated sub-agents.

Records are encoded as MessagePack, which can hold paths that are not valid UTF-8.
"""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from ramet.store.change_store import decode_path
from ramet.store.database import Database


class WorktreeRecord(Struct, frozen=True):
    agent: str
    root_directory: Path = field(name="top")
    parent_root_directory: Path = field(name="parent_top")
    subdirectory: Path = field(name="subfolder")
    """The working directory of the child and of the parent, relative to their root directories."""
    common_git_directory: Path = field(name="repository")
    """The git directory that all of the project's worktrees share."""
    parent_git_directory: Path = field(name="parent_git")
    """The git directory of the parent's working tree."""
    ref: str
    state: Literal["absent", "working", "merged"] = "absent"
    """In the state `absent`, anything at `root_directory` is left from an unfinished checkout or removal."""
    base_commit: str = field(default="", name="base")
    """The commit that the child's changes are relative to."""
    unmerged_commit: str = field(default="", name="work")
    """The commit that holds the child's changes, if they could not be merged."""
    merged_paths: tuple[Path, ...] = field(default=(), name="merged")
    """The files that were merged since the child's turn began."""
    merged_at: float = 0
    ignored_paths: tuple[Path, ...] = field(default=(), name="ignored")
    """The files and directories that the last merge skipped because git ignores them."""
    base_change_id: int = 0
    """The id of the team's last file change when the parent's files became `base_commit`."""
    installed_paths: tuple[Path, ...] = ()
    """The dependency directories, such as `node_modules`, that the child had changed at the last merge."""
    parent_head: str = ""
    """What the user had checked out when the child got its task, as `describe_head` returns it. Empty if unknown."""

    @property
    def directory(self) -> Path:
        return self.root_directory / self.subdirectory

    @property
    def parent_directory(self) -> Path:
        return self.parent_root_directory / self.subdirectory


class WorktreeStore:
    """Writes are queued. `Database` describes when they are committed."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def save_worktree(self, record: WorktreeRecord) -> None:
        data = msgspec.msgpack.encode(record, enc_hook=bytes)
        self.database.write("INSERT OR REPLACE INTO worktrees VALUES (?, ?)", record.agent, data)

    def delete_worktree(self, agent: str) -> None:
        self.database.write("DELETE FROM worktrees WHERE agent = ?", agent)

    def load_worktrees(self) -> dict[str, WorktreeRecord]:
        """Return the records by agent path, in sorted order."""
        rows = self.database.read("SELECT agent, record FROM worktrees ORDER BY agent")
        return {agent: decode_worktree_record(data) for agent, data in rows}


def decode_worktree_record(data: bytes) -> WorktreeRecord:
    return msgspec.msgpack.decode(data, type=WorktreeRecord, dec_hook=lambda _, encoded_path: decode_path(encoded_path))
