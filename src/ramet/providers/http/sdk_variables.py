"""The environment variables that configure the vendors' own SDKs for an account or a gateway."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from ramet.providers.presets import PRESETS, ProviderProfile
from ramet.text.redaction import parse_header_lines


class _SdkVariables(Struct, frozen=True, kw_only=True):
    """The names of the variables that one SDK reads."""

    custom_headers: str = ""
    bearer_token: str = ""
    by_header_name: dict[str, str] = {}


_OPENAI_VARIABLES = _SdkVariables(
    custom_headers="OPENAI_CUSTOM_HEADERS",
    by_header_name={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
)
_VARIABLES_BY_PROVIDER = {
    "openai": _OPENAI_VARIABLES,
    "openai-chat": _OPENAI_VARIABLES,
    "anthropic": _SdkVariables(custom_headers="ANTHROPIC_CUSTOM_HEADERS", bearer_token="ANTHROPIC_AUTH_TOKEN"),
}

SDK_VARIABLE_NAMES = frozenset(
    name
    for variables in _VARIABLES_BY_PROVIDER.values()
    for name in (variables.custom_headers, variables.bearer_token, *variables.by_header_name.values())
    if name
)


def apply_bearer_token(provider_name: str, profile: ProviderProfile, environ: Mapping[str, str]) -> ProviderProfile:
    """Return `profile` with the SDK's token variable as its `env_key`, if that is set and the API key is not."""
    token_variable = _get_variables(provider_name, profile).bearer_token
    if _read_variable(token_variable, environ) and not _read_variable(profile.env_key, environ):
        return replace(profile, env_key=token_variable, key_header="Authorization")
    return profile


def read_sdk_headers(provider_name: str, profile: ProviderProfile, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that `environ` sets and `profile` does not, by lower-case name."""
    variables = _get_variables(provider_name, profile)
    headers = {name: _read_variable(variable, environ) for name, variable in variables.by_header_name.items()}
    headers |= parse_header_lines(_read_variable(variables.custom_headers, environ))
    configured_names = {name.lower() for name in (*profile.headers, *profile.env_headers)}
    return {name: value for name, value in headers.items() if value and name not in configured_names}


def _get_variables(provider_name: str, profile: ProviderProfile) -> _SdkVariables:
    """The variables belong to the account of the preset's `env_key`, so none applies with another `env_key`."""
    if provider_name in _VARIABLES_BY_PROVIDER and profile.env_key == PRESETS[provider_name].env_key:
        return _VARIABLES_BY_PROVIDER[provider_name]
    return _SdkVariables()


def _read_variable(name: str, environ: Mapping[str, str]) -> str:
    return environ.get(name, "").strip()
