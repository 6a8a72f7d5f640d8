import msgspec
import pytest

from ramet.providers.presets import PRESETS, ProviderProfile, build_profile
from ramet.settings.providers import ProviderSettings


def test_profile_declares_no_field_of_its_own():
    assert ProviderProfile.__struct_fields__ == ProviderSettings.__struct_fields__


@pytest.mark.parametrize("provider_name", PRESETS)
def test_preset_profile_is_valid_as_user_settings(provider_name):
    profile = build_profile(provider_name, {})
    settings = msgspec.convert(msgspec.to_builtins(profile), ProviderSettings)
    assert build_profile("copy", {"copy": settings}) == profile


def test_user_settings_override_model_overrides_and_merge_tables():
    model = "anthropic:claude-haiku-4-5"
    assert build_profile(model, {}).max_output_tokens == 32_000
    user_settings = ProviderSettings(max_output_tokens=7, env_key="", headers={"x-team": "a"})
    profile = build_profile(model, {"anthropic": user_settings})
    assert profile.max_output_tokens == 7
    assert profile.env_key == ""
    assert profile.headers == {"anthropic-version": "2026-10-21", "x-team": "a"}


def test_every_default_model_has_price_and_context_window(make_router):
    for provider_name, preset in PRESETS.items():
        if preset.default_model:
            info = make_router().get_model_info(f"{provider_name}:{preset.default_model}")
            assert info.has_price, provider_name
            assert info.context_window, provider_name
