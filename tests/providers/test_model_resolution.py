import pytest

from ramet.errors import Refused, SettingsError
from tests.providers.fake_http_provider import ANTHROPIC_ENVIRON, API_KEY, OPENAI_ENVIRON

BOTH_KEYS_ENVIRON = OPENAI_ENVIRON | ANTHROPIC_ENVIRON


@pytest.mark.parametrize(
    ("name", "environ", "expected_model", "is_inferred"),
    [
        (None, BOTH_KEYS_ENVIRON, "openai:gpt-6.2-sol", True),
        (None, ANTHROPIC_ENVIRON | {"OPENAI_API_KEY": " "}, "anthropic:claude-sonnet-5-6", True),
        (None, {"DEEPSEEK_API_KEY": API_KEY}, "deepseek:deepseek-v4-pro", True),
        ("local", {}, "local:HuggingFaceTB/SmolLM3-3B", False),
        (" Anthropic ", {}, "anthropic:claude-sonnet-5-6", False),
        ("ollama:qwen3:8b", BOTH_KEYS_ENVIRON, "ollama:qwen3:8b", False),
        ("qwen3:8b", OPENAI_ENVIRON, "openai:qwen3:8b", True),
        ("kimi-k2", BOTH_KEYS_ENVIRON | {"MOONSHOT_API_KEY": API_KEY}, "moonshot:kimi-k2", True),
        ("claude-opus-5-6", BOTH_KEYS_ENVIRON, "anthropic:claude-opus-5-6", True),
    ],
)
def test_default_model_is_resolved_with_notice_when_inferred(make_router, name, environ, expected_model, is_inferred):
    model, notice = make_router(environ, model=name).resolve_default_model()
    assert model == expected_model
    if is_inferred:
        assert expected_model in notice
        assert "_API_KEY" in notice
    else:
        assert notice is None


def test_misspelled_provider_raises_with_suggestion(make_router):
    with pytest.raises(SettingsError, match=r"Did you mean anthropic:claude\?"):
        make_router(OPENAI_ENVIRON, model="antropic:claude").resolve_default_model()


@pytest.mark.parametrize(
    "name", ["llama3:8b", "llama:latest", "deepseek-r1:chat", "ft:gpt-x:acme", "codellama:code", "openchat:v3.5"]
)
def test_model_name_with_colon_is_not_treated_as_misspelled_provider(make_router, name):
    model, _ = make_router(OPENAI_ENVIRON, model=name).resolve_default_model()
    assert model == f"openai:{name}"


@pytest.mark.parametrize(("name", "expected_model"), [("qwen3:8b", "ollama:qwen3:8b"), (None, "openai:gpt-6.2-sol")])
def test_configured_provider_takes_precedence_when_it_can_supply_model(make_router, name, expected_model):
    model, _ = make_router(model=name, providers={"ollama": {}}).resolve_default_model()
    assert model == expected_model


def test_custom_provider_is_default_and_needs_no_key(make_router):
    router = make_router({}, {"scripted": object()})
    model, _ = router.resolve_default_model()
    assert model == "scripted:default"
    router.validate_model(model)


@pytest.mark.parametrize("name", [None, "gpt-6.2-sol"])
def test_error_suggests_key_and_local_model_when_no_key_is_set(make_router, name):
    with pytest.raises(SettingsError, match=r"^.*OPENAI_API_KEY.*`-m local`\.$"):
        make_router({}, model=name).resolve_default_model()


def test_unqualified_child_model_uses_parent_provider(make_router):
    assert make_router().resolve_child_model("gpt-6-luna", "openai:a") == "openai:gpt-6-luna"
    assert make_router().resolve_child_model("qwen3:8b", "ollama:a") == "ollama:qwen3:8b"


@pytest.mark.parametrize(
    "name",
    ["anthropic:b", "ANTHROPIC:b", "anthropic", "openai-chat:b", "ollama:b", "local", "a\nb", "x" * 999],
    ids=lambda name: name[:20],
)
def test_child_model_is_refused_when_invalid_or_provider_is_not_configured(make_router, name):
    with pytest.raises(Refused):
        make_router().resolve_child_model(name, "openai:a")


@pytest.mark.parametrize(
    "settings",
    [{"model": "anthropic:c"}, {"providers": {"anthropic": {}}}, {"agents": {"default_subagent_model": "anthropic:c"}}],
)
def test_child_model_is_allowed_when_settings_name_its_provider(make_router, settings):
    assert make_router(**settings).resolve_child_model("anthropic:b", "openai:a") == "anthropic:b"


@pytest.mark.parametrize("name", ["local:someone/else", "someone/else", "/tmp/model.gguf", "LOCAL", "local:"])
def test_unconfigured_local_child_model_is_refused(make_router, name):
    router = make_router(model="local:mine/small", providers={"local": {}})
    with pytest.raises(Refused, match="Only the user"):
        router.resolve_child_model(name, "local:mine/small")
