"""Content-defined chunking: an edit changes the chunks that it touches, and the other boundaries stay the same."""

import zlib
from collections.abc import Iterable, Iterator

LARGE_CONTENT_BYTES = 32 * 2**20
_MIN_CHUNK_BYTES = 8 * 2**10
_MIN_LARGE_CHUNK_BYTES = 128 * 2**10
_MAX_SEARCH_BYTES = 32 * 2**10
_HASH_WINDOW_BYTES = 48
_NEWLINES_PER_BOUNDARY = 32


def split_into_chunks(blocks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Split the concatenation of `blocks`. `size` is its approximate length, which selects the chunk size."""
    min_bytes = _MIN_LARGE_CHUNK_BYTES if size > LARGE_CONTENT_BYTES else _MIN_CHUNK_BYTES
    data = b""
    start = 0
    for block in blocks:
        data = data[start:] + block
        start = 0
        while len(data) - start >= min_bytes + _MAX_SEARCH_BYTES:
            end = _find_boundary(data, start + min_bytes)
            yield data[start:end]
            start = end
    while start < len(data):
        end = _find_boundary(data, start + min_bytes)
        yield data[start:end]
        start = end


def _find_boundary(data: bytes, offset: int) -> int:
    """Return the first boundary after `offset`. Only newlines are candidates: hashing at every byte is too slow."""
    limit = offset + _MAX_SEARCH_BYTES
    while offset := data.find(b"\n", offset, limit) + 1:
        if zlib.crc32(data[offset - _HASH_WINDOW_BYTES : offset]) % _NEWLINES_PER_BOUNDARY == 0:
            return offset
    return limit
