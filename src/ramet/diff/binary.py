"""Git's binary patch format, which `git apply` accepts in both directions."""

import base64
import hashlib
import re
import string
import zlib

from ramet.system.files import FileContent

MAX_BINARY_PATCH_BYTES = 8 * 2**20
"""The size limit of each of the two versions."""

_LENGTH_CHARACTERS = string.ascii_uppercase + string.ascii_lowercase
"""The character at index `i` starts a line that encodes `i + 1` bytes."""
_BINARY_PATCH_PATTERN = re.compile(r"^index \S+\nGIT binary patch\n(?:(?:.+\n)+\n){2}", re.MULTILINE)


def exceeds_binary_patch_limit(old: FileContent | None, new: FileContent | None) -> bool:
    return any(content and content.size > MAX_BINARY_PATCH_BYTES for content in (old, new))


def format_binary_patch(old: FileContent | None, new: FileContent | None, object_format: str) -> str:
    """Return the patch without its `diff` and mode lines. `object_format` is the repository's hash algorithm."""
    index_line = f"index {_compute_object_id(old, object_format)}..{_compute_object_id(new, object_format)}\n"
    return f"{index_line}GIT binary patch\n{_format_literal(new)}{_format_literal(old)}"


def omit_binary_data(patch: str) -> str:
    """Replace the encoded data in `patch` by one line, for display."""
    return _BINARY_PATCH_PATTERN.sub("Binary files differ\n", patch)


def _compute_object_id(content: FileContent | None, object_format: str) -> str:
    if not content:
        return "00" * hashlib.new(object_format).digest_size
    return hashlib.new(object_format, b"blob %d\0%b" % (content.size, content.load_data())).hexdigest()


def _format_literal(content: FileContent | None) -> str:
    data = content.load_data() if content else b""
    compressed_data = zlib.compress(data)
    lines = [f"literal {len(data)}\n"]
    for offset in range(0, len(compressed_data), len(_LENGTH_CHARACTERS)):
        chunk = compressed_data[offset : offset + len(_LENGTH_CHARACTERS)]
        lines.append(f"{_LENGTH_CHARACTERS[len(chunk) - 1]}{base64.b85encode(chunk, pad=True).decode()}\n")
    return "".join(lines) + "\n"
