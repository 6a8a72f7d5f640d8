"""Maps a provider's error response to the `ProviderError` subclass that determines how it is handled."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ramet.providers.protocol import AccountError, ContextOverflowError, ProviderError, RateLimitError, TransientError

_ACCOUNT_CODE_PATTERN = (
    r"insufficient_quota|credit_balance|billing|spend_limit|usage_limit|exceeded_current_quota"
    r"|authentication_error|invalid_api_key|account_deactivated|budget_reached|usage_not_included"
)
_ACCOUNT_TEXT_PATTERN = (
    r"credit balance is too low|insufficient (balance|credits)|specified api usage limits"
    r"|api key (not valid|expired)|pass a valid api key|organization has been disabled"
)
_RATE_LIMIT_CODE_PATTERN = r"rate_limit|slow_down|resource_exhausted"
_TEMPORARY_CODE_PATTERN = r"rate_limit|capacity_unavailable"
_IN_FLIGHT_BUDGET_REASON = "in_flight_budget_exhausted"
"""OpenRouter sends this with HTTP 402 while the requests in flight reserve the whole credit balance."""
_PERMANENT_CODE_PATTERN = r"invalid|policy|not_found|permission|content_filter|not_enabled|hook_denied"
_CONTEXT_OVERFLOW_PATTERN = (
    r"context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) is too long"
    r"|maximum (context|prompt) length|exceeds? (the )?(available |model's )?context (size|window|limit|length)"
    r"|context (window|size) (exceeds|has been exceeded)|exceeded model token limit"
    r"|exceeds the maximum number of tokens|reduce the length of the messages"
    r"|(greater|longer) than the (model's )?context length|prompt too long|prompt exceeds max length"
    r"|range of input length should be|maximum allowed input length|prompt token count of \d+ exceeds the limit"
)
_EXCEEDS_TOKEN_RATE_PATTERN = r"request too large for"
"""A single request exceeds the tokens-per-minute limit, so it can only succeed after compaction."""
_CONTEXT_WINDOW_PATTERN = (
    r'(?:maximum (?:context|prompt) length is|context size \(|tokens allowed \(|token limit:|"n_ctx":|\d (?:tokens )?>'
    r"|\): limit) ?(\d+(?:,\d{3})*)"
)
_STALE_REASONING_PATTERN = (
    r"bound to a different conversation|invalid `?signature`? in `?thinking|invalid_encrypted_content"
    r"|encrypted content .* could not be|corrupted thought signature"
)
_REJECTED_IMAGE_PATTERN = r"\b(input_)?image(s|_url)?\b|multi-?modal|\bvision\b"
_UNSUPPORTED_IMAGE_TEXT = "image input"
"""llama.cpp and Ollama report a model without vision with HTTP 500."""
_RETRY_HINT_PATTERN = r"(?:try again|retry) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|[hms]))+)"
_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MAX_SEARCHED_CHARS = 2000


class StaleReasoningError(ProviderError):
    """The provider rejects reasoning that it returned earlier, for example after a change of account."""


class ImageRejectedError(ProviderError):
    """The model takes no images, or the provider does not accept one of those in the request."""


class StaleConnectionError(TransientError):
    """The server closed a keep-alive connection as a request was sent on it, as llama.cpp does after each reply."""


class ReasoningWithToolsError(ProviderError):
    """Over Chat Completions, OpenAI's newer models accept tools only with the reasoning effort `none`."""


def classify_http_error(status: int | None, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """Return the exception for an error response with a JSON, HTML or plain-text `body`."""
    text = body.decode(errors="replace")
    try:
        error = json.loads(text)
    except (ValueError, RecursionError):
        error = re.sub(r"<[^<>]*>", " ", text)
    return _classify_error(error, status, headers)


def classify_stream_error(error: object) -> ProviderError:
    """Return the exception for an error event after HTTP 200. It is retryable unless its code shows otherwise."""
    return _classify_error(error, None, {})


def _classify_error(error: object, status: int | None, headers: Mapping[str, str]) -> ProviderError:
    fields = _extract_fields(error)
    server_message = _extract_message(fields)
    message = _format_message(status, server_message)
    code = _extract_code(fields)
    headers = _extract_headers(fields) or headers
    if status is None:
        status_match = re.search(r"\b[45]\d\d\b", code)
        status = int(status_match[0]) if status_match else None
    search_text = f"{code} {server_message[:_MAX_SEARCHED_CHARS].lower()}"
    is_rate_limited = status == 429 or bool(re.search(_RATE_LIMIT_CODE_PATTERN, code))
    overflow_pattern = _EXCEEDS_TOKEN_RATE_PATTERN if is_rate_limited else _CONTEXT_OVERFLOW_PATTERN

    if _IN_FLIGHT_BUDGET_REASON in search_text:
        return RateLimitError(message, _parse_retry_after(headers, search_text))
    if _is_account_error(status, code, search_text):
        return AccountError(message)
    if status == 413 or re.search(overflow_pattern, search_text):
        return ContextOverflowError(message, _parse_context_window(search_text, fields))
    if re.search(_STALE_REASONING_PATTERN, search_text):
        return StaleReasoningError(message)
    if "function tools with reasoning_effort are not supported" in search_text:
        return ReasoningWithToolsError(f'{message} The provider `openai` and wire = "responses" have no such limit.')
    if status == 500 and _UNSUPPORTED_IMAGE_TEXT in search_text:
        return ImageRejectedError(message)
    if not _is_retryable(status, code, headers):
        is_about_image = re.search(_REJECTED_IMAGE_PATTERN, search_text)
        return ImageRejectedError(message) if is_about_image else ProviderError(message)
    error_class = RateLimitError if is_rate_limited else TransientError
    return error_class(message, _parse_retry_after(headers, search_text))


def _is_account_error(status: int | None, code: str, search_text: str) -> bool:
    if status in (401, 402) or re.search(_ACCOUNT_CODE_PATTERN, code) or re.search(_ACCOUNT_TEXT_PATTERN, search_text):
        return True
    # A 403 that concerns one model or one prompt must not suspend the other agents.
    return status == 403 and not re.search("model|moderation|flagged|policy", search_text)


def _is_retryable(status: int | None, code: str, headers: Mapping[str, str]) -> bool:
    should_retry = headers.get("x-should-retry")
    if should_retry in ("true", "false"):
        return should_retry == "true"
    if status is None:
        return bool(re.search(_TEMPORARY_CODE_PATTERN, code)) or not re.search(_PERMANENT_CODE_PATTERN, code)
    return status in (408, 409, 429) or status >= 500


def _extract_fields(error: object) -> dict[str, Any]:
    """Normalize an error body. Servers send the fields flat, nested, in a list or as a bare string."""
    match error:
        case [first_error, *_]:
            return _extract_fields(first_error)
        case {"error": dict() as nested_fields}:
            return nested_fields
        case dict():
            return error
        case _:
            return {"message": error}


def _extract_code(fields: dict[str, Any]) -> str:
    """Join the machine-readable codes of an error, including those that Anthropic and OpenRouter nest."""
    codes = [fields.get(name, "") for name in ("code", "type", "status")]
    for table_name, key in (("details", "error_code"), ("metadata", "reason")):
        if isinstance(fields.get(table_name), dict):
            codes.append(fields[table_name].get(key, ""))
    return " ".join(map(str, codes)).lower()


def _extract_headers(fields: dict[str, Any]) -> dict[str, str]:
    """Return the headers that an error inside a Responses stream can carry."""
    headers = fields.get("headers")
    return {name.lower(): str(value) for name, value in headers.items()} if isinstance(headers, dict) else {}


def _extract_message(fields: dict[str, Any]) -> str:
    message = str(fields.get("message") or fields.get("error") or fields.get("detail") or fields.get("code") or "")
    match fields:
        # A gateway's message states only that its upstream server failed.
        case {"metadata": {"raw": str(upstream_message)}}:
            return f"{message}: {upstream_message}"
    return message.strip()


def _format_message(status: int | None, server_message: str) -> str:
    if status:
        return f"HTTP {status}: {server_message}".removesuffix(": ")
    return server_message or "the response stream ended with an error"


def _parse_context_window(search_text: str, fields: dict[str, Any]) -> int | None:
    # llama.cpp reports the window in the field `n_ctx`.
    match = re.search(_CONTEXT_WINDOW_PATTERN, f'{search_text} "n_ctx":{fields.get("n_ctx")}')
    return int(match[1][:12].replace(",", "")) if match else None


def _parse_retry_after(headers: Mapping[str, str], search_text: str) -> float | None:
    """Return the delay in seconds that the provider requests in a header or in its message."""
    for header_name, unit in (("retry-after-ms", "ms"), ("retry-after", "s")):
        with suppress(KeyError, ValueError):
            seconds = float(headers[header_name]) * _SECONDS_BY_UNIT[unit]
            if 0 <= seconds < math.inf:
                return seconds
    if headers.get("retry-after"):
        # Deferred, because the `email` package is slow to import and HTTP dates are rare here.
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError):
            date = parsedate_tz(headers["retry-after"])
            if date:
                return max(0, mktime_tz(date) - time.time())
    hint_match = re.search(_RETRY_HINT_PATTERN, search_text)
    if not hint_match:
        return None
    components = re.findall(r"([\d.]+) ?(ms|[hms])", hint_match[1])
    return sum(float(amount) * _SECONDS_BY_UNIT[unit] for amount, unit in components)
