"""Finds the secrets in an MCP server's settings. Servers and libraries quote their input in error messages."""

import re
from collections.abc import Iterator, Mapping

from ramet.settings.mcp_servers import McpServerSettings
from ramet.text.redaction import SECRET_VARIABLE_PATTERN, SecretRedactor, find_secret_values

_LABELLED_SECRET = re.compile(
    r"(?i)(?:key|token|secret|passw(?:or)?d|auth(?:orization)?)\"?[=: ]+\"?(?:bearer )?([^\s&\"]+)"
)
_URL_SECRET = re.compile(r"://[^/:\s]*:([^/\s]+)@|://([^/:\s]+)@|[?&][^=\s]+=([^&\s]{8,})")
"""A password, a user name without a password, or a long query value."""
_RANDOM_TOKEN = re.compile(r"\b(?=[\w+-]*\d)[\w+-]{16,}")
_MIN_SECRET_CHARS = 4
_MIN_UNLABELLED_SECRET_CHARS = 8


def build_server_redactor(settings: McpServerSettings, environ: Mapping[str, str]) -> SecretRedactor:
    """Return a redactor for one server's errors. Paths and plain arguments remain, as they explain most failures."""
    secrets = [secret for secret in _find_secrets(settings, environ) if len(secret.strip()) >= _MIN_SECRET_CHARS]
    return SecretRedactor(secrets, "***", min_substring_length=_MIN_SECRET_CHARS)


def _find_secrets(settings: McpServerSettings, environ: Mapping[str, str]) -> Iterator[str]:
    variables = {name: environ.get(name, "") for name in settings.env_vars} | settings.env
    for name, value in variables.items():
        if SECRET_VARIABLE_PATTERN.match(name) or (len(value) >= _MIN_UNLABELLED_SECRET_CHARS and not _is_path(value)):
            yield value

    header_variables = (settings.bearer_token_env_var or "", *settings.env_http_headers.values())
    header_values = (*settings.http_headers.values(), *(environ.get(name, "") for name in header_variables))
    for value in header_values:
        yield value
        yield from value.split()[-1:]  # the credential without a scheme such as "Bearer"

    words = [*(settings.command or "").split(), *settings.args, settings.url or "", *variables.values()]
    text = " ".join(word for word in words if not _is_path(word))
    yield from _LABELLED_SECRET.findall(text)
    yield from map("".join, _URL_SECRET.findall(text))
    yield from _RANDOM_TOKEN.findall(text)

    # `${NAME}` expansion can insert a secret from the environment into any setting.
    yield from find_secret_values(environ)


def _is_path(value: str) -> bool:
    return value.startswith(("/", "./", "../", "~/"))
