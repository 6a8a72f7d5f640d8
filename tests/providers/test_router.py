import logging

import pytest

from ramet.conversation.items import UserMessage
from ramet.providers.protocol import AccountError, ModelInfo
from tests.providers.fake_http_provider import API_KEY, make_error_response, make_request


async def test_request_raises_account_error_when_provider_is_unknown(make_router):
    with pytest.raises(AccountError, match=r"\[providers.removed\]"):
        await make_router().request_completion(make_request("removed:any"), print)


def test_secret_variables_include_presets_and_configured_providers(make_router):
    providers = {"openai": {"env_key": "WORK"}, "mine": {"env_key": "", "env_headers": {"x": "SIGNATURE"}}}
    variable_names = make_router({}, providers=providers).secret_variables
    assert {"WORK", "SIGNATURE", "OPENAI_API_KEY", "MINIMAX_API_KEY"} <= variable_names
    assert "" not in variable_names


def test_model_info_comes_from_price_data(make_router):
    assert make_router().get_model_info("anthropic:claude-haiku-4-5") == ModelInfo(
        200_000, has_price=True, edit_tool="edit_file"
    )
    assert make_router().get_model_info("openai:gpt-unknown") == ModelInfo()


def test_settings_override_model_info(make_router):
    router = make_router(context_window=4096, providers={"anthropic": {"small": True}})
    assert router.get_model_info("anthropic:claude-haiku-4-5") == ModelInfo(
        4096, has_price=True, is_small=True, edit_tool="edit_file"
    )


async def test_debug_log_records_retries_without_key_or_prompt(server, caplog):
    caplog.set_level(logging.DEBUG, "ramet.providers")
    server.responses += [make_error_response(status, f"{API_KEY} confidential") for status in (503, 429)]
    await server.request_completion("chat", [UserMessage("confidential")])
    assert "HTTP 503" in caplog.text
    assert "Request for /root failed with TransientError" in caplog.text
    assert API_KEY not in caplog.text
    assert "confidential" not in caplog.text
