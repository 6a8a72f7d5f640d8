"""Formats setting values with their secrets hidden, because users paste this output into bug reports."""

import os
import re

from ramet.settings.key_aliases import SettingKey
from ramet.text.encoding import encode_json_line, escape_unprintable, replace_lone_surrogates
from ramet.text.redaction import SecretRedactor, find_secret_values
from ramet.text.truncation import truncate_to_line

_PLACEHOLDER = "(hidden)"
_MAX_VALUE_CHARS = 200
_SECRET_NAME_PATTERN = re.compile(r"(?i)key|token|secret|passw|auth|credential|cookie")
_VARIABLE_NAME_PATTERN = re.compile(r"[A-Z_][A-Z0-9_]*|")
_HTTP_URL_PATTERN = re.compile(r"(?i)https?://\S+$")
_URL_PARTS_PATTERN = re.compile(r"(?i)(?P<scheme>https?://)(?:\S*@)?(?P<host>[^\s/?#]+)(?P<path>\S*)")
_QUOTED_VALUE_PATTERN = re.compile(r"""(, not| cannot be) ['"].*""")
"""Matches the end of a validation error, which quotes the invalid value."""

_PRIVATE_FIELDS = ("args", "env", "http_headers", "headers", "extra_body")
_COMMAND_VARIABLES_KEY = ("shell_environment_policy", "set")
_URL_FIELDS = ("url", "base_url", "endpoint")
_VARIABLE_NAME_FIELDS = (
    "env_key",
    "api_key_env",
    "bearer_token_env_var",
    "env_vars",
    "env_headers",
    "env_http_headers",
)


def format_value_for_review(key: SettingKey, value: object) -> str:
    """Format a value that the user is asked to trust. They must see all of it, unless its name marks it as a secret."""
    is_secret = bool(key) and _SECRET_NAME_PATTERN.search(key[-1]) and any(part in _PRIVATE_FIELDS for part in key[:-1])
    is_variable_reference = "$" in str(value)
    return _PLACEHOLDER if is_secret and not is_variable_reference else repr(value)


def format_redacted_value(key: SettingKey, value: object) -> str:
    """Format a setting's value without any part that could be a secret."""
    field_name = key[2] if len(key) > 2 else key[-1]  # A longer key is TABLE.ENTRY.FIELD...
    elements = [str(element) for element in value] if isinstance(value, list | tuple) else [str(value)]
    if field_name in _PRIVATE_FIELDS or key[:2] == _COMMAND_VARIABLES_KEY:
        return _PLACEHOLDER
    if field_name in _VARIABLE_NAME_FIELDS and not all(map(_VARIABLE_NAME_PATTERN.fullmatch, elements)):
        return _PLACEHOLDER  # The user may have written the secret itself instead of a variable name.
    if field_name == "command" and " " in elements[0]:
        return f"{elements[0].partition(' ')[0]} {_PLACEHOLDER}"
    if field_name in _URL_FIELDS and not _HTTP_URL_PATTERN.match(elements[0]):
        return _PLACEHOLDER
    text = value if isinstance(value, str) else encode_json_line(value)
    return truncate_to_line(redact_text(text), _MAX_VALUE_CHARS)


def redact_text(text: str) -> str:
    """Remove a value that an error message quotes, each URL's user, path and query, and the environment's secrets."""
    text = _QUOTED_VALUE_PATTERN.sub(r"\1 its current value.", text)
    text = _URL_PARTS_PATTERN.sub(_format_origin, text)
    secrets = [value for value in find_secret_values(os.environ, _SECRET_NAME_PATTERN) if not value.startswith("/")]
    text = SecretRedactor(secrets, _PLACEHOLDER).redact(text)
    return escape_unprintable(replace_lone_surrogates(text))


def _format_origin(url_match: re.Match[str]) -> str:
    path_marker = "/…" if url_match["path"].strip("/") else ""
    return f"{url_match['scheme']}{url_match['host']}{path_marker}"
