"""Formats the difference between two git trees for a model, within a size limit."""

import asyncio
from collections.abc import Iterable

from ramet.diff.unified import format_unified_diff
from ramet.errors import Refused
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.worktree_store import WorktreeRecord
from ramet.system.files import FileContent
from ramet.text.dotenv import is_dotenv_name
from ramet.text.encoding import replace_lone_surrogates
from ramet.text.formatting import join_names
from ramet.text.truncation import truncate_middle
from ramet.worktrees.checkout import Checkout, TreeDiffEntry
from ramet.worktrees.git_objects import read_text_blobs
from ramet.worktrees.git_worktree import get_child_checkout

_MAX_DIFF_CHARS = 10_000
_MAX_FILE_DIFF_CHARS = 4000
_MAX_FILE_COUNT = 30


async def format_tree_diff(sandbox: Sandbox, worktree: WorktreeRecord, entries: Iterable[TreeDiffEntry]) -> str:
    """Return the redacted diffs of the first readable text files, followed by the names of the other changed files."""
    checkout = get_child_checkout(worktree)
    text = ""
    omitted_names = []
    for index, entry in enumerate(entries):
        file_diff = ""
        if index < _MAX_FILE_COUNT and len(text) < _MAX_DIFF_CHARS and is_file_readable(sandbox, worktree, entry.name):
            file_diff = await _format_file_diff(checkout, entry)
        text += truncate_middle(sandbox.secrets.redactor.redact(file_diff), _MAX_FILE_DIFF_CHARS)
        if not file_diff:
            omitted_names.append(entry.name)
    if omitted_names:
        text += f"Changed, but not shown: {join_names(omitted_names)}"
    return replace_lone_surrogates(text).rstrip("\n")


def is_file_readable(sandbox: Sandbox, worktree: WorktreeRecord, name: str) -> bool:
    """Return whether a diff may show a file. It may not show one that the sandbox hides, or a `.env` file."""
    if is_dotenv_name(name.rpartition("/")[2]):
        return False
    try:
        for root in (worktree.parent_root_directory, worktree.root_directory):
            sandbox.build_policy(root, Permissions()).check_read(root / name)
    except Refused:
        return False
    return True


async def _format_file_diff(checkout: Checkout, entry: TreeDiffEntry) -> str:
    versions = await read_text_blobs(checkout, entry.old, entry.new)
    if versions is None:
        return ""
    old_content = FileContent(versions[0], entry.old.mode) if entry.old else None
    new_content = FileContent(versions[1], entry.new.mode) if entry.new else None
    return await asyncio.to_thread(format_unified_diff, entry.name, old_content, new_content)
