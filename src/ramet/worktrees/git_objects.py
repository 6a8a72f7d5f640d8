"""Reads and writes git blobs and trees without a working tree."""

import stat
from collections.abc import Mapping, Sequence

from ramet.system.files import MAX_FILE_BYTES
from ramet.system.git import join_nul_terminated
from ramet.worktrees.checkout import Blob, Checkout


async def write_blob(checkout: Checkout, data: bytes, mode: int) -> Blob:
    output = await checkout.run_git_private("hash-object", "-w", "--no-filters", "--stdin", stdin=data)
    return Blob(mode, output.decode().strip())


async def write_blobs(checkout: Checkout, contents: Sequence[bytes]) -> list[str]:
    """Store all of `contents` with one git process, and return their object ids."""
    if not contents:
        return []
    commands = b"".join(b"blob\nmark :1\ndata %d\n%b\nget-mark :1\n" % (len(data), data) for data in contents)
    return (await checkout.run_git_private("fast-import", "--quiet", stdin=commands)).decode().split()


async def replace_blobs(checkout: Checkout, tree: str, blobs_by_name: Mapping[str, Blob | None]) -> str:
    """Return `tree` with the named files replaced. A value of None deletes the file."""
    if not blobs_by_name:
        return tree
    null_blob = Blob(0, "0" * len(tree))
    index_lines = []
    for name, blob in blobs_by_name.items():
        mode, object_id = blob or null_blob
        index_lines.append(f"{mode:o} {object_id}\t{name}")
    with checkout.use_temporary_index(is_empty=True, should_save=False) as index:
        await checkout.run_git_private("read-tree", tree, index=index)
        stdin = join_nul_terminated(index_lines)
        await checkout.run_git_private("update-index", "-z", "--index-info", index=index, stdin=stdin)
        return (await checkout.run_git_private("write-tree", index=index)).decode().strip()


async def read_text_blobs(checkout: Checkout, *blobs: Blob | None) -> list[bytes] | None:
    """Return the data of each blob, with b"" for None. Return None if any is a symbolic link, binary or too large."""
    if any(blob and stat.S_ISLNK(blob.mode) for blob in blobs):
        return None
    data_by_id = await checkout.read_blobs(blobs)
    if any(len(data) > MAX_FILE_BYTES or b"\0" in data for data in data_by_id.values()):
        return None
    return [data_by_id[blob.id] if blob else b"" for blob in blobs]


async def read_commit_file(checkout: Checkout, commit: str, name: str) -> bytes | None:
    """Return the data of the file `name` in `commit`, or None if there is no such file."""
    request = join_nul_terminated([f"{commit}:{name}"])
    output = await checkout.run_git_private("cat-file", "--batch=%(objecttype)", "-z", stdin=request)
    return output.removeprefix(b"blob\n")[:-1] if output.startswith(b"blob\n") else None
