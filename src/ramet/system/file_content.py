"""The content of a file, in memory or as a stream."""

import hashlib
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class ContentStream:
    """Data that is read again on each use. Two streams are equal if their data is."""

    digest: str
    size: int
    iter_chunks: Callable[[], Iterable[bytes]] = field(compare=False)


class FileContent(NamedTuple):
    """The content and mode of a regular file or a symlink."""

    data: bytes
    """For a symlink, its target. Empty if there is a `stream`."""
    mode: int
    stream: ContentStream | None = None
    """Set only by `files.open_content` and `ChangeTracker.open_content`, for a file over `MAX_FILE_BYTES`."""

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def git_mode(self) -> int:
        if self.is_link:
            return stat.S_IFLNK
        return 0o100755 if self.mode & stat.S_IXUSR else 0o100644

    @property
    def size(self) -> int:
        return self.stream.size if self.stream else len(self.data)

    def iter_chunks(self) -> Iterable[bytes]:
        return self.stream.iter_chunks() if self.stream else [self.data]

    def load_data(self) -> bytes:
        return b"".join(self.iter_chunks())

    def is_binary(self) -> bool:
        return any(b"\0" in chunk for chunk in self.iter_chunks())

    def has_same_data(self, other: "FileContent") -> bool:
        if self.stream or other.stream:
            return self.compute_digest() == other.compute_digest()
        return self.data == other.data

    def compute_digest(self) -> str:
        return self.stream.digest if self.stream else format_digest(hashlib.sha256(self.data).digest())


def format_digest(sha256_digest: bytes) -> str:
    return sha256_digest.hex()[:24]
