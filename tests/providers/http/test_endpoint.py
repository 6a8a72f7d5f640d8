import pytest

from ramet.errors import SettingsError
from ramet.providers.http.endpoint import build_endpoint
from ramet.providers.presets import build_profile
from ramet.providers.protocol import AccountError
from tests.providers.fake_http_provider import API_KEY, OPENAI_ENVIRON


@pytest.mark.parametrize(
    ("environ", "provider_settings", "expected_class", "expected_message"),
    [
        ({}, {}, AccountError, "OPENAI_API_KEY is not set"),
        ({"OPENAI_API_KEY": f"{API_KEY}\n{API_KEY}"}, {}, AccountError, "OPENAI_API_KEY contains a line break"),
        ({"OPENAI_API_KEY": f"“{API_KEY}”"}, {}, AccountError, "OPENAI_API_KEY contains"),
        ({}, {"env_key": "gsk_0123456789abcdef0123456789abcdef"}, AccountError, "not the key"),
        (OPENAI_ENVIRON | {"OPENAI_BASE_URL": "localhost:8000"}, {}, SettingsError, "OPENAI_BASE_URL must be"),
        *(
            (OPENAI_ENVIRON, {"base_url": url}, SettingsError, "providers.openai.base_url")
            for url in ("ftp://a", "http://", "http://a:port", "http://[", "http://a..b", "http://a b")
        ),
        (OPENAI_ENVIRON, {"base_url": "http://me:secret@a"}, SettingsError, "user name"),
        (OPENAI_ENVIRON, {"headers": {"a": "b\r\nc: d"}}, SettingsError, "header 'a'"),
        (OPENAI_ENVIRON | {"https_proxy": "socks5://a"}, {}, SettingsError, "https_proxy must be"),
    ],
)
def test_validation_error_names_setting_and_omits_key(
    make_router, environ, provider_settings, expected_class, expected_message
):
    router = make_router(environ, providers={"openai": provider_settings})
    with pytest.raises(expected_class, match=expected_message) as raised:
        router.validate_model("openai:any")
    assert "0123456789abcdef" not in str(raised.value)


@pytest.mark.parametrize(
    ("has_setting", "expected_path"), [(False, "/variable/responses"), (True, "/setting/responses")]
)
async def test_base_url_setting_overrides_environment(make_router, server, has_setting, expected_path):
    provider_settings = {"base_url": f"{server.url}/setting"} if has_setting else {}
    environ = OPENAI_ENVIRON | {"OPENAI_BASE_URL": f"{server.url}/variable"}
    router = make_router(environ, providers={"openai": provider_settings})
    await server.request_completion("responses", router=router)
    await router.close()
    assert server.http_requests[-1].path == expected_path


@pytest.mark.parametrize(
    ("wire", "base_path", "expected_path"),
    [
        ("messages", "", "/v1/messages"),
        ("messages", "/anthropic/v1/", "/anthropic/v1/messages"),
        ("chat", "/v1/chat/completions", "/v1/chat/completions"),
        ("responses", "/openai/?api-version=2", "/openai/responses?api-version=2"),
    ],
)
async def test_wire_path_is_appended_to_base_url_once(server, wire, base_path, expected_path):
    await server.request_completion(wire, settings={"base_url": server.url + base_path})
    assert server.http_requests[-1].path_qs == expected_path


@pytest.mark.parametrize(
    ("environ", "expected_proxy"),
    [
        ({"HTTP_PROXY": "http://p:1"}, None),
        ({"HTTPS_PROXY": "p:1", "ALL_PROXY": "q:1"}, "http://p:1"),
        ({"all_proxy": "http://q:1", "no_proxy": "example.com"}, "http://q:1"),
        ({"https_proxy": "http://p:1", "NO_PROXY": "example.com, .openai.com"}, None),
    ],
)
def test_proxy_is_selected_from_environment(environ, expected_proxy):
    endpoint = build_endpoint("openai", build_profile("openai", {}), OPENAI_ENVIRON | environ, has_explicit_url=False)
    assert endpoint.proxy == expected_proxy


async def test_api_key_is_stripped_and_sent_as_bearer_token(server):
    await server.request_completion("responses", environ={"OPENAI_API_KEY": f" {API_KEY}\r\n"})
    assert server.http_requests[-1].headers["Authorization"] == f"Bearer {API_KEY}"


async def test_anthropic_api_key_is_sent_in_its_own_header(server):
    await server.request_completion("messages")
    headers = server.http_requests[-1].headers
    assert headers["x-api-key"] == API_KEY
    assert headers["anthropic-version"] == "2026-10-21"
    assert "Authorization" not in headers


async def test_configured_headers_override_preset_case_insensitively(server):
    settings = {"headers": {"Anthropic-Version": "1"}, "env_headers": {"X-Org": "ORG"}}
    await server.request_completion("messages", settings=settings, environ={"ORG": "acme"})
    headers = server.http_requests[-1].headers
    assert headers.getall("anthropic-version") == ["1"]
    assert headers["x-org"] == "acme"


async def test_provider_without_key_sends_no_authorization(server):
    await server.request_completion("ollama:qwen3:8b")
    assert "Authorization" not in server.http_requests[-1].headers
