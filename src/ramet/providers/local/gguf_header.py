"""Reads a few metadata fields of a GGUF file. `gguf.GGUFReader` takes seconds, because it decodes the vocabulary."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from ramet.errors import SettingsError

_STRING_TYPE = 8
_ARRAY_TYPE = 9
_FORMAT_BY_SCALAR_TYPE = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_MAX_STRING_BYTES = 1 << 26


class GgufHeader(Struct, frozen=True):
    architecture: str
    pre_tokenizer: str
    context_length: int | None
    size_label: str
    """The parameter count, such as "3B", or "" if the file omits it."""


def read_gguf_header(path: Path) -> GgufHeader:
    """Raise `SettingsError` if `path` is unreadable, corrupt or not a GGUF file."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise SettingsError(f"{path} is not a GGUF file. For a safetensors model, specify its directory.")
            fields = dict(_read_fields(file))
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except (struct.error, KeyError, ValueError, RecursionError) as error:
        raise build_corrupt_file_error(path) from error
    architecture = str(fields.get("general.architecture", ""))
    context_length = fields.get(f"{architecture}.context_length")
    return GgufHeader(
        architecture=architecture,
        pre_tokenizer=str(fields.get("tokenizer.ggml.pre", "")),
        context_length=context_length if isinstance(context_length, int) and context_length > 0 else None,
        size_label=str(fields.get("general.size_label", "")),
    )


def build_corrupt_file_error(path: Path) -> SettingsError:
    return SettingsError(f"{path} is corrupt or truncated. Delete it and download it again.")


def _read_fields(file: BinaryIO) -> Iterator[tuple[str, object]]:
    """Yield the fields that precede the vocabulary. Converters write all those of `GgufHeader` before it."""
    _version, _tensor_count, field_count = struct.unpack("<IQQ", file.read(20))
    for _ in range(field_count):
        key = _read_string(file)
        if key == "tokenizer.ggml.tokens":
            return
        (value_type,) = struct.unpack("<I", file.read(4))
        yield key, _read_value(file, value_type)


def _read_value(file: BinaryIO, value_type: int) -> object:
    if value_type == _STRING_TYPE:
        return _read_string(file)
    if value_type == _ARRAY_TYPE:
        element_type, element_count = struct.unpack("<IQ", file.read(12))
        return [_read_value(file, element_type) for _ in range(element_count)]
    scalar_format = "<" + _FORMAT_BY_SCALAR_TYPE[value_type]
    return struct.unpack(scalar_format, file.read(struct.calcsize(scalar_format)))[0]


def _read_string(file: BinaryIO) -> str:
    (byte_count,) = struct.unpack("<Q", file.read(8))
    if byte_count > _MAX_STRING_BYTES:
        raise ValueError(f"a string of {byte_count} bytes exceeds the limit of {_MAX_STRING_BYTES}")
    return file.read(byte_count).decode(errors="replace")
