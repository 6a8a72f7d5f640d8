"""The conversion of a tiny model. `test_real_model.py` checks the output of a converted real model."""

import fcntl
import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from ramet.errors import SettingsError
from ramet.providers.local.model_sources import SafetensorsDirectory, find_model_file, get_cache_path
from tests.providers.local.tiny_model import make_model_files, make_weights, write_model_files

# These imports need the `local` extra, without which `tiny_model` has skipped this module.
# isort: split
import gguf
import numpy as np

from ramet.providers.local.download_main import ProgressWriter, prepare_model

VALID_FILES = make_model_files()
LLAMA_TOKENIZER = json.dumps(json.loads(VALID_FILES["tokenizer.json"]) | {"pre_tokenizer": None}).encode()


@pytest.fixture
def models_directory(tmp_path):
    directory = tmp_path / "models"
    directory.mkdir()
    return directory


def write_source(models_directory, files):
    # The name contains glob metacharacters and a dot.
    return SafetensorsDirectory(str(write_model_files(models_directory.parent / "tiny [v1.0]", files)))


def convert_files(models_directory, files, on_progress=lambda text: None):
    """Add `files` to the source directory, and convert it."""
    return prepare_model(write_source(models_directory, files), models_directory, ProgressWriter(on_progress))


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
def test_conversion_preserves_weights_and_interleaves_query_rows(models_directory, dtype):
    reader = gguf.GGUFReader(convert_files(models_directory, make_model_files(dtype)))
    converted = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    original = make_weights()
    row_order = [head * 32 + half * 16 + row for head in range(2) for row in range(16) for half in range(2)]
    expected_query = original["model.layers.0.self_attn.q_proj.weight"][row_order]
    assert len(converted) == len(original)
    assert np.allclose(converted["blk.0.attn_v.weight"], original["model.layers.0.self_attn.v_proj.weight"], atol=0.05)
    assert np.allclose(converted["blk.0.attn_q.weight"], expected_query, atol=0.05)


def test_directory_is_converted_again_only_when_it_changes(models_directory):
    first_path = convert_files(models_directory, VALID_FILES)
    inode = first_path.stat().st_ino
    assert convert_files(models_directory, {}).stat().st_ino == inode
    second_path = convert_files(models_directory, make_model_files("F16"))
    assert second_path != first_path
    assert list(models_directory.glob("*.gguf")) == [second_path]


def test_rope_theta_is_read_from_rope_parameters(models_directory):
    path = convert_files(
        models_directory, make_model_files(rope_parameters={"rope_theta": 5e6, "rope_type": "default"})
    )
    assert gguf.GGUFReader(path).fields["llama.rope.freq_base"].contents() == 5e6


def test_partial_file_of_killed_conversion_is_ignored_and_removed(models_directory):
    source = write_source(models_directory, VALID_FILES)
    partial_path = get_cache_path(source, models_directory).with_suffix(".partial")
    partial_path.write_bytes(b"GGUF" * 99_999)
    assert find_model_file(source, models_directory) is None
    assert len(gguf.GGUFReader(convert_files(models_directory, {})).tensors) == 11
    assert not partial_path.exists()


def test_concurrent_conversion_waits_for_lock_and_reuses_result(models_directory):
    cache_path = get_cache_path(write_source(models_directory, VALID_FILES), models_directory)
    is_waiting = Event()
    with ThreadPoolExecutor() as executor, cache_path.with_suffix(".lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        conversion = executor.submit(convert_files, models_directory, {}, lambda text: is_waiting.set())
        assert is_waiting.wait(30)
        cache_path.write_text("written by the lock holder")
    assert conversion.result().read_text() == "written by the lock holder"


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({}, "has no config.json"),
        ({"config.json": b"{"}, "Cannot use .*config.json"),
        ({"config.json": b'{"model_type": "gpt2"}'}, "its architecture is 'gpt2'"),
        (make_model_files(rope_scaling={"type": "yarn"}), "scales its position"),
        (make_model_files(quantization_config={"bits": 4}), "already quantized"),
        (make_model_files(hidden_size="wide"), "hidden_size"),
        (make_model_files(num_hidden_layers=2), "has 11 tensors .* should have 20"),
        (VALID_FILES | {"tokenizer.json": LLAMA_TOKENIZER}, "not SmolLM's"),
        (VALID_FILES | {"model.safetensors": VALID_FILES["model.safetensors"][:-1]}, "truncated"),
        (VALID_FILES | {"model.safetensors": b"version https://git-lfs"}, "corrupt"),
    ],
)
def test_failed_conversion_leaves_only_lock_file(models_directory, files, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        convert_files(models_directory, files)
    assert [path.suffix for path in models_directory.iterdir()] == [".lock"]
