"""The entry point of the child process that runs llama.cpp's server."""

from importlib.resources import files
from pathlib import Path

import xllamacpp

from ramet.providers.local.child_process import ProgressSink, ServerJob, install_immediate_exit, run_job
from ramet.providers.local.gguf_header import read_gguf_header
from ramet.providers.local.resource_limits import count_usable_cores, get_memory_limit_bytes

_TEMPERATURE = 0.2
_MAX_PROMPT_CACHE_MIB = 8192
_WARNING_VERBOSITY = 2

_running_servers: list[xllamacpp.Server] = []
"""Holds a reference, because a server stops when it is garbage-collected."""


def _build_params(job: ServerJob) -> xllamacpp.CommonParams:
    header = read_gguf_header(Path(job.model_path))
    params = xllamacpp.CommonParams()
    params.model.path = job.model_path
    params.model_alias = {"local"}
    params.n_ctx = min(job.context_window, header.context_length or job.context_window)
    params.n_predict = job.max_output_tokens
    params.sampling.temp = _TEMPERATURE
    params.sampling.user_sampling_config = xllamacpp.common_params_sampling_config.COMMON_PARAMS_SAMPLING_CONFIG_TEMP
    _configure_http_server(params, job.api_key)
    _configure_scheduling(params)
    is_smollm3 = header.architecture == "smollm3"
    is_smollm2 = header.architecture == "llama" and header.pre_tokenizer == "smollm"
    if is_smollm2 or is_smollm3:
        _configure_smollm(params, supports_reasoning=is_smollm3)
    return params


def _configure_http_server(params: xllamacpp.CommonParams, api_key: str) -> None:
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [api_key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = _WARNING_VERBOSITY
    # As with hosted models, a history that ends with a reply requests a new reply, not a continuation.
    params.prefill_assistant = False


def _configure_scheduling(params: xllamacpp.CommonParams) -> None:
    thread_count = count_usable_cores()
    params.cpuparams.n_threads = thread_count
    params.cpuparams_batch.n_threads = thread_count
    # Server slots do not share a prompt prefix, so all agents use one slot, and idle agents' state is cached in RAM.
    params.n_parallel = 1
    memory_limit_mib = get_memory_limit_bytes() >> 20
    params.cache_ram_mib = min(_MAX_PROMPT_CACHE_MIB, memory_limit_mib // 4)
    # By default, a slot is overwritten without being cached if the next prompt is similar, as every agent's prompt is.
    params.slot_prompt_similarity = 0
    # The server detects a cancelled request only between batches.
    params.n_batch = params.n_ubatch


def _configure_smollm(params: xllamacpp.CommonParams, *, supports_reasoning: bool) -> None:
    # SmolLM's bundled chat templates omit tool calls.
    template = files("ramet.providers.local").joinpath("smollm.jinja").read_text(encoding="utf-8")
    no_think = r"<think>\n\n</think>\n" if supports_reasoning else ""
    params.chat_template = f"{{%- set no_think = '{no_think}' -%}}{template}"
    # Tool calls repeat much of the context, so verifying n-gram drafts is cheaper than generating each token.
    params.speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
    params.speculative.ngram_simple.size_n = 3
    params.speculative.ngram_simple.size_m = 7


def _start_server(job: ServerJob, _send_progress: ProgressSink) -> str:
    server = xllamacpp.Server(_build_params(job))
    _running_servers.append(server)
    return f"{server.listening_address}/v1"


if __name__ == "__main__":
    run_job(ServerJob, _start_server, install_immediate_exit)
