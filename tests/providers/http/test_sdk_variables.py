import anthropic
import openai
import pytest

from ramet.errors import SettingsError
from ramet.providers.protocol import AccountError
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.environment import build_command_environment
from ramet.sandbox.secrets import KnownSecrets
from tests.providers.fake_http_provider import API_KEY, OPENAI_ENVIRON, make_error_response

GATEWAY_SECRET = "gw-5f2c81d9e7"
CUSTOM_HEADERS = f"X-Gateway: Bearer {GATEWAY_SECRET}\r\n\nno colon\n X-Route : a:b \nX-Cache: true"
SDK_ENVIRON = {
    "OPENAI_ORG_ID": "org-7Hq2LmX9",
    "OPENAI_PROJECT_ID": "proj_4Kd8Rt1Z",
    "OPENAI_CUSTOM_HEADERS": CUSTOM_HEADERS,
    "ANTHROPIC_AUTH_TOKEN": "token-93be07aa",
    "ANTHROPIC_CUSTOM_HEADERS": CUSTOM_HEADERS,
}


@pytest.mark.parametrize(
    ("wire", "sdk_class", "environ"),
    [
        ("responses", openai.OpenAI, OPENAI_ENVIRON),
        ("chat", openai.OpenAI, OPENAI_ENVIRON | {"OPENAI_CUSTOM_HEADERS": "Authorization: Basic YTpi"}),
        ("messages", anthropic.Anthropic, {"ANTHROPIC_API_KEY": ""}),
    ],
)
async def test_headers_equal_those_of_vendor_sdk(server, monkeypatch, wire, sdk_class, environ):
    environ = SDK_ENVIRON | environ
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    with sdk_class() as sdk_client:
        sdk_headers = sdk_client.auth_headers | sdk_client.default_headers
    await server.request_completion(wire, environ=environ)
    for name in ("Authorization", "X-Api-Key", "OpenAI-Organization", "OpenAI-Project", "X-Gateway", "X-Route"):
        assert server.http_requests[-1].headers.get(name) == sdk_headers.get(name), name


async def test_api_key_and_configured_headers_take_precedence(server):
    await server.request_completion("messages", environ=SDK_ENVIRON, settings={"headers": {"X-ROUTE": "configured"}})
    headers = server.http_requests[-1].headers
    assert headers["x-api-key"] == API_KEY
    assert "Authorization" not in headers
    assert headers.getall("x-route") == ["configured"]


@pytest.mark.parametrize(("model", "settings"), [("deepseek:any", {}), ("responses", {"env_key": "GEMINI_API_KEY"})])
async def test_variables_do_not_reach_another_account(server, model, settings):
    await server.request_completion(model, environ=SDK_ENVIRON, settings=settings)
    assert not {"x-gateway", "openai-organization"} & set(map(str.lower, server.http_requests[-1].headers))


def test_auth_token_selects_default_model(make_router):
    model, notice = make_router(SDK_ENVIRON).resolve_default_model()
    assert model.startswith("anthropic:")
    assert "ANTHROPIC_AUTH_TOKEN is set" in notice


async def test_error_omits_values_and_names_token_variable(server):
    server.responses.append(make_error_response(401, f"true: {GATEWAY_SECRET} token-93be07aa"))
    with pytest.raises(AccountError, match=r"true: \[hidden\] \[hidden\]. Check ANTHROPIC_AUTH_TOKEN"):
        await server.request_completion("messages", environ=SDK_ENVIRON | {"ANTHROPIC_API_KEY": ""})


@pytest.mark.parametrize("line", [f"X-Key {GATEWAY_SECRET}:a", f"X-Key: {GATEWAY_SECRET}\rHost: b", ": value"])
def test_invalid_custom_header_is_reported_without_its_value(make_router, line):
    with pytest.raises(SettingsError, match="_CUSTOM_HEADERS") as raised:
        make_router(OPENAI_ENVIRON | {"OPENAI_CUSTOM_HEADERS": line}).validate_model("openai:any")
    assert GATEWAY_SECRET not in str(raised.value)


def test_variables_are_withheld_from_commands_and_redacted(make_router, tmp_path):
    secret_variables = make_router().secret_variables
    config = SandboxConfig(
        home=tmp_path, shared_directory=tmp_path, environ=SDK_ENVIRON, secret_variables=secret_variables
    )
    assert not build_command_environment(config, is_approved=True).keys() & SDK_ENVIRON.keys()
    redacted_text = KnownSecrets(config).redactor.redact(f"Bearer {GATEWAY_SECRET} true org-7Hq2LmX9")
    assert redacted_text == "Bearer [redacted:ANTHROPIC_CUSTOM_HEADERS] true [redacted:OPENAI_ORG_ID]"
