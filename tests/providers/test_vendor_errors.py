"""Errors whose meaning differs from what their HTTP status or code suggests."""

import json

import pytest

from ramet.providers.error_classification import classify_http_error, classify_stream_error
from ramet.providers.protocol import AccountError, ContextOverflowError, ProviderError, RateLimitError, TransientError


@pytest.mark.parametrize(
    ("status", "fields", "expected_class"),
    [
        (402, {"message": "Try later.", "metadata": {"reason": "in_flight_budget_exhausted"}}, RateLimitError),
        (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}, AccountError),
        (400, {"message": "The input is longer than the model's context length"}, ContextOverflowError),
        (400, {"message": "prompt token count of 9000 exceeds the limit of 8000"}, ContextOverflowError),
        (400, {"message": "Range of input length should be [1, 30720]"}, ContextOverflowError),
    ],
)
def test_http_error_is_classified_by_its_body(status, fields, expected_class):
    assert type(classify_http_error(status, {}, json.dumps({"error": fields}).encode())) is expected_class


@pytest.mark.parametrize(
    ("code", "expected_class"),
    [
        ("policy_capacity_unavailable", TransientError),
        ("budget_reached", AccountError),
        ("usage_not_included", AccountError),
        ("access_program_not_enabled", ProviderError),
        ("inference_hook_denied", ProviderError),
    ],
)
def test_stream_error_is_classified_by_its_code(code, expected_class):
    assert type(classify_stream_error({"code": code})) is expected_class


def test_stream_error_supplies_its_retry_delay():
    assert classify_stream_error({"code": "server_error", "headers": {"Retry-After": 7}}).retry_after == 7
