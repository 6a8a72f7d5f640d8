"""The entry point of the child process that downloads and converts a model. ramet can stop it at any time."""

import fcntl
import glob
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
from tqdm import tqdm

from ramet.errors import SettingsError
from ramet.providers.local.child_process import DownloadJob, ProgressSink, install_graceful_exit, run_job
from ramet.providers.local.gguf_conversion import convert_to_gguf, read_model_config, read_vocabulary
from ramet.providers.local.hugging_face import HuggingFaceClient, RepositoryInfo
from ramet.providers.local.model_sources import (
    HubRepository,
    SafetensorsDirectory,
    find_model_file,
    get_cache_path,
    is_gguf_file,
)
from ramet.providers.local.quantization import select_gguf_files
from ramet.providers.protocol import ProviderError

_OPTIONAL_TOKENIZER_FILES = ("tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
_TERMINAL_UPDATE_SECONDS = 0.1
_LOG_UPDATE_SECONDS = 10
_LOAD_MODEL_PROGRAM = """
import sys, xllamacpp
params = xllamacpp.CommonParams()
params.model.path = sys.argv[1]
xllamacpp.Server(params)
"""


class ProgressWriter(io.TextIOBase):
    """A text stream that passes messages and progress bars to `send_progress`, for the parent to print."""

    def __init__(self, send_progress: ProgressSink, update_seconds: float = _TERMINAL_UPDATE_SECONDS) -> None:
        self._send_progress = send_progress
        fixed_options = {"file": self, "ncols": 79, "mininterval": update_seconds, "maxinterval": 60, "delay": 0.5}

        class ProgressBar(tqdm):  # type: ignore[misc]
            def __init__(self, **options: Any) -> None:
                super().__init__(**options | fixed_options)

        self.progress_bar_class = ProgressBar

    def write(self, text: str) -> int:
        if text:
            self._send_progress(text)
        return len(text)


def prepare_model(
    source: SafetensorsDirectory | HubRepository, models_directory: Path, progress: ProgressWriter
) -> Path:
    """Download or convert `source` into `models_directory`, unless another process has, and return the file to load."""
    models_directory.mkdir(parents=True, exist_ok=True)
    cache_path = get_cache_path(source, models_directory)
    with cache_path.with_suffix(".lock").open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.write("Waiting for another ramet process that is preparing the same model.\n")
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        existing_path = find_model_file(source, models_directory)
        if existing_path:
            return existing_path
        if isinstance(source, HubRepository):
            return _download_model(source, cache_path, progress)
        _convert_atomically(Path(source.path), cache_path, source.path, progress)
        _remove_stale_conversions(cache_path)
        return cache_path


def _remove_stale_conversions(cache_path: Path) -> None:
    """Delete the files that have the `NAME` of `cache_path` (`NAME.FINGERPRINT.gguf`) but another fingerprint."""
    name = cache_path.name.rsplit(".", 2)[0]
    for path in cache_path.parent.glob(glob.escape(name) + ".*"):
        if path.stem != cache_path.stem:
            path.unlink(missing_ok=True)


def _download_model(source: HubRepository, cache_path: Path, progress: ProgressWriter) -> Path:
    client = HuggingFaceClient(progress.progress_bar_class)
    repository = client.fetch_repository_info(source.id)
    if source.selector or any(map(is_gguf_file, repository.file_names)):
        first_shard_path = _download_gguf(
            client, repository, select_gguf_files(source, repository.file_names), progress
        )
        cache_path.unlink(missing_ok=True)
        cache_path.symlink_to(first_shard_path)
        return first_shard_path
    directory = _download_safetensors(client, repository, progress)
    _convert_atomically(directory, cache_path, source.id, progress)
    return cache_path


def _download_gguf(
    client: HuggingFaceClient, repository: RepositoryInfo, shard_names: list[str], progress: ProgressWriter
) -> Path:
    """Return the path of the first shard."""
    if repository.architecture and not _is_architecture_supported(repository.architecture):
        raise SettingsError(
            f"The embedded server cannot run {repository.id}: its architecture is {repository.architecture!r}."
        )
    progress.write(f"Downloading {shard_names[0]} from {repository.id} (first use only).\n")
    shard_paths = [client.download_file(repository, shard_name) for shard_name in shard_names]
    return shard_paths[0].absolute()


def _download_safetensors(client: HuggingFaceClient, repository: RepositoryInfo, progress: ProgressWriter) -> Path:
    """Return the model's directory. The config and the tokenizer are validated before weights are downloaded."""
    weight_files = [name for name in repository.file_names if name.endswith(".safetensors") and "/" not in name]
    if not weight_files or not {"config.json", "tokenizer.json"} <= set(repository.file_names):
        raise SettingsError(
            f"{repository.id} has no GGUF file and no SmolLM safetensors. Specify a GGUF build of the model."
        )
    config_path = client.download_file(repository, "config.json")
    config = read_model_config(config_path, repository.id)
    read_vocabulary(client.download_file(repository, "tokenizer.json"), config, repository.id)
    progress.write(f"Downloading {repository.id} (first use only).\n")
    tokenizer_files = [name for name in _OPTIONAL_TOKENIZER_FILES if name in repository.file_names]
    for file_name in tokenizer_files + weight_files:
        client.download_file(repository, file_name)
    return config_path.parent


def _convert_atomically(directory: Path, cache_path: Path, model: str, progress: ProgressWriter) -> None:
    # The lock makes a fixed name safe, and the next run then overwrites the partial file of a killed process.
    partial_path = cache_path.with_suffix(".partial")
    try:
        with progress.progress_bar_class(desc="Converting to GGUF", unit="B", unit_scale=True) as progress_bar:

            def update_progress_bar(converted_bytes: int, total_bytes: int) -> None:
                progress_bar.total = total_bytes
                progress_bar.update(converted_bytes - progress_bar.n)

            convert_to_gguf(directory, partial_path, model, update_progress_bar)
        with partial_path.open("rb") as file:
            os.fsync(file.fileno())
        partial_path.replace(cache_path)
    finally:
        partial_path.unlink(missing_ok=True)


def _is_architecture_supported(architecture: str) -> bool:
    """llama.cpp exposes no list of architectures, so this loads a file that contains only `architecture`."""
    with tempfile.NamedTemporaryFile(suffix=".gguf") as probe_file:
        writer = gguf.GGUFWriter(probe_file.name, architecture)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        command = [sys.executable, "-P", "-c", _LOAD_MODEL_PROGRAM, probe_file.name]
        process = subprocess.run(command, capture_output=True, check=False)
    return b"unknown model architecture" not in process.stdout + process.stderr


def _execute_job(job: DownloadJob, send_progress: ProgressSink) -> str:
    progress = ProgressWriter(send_progress, _TERMINAL_UPDATE_SECONDS if job.is_interactive else _LOG_UPDATE_SECONDS)
    try:
        return str(prepare_model(job.source, Path(job.models_directory), progress))
    except OSError as error:
        raise ProviderError(f"Cannot prepare the model in {job.models_directory}: {error}") from error


if __name__ == "__main__":
    run_job(DownloadJob, _execute_job, install_graceful_exit)
