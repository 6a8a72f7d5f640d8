"""Converts SmolLM2 and SmolLM3 from safetensors to GGUF, one tensor at a time, using numpy instead of torch."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import gguf
import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ramet.errors import SettingsError
from ramet.providers.local.gguf_header import build_corrupt_file_error

ValueT = TypeVar("ValueT")

_NUMPY_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_F32 = gguf.GGMLQuantizationType.F32
_TENSORS_PER_LAYER = 9
"""Four attention matrices, three feed-forward matrices and two norms."""
_TENSORS_OUTSIDE_LAYERS = 2
"""The embeddings and the final norm. The output matrix is optional."""


class _ModelFamily(Struct, frozen=True):
    architecture: gguf.MODEL_ARCH
    gguf_pre_tokenizer: str
    pre_tokenizer_steps: list[str]


_FAMILY_BY_MODEL_TYPE = {
    "llama": _ModelFamily(gguf.MODEL_ARCH.LLAMA, "smollm", ["Digits", "ByteLevel"]),
    "smollm3": _ModelFamily(gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe", ["Split", "ByteLevel"]),
}


class _ConfigHeader(Struct):
    """The fields of `config.json` that can be read for any architecture."""

    model_type: str = "unknown"
    quantization_config: object = None


class _RopeParameters(Struct):
    rope_theta: float | None = None
    rope_type: str = "default"


class ModelConfig(Struct):
    """The `config.json` of a supported model."""

    model_type: str
    hidden_size: int
    intermediate_size: int
    max_position_embeddings: int
    num_attention_heads: int
    num_hidden_layers: int
    num_key_value_heads: int
    rms_norm_eps: float
    vocab_size: int
    rope_theta: float = 10_000
    rope_scaling: object = None
    rope_parameters: _RopeParameters = msgspec.field(default_factory=_RopeParameters)

    @property
    def family(self) -> _ModelFamily:
        return _FAMILY_BY_MODEL_TYPE[self.model_type]


class _AddedToken(Struct):
    id: int
    content: str
    special: bool


class _PreTokenizer(Struct):
    type: str
    pretokenizers: "list[_PreTokenizer]" = []


class _TokenizerModel(Struct):
    vocab: dict[str, int]


class _TokenizerFile(Struct):
    model: _TokenizerModel
    added_tokens: list[_AddedToken] = []
    pre_tokenizer: _PreTokenizer | None = None


class _TensorHeader(Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


class _StoredTensor(Struct):
    """The location of one tensor in a safetensors file."""

    name: str
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * np.dtype(_NUMPY_DTYPES[self.dtype]).itemsize

    @property
    def output_type(self) -> gguf.GGMLQuantizationType:
        """Q8_0 for a matrix whose rows consist of whole quantization blocks, otherwise F32."""
        block_size, _ = gguf.GGML_QUANT_SIZES[_Q8_0]
        return _Q8_0 if len(self.shape) == 2 and self.shape[1] % block_size == 0 else _F32

    def load_weights(self) -> NDArray[np.float32]:
        values = np.fromfile(self.path, _NUMPY_DTYPES[self.dtype], math.prod(self.shape), offset=self.offset)
        values = values.reshape(self.shape)
        if self.dtype == "BF16":
            # numpy has no bfloat16, which is the upper half of a float32.
            return (values.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return values.astype(np.float32)


def read_model_config(path: Path, model: str) -> ModelConfig:
    """Read `config.json`, and raise `SettingsError` unless the model can be converted. `model` is used in errors."""
    header = _read_json_file(path, _ConfigHeader)
    if header.model_type not in _FAMILY_BY_MODEL_TYPE:
        raise _build_unsupported_error(model, f"its architecture is {header.model_type!r}")
    if header.quantization_config:
        raise _build_unsupported_error(model, "its weights are already quantized")
    config = _read_json_file(path, ModelConfig)
    if config.rope_scaling or config.rope_parameters.rope_type != "default":
        raise _build_unsupported_error(model, "it scales its position embeddings")
    return config


def read_vocabulary(path: Path, config: ModelConfig, model: str) -> list[tuple[str, gguf.TokenType]]:
    """Return the tokens in `tokenizer.json` by id. Only the tokenizer distinguishes SmolLM2 from other Llamas."""
    tokenizer = _read_json_file(path, _TokenizerFile)
    steps = [step.type for step in tokenizer.pre_tokenizer.pretokenizers] if tokenizer.pre_tokenizer else []
    if steps != config.family.pre_tokenizer_steps:
        raise _build_unsupported_error(model, "its tokenizer is not SmolLM's")
    token_by_id = {token_id: (text, gguf.TokenType.NORMAL) for text, token_id in tokenizer.model.vocab.items()}
    for token in tokenizer.added_tokens:
        token_type = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        token_by_id[token.id] = (token.content, token_type)
    return [
        token_by_id.get(token_id, (f"[PAD{token_id}]", gguf.TokenType.UNUSED)) for token_id in range(config.vocab_size)
    ]


def convert_to_gguf(directory: Path, output_path: Path, model: str, on_progress: Callable[[int, int], None]) -> None:
    """Write the model in `directory` as Q8_0. `on_progress` receives the converted and the total input bytes."""
    config = read_model_config(directory / "config.json", model)
    vocabulary = read_vocabulary(directory / "tokenizer.json", config, model)
    tensors = [tensor for path in sorted(directory.glob("*.safetensors")) for tensor in _list_tensors(path)]
    gguf_names = _map_tensor_names(tensors, config, model)
    writer = gguf.GGUFWriter(output_path, gguf.MODEL_ARCH_NAMES[config.family.architecture])
    try:
        _add_model_metadata(writer, config)
        writer.add_token_list([text for text, _ in vocabulary])
        writer.add_token_types([token_type for _, token_type in vocabulary])
        gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer, quiet=True)
        for gguf_name, tensor in zip(gguf_names, tensors, strict=True):
            output_bytes = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.output_type))
            writer.add_tensor_info(gguf_name, tensor.shape, np.dtype(np.float32), output_bytes, tensor.output_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        total_bytes = sum(tensor.byte_count for tensor in tensors)
        converted_bytes = 0
        for tensor in tensors:
            writer.write_tensor_data(gguf.quantize(_load_permuted_weights(tensor, config), tensor.output_type))
            converted_bytes += tensor.byte_count
            on_progress(converted_bytes, total_bytes)
    finally:
        writer.close()


def _add_model_metadata(writer: gguf.GGUFWriter, config: ModelConfig) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters.rope_theta or config.rope_theta)
    writer.add_rope_dimension_count(config.hidden_size // config.num_attention_heads)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(config.family.gguf_pre_tokenizer)


def _map_tensor_names(tensors: list[_StoredTensor], config: ModelConfig, model: str) -> list[str]:
    """Return the GGUF names of `tensors`. This detects a missing shard, so that a partial model is never cached."""
    name_map = gguf.get_tensor_name_map(config.family.architecture, config.num_hidden_layers)
    gguf_names = []
    for tensor in tensors:
        gguf_name = name_map.get_name(tensor.name, try_suffixes=(".weight",))
        if not gguf_name:
            raise _build_unsupported_error(model, f"it has an unknown tensor {tensor.name!r}")
        gguf_names.append(gguf_name)
    actual_count = sum(name != "output.weight" for name in gguf_names)
    expected_count = _TENSORS_PER_LAYER * config.num_hidden_layers + _TENSORS_OUTSIDE_LAYERS
    if actual_count != expected_count:
        raise SettingsError(f"{model} has {actual_count} tensors in *.safetensors, and should have {expected_count}.")
    return gguf_names


def _load_permuted_weights(tensor: _StoredTensor, config: ModelConfig) -> NDArray[np.float32]:
    """Interleave query and key rows: RoPE pairs a head's adjacent rows in llama.cpp, and its halves in transformers."""
    weights = tensor.load_weights()
    module_name = tensor.name.split(".")[-2]
    head_count = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}.get(module_name)
    if not head_count:
        return weights
    return weights.reshape(head_count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


def _list_tensors(path: Path) -> Iterator[_StoredTensor]:
    """A safetensors file consists of the header size (8 bytes), a JSON header and the data."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        data_offset = 8 + header_size
        if data_offset > file_size:
            raise build_corrupt_file_error(path)
        try:
            raw_headers = msgspec.json.decode(file.read(header_size), type=dict[str, Any])
            raw_headers.pop("__metadata__", None)
            header_by_name = msgspec.convert(raw_headers, dict[str, _TensorHeader])
        except msgspec.DecodeError as error:
            raise build_corrupt_file_error(path) from error
    for name, header in header_by_name.items():
        if header.dtype not in _NUMPY_DTYPES:
            raise _build_unsupported_error(str(path), f"its weights are {header.dtype}")
        tensor = _StoredTensor(name, path, data_offset + header.data_offsets[0], header.dtype, header.shape)
        if tensor.offset + tensor.byte_count > file_size:
            raise build_corrupt_file_error(path)
        yield tensor


def _read_json_file(path: Path, value_type: type[ValueT]) -> ValueT:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), value_type)
    except FileNotFoundError as error:
        raise SettingsError(f"{path.parent} has no {path.name}. Specify a GGUF file or a SmolLM directory.") from error
    except ValueError as error:
        raise SettingsError(f"Cannot use {path}: {error}") from error


def _build_unsupported_error(model: str, reason: str) -> SettingsError:
    return SettingsError(f"Cannot convert {model}: {reason}. ramet converts only SmolLM2 and SmolLM3; use a GGUF file.")
