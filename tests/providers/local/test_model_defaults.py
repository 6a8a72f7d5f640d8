"""The defaults of local models, and the GGUF header that they are read from. Needs no extra and no network."""

import struct
import subprocess
import sys

import pytest

from ramet.errors import SettingsError
from ramet.providers.local.gguf_header import read_gguf_header
from ramet.providers.local.model_defaults import DEFAULT_MODEL, get_model_info

MISSING_EXTRA_PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(["xllamacpp", "gguf", "huggingface_hub", "numpy", "tqdm"]))
from ramet.providers.local import model_defaults, server_manager
print(model_defaults.get_model_info(model_defaults.DEFAULT_MODEL).is_small)
model_defaults.validate_model(model_defaults.DEFAULT_MODEL)
"""


def encode_gguf_string(text):
    return struct.pack("<Q", len(text)) + text.encode()


def encode_gguf_value(value):
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(encode_gguf_string, value))
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    return struct.pack("<I", 8) + encode_gguf_string(value)


def encode_gguf_header(fields):
    encoded_fields = b"".join(encode_gguf_string(key) + encode_gguf_value(value) for key, value in fields.items())
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(fields)) + encoded_fields


@pytest.mark.parametrize(
    ("model", "expected_window", "is_small"),
    [
        (DEFAULT_MODEL, 16_384, True),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 8192, True),
        ("o/Qwen3-4B-GGUF:Q4_K_M", 16_384, True),
        ("o/gemma-3-270m", 16_384, True),
        ("o/Qwen3-30B-A3B-GGUF", 32_768, False),
        ("o/Mixtral-8x7B-v0.1", 32_768, False),
        ("/missing.gguf", 16_384, True),
    ],
)
def test_model_info_is_inferred_from_name(model, expected_window, is_small):
    info = get_model_info(model)
    assert info.context_window == expected_window
    assert info.is_small == is_small


def test_model_info_is_read_from_gguf_header(tmp_path):
    fields = {"general.architecture": "x", "general.tags": ["a"], "general.size_label": "70B", "x.context_length": 4096}
    path = tmp_path / "m.gguf"
    path.write_bytes(encode_gguf_header(fields))
    info = get_model_info(str(path))
    assert info.context_window == 4096
    assert not info.is_small


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"", "not a GGUF"),
        (b"<html>", "not a GGUF"),
        (encode_gguf_header({"a": 1})[:-2], "corrupt or truncated"),
        (b"GGUF" + b"\xff" * 99, "corrupt or truncated"),
    ],
    ids=["empty", "html", "truncated", "garbage"],
)
def test_read_gguf_header_rejects_invalid_file(tmp_path, data, expected_message):
    path = tmp_path / "m.gguf"
    path.write_bytes(data)
    with pytest.raises(SettingsError, match=expected_message):
        read_gguf_header(path)


@pytest.mark.slow
def test_validation_error_shows_install_command_when_extra_is_missing():
    process = subprocess.run([sys.executable, "-c", MISSING_EXTRA_PROGRAM], capture_output=True, text=True)
    assert process.stdout == "True\n"
    assert process.stderr.rstrip().endswith('pip install ".[local]"')
