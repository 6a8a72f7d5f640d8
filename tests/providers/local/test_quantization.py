import pytest

from ramet.errors import SettingsError
from ramet.providers.local.model_sources import HubRepository
from ramet.providers.local.quantization import select_gguf_files

SHARD_NAMES = ["Q8_0/M-Q8_0-00001-of-00002.gguf", "Q8_0/M-Q8_0-00002-of-00002.gguf"]
FILE_NAMES = [
    "README.md",
    "mmproj-M-Q4_K_M.gguf",
    "imatrix.gguf",
    "M-IQ2_XXS.gguf",
    "M-Q4_0.gguf",
    "M-Q4_K_M.gguf",
    "M-UD-Q4_K_XL.gguf",
    "M-Q6_K_L.gguf",
    "M-Q6_K.gguf",
    "M.bf16.gguf",
    *reversed(SHARD_NAMES),
]


@pytest.mark.parametrize(
    ("selector", "expected_names"),
    [
        ("", ["M-Q4_K_M.gguf"]),
        ("q6_k", ["M-Q6_K.gguf"]),
        ("Q6_K_L", ["M-Q6_K_L.gguf"]),
        ("UD-Q4_K_XL", ["M-UD-Q4_K_XL.gguf"]),
        ("BF16", ["M.bf16.gguf"]),
        ("m-q4_0.GGUF", ["M-Q4_0.gguf"]),
        ("Q8_0", SHARD_NAMES),
        (SHARD_NAMES[1], SHARD_NAMES),
        ("M-Q8_0-00001-of-00002.gguf", SHARD_NAMES),
    ],
)
def test_selector_matches_quantization_or_file_name(selector, expected_names):
    assert select_gguf_files(HubRepository("o/m", selector), FILE_NAMES) == expected_names


@pytest.mark.parametrize(
    ("file_names", "expected_name"),
    [
        (["m-f16.gguf", "m-q2_k.gguf", "m-q8_0.gguf"], "m-q8_0.gguf"),
        (["m-IQ1_S.gguf", "m-IQ3_M.gguf"], "m-IQ3_M.gguf"),
        (["mmproj-f16.gguf", "model.gguf"], "model.gguf"),
    ],
)
def test_default_falls_back_when_preferred_quantization_is_missing(file_names, expected_name):
    assert select_gguf_files(HubRepository("o/m"), file_names) == [expected_name]


@pytest.mark.parametrize(
    ("selector", "file_names", "expected_message"),
    [
        ("F16", FILE_NAMES, "no 'F16'. Available: IQ2_XXS, Q4_0"),
        ("", SHARD_NAMES[:1], "lacks the shard"),
        ("Q4_0", ["a.bin"], "no GGUF"),
    ],
)
def test_selection_raises_when_no_complete_model_matches(selector, file_names, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        select_gguf_files(HubRepository("o/m", selector), file_names)
