import json
import time
from email.utils import formatdate

import pytest

from ramet.providers.error_classification import classify_http_error, classify_stream_error
from ramet.providers.protocol import AccountError, ContextOverflowError, ProviderError, RateLimitError, TransientError


def classify_json_error(status, /, message="", headers=None, **fields):
    return classify_http_error(status, headers or {}, json.dumps({"error": {"message": message} | fields}).encode())


@pytest.mark.parametrize(
    ("error", "expected_class"),
    [
        *((classify_json_error(status), TransientError) for status in (408, 409, 500, 502, 529)),
        *((classify_json_error(status), AccountError) for status in (401, 402, 403)),
        *((classify_json_error(status), ProviderError) for status in (400, 404, 422)),
        (classify_json_error(403, "Project p does not have access to model m"), ProviderError),
        (classify_json_error(429, type="invalid_request_error"), RateLimitError),
        (
            classify_json_error(
                429, "You exceeded your current quota. Please retry in 3s.", status="RESOURCE_EXHAUSTED"
            ),
            RateLimitError,
        ),
        (classify_json_error(429, "Over the rate limit. Reduce the length of the messages."), RateLimitError),
        (classify_json_error(429, "You exceeded your current quota.", code="insufficient_quota"), AccountError),
        (classify_json_error(400, "Your credit balance is too low to access the API."), AccountError),
        (classify_http_error(400, {}, b'[{"error": {"message": "API key not valid."}}]'), AccountError),
        (classify_json_error(500, headers={"x-should-retry": "false"}), ProviderError),
        (classify_json_error(400, headers={"x-should-retry": "true"}), TransientError),
        (classify_http_error(503, {}, b"<html>\xff</html>"), TransientError),
        (classify_http_error(400, {}, b"[" * 60_000), ProviderError),
        (classify_stream_error({"type": "overloaded_error"}), TransientError),
        (classify_stream_error(None), TransientError),
        (classify_stream_error({"code": "slow_down"}), RateLimitError),
        (classify_stream_error({"code": 429}), RateLimitError),
        (classify_stream_error({"code": "bio_policy"}), ProviderError),
        (classify_stream_error({"type": "error", "error": {"code": "credit_balance_exhausted"}}), AccountError),
    ],
    ids=lambda value: str(value)[:60],
)
def test_error_response_maps_to_exception_class(error, expected_class):
    assert type(error) is expected_class


@pytest.mark.parametrize(
    ("status", "fields", "expected_window"),
    [
        (None, {"code": "context_length_exceeded", "message": "Too much."}, None),
        (400, {"message": "This model's maximum context length is 128,000 tokens. You sent 130000."}, 128_000),
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}, 200_000),
        (400, {"message": "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000"}, 200_000),
        (400, {"message": "request (5000 tokens) exceeds the available context size (4096 tokens)"}, 4096),
        (400, {"type": "exceed_context_size_error", "n_ctx": 8192}, 8192),
        (
            400,
            {"message": "The input token count (9) exceeds the maximum number of tokens allowed (1048576)."},
            1 << 20,
        ),
        (429, {"message": "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000."}, 30_000),
        (400, {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}, None),
        (413, {}, None),
    ],
)
def test_context_overflow_error_has_reported_window(status, fields, expected_window):
    error = classify_json_error(status, **fields) if status else classify_stream_error(fields)
    assert type(error) is ContextOverflowError
    assert error.window == expected_window


@pytest.mark.parametrize(
    ("headers", "message", "expected_seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, "", 0.25),
        ({"retry-after": "1.5"}, "Try again in 9s.", 1.5),
        *(({"retry-after": value}, "", None) for value in ("soon", "nan", "inf", "-1", "")),
        ({}, "Please try again in 1m3.5s.", 63.5),
        ({}, "Please try again in 20ms.", 0.02),
        ({}, "Please retry after 7 seconds.", 7),
    ],
)
def test_retry_after_is_parsed_from_headers_or_message(headers, message, expected_seconds):
    assert classify_json_error(429, message, headers).retry_after == expected_seconds


def test_retry_after_is_parsed_from_http_date():
    error = classify_json_error(503, headers={"retry-after": formatdate(time.time() + 100, usegmt=True)})
    assert 50 < error.retry_after <= 100
