"""The types of the `[providers.NAME]` and `[prices."PROVIDER:MODEL"]` tables."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Wire = Literal["responses", "chat", "messages"]
WireEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
CacheMarks = Literal["none", "openai", "anthropic"]
Thinking = Literal["adaptive", "budget", "toggle"]
EditTool = Literal["apply_patch", "edit_file"]
TokenField = Literal["max_tokens", "max_completion_tokens"]

_VariableName = Annotated[
    str, Meta(pattern=r"^([A-Za-z_][A-Za-z0-9_]*)?$", description="the name of an environment variable")
]
_PositiveInt = Annotated[int, Meta(ge=1)]
_NonNegativeInt = Annotated[int, Meta(ge=0)]
_PriceUsd = Annotated[float, Meta(ge=0, le=1e9)]


class ProviderSettings(Struct, frozen=True, kw_only=True):
    """A field that is None gets its value from the preset with the same name, or from the model's defaults."""

    wire: Wire | None = None
    base_url: str | None = None
    env_key: _VariableName | None = None
    key_header: str | None = None
    headers: dict[str, str] | None = None
    env_headers: dict[str, _VariableName] | None = None
    default_model: str | None = None
    price_list: str | None = None
    small: bool | None = None
    vision: bool | None = None
    max_images: _PositiveInt | None = None
    edit_tool: EditTool | None = None
    freeform_patch: bool | None = None
    max_context_tokens: Annotated[int, Meta(ge=1024)] | None = None

    max_retries: _NonNegativeInt | None = None
    max_concurrent_requests: _PositiveInt | None = None
    connect_timeout_ms: _PositiveInt | None = None
    idle_timeout_ms: _NonNegativeInt | None = None
    rate_limit_timeout_ms: _NonNegativeInt | None = None
    outage_timeout_ms: _NonNegativeInt | None = None

    max_output_tokens: _PositiveInt | None = None
    max_tokens_field: TokenField | None = None
    efforts: tuple[WireEffort, ...] | None = None
    thinking: Thinking | None = None
    thinks_by_default: bool | None = None
    reasoning_summary: bool | None = None
    requires_reasoning_content: bool | None = None
    requires_signatures: bool | None = None
    cache_marks: CacheMarks | None = None
    long_cache_ttl: bool | None = None
    cache_key: bool | None = None
    extra_body: dict[str, Any] | None = None


class Price(Struct, frozen=True, kw_only=True):
    """US dollars per million tokens. `cached_input` and `cache_write` default to `input`."""

    input: _PriceUsd
    output: _PriceUsd
    cached_input: _PriceUsd | None = None
    cache_write: _PriceUsd | None = None
