"""The built-in settings of providers and models, and their merging with the user's `[providers.NAME]` table."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from msgspec import field
from msgspec.structs import asdict

from ramet.settings.providers import CacheMarks, EditTool, ProviderSettings, Thinking, TokenField, Wire, WireEffort

LOCAL_PROVIDER = "local"
ALL_EFFORTS: tuple[WireEffort, ...] = get_args(WireEffort)
"""In ascending order."""


class ProviderProfile(ProviderSettings, frozen=True, kw_only=True):
    """The effective settings for a provider or a model, as returned by `build_profile`.

    Every setting is inherited. Only those with a default other than None are narrowed here.
    """

    wire: Wire = "chat"
    base_url: str = ""
    env_key: str = ""
    key_header: str = "Authorization"
    headers: dict[str, str] = field(default_factory=dict)
    env_headers: dict[str, str] = field(default_factory=dict)
    vision: bool = True
    edit_tool: EditTool = "apply_patch"
    max_retries: int = 5
    idle_timeout_ms: int = 300_000
    rate_limit_timeout_ms: int = 90_000
    outage_timeout_ms: int = 1_800_000
    max_tokens_field: TokenField = "max_tokens"
    efforts: tuple[WireEffort, ...] = ALL_EFFORTS
    thinking: Thinking = "adaptive"
    cache_marks: CacheMarks = "none"
    extra_body: dict[str, Any] = field(default_factory=dict)


_WIRE_DEFAULTS: dict[Wire, ProviderSettings] = {
    "responses": ProviderSettings(cache_key=True),
    "chat": ProviderSettings(),
    "messages": ProviderSettings(
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
        efforts=("low", "medium", "high", "xhigh", "max"),
        cache_marks="anthropic",
    ),
}

# If `model` is unset, the first preset whose `env_key` is in the environment is used.
PRESETS: dict[str, ProviderSettings] = {
    "openai": ProviderSettings(
        wire="responses", base_url="https://api.openai.com/v1", env_key="OPENAI_API_KEY", default_model="gpt-6.2-sol"
    ),
    "openai-chat": ProviderSettings(
        base_url="https://api.openai.com/v1",
        env_key="OPENAI_API_KEY",
        default_model="gpt-6-sol",  # Later Sol models call tools only through the Responses API.
        max_tokens_field="max_completion_tokens",
    ),
    "anthropic": ProviderSettings(
        wire="messages",
        base_url="https://api.anthropic.com",
        env_key="ANTHROPIC_API_KEY",
        headers={"anthropic-version": "2026-10-21"},
        default_model="claude-sonnet-5-6",
    ),
    "gemini": ProviderSettings(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        env_key="GEMINI_API_KEY",
        default_model="gemini-3.8-flash",
        price_list="google",
        efforts=("low", "medium", "high"),
        requires_signatures=True,
    ),
    "openrouter": ProviderSettings(
        base_url="https://openrouter.ai/api/v1",
        env_key="OPENROUTER_API_KEY",
        default_model="anthropic/claude-sonnet-5.6",
        price_list="openrouter",
        efforts=("none", "minimal", "low", "medium", "high", "xhigh"),
    ),
    "deepseek": ProviderSettings(
        base_url="https://api.deepseek.com",
        env_key="DEEPSEEK_API_KEY",
        default_model="deepseek-v4-pro",
        price_list="deepseek",
        efforts=("low", "high", "max"),
        requires_reasoning_content=True,
    ),
    "moonshot": ProviderSettings(
        base_url="https://api.moonshot.ai/v1",
        env_key="MOONSHOT_API_KEY",
        default_model="kimi-k3",
        price_list="moonshotai",
        max_tokens_field="max_completion_tokens",
        efforts=(),
        requires_reasoning_content=True,
        cache_key=True,
    ),
    "minimax": ProviderSettings(
        wire="messages",
        base_url="https://api.minimax.io/anthropic",
        env_key="MINIMAX_API_KEY",
        key_header="Authorization",
        default_model="MiniMax-M3",
        price_list="minimax",
        efforts=(),
    ),
    # A local server can be idle for many minutes while it loads a model or processes a prompt.
    "ollama": ProviderSettings(
        base_url="http://localhost:11434/v1", idle_timeout_ms=1_800_000, efforts=("none", "low", "medium", "high")
    ),
    LOCAL_PROVIDER: ProviderSettings(
        vision=False, max_retries=2, max_concurrent_requests=1, idle_timeout_ms=0, efforts=()
    ),
}

BASE_URL_VARIABLES = {"openai": "OPENAI_BASE_URL", "openai-chat": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}

_COMMON_EFFORTS: tuple[WireEffort, ...] = ("low", "medium", "high")

# Substring -> pattern -> overrides. Both are searched for in "PROVIDER:MODEL", and later matches take precedence.
# The substring avoids compiling patterns that cannot match.
# `price_list` is set per model: `openai` and `anthropic` also address compatible servers, whose models are unlisted.
_MODEL_OVERRIDES: dict[str, dict[str, ProviderSettings]] = {
    "gpt": {
        r"^openai(-chat)?:.*gpt": ProviderSettings(price_list="openai"),
        r"^openai-chat:gpt-\d": ProviderSettings(cache_key=True),
        r"^openai(-chat)?:gpt-(5\.[6-9]|[6-9])": ProviderSettings(cache_marks="openai"),
        r":gpt-5(-|$)": ProviderSettings(efforts=("minimal", *_COMMON_EFFORTS)),
        r":gpt-5\.1": ProviderSettings(efforts=("none", *_COMMON_EFFORTS)),
        r":gpt-5\.[2-5]": ProviderSettings(efforts=("none", *_COMMON_EFFORTS, "xhigh")),
        r":gpt-(5\.[6-9]|[6-9])": ProviderSettings(efforts=("none", *_COMMON_EFFORTS, "xhigh", "max")),
        r":gpt-(6\.\d+-sol|[\d.]+-astra)": ProviderSettings(efforts=(*_COMMON_EFFORTS, "xhigh", "max")),
        r":gpt-5\.[2-5]-pro": ProviderSettings(efforts=("medium", "high", "xhigh")),
        r"^openai-chat:gpt-(5\.[6-9]|[6-9])": ProviderSettings(efforts=("none", *_COMMON_EFFORTS, "xhigh")),
        r"^openai-chat:gpt-(6\.\d+-sol|[\d.]+-astra)": ProviderSettings(efforts=(*_COMMON_EFFORTS, "xhigh")),
        r":gpt-[34]": ProviderSettings(efforts=()),
        r":gpt-[5-9]": ProviderSettings(freeform_patch=True),
        # Above 272,000 input tokens, the whole request has a higher price. Codex uses these limits.
        r"[:/]gpt-(5\.[4-9]|[6-9])": ProviderSettings(max_context_tokens=272_000),
        r"[:/]gpt-6\.\d+-(sol|terra)": ProviderSettings(max_context_tokens=500_000),
    },
    ":codex": {r"^openai(-chat)?:codex": ProviderSettings(price_list="openai")},
    ":o": {
        r"^openai(-chat)?:o\d": ProviderSettings(price_list="openai"),
        r"^openai-chat:o\d": ProviderSettings(cache_key=True),
        r":o\d": ProviderSettings(efforts=_COMMON_EFFORTS),
    },
    "kimi-k3": {r"^moonshot:": ProviderSettings(efforts=("low", "high", "max"))},
    "anthropic/": {r"^openrouter:~?anthropic/": ProviderSettings(cache_marks="anthropic", long_cache_ttl=True)},
    "MiniMax-M3": {
        r"^minimax:": ProviderSettings(
            thinking="toggle", thinks_by_default=True, efforts=("none", "high"), max_context_tokens=512_000
        )
    },
    "claude": {
        r"^anthropic:.*claude": ProviderSettings(price_list="anthropic"),
        r"[:.]claude-": ProviderSettings(max_output_tokens=64_000, long_cache_ttl=True),
        # These write their notes between calls as thinking blocks, which are empty unless a summary is requested.
        r"[:.]claude-((opus|sonnet)-(5-[5-9]|[6-9])|fable|mythos-[5-9])": ProviderSettings(
            max_output_tokens=128_000, thinks_by_default=True, reasoning_summary=True
        ),
        r"[:./]claude-haiku-5[-.]5": ProviderSettings(max_context_tokens=100_000),  # The price is higher above this.
        r"[:.]claude-\w+-4-6": ProviderSettings(efforts=(*_COMMON_EFFORTS, "max")),
        r"[:.]claude-\w+-4-[0-5]": ProviderSettings(thinking="budget", efforts=ALL_EFFORTS, max_output_tokens=32_000),
    },
}

_STRING_EDIT_FAMILIES = (
    "claude",
    "gemini",
    "gemma",
    "deepseek",
    "kimi",
    "minimax",
    "qwen",
    "glm",
    "grok",
    "llama",
    "mistral",
    "devstral",
    "codestral",
)
"""Substrings of the names of the models that get `edit_file`. GPT models and unknown ones get `apply_patch`."""


_TEXT_ONLY_MODELS = (
    "gpt-3.5",
    "gpt-oss",
    "o1-mini",
    "o3-mini",
    "deepseek-r1",
    "deepseek-v3",
    "deepseek-v4-pro",
    "minimax-m2",
    "qwen2.5-coder",
    "qwen3-coder",
)
"""Substrings of lowercase model names. `ImageFallbackProvider` handles the errors of other such models."""


def get_provider_name(model: str) -> str:
    """Return the `PROVIDER` of `PROVIDER:MODEL`."""
    return model.partition(":")[0]


def get_model_id(model: str) -> str:
    """Return the `MODEL` of `PROVIDER:MODEL`, which may itself contain colons."""
    return model.partition(":")[2]


def build_profile(model: str, settings_by_provider: Mapping[str, ProviderSettings]) -> ProviderProfile:
    """Return the effective settings for `PROVIDER:MODEL`. A provider name alone omits the model's overrides.

    In ascending precedence: the wire's defaults, the preset, the model's overrides and `settings_by_provider`.
    Tables are merged by key, and other values are replaced.
    """
    provider_name = get_provider_name(model)
    preset = PRESETS.get(provider_name, ProviderSettings())
    user_settings = settings_by_provider.get(provider_name, ProviderSettings())
    wire_defaults = _WIRE_DEFAULTS[user_settings.wire or preset.wire or "chat"]
    values: dict[str, Any] = {}
    for layer in (wire_defaults, preset, *_find_model_overrides(model), user_settings):
        for field_name, value in asdict(layer).items():
            if isinstance(value, dict):
                values[field_name] = values.get(field_name, {}) | value
            elif value is not None:
                values[field_name] = value
    if "max_retries" in values:  # An explicit value also bounds the retries during an outage.
        values.setdefault("outage_timeout_ms", 0)
    return ProviderProfile(**values)


def _find_model_overrides(model: str) -> Iterator[ProviderSettings]:
    model_id = get_model_id(model).lower()
    if any(substring in model_id for substring in _TEXT_ONLY_MODELS):
        yield ProviderSettings(vision=False)
    if any(family in model_id for family in _STRING_EDIT_FAMILIES):
        yield ProviderSettings(edit_tool="edit_file")
    for substring, overrides_by_pattern in _MODEL_OVERRIDES.items():
        if substring in model:
            for pattern, overrides in overrides_by_pattern.items():
                if re.search(pattern, model):
                    yield overrides
