"""Parses the model name after `local:`, and locates its GGUF file. Uses no network."""

import hashlib
import re
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from ramet.errors import SettingsError

_REPOSITORY_PATTERN = re.compile(r"(?:https://huggingface\.co/|hf\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:[:/](.+))?", re.ASCII)
_SHARD_SUFFIX_PATTERN = re.compile(r"-\d{5}(?P<tail>-of-(?P<count>\d{5})\.gguf)$", re.IGNORECASE)


class GgufFile(Struct, frozen=True, tag=True):
    """A GGUF file, or the first shard of a split one."""

    path: str


class SafetensorsDirectory(Struct, frozen=True, tag=True):
    """A directory with a model in the safetensors format."""

    path: str


class HubRepository(Struct, frozen=True, tag=True):
    """A Hugging Face repository. `selector` is a quantization, a file name, or "" for the default."""

    id: str
    selector: str = ""


ModelSource = GgufFile | SafetensorsDirectory | HubRepository


def parse_model_source(model: str) -> ModelSource:
    """An existing path takes precedence over a repository of the same name. Raise `SettingsError` if it is neither."""
    try:
        path = Path(model).expanduser().absolute()
        if model and path.is_dir():
            return SafetensorsDirectory(str(path))
        if path.is_file():
            return GgufFile(list_shard_names(str(path))[0])
    except (OSError, RuntimeError) as error:
        raise SettingsError(f"Cannot read the model {model!r}: {error}") from error
    match = _REPOSITORY_PATTERN.fullmatch(model.rstrip("/"))
    if not match or is_gguf_file(match[1]):
        raise SettingsError(
            f"There is no model file or directory {model!r}. Use a path, or a Hugging Face repository as OWNER/NAME."
        )
    repository_id, selector = match.groups("")
    return HubRepository(repository_id, re.sub(r"^(blob|resolve)/main/", "", selector))


def is_gguf_file(file_name: str) -> bool:
    return file_name.lower().endswith(".gguf")


def list_shard_names(file_name: str) -> list[str]:
    """Return all shards of the model that includes the GGUF file `file_name`, in order. The list is never empty."""
    match = _SHARD_SUFFIX_PATTERN.search(file_name)
    if not match or not int(match["count"]):
        return [file_name]
    stem = file_name[: match.start()]
    return [f"{stem}-{shard_number:05}{match['tail']}" for shard_number in range(1, int(match["count"]) + 1)]


def get_cache_path(source: SafetensorsDirectory | HubRepository, models_directory: Path) -> Path:
    """Return the path of the converted file, or of the symlink to the downloaded one. It is created atomically.

    For a directory, the name is `NAME.FINGERPRINT.gguf`, and the fingerprint changes with the model's files.
    """
    if isinstance(source, HubRepository):
        selector_suffix = f"@{quote(source.selector, safe='')}" if source.selector else ""
        return models_directory / f"{source.id.replace('/', '--')}{selector_suffix}.gguf".lower()
    directory = Path(source.path).resolve()
    paths = sorted(
        [*directory.glob("*.safetensors"), *directory.glob("config.json"), *directory.glob("tokenizer*.json")]
    )
    fingerprint = _hash_value([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths])
    name = f"{quote(directory.name, safe='')[:60]}-{_hash_value(str(directory))}"
    return models_directory / f"{name}.{fingerprint}.gguf"


def find_model_file(source: ModelSource, models_directory: Path) -> Path | None:
    """Return the file to load, or None if it must first be downloaded or converted."""
    if isinstance(source, GgufFile):
        return Path(source.path)
    path = get_cache_path(source, models_directory)
    # Only one symlink is followed: llama.cpp finds the other shards by name, and the hub's cache links to hashes.
    if path.is_symlink():
        path = path.readlink()
    is_complete = all(Path(shard_name).exists() for shard_name in list_shard_names(str(path)))
    return path if is_complete else None


def _hash_value(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:10]
