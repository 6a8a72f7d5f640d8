"""Takes a snapshot of a working tree while agents continue to edit it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ramet.changes.tracker import ChangeTracker
from ramet.system.event_loop import YieldingIterator
from ramet.worktrees.checkout import MAX_BLOB_BYTES, Blob, Checkout
from ramet.worktrees.git_objects import replace_blobs, write_blobs


async def create_consistent_snapshot(
    checkout: Checkout,
    tracker: ChangeTracker,
    extra_names: Iterable[str] = (),
    hidden_paths: Sequence[Path] = (),
    *,
    should_skip_large_files: bool = False,
    should_save_index: bool = True,
) -> str:
    """As `Checkout.create_snapshot`, with the files that ramet has written, even if git ignores them.

    The tree contains the transactions that were complete at the time of the call, and no part of any other.
    """
    root_directory = checkout.root_directory
    names = tracker.change_log.get_written_files(root_directory).union(extra_names)
    with tracker.active_edits.collect_original_contents() as original_contents:
        tree = await checkout.create_snapshot(
            names, hidden_paths, should_skip_large_files=should_skip_large_files, should_save_index=should_save_index
        )
    excluded_paths = [path for path in (*hidden_paths, root_directory / ".git") if path.is_relative_to(root_directory)]
    blobs_by_name: dict[str, Blob | None] = {}
    contents_by_name = {}
    async for path, content in YieldingIterator(original_contents.items()):
        if not path.is_relative_to(root_directory) or any(map(path.is_relative_to, excluded_paths)):
            continue
        name = str(path.relative_to(root_directory))
        if content and not content.stream and content.size <= MAX_BLOB_BYTES:
            contents_by_name[name] = content
        else:
            blobs_by_name[name] = None
    object_ids = await write_blobs(checkout, [content.data for content in contents_by_name.values()])
    for (name, content), object_id in zip(contents_by_name.items(), object_ids, strict=True):
        blobs_by_name[name] = Blob(content.git_mode, object_id)
    return await replace_blobs(checkout, tree, blobs_by_name)
