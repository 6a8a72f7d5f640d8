"""A model with SmolLM2's architecture and random weights, and a fake Hugging Face server for it.

Importing this module skips the importing test module if the `local` extra is not installed.
"""

import asyncio
import hashlib
import json

import pytest
from aiohttp import web

from ramet.errors import SettingsError
from ramet.providers.local.model_defaults import DEFAULT_MODEL, validate_model

try:
    validate_model(DEFAULT_MODEL)
except SettingsError as error:
    pytest.skip(str(error), allow_module_level=True)

import gguf
import numpy as np

HIDDEN_SIZE = 64
HEAD_COUNT = 2
VOCABULARY_SIZE = 288
REVISION = "a" * 40


def make_weights():
    shapes = {"model.embed_tokens": (VOCABULARY_SIZE, HIDDEN_SIZE), "model.norm": (HIDDEN_SIZE,)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        shapes[f"model.layers.0.{name}"] = (HIDDEN_SIZE,)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        shapes[f"model.layers.0.{name}_proj"] = (HIDDEN_SIZE, HIDDEN_SIZE)
    rng = np.random.default_rng(0)
    return {f"{name}.weight": rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def encode_safetensors(tensors, dtype):
    header = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, values in tensors.items():
        values_by_dtype = {"F32": values, "F16": values.astype("<f2"), "BF16": (values.view("<u4") >> 16).astype("<u2")}
        tensor_data = values_by_dtype[dtype].tobytes()
        header[name] = {
            "dtype": dtype,
            "shape": values.shape,
            "data_offsets": [len(data), len(data) + len(tensor_data)],
        }
        data += tensor_data
    encoded_header = json.dumps(header).encode()
    return len(encoded_header).to_bytes(8, "little") + encoded_header + data


def make_model_files(dtype="F32", **config_overrides):
    """Return the content of a safetensors model directory, by file name."""
    config = {
        "model_type": "llama",
        "hidden_size": HIDDEN_SIZE,
        "intermediate_size": HIDDEN_SIZE,
        "max_position_embeddings": 2048,
        "num_attention_heads": HEAD_COUNT,
        "num_key_value_heads": HEAD_COUNT,
        "num_hidden_layers": 1,
        "rms_norm_eps": 1e-5,
        "vocab_size": VOCABULARY_SIZE,
        "bos_token_id": 257,
        "eos_token_id": 258,
    }
    # Byte-level BPE maps the 188 printable bytes to themselves, and the other 68 to U+0100 and up.
    tokens = [*map(chr, (*range(33, 127), *range(161, 173), *range(174, 324))), "ab"]
    tokenizer = {
        "model": {"vocab": {token: token_id for token_id, token in enumerate(tokens)}, "merges": ["a b"]},
        "added_tokens": [
            {"id": 257, "content": "<|im_start|>", "special": True},
            {"id": 258, "content": "<|im_end|>", "special": True},
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
    }
    return {
        "config.json": json.dumps(config | config_overrides).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": encode_safetensors(make_weights(), dtype),
    }


def write_model_files(directory, files):
    directory.mkdir(exist_ok=True)
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return directory


def split_gguf(gguf_path, output_directory):
    """Split a GGUF file into shards, and return their content by file name."""
    reader = gguf.GGUFReader(gguf_path)
    writer = gguf.GGUFWriter(output_directory / "tiny-Q8_0.gguf", "llama", split_max_tensors=6)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {path.name: path.read_bytes() for path in output_directory.glob("tiny-Q8_0-*.gguf")}


class FakeHub:
    """Serves one repository, `owner/tiny`, on the two routes that a download uses."""

    def __init__(self):
        self.files = {}
        self.architecture = None
        self.is_gated = False
        self.downloaded_names = []
        self.stalled_name = ""
        """The download of this file stalls halfway, and sets `stall_event`."""
        self.stall_event = asyncio.Event()
        self.app = web.Application()
        self.app.router.add_get("/api/models/owner/tiny", self._serve_repository_info)
        self.app.router.add_get("/owner/tiny/resolve/{revision}/{name:.+}", self._serve_file)

    async def _serve_repository_info(self, request):
        siblings = [{"rfilename": name} for name in self.files]
        info = {"id": "owner/tiny", "sha": REVISION, "siblings": siblings, "gguf": {"architecture": self.architecture}}
        return web.json_response(info)

    async def _serve_file(self, request):
        if self.is_gated:
            return web.Response(status=403, headers={"X-Error-Code": "GatedRepo"})
        name = request.match_info["name"]
        data = self.files[name]
        headers = {"X-Repo-Commit": REVISION, "ETag": hashlib.sha256(data).hexdigest()}
        if request.method == "GET":
            self.downloaded_names.append(name)
            if name == self.stalled_name:
                response = web.StreamResponse(headers=headers | {"Content-Length": str(len(data))})
                await response.prepare(request)
                await response.write(data[: len(data) // 2])
                self.stall_event.set()
                await asyncio.Event().wait()
        return web.Response(body=data, headers=headers)
