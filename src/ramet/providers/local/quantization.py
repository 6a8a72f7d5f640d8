"""Selects one quantization among the GGUF files of a Hugging Face repository."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from ramet.errors import SettingsError
from ramet.providers.local.model_sources import HubRepository, is_gguf_file, list_shard_names
from ramet.text.truncation import truncate_to_line

# The usual balance of size and quality comes first, then higher precision, then very low precision and unquantized.
_PREFERRED_QUANTIZATIONS = (
    *("Q4_K_M", "Q4_K_XL", "Q4_K_S", "Q4_K", "MXFP4", "IQ4_NL", "IQ4_XS", "Q5_K_M", "Q5_K_S", "Q4_0", "Q6_K", "Q8_0"),
    *("Q5_0", "Q4_1", "Q3_K_L", "Q3_K_M", "F16", "FP16", "BF16", "F32"),
)
_QUANTIZATION_PATTERN = re.compile(r"(?<![A-Z\d])(?:[IT]?Q\d(?:_[A-Z\d]{1,3})+|MXFP4|BF16|FP?16|FP?32)(?![A-Z\d])")


def select_gguf_files(repository: HubRepository, file_names: Sequence[str]) -> list[str]:
    """Return the shards of the preferred model in `file_names` that matches `repository.selector`."""
    gguf_names = [name for name in file_names if is_gguf_file(name) and not _is_auxiliary_file(name)]
    model_names = sorted({list_shard_names(name)[0] for name in gguf_names})
    if not model_names:
        raise SettingsError(f"{repository.id} has no GGUF model.")
    matching_names = _filter_by_selector(model_names, repository.selector)
    if not matching_names:
        selectors = dict.fromkeys(_parse_quantization(name) or name for name in model_names)
        selector_list = truncate_to_line(", ".join(selectors), 400)
        raise SettingsError(f"{repository.id} has no {repository.selector!r}. Available: {selector_list}")
    shard_names = list_shard_names(min(matching_names, key=_compute_preference_key))
    for shard_name in shard_names:
        if shard_name not in file_names:
            raise SettingsError(f"{repository.id} lacks the shard {shard_name}. Choose another quantization.")
    return shard_names


def _is_auxiliary_file(file_name: str) -> bool:
    """Whether the file is an image projector, a draft model or an importance matrix."""
    base_name = PurePosixPath(file_name).name.lower()
    is_importance_matrix = "imatrix" in base_name and not _parse_quantization(base_name)
    return "mmproj" in base_name or base_name.startswith(("mtp-", "draft-")) or is_importance_matrix


def _filter_by_selector(model_names: list[str], selector: str) -> list[str]:
    if not selector:
        return model_names
    if is_gguf_file(selector):
        first_shard_name = list_shard_names(selector)[0].lower()
        return [name for name in model_names if f"/{name}".lower().endswith(f"/{first_shard_name}")]
    # Only whole words match, so that F16 does not select BF16, and Q6_K does not select Q6_K_L.
    word_pattern = re.compile(rf"(?<![a-z\d]){re.escape(selector)}(?![a-z\d_])", re.IGNORECASE)
    return [name for name in model_names if word_pattern.search(name) or _parse_quantization(name) == selector.upper()]


def _parse_quantization(file_name: str) -> str:
    """Return the last quantization name in `file_name`, or ""."""
    matches: list[str] = _QUANTIZATION_PATTERN.findall(file_name.upper())
    return matches[-1] if matches else ""


def _compute_preference_key(model_name: str) -> tuple[int, int, int, int]:
    """Order by `_PREFERRED_QUANTIZATIONS`, then by more bits, fewer shards and a shorter name."""
    quantization = _parse_quantization(model_name)
    if quantization in _PREFERRED_QUANTIZATIONS:
        preference_index = _PREFERRED_QUANTIZATIONS.index(quantization)
    else:
        preference_index = len(_PREFERRED_QUANTIZATIONS)
    bits_match = re.search(r"Q(\d)", quantization)
    bit_count = int(bits_match[1]) if bits_match else 0
    return preference_index, -bit_count, len(list_shard_names(model_name)), len(model_name)
