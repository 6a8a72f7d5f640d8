"""Ensures that a child's edits after a rebase do not undo changes that merged cleanly.

The record holds everything needed: `unmerged_commit` is the child's work before the rebase, its parent commit is the
old base, and `base_commit` is the new base.
"""

import asyncio

from ramet.diff.dropped_changes import restore_dropped_lines
from ramet.store.worktree_store import WorktreeRecord
from ramet.worktrees.checkout import CHILD_LABEL, PARENT_LABEL, Blob, Checkout, TreeDiffEntry
from ramet.worktrees.git_objects import read_text_blobs, replace_blobs, write_blob
from ramet.worktrees.git_worktree import get_child_checkout


async def restore_dropped_changes(worktree: WorktreeRecord, child_tree: str, *, includes_own: bool = False) -> str:
    """Return `child_tree` with the parent's changes that it has dropped since the last rebase.

    If `includes_own`, also restore the child's own changes to the files that were in conflict.
    """
    if not worktree.unmerged_commit:
        return child_tree
    checkout = get_child_checkout(worktree)
    old_base_commit = await checkout.resolve_revision(f"{worktree.unmerged_commit}^")
    if old_base_commit == worktree.base_commit:
        return child_tree
    old_base_tree = await checkout.get_commit_tree(old_base_commit)
    work_tree = await checkout.get_commit_tree(worktree.unmerged_commit)
    parent_tree = await checkout.get_commit_tree(worktree.base_commit)
    merged_tree, conflicts = await checkout.merge_trees(old_base_tree, work_tree, parent_tree)
    changes = await checkout.diff_trees(work_tree, merged_tree)
    if includes_own:
        changes += [entry for entry in await checkout.diff_trees(parent_tree, merged_tree) if entry.name in conflicts]
    edited_blobs = {entry.name: entry.new for entry in await checkout.diff_trees(merged_tree, child_tree)}
    conflict_prefixes = tuple(f"{remove_side_label(name)}/" for name in conflicts)
    restored_blobs = dict(edited_blobs)
    for change in changes:
        if change.name in edited_blobs:
            is_conflict = f"{change.name}/".startswith(conflict_prefixes) or change.name in conflicts
            restored_blobs[change.name] = await _restore_file(
                checkout, change, restored_blobs[change.name], is_conflict
            )
    replacements = {name: blob for name, blob in restored_blobs.items() if blob != edited_blobs[name]}
    return await replace_blobs(checkout, child_tree, replacements)


def remove_side_label(name: str) -> str:
    """When a file conflicts with a directory, git renames the file by appending the label of its side."""
    return name.removesuffix(f"~{CHILD_LABEL}").removesuffix(f"~{PARENT_LABEL}")


async def _restore_file(
    checkout: Checkout, change: TreeDiffEntry, resolved_blob: Blob | None, is_conflict: bool
) -> Blob | None:
    """`change` leads from one side's version of a file to the merged version."""
    if not is_conflict and resolved_blob in (change.old, None):
        return change.new
    if not (change.old and change.new and resolved_blob):
        return resolved_blob
    versions = await read_text_blobs(checkout, change.old, change.new, resolved_blob)
    if versions is None:
        return resolved_blob
    data = await asyncio.to_thread(restore_dropped_lines, *versions)
    return await write_blob(checkout, data, resolved_blob.mode)
