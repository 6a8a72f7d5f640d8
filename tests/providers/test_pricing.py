import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import genai_prices
import pytest

from ramet.conversation.items import Usage
from ramet.providers.presets import PRESETS
from ramet.providers.pricing import PriceTable
from ramet.settings.schema import Settings

USAGE = Usage(input_tokens=100_000, cached_tokens=60_000, cache_write_tokens=20_000, output_tokens=10_000)
CACHED_LOOKUP_PROGRAM = """
import pathlib, sys
from ramet.conversation.items import Usage
from ramet.providers.router import ModelRouter
from ramet.settings.schema import Settings
router = ModelRouter(Settings(), pathlib.Path(sys.argv[1]), {"OPENAI_API_KEY": "k"})
router.validate_model("openai:gpt-5")
print(router.get_model_info("openai:gpt-5").context_window, router.compute_cost("openai:gpt-unknown", Usage(1)))
assert router.compute_cost("openai:gpt-5", Usage(1)) > 0
print({"genai_prices", "aiohttp"} & sys.modules.keys())
"""


def load_model_info(home, model="openai:gpt-5"):
    return PriceTable(Settings(), home).get_model_info(model)


@pytest.mark.parametrize(
    ("model", "usage", "expected_cost"),
    [
        ("anthropic:claude-haiku-4-5", USAGE, pytest.approx(0.02 + 0.006 + 0.025 + 0.05)),
        ("anthropic:claude-haiku-4-5", Usage(10, 50, 50), pytest.approx(1e-6)),
        ("openai:gpt-unknown", USAGE, None),
        ("ollama:gpt-oss:20b", USAGE, None),
        ("local:HuggingFaceTB/SmolLM3-3B", USAGE, 0),
    ],
)
def test_cost_uses_listed_price(make_router, model, usage, expected_cost):
    assert make_router().compute_cost(model, usage) == expected_cost


def test_cost_uses_configured_price(make_router):
    router = make_router(prices={"openai:mine": {"input": 10, "output": 100, "cached_input": 1}})
    assert router.compute_cost("openai:mine", USAGE) == pytest.approx(0.4 + 0.06 + 1)
    assert router.get_model_info("openai:mine").has_price


def test_price_list_is_found_from_base_url(make_router):
    router = make_router(providers={"ds": {"base_url": "https://api.deepseek.com/v1"}})
    assert router.compute_cost("ds:deepseek-v4-pro", USAGE) > 0


@pytest.mark.parametrize("model", ["gemini:gemini-2.5-pro", "deepseek:deepseek-chat", "openai:o3"])
def test_cached_prices_match_package_at_any_size_and_time(tmp_path, model):
    provider_name, _, model_id = model.partition(":")
    price_list = PRESETS[provider_name].price_list or provider_name
    price_table = PriceTable(Settings(), tmp_path, lambda: now.timestamp())
    for hours in range(0, 24 * 800, 24 * 50 + 5):
        now = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=hours)
        for input_tokens in (0, 200_000, 200_001):
            usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=10)
            expected = genai_prices.calc_price(usage, model_id, provider_id=price_list, genai_request_timestamp=now)
            cost = price_table.compute_cost(model, Usage(input_tokens, output_tokens=10))
            assert cost == pytest.approx(float(expected.total_price))


@pytest.mark.slow
def test_cache_avoids_slow_imports(tmp_path):
    assert load_model_info(tmp_path).has_price
    assert not load_model_info(tmp_path, "openai:gpt-unknown").has_price
    output = subprocess.check_output([sys.executable, "-c", CACHED_LOOKUP_PROGRAM, tmp_path], text=True)
    assert output.split() == ["400000", "None", "set()"]


def test_cache_is_ignored_when_stale_corrupt_or_unwritable(tmp_path):
    cache_path = tmp_path / "cache" / "models.json"
    expected_info = load_model_info(tmp_path)
    modified_cache = json.loads(cache_path.read_text().replace("400000", "7"))
    cache_path.write_text(json.dumps(modified_cache))
    assert load_model_info(tmp_path).context_window == 7

    for content in (json.dumps(modified_cache | {"package_fingerprint": "old"}), "{"):
        cache_path.write_text(content)
        assert load_model_info(tmp_path).context_window == 400_000
    assert load_model_info(home=cache_path) == expected_info
