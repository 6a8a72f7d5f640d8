"""The properties of a local model that are known without downloading or loading it. Needs no optional package."""

import logging
import re
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ramet.errors import SettingsError, require_extra
from ramet.providers.local.gguf_header import read_gguf_header
from ramet.providers.local.model_sources import GgufFile, HubRepository, SafetensorsDirectory, parse_model_source
from ramet.providers.protocol import ModelInfo

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"

_REQUIRED_MODULES = ("xllamacpp", "gguf", "huggingface_hub", "numpy", "tqdm")
_MIN_LARGE_MODEL_BILLIONS = 10
_PARAMETER_COUNT_PATTERN = re.compile(r"(?<![a-z\d])(?:(\d+)x)?(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.IGNORECASE)
"""Matches "270m", "3B" and "8x7B"."""


class ModelDefaults(Struct, frozen=True, kw_only=True):
    context_window: int
    """Often less than the model's maximum, because the server allocates memory for the entire window."""
    max_output_tokens: int
    """Ends a reply that repeats itself indefinitely."""
    is_small: bool


_SMALL_MODEL_DEFAULTS = ModelDefaults(context_window=16_384, max_output_tokens=4096, is_small=True)
_LARGE_MODEL_DEFAULTS = ModelDefaults(context_window=32_768, max_output_tokens=8192, is_small=False)
_DEFAULTS_BY_FAMILY = {
    "smollm2": ModelDefaults(context_window=8192, max_output_tokens=1024, is_small=True),
    "smollm3": ModelDefaults(context_window=16_384, max_output_tokens=2048, is_small=True),
}


class _ConfigSummary(Struct):
    model_type: str = ""
    max_position_embeddings: int | None = None


def get_model_info(model: str) -> ModelInfo:
    defaults = get_model_defaults(model)
    return ModelInfo(context_window=defaults.context_window, is_small=defaults.is_small)


def validate_model(model: str) -> None:
    """Raise `SettingsError` if the `local` extra is missing or `model` is certainly unusable. Uses no network."""
    require_extra("The embedded model", "local", *_REQUIRED_MODULES)
    source = parse_model_source(model)
    if isinstance(source, GgufFile):
        read_gguf_header(Path(source.path))


def get_model_defaults(model: str) -> ModelDefaults:
    """Return the defaults for the family of `model`, or else for its size. An unknown size counts as small."""
    description, max_context_window = _read_model_metadata(model)
    defaults = _select_defaults(description)
    if max_context_window and max_context_window < defaults.context_window:
        return replace(defaults, context_window=max_context_window)
    return defaults


def _select_defaults(description: str) -> ModelDefaults:
    for family, defaults in _DEFAULTS_BY_FAMILY.items():
        if family in description.lower():
            return defaults
    is_large = _parse_parameter_billions(description) >= _MIN_LARGE_MODEL_BILLIONS
    return _LARGE_MODEL_DEFAULTS if is_large else _SMALL_MODEL_DEFAULTS


def _read_model_metadata(model: str) -> tuple[str, int | None]:
    """Return text that may contain the family and size of `model`, and its trained context length if it is on disk."""
    try:
        match parse_model_source(model):
            case GgufFile(path):
                header = read_gguf_header(Path(path))
                return f"{Path(path).name} {header.architecture} {header.size_label}", header.context_length
            case SafetensorsDirectory(path):
                config = msgspec.json.decode(Path(path, "config.json").read_bytes(), type=_ConfigSummary)
                return f"{Path(path).name} {config.model_type}", config.max_position_embeddings
            case HubRepository():
                pass
    except (SettingsError, OSError, msgspec.DecodeError) as error:
        # `validate_model` and the server report an unusable model.
        logger.debug("Cannot read the metadata of %s: %s", model, error)
    return model, None


def _parse_parameter_billions(description: str) -> float:
    """Return the largest parameter count in `description`, in billions, or 0 if it has none."""
    counts = [0.0]
    for expert_count, size, unit in _PARAMETER_COUNT_PATTERN.findall(description):
        size_in_billions = float(size) / 1000 if unit in "mM" else float(size)
        counts.append(int(expert_count or 1) * size_in_billions)
    return max(counts)
