"""Finds the edits of siblings and of the parent's directory that overlap the edits in a worktree.

Current contents come from the change log, so a step without a file in common runs no git command and reads no file.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import chain
from typing import NamedTuple

from ramet.changes.tracker import ChangeTracker, ContentNotStoredError
from ramet.diff.overlap import extract_overlapping_changes
from ramet.diff.unified import format_unified_diff
from ramet.errors import Refused
from ramet.sandbox.sandbox import Sandbox
from ramet.store.change_store import FileChange
from ramet.store.worktree_store import WorktreeRecord
from ramet.system.files import FileContent
from ramet.system.git import join_nul_terminated
from ramet.text.encoding import replace_lone_surrogates
from ramet.worktrees.checkout import Checkout
from ramet.worktrees.git_objects import read_commit_file
from ramet.worktrees.git_worktree import get_child_checkout
from ramet.worktrees.registry import WorktreeRegistry
from ramet.worktrees.tree_diff import is_file_readable

logger = logging.getLogger(__name__)

_MAX_COMPARISONS_PER_STEP = 64
_FILE_MODE = 0o100644
_UNKNOWN_AUTHOR = "another program"


class Overlap(NamedTuple):
    keys: list[str]
    """One for each author. Each identifies that author's edits to the file, before and after they are merged."""
    authors: list[str]
    is_merged: bool
    diff: str


class _OtherVersion(NamedTuple):
    """Another version of a file that the worktree has changed."""

    name: str
    authors: list[str]
    base_commit: str
    change: FileChange
    is_merged: bool


class OverlapDetector:
    def __init__(self, registry: WorktreeRegistry, tracker: ChangeTracker, sandbox: Sandbox) -> None:
        self._registry = registry
        self._tracker = tracker
        self._sandbox = sandbox
        self._last_change_id = 0
        self._changes_by_name = defaultdict[str, dict[str, FileChange]](dict)
        """By file name and agent, the latest change in that agent's worktree."""
        self._names_by_agent = defaultdict[str, dict[str, None]](dict)
        self._compared_change_ids: set[tuple[int, int]] = set()

    async def find_new_overlaps(self, agent: str, reported_keys: Container[str]) -> list[Overlap]:
        """Return the overlaps with an author that `reported_keys` lacks. Unchanged versions are compared only once."""
        self._index_new_changes()
        worktree = self._registry.records[agent]
        overlaps = []
        comparison_count = 0
        for own_change, other in list(self._generate_version_pairs(worktree)):
            keys = [replace_lone_surrogates(f"{author} {other.name}") for author in other.authors]
            change_ids = (own_change.id, other.change.id)
            if change_ids in self._compared_change_ids or all(key in reported_keys for key in keys):
                continue
            if comparison_count == _MAX_COMPARISONS_PER_STEP:
                break
            comparison_count += 1
            self._compared_change_ids.add(change_ids)
            try:
                diff = await self._format_overlap(worktree, own_change, other)
            except (ContentNotStoredError, OSError, Refused) as error:
                logger.debug("Cannot compare %s with another version: %r", own_change.path, error)
                continue
            if diff:
                overlaps.append(Overlap(keys, other.authors, other.is_merged, diff))
        return overlaps

    def _index_new_changes(self) -> None:
        changes = self._tracker.change_log.get_changes(self._last_change_id)
        if not changes:
            return
        self._last_change_id = changes[-1].id
        agents_by_root = {worktree.root_directory: agent for agent, worktree in self._registry.records.items()}
        for change in changes:
            root = next((directory for directory in change.path.parents if directory in agents_by_root), None)
            if root:
                name = str(change.path.relative_to(root))
                self._changes_by_name[name][agents_by_root[root]] = change
                self._names_by_agent[agents_by_root[root]][name] = None

    def _generate_version_pairs(self, worktree: WorktreeRecord) -> Iterator[tuple[FileChange, _OtherVersion]]:
        for name in self._names_by_agent[worktree.agent]:
            own_change = self._changes_by_name[name][worktree.agent]
            if own_change.id <= worktree.base_change_id:
                continue
            parent_path = worktree.parent_root_directory / name
            parent_changes = self._tracker.change_log.get_file_changes(parent_path, worktree.base_change_id)
            if parent_changes:
                author_lists = [change.agents or [_UNKNOWN_AUTHOR] for change in parent_changes]
                authors = dict.fromkeys(chain.from_iterable(author_lists))
                yield own_change, _OtherVersion(name, list(authors), worktree.base_commit, parent_changes[-1], True)
            for agent, change in self._changes_by_name[name].items():
                sibling = self._registry.records.get(agent)
                if sibling and _is_working_sibling(sibling, worktree) and change.id > sibling.base_change_id:
                    yield own_change, _OtherVersion(name, [agent], sibling.base_commit, change, False)

    async def _format_overlap(self, worktree: WorktreeRecord, own_change: FileChange, other: _OtherVersion) -> str:
        """Return the diff of the other author's overlapping changes, or "" if there are none."""
        if not is_file_readable(self._sandbox, worktree, other.name):
            return ""
        checkout = get_child_checkout(worktree)
        own_data = self._load_data(own_change)
        other_data = self._load_data(other.change)
        own_base = await read_commit_file(checkout, worktree.base_commit, other.name)
        other_base = own_base
        if other.base_commit != worktree.base_commit:
            other_base = await read_commit_file(checkout, other.base_commit, other.name)
        versions = (own_base or b"", own_data, other_base or b"", other_data)
        is_new_file = own_base is None and other_base is None
        if any(b"\0" in data for data in versions) or (is_new_file and await _is_ignored(checkout, other.name)):
            return ""
        changed_data = await asyncio.to_thread(extract_overlapping_changes, *versions)
        old_content = FileContent(other_base or b"", _FILE_MODE)
        diff = await asyncio.to_thread(
            format_unified_diff, other.name, old_content, FileContent(changed_data, _FILE_MODE)
        )
        return self._sandbox.secrets.redactor.redact(replace_lone_surrogates(diff))

    def _load_data(self, change: FileChange) -> bytes:
        content = self._tracker.load_content(change.new_version)
        return content.data if content else b""


async def _is_ignored(checkout: Checkout, name: str) -> bool:
    arguments = ("check-ignore", "--no-index", "-z", "--stdin")
    stdin = join_nul_terminated([f"./{name}"])
    return bool(await checkout.run_git_private(*arguments, stdin=stdin, allowed_exit_code=1))


def _is_working_sibling(other: WorktreeRecord, worktree: WorktreeRecord) -> bool:
    is_sibling = other.agent != worktree.agent and other.parent_root_directory == worktree.parent_root_directory
    return is_sibling and other.state == "working"
