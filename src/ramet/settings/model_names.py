"""Model aliases, model families, and the resolution of a role's model against its parent's provider.

Most role files were written for one vendor's product, and name a model that only that vendor serves.
"""

import re
from collections.abc import Mapping

from ramet.settings.schema import Settings
from ramet.text.name_matching import find_normalized_match

CLAUDE_ALIASES = {
    "fable": "claude-fable-5-2",
    "opus": "claude-opus-5-6",
    "sonnet": "claude-sonnet-5-6",
    "haiku": "claude-haiku-5-5",
}
_VENDOR_FAMILIES = ("GPT", "claude", "gemini", "deepseek", "kimi", "minimax")
_KEYLESS_PROVIDERS = ("local", "ollama")
_OPENAI_PROVIDERS = ("openai", "openai-chat")


def resolve_alias(model: str, aliases: Mapping[str, str]) -> str | None:
    """Return the value that `[model_aliases]` gives to `model`, or None if it is not an alias."""
    alias = find_normalized_match(model, aliases)
    return aliases[alias] if alias else None


def get_provider_prefix(model: str | None) -> str | None:
    """Return the text before the first colon. It need not be a provider: `qwen3:8b` gives `qwen3`."""
    if model and (":" in model or model == "local"):
        return model.partition(":")[0]
    return None


def get_model_family(name: str) -> str:
    """Return the leading word of a model name, such as "claude". All of OpenAI's naming schemes give "GPT"."""
    name = name.lower()
    if re.match(r"gpt-\d|o\d|codex|chatgpt", name):
        return "GPT"
    return re.split("[^a-z]", name, maxsplit=1)[0]


def is_provider_configured(provider: str, settings: Settings, environ: Mapping[str, str]) -> bool:
    """Return whether `provider` needs no key, occurs in `settings`, or has an API key in `environ`."""
    models = (settings.model, settings.agents.default_subagent_model, *settings.model_aliases.values())
    if provider in (*_KEYLESS_PROVIDERS, *settings.providers, *map(get_provider_prefix, models)):
        return True
    return bool(environ.get(f"{provider.removesuffix('-chat').upper()}_API_KEY"))


def resolve_on_parent_provider(model: str, parent_model: str) -> str | None:
    """Return `model` as `PROVIDER:MODEL` on the provider of `parent_model`, or None if that may not serve it."""
    provider, _, parent_name = parent_model.partition(":")
    # The `local` provider would download any model that a role names.
    if not parent_name or provider == "local":
        return None
    if model.startswith(f"{provider}:"):
        return model
    if provider == "anthropic":
        model = CLAUDE_ALIASES.get(model, model)
    if get_provider_prefix(model) in _OPENAI_PROVIDERS and provider in _OPENAI_PROVIDERS:
        return f"{provider}:{model.partition(':')[2]}"
    name = model.removeprefix(f"{provider}/")
    if name in CLAUDE_ALIASES or _has_provider(name) or _infer_vendor(name) != _infer_vendor(parent_name):
        return None
    return f"{provider}:{name}"


def _has_provider(name: str) -> bool:
    """Return whether `name` starts with a provider. In `qwen3:8b` and `llama3:latest`, the colon precedes a tag."""
    return name == "local" or bool(re.match(r"[^:/]+:(?!\d|latest$)", name))


def _infer_vendor(name: str) -> str:
    """Classify a model name by who serves it. Gateways use names of the form `VENDOR/MODEL`."""
    if "/" in name:
        return "gateway"
    family = get_model_family(name)
    return family if family in _VENDOR_FAMILIES else "other"
