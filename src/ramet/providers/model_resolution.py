"""Resolves the model names that users and agents write to `PROVIDER:MODEL`."""

from collections.abc import Collection, Mapping

from ramet.errors import Refused, SettingsError
from ramet.providers.http.sdk_variables import apply_bearer_token
from ramet.providers.presets import LOCAL_PROVIDER, PRESETS, build_profile, get_model_id, get_provider_name
from ramet.settings.model_names import get_model_family
from ramet.settings.schema import Settings
from ramet.text.name_matching import find_closest_match

_MAX_NAME_CHARS = 200
_MIN_TYPO_SIMILARITY = 0.8
_SETUP_HINT = "Set a key such as OPENAI_API_KEY or ANTHROPIC_API_KEY, or run a model on this machine with `-m local`."


class ModelNameResolver:
    """`custom_provider_names` are the names of a program's `Provider` objects, which need no API key."""

    def __init__(self, settings: Settings, environ: Mapping[str, str], custom_provider_names: Collection[str]) -> None:
        self._settings = settings
        self._environ = environ
        self._custom_provider_names = custom_provider_names
        self._configured_provider_names = [*custom_provider_names, *settings.providers]
        self.provider_names = list(dict.fromkeys([*self._configured_provider_names, *PRESETS]))
        """All provider names, with the configured ones before the presets."""

    def resolve_default_model(self) -> tuple[str, str | None]:
        """Return the `model` setting as `PROVIDER:MODEL`, and a notice if the model or the provider was inferred."""
        name = (self._settings.model or "").strip()
        explicit_provider = self._find_provider_prefix(name) if name else None
        if explicit_provider:
            return self.qualify_model_name(name, explicit_provider), None

        model = self._infer_provider_for_name(name) if name else self._select_first_default_model()
        provider_name = get_provider_name(model)
        key_variable = "" if provider_name in self._custom_provider_names else self._get_key_variable(provider_name)
        reason = f", since {key_variable} is set" if key_variable else ""
        return model, f"Using {model}{reason}. Choose another with -m PROVIDER:MODEL."

    def qualify_model_name(self, name: str, parent_model: str) -> str:
        """Return `name` as `PROVIDER:MODEL`.

        A provider name alone selects its default model. A name without a provider uses that of `parent_model`.
        """
        name = name.strip()
        if not name.isprintable():
            raise SettingsError(f"The model name {name!r} contains a non-printable character.")
        provider_name = self._find_provider_prefix(name)
        if provider_name:
            model_id = get_model_id(name).strip()
        else:
            provider_name = get_provider_name(parent_model)
            model_id = name
        model_id = model_id or self._get_default_model_id(provider_name)
        if not model_id:
            raise SettingsError(
                f"The provider {provider_name} has no default model. Specify one as {provider_name}:MODEL."
            )
        return f"{provider_name}:{model_id}"

    def resolve_child_model(self, name: str, parent_model: str) -> str:
        """Qualify a `name` that an agent requested, and raise `Refused` unless the user's settings allow it."""
        if len(name) > _MAX_NAME_CHARS and name != parent_model:
            raise Refused(f"`model` must have at most {_MAX_NAME_CHARS} characters.")
        if not name.strip():
            return parent_model
        model = self.qualify_model_name(name, parent_model)
        if model == parent_model:
            return model

        configured_models = self._list_configured_models(parent_model)
        allowed_providers = {*self._configured_provider_names, *map(get_provider_name, configured_models)}
        provider_name = get_provider_name(model)
        if provider_name not in allowed_providers:
            raise Refused(
                f"The user's settings do not name the provider {provider_name}. "
                f"Omit `model`, or use a model of {' or '.join(sorted(allowed_providers))}."
            )
        is_local = provider_name == LOCAL_PROVIDER and LOCAL_PROVIDER not in self._custom_provider_names
        if is_local and model not in configured_models:
            allowed_models = " or ".join(sorted(configured_models))
            raise Refused(f"Only the user can choose a local model. Omit `model`, or use {allowed_models}.")
        return model

    def _list_configured_models(self, parent_model: str) -> set[str]:
        models = {parent_model}
        if self._settings.model:
            default_model, _ = self.resolve_default_model()
            models.add(default_model)
        if self._settings.agents.default_subagent_model:
            models.add(self.qualify_model_name(self._settings.agents.default_subagent_model, parent_model))
        return models

    def _select_first_default_model(self) -> str:
        for provider_name in self._list_available_providers():
            if self._get_default_model_id(provider_name):
                return self.qualify_model_name(provider_name, provider_name)
        raise SettingsError(f"No model is set and no API key was found. {_SETUP_HINT}")

    def _infer_provider_for_name(self, name: str) -> str:
        """Qualify `name` with the first available provider, preferring one whose default model has the same family."""
        suggested_provider = self._suggest_provider_for_typo(name)
        if suggested_provider:
            raise SettingsError(
                f"The model {name!r} has an unknown provider. Did you mean {suggested_provider}:{get_model_id(name)}?"
            )
        available_providers = self._list_available_providers()
        if not available_providers:
            raise SettingsError(f"The model {name!r} has no known provider and no API key was found. {_SETUP_HINT}")
        for provider_name in available_providers:
            if get_model_family(self._get_default_model_id(provider_name)) == get_model_family(name):
                return self.qualify_model_name(name, provider_name)
        return self.qualify_model_name(name, available_providers[0])

    def _find_provider_prefix(self, name: str) -> str | None:
        """Return the provider that `name` starts with. An exact match takes precedence over a case-insensitive one."""
        prefix = get_provider_name(name).strip()
        if prefix in self.provider_names:
            return prefix
        for provider_name in self.provider_names:
            if provider_name.lower() == prefix.lower():
                return provider_name
        return None

    def _suggest_provider_for_typo(self, name: str) -> str | None:
        """Detect a misspelled provider prefix, which would otherwise send the prompt to a different vendor."""
        prefix, colon, suffix = name.partition(":")
        # `llama3:8b` is a model name with a tag.
        is_tagged_model = suffix[:1].isdigit() or suffix == "latest" or any(map(str.isdigit, prefix))
        if not colon or is_tagged_model:
            return None
        # The length check prevents `codellama` from matching `ollama`.
        candidates = [candidate for candidate in self.provider_names if abs(len(candidate) - len(prefix)) <= 1]
        return find_closest_match(prefix, candidates, _MIN_TYPO_SIMILARITY)

    def _list_available_providers(self) -> list[str]:
        return [*self._custom_provider_names, *filter(self._is_available, self.provider_names)]

    def _is_available(self, provider_name: str) -> bool:
        """Whether the provider's API key is set, or it needs none and the user configured it."""
        key_variable = self._get_key_variable(provider_name)
        if key_variable:
            return bool(self._environ.get(key_variable, "").strip())
        return provider_name in self._configured_provider_names and provider_name != LOCAL_PROVIDER

    def _get_key_variable(self, provider_name: str) -> str:
        profile = build_profile(provider_name, self._settings.providers)
        return apply_bearer_token(provider_name, profile, self._environ).env_key

    def _get_default_model_id(self, provider_name: str) -> str:
        """Return "" if the provider has no default model."""
        profile = build_profile(provider_name, self._settings.providers)
        if profile.default_model:
            return profile.default_model
        if provider_name in self._custom_provider_names:
            return "default"
        if provider_name == LOCAL_PROVIDER:
            from ramet.providers.local.model_defaults import DEFAULT_MODEL  # Deferred, as is all of the `local` extra.

            return DEFAULT_MODEL
        return ""
