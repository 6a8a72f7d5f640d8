"""Prices and context windows, from the user's `[prices]` table and the data bundled with `genai-prices`.

No API key or network is needed. `genai-prices` is slow to import, so its results are cached in a file, and it is
imported only for a model that is missing from that file or whose cached price has expired.
"""

import logging
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ramet.conversation.items import Usage
from ramet.providers.presets import LOCAL_PROVIDER, build_profile, get_model_id, get_provider_name
from ramet.providers.protocol import ModelInfo
from ramet.settings.providers import Price
from ramet.settings.schema import Settings

logger = logging.getLogger(__name__)

_MAX_CACHE_ENTRIES = 500
_TIME_OF_DAY_PRICE_SECONDS = 1800
"""A price that depends on the time of day expires at the next multiple of this interval."""
_BASE_TIER_THRESHOLD = -1
_LONG_CACHE_WRITE_PRICE_FACTOR = 2
"""The price of a one-hour cache write at Anthropic, relative to the input price."""


class _PriceEntry(Struct, frozen=True):
    """The `genai-prices` data for one model. The default instance represents an unknown model."""

    context_window: int | None = None
    tiers: tuple[tuple[int, Price], ...] = ()
    """`(threshold, price)` in ascending order. A price applies to requests with more than `threshold` input tokens."""
    request_fee: float = 0
    expires_at: float | None = None

    def is_expired(self, now: float | None) -> bool:
        return now is not None and self.expires_at is not None and now >= self.expires_at


class _CacheFile(Struct):
    package_fingerprint: str
    entries: dict[str, _PriceEntry] = {}


class PriceTable:
    """Looks up the price and context window of `PROVIDER:MODEL`. `clock` returns the time for dated prices."""

    def __init__(self, settings: Settings, home: Path, clock: Callable[[], float] = time.time) -> None:
        self._settings = settings
        self._home = home
        self._cache_path = home / "cache" / "models.json"
        self._clock = clock
        self._entry_by_model: dict[str, _PriceEntry] = {}

    def get_model_info(self, model: str) -> ModelInfo:
        """Return the listed context window of `model`, and whether `compute_cost` knows its price."""
        entry = self._get_entry(model, now=None)
        return ModelInfo(entry.context_window, has_price=bool(entry.tiers or self._get_configured_price(model)))

    def compute_cost(self, model: str, usage: Usage) -> float | None:
        """Return the cost in US dollars, or None if the price is unknown.

        `usage` must be that of a single request, because the price can depend on the length of the prompt.
        """
        configured_price = self._get_configured_price(model)
        if configured_price:
            return _compute_token_cost(configured_price, usage)
        entry = self._get_entry(model, self._clock())
        for threshold, price in reversed(entry.tiers):
            if usage.input_tokens > threshold:
                return entry.request_fee + _compute_token_cost(price, usage)
        return None

    def _get_configured_price(self, model: str) -> Price | None:
        price = self._settings.prices.get(model) or self._settings.prices.get(get_model_id(model))
        if price is None and get_provider_name(model) == LOCAL_PROVIDER:
            return Price(input=0, output=0)
        return price

    def _get_entry(self, model: str, now: float | None) -> _PriceEntry:
        """If `now` is None, the entry may have expired."""
        entry = self._entry_by_model.get(model)
        if entry is None or entry.is_expired(now):
            price_list = self._get_price_list(model)
            entry = self._load_entry(price_list, model, now) if price_list else _PriceEntry()
            self._entry_by_model[model] = entry
        return entry

    def _get_price_list(self, model: str) -> str | None:
        """Return the id of the price list for `model`, or else a base URL that `genai-prices` can map to one."""
        profile = build_profile(model, self._settings.providers)
        if profile.price_list:
            return profile.price_list
        user_settings = self._settings.providers.get(get_provider_name(model))
        if not (user_settings and user_settings.base_url and user_settings.base_url.startswith("https://")):
            return None
        # The URL is written to the cache file, so its credentials and query are removed.
        authority = user_settings.base_url.split("/")[2]
        host = authority.rpartition("@")[2].partition("?")[0]
        return f"https://{host}"

    def _load_entry(self, price_list: str, model: str, now: float | None) -> _PriceEntry:
        cache = self._read_cache()
        key = f"{price_list} {model}"
        if key not in cache.entries or cache.entries[key].is_expired(now):
            cache.entries[key] = _query_package(price_list, get_model_id(model), self._clock())
            self._write_cache(cache)
        return cache.entries[key]

    def _read_cache(self) -> _CacheFile:
        """Return an empty cache if the file is unreadable, full, or from another installation of `genai-prices`."""
        fingerprint = _get_package_fingerprint()
        try:
            cache = msgspec.json.decode(self._cache_path.read_bytes(), type=_CacheFile)
        except (OSError, ValueError) as error:
            logger.debug("Ignoring the price cache %s: %s", self._cache_path, error)
            return _CacheFile(fingerprint)
        if cache.package_fingerprint != fingerprint or len(cache.entries) >= _MAX_CACHE_ENTRIES:
            return _CacheFile(fingerprint)
        return cache

    def _write_cache(self, cache: _CacheFile) -> None:
        try:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._cache_path.parent.mkdir(exist_ok=True)
            self._cache_path.write_bytes(msgspec.json.encode(cache))
        except (OSError, ValueError) as error:
            # Without the file, the next run is only slower.
            logger.debug("Cannot write the price cache %s: %s", self._cache_path, error)


def _compute_token_cost(price: Price, usage: Usage) -> float:
    cache_read_tokens = min(usage.cached_tokens, usage.input_tokens)
    cache_write_tokens = min(usage.cache_write_tokens, usage.input_tokens - cache_read_tokens)
    long_write_tokens = min(usage.long_cache_write_tokens or 0, cache_write_tokens)
    uncached_tokens = usage.input_tokens - cache_read_tokens - cache_write_tokens
    cache_read_rate = price.input if price.cached_input is None else price.cached_input
    cache_write_rate = price.input if price.cache_write is None else price.cache_write
    microdollars = (
        uncached_tokens * price.input
        + cache_read_tokens * cache_read_rate
        + (cache_write_tokens - long_write_tokens) * cache_write_rate
        + long_write_tokens * price.input * _LONG_CACHE_WRITE_PRICE_FACTOR
        + usage.output_tokens * price.output
    )
    return microdollars / 1e6


def _query_package(price_list: str, model_id: str, now: float) -> _PriceEntry:
    from genai_prices.data_snapshot import get_snapshot

    try:
        if price_list.startswith("https://"):
            _, listed_model = get_snapshot().find_provider_model(model_id, None, None, price_list)
        else:
            _, listed_model = get_snapshot().find_provider_model(model_id, None, price_list, None)
    except LookupError:
        return _PriceEntry()
    rates = vars(listed_model.get_prices(datetime.fromtimestamp(now, UTC)))
    thresholds = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    thresholds.add(_BASE_TIER_THRESHOLD)
    fee_per_thousand_requests = _get_tier_rate(rates.get("requests_kcount"), _BASE_TIER_THRESHOLD) or 0
    future_change_times = (changes_at for changes_at in _list_price_change_times(listed_model, now) if changes_at > now)
    return _PriceEntry(
        context_window=listed_model.context_window,
        tiers=tuple((threshold, _build_tier_price(rates, threshold)) for threshold in sorted(thresholds)),
        request_fee=fee_per_thousand_requests / 1000,
        expires_at=min(future_change_times, default=None),
    )


def _build_tier_price(rates: dict[str, Any], threshold: int) -> Price:
    return Price(
        input=_get_tier_rate(rates.get("input_mtok"), threshold) or 0,
        output=_get_tier_rate(rates.get("output_mtok"), threshold) or 0,
        cached_input=_get_tier_rate(rates.get("cache_read_mtok"), threshold),
        cache_write=_get_tier_rate(rates.get("cache_write_mtok"), threshold),
    )


def _get_tier_rate(rate: Any, threshold: int) -> float | None:
    """Return the value of a flat or tiered `rate` for requests with more than `threshold` input tokens."""
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= threshold), rate.base)
    return None if rate is None else float(rate)


def _list_price_change_times(listed_model: Any, now: float) -> Iterator[float]:
    """Yield the times at which a conditional price can take effect: on its start date, or at a time of day."""
    if not isinstance(listed_model.prices, list):
        return
    for conditional_price in listed_model.prices:
        start_date = getattr(conditional_price.constraint, "start_date", None)
        if start_date:
            yield datetime(start_date.year, start_date.month, start_date.day, tzinfo=UTC).timestamp()
        elif conditional_price.constraint:
            yield now - now % _TIME_OF_DAY_PRICE_SECONDS + _TIME_OF_DAY_PRICE_SECONDS


def _get_package_fingerprint() -> str:
    """Identify the installation of `genai-prices`. This is much faster than reading its version."""
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    file_status = Path(spec.origin).stat()
    return f"{spec.origin} {file_status.st_ino} {file_status.st_ctime_ns} {file_status.st_mtime_ns}"
