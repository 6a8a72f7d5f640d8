"""Builds merged trees in which merge candidates replace the files that git cannot merge."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product

from ramet.system.files import FileContent
from ramet.worktrees.checkout import Checkout
from ramet.worktrees.git_objects import read_text_blobs, replace_blobs, write_blob

CandidatesByName = Mapping[str, Sequence[FileContent]]


async def find_file_candidates(
    checkout: Checkout, base_tree: str, child_tree: str, parent_tree: str, names: Iterable[str], max_count: int
) -> CandidatesByName:
    """Return up to `max_count` candidates, best first, for each of the conflicting `names` that has any."""
    child_changes = {entry.name: entry for entry in await checkout.diff_trees(base_tree, child_tree)}
    parent_blobs = {entry.name: entry.new for entry in await checkout.diff_trees(base_tree, parent_tree)}
    candidates_by_name = {}
    for name in names:
        parent_blob = parent_blobs.get(name)
        if name not in child_changes or not parent_blob:
            continue
        _, base_blob, child_blob = child_changes[name]
        if not child_blob or (not base_blob and child_blob.mode != parent_blob.mode):
            continue
        versions = await read_text_blobs(checkout, base_blob, parent_blob, child_blob)
        if versions is None:
            continue
        mode = parent_blob.mode if base_blob and base_blob.mode == child_blob.mode else child_blob.mode
        candidates = await asyncio.to_thread(_list_candidates, name, versions, max_count)
        if candidates:
            candidates_by_name[name] = [FileContent(data, mode) for data in candidates]
    return candidates_by_name


async def generate_candidate_trees(
    checkout: Checkout, merged_tree: str, candidates_by_name: CandidatesByName, max_count: int
) -> AsyncIterator[str]:
    """Yield `merged_tree` with one candidate for each file, for the `max_count` best combinations."""
    candidate_counts = [len(candidates) for candidates in candidates_by_name.values()]
    for indexes in islice(_generate_index_combinations(candidate_counts), max_count):
        blobs_by_name = {}
        for (name, candidates), index in zip(candidates_by_name.items(), indexes, strict=True):
            blobs_by_name[name] = await write_blob(checkout, candidates[index].data, candidates[index].mode)
        yield await replace_blobs(checkout, merged_tree, blobs_by_name)


def _list_candidates(name: str, versions: Sequence[bytes], max_count: int) -> list[bytes]:
    # Deferred, because it loads several parsers, and most merges have no conflict.
    from ramet.merging.candidates import generate_merge_candidates

    return list(islice(generate_merge_candidates(name, *versions), max_count))


def _generate_index_combinations(lengths: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield distinct tuples of indexes into sequences of the given `lengths`.

    Equal indexes come first, because those candidates order the two sides in the same way in every file.
    """
    diagonal = [tuple(min(index, length - 1) for length in lengths) for index in range(max(lengths, default=1))]
    yield from diagonal
    yield from (indexes for indexes in product(*map(range, lengths)) if indexes not in diagonal)
