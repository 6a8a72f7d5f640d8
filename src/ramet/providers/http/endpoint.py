"""Builds and validates a provider's URL, headers, proxy and CA bundle. Uses no network."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct

from ramet.errors import SettingsError
from ramet.providers.http.sdk_variables import apply_bearer_token, read_sdk_headers
from ramet.providers.presets import BASE_URL_VARIABLES, ProviderProfile
from ramet.providers.protocol import AccountError
from ramet.settings.providers import Wire
from ramet.text.redaction import list_header_secrets

_PATH_BY_WIRE: dict[Wire, str] = {"responses": "/responses", "chat": "/chat/completions", "messages": "/v1/messages"}
_DEFAULT_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": "ramet",
}
_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SDK_HEADER_SOURCE = "a *_CUSTOM_HEADERS or OPENAI_*_ID variable"
_HEADER_NAME_PATTERN = r"(?a)[\w!#$%&'*+.^`|~-]+"
_SECRET_HEADER_PATTERN = r"(?i)auth|key|token|secret"
_LOOPBACK_HOST_PATTERN = r"localhost|127(\.\d+){3}|::1"
_MIN_API_KEY_CHARS = 30


class Endpoint(Struct, frozen=True, kw_only=True):
    """The connection parameters of one provider. `url`, `headers` and `proxy` can contain secrets."""

    provider_name: str
    url: str
    headers: dict[str, str]
    env_key: str = ""
    secrets: tuple[str, ...] = ()
    """The values to redact from error messages."""
    proxy: str | None = None
    ca_file: str | None = None
    ca_directory: str | None = None

    def __repr__(self) -> str:
        return f"<Endpoint {self.display_url}>"

    @property
    def display_url(self) -> str:
        """`url` without its credentials and query."""
        return _strip_url_secrets(self.url)

    @property
    def display_route(self) -> str:
        """`display_url`, and the proxy if there is one."""
        if self.proxy:
            return f"{self.display_url} through the proxy {_strip_url_secrets(self.proxy)}"
        return self.display_url


def build_endpoint(
    provider_name: str, profile: ProviderProfile, environ: Mapping[str, str], *, has_explicit_url: bool
) -> Endpoint:
    """Raise `SettingsError` for invalid settings, and `AccountError` for a missing or malformed API key.

    If `has_explicit_url`, the user set `base_url`, which takes precedence over `BASE_URL_VARIABLES`.
    """
    url_variable = None if has_explicit_url else BASE_URL_VARIABLES.get(provider_name)
    if url_variable and environ.get(url_variable, "").strip():
        url = _parse_url(environ[url_variable], url_variable)
    else:
        url = _parse_url(profile.base_url, f"providers.{provider_name}.base_url")

    sdk_headers = _normalize_headers(read_sdk_headers(provider_name, profile, environ), _SDK_HEADER_SOURCE)
    profile = apply_bearer_token(provider_name, profile, environ)
    secret_headers = _read_secret_headers(provider_name, profile, environ)
    configured_headers = _normalize_headers(profile.headers | secret_headers, f"providers.{provider_name}")
    headers = _DEFAULT_HEADERS | configured_headers | sdk_headers
    if url.username is not None and "authorization" in headers:
        raise SettingsError(
            f"The URL of {provider_name} contains a user name, which conflicts with the Authorization header."
        )

    proxy = _find_proxy(url, environ)
    return Endpoint(
        provider_name=provider_name,
        url=url._replace(path=_append_wire_path(url.path, profile.wire), fragment="").geturl(),
        headers=headers,
        env_key=profile.env_key,
        secrets=_collect_secrets([*secret_headers.values(), *list_header_secrets(sdk_headers)], profile, url, proxy),
        proxy=proxy.geturl() if proxy else None,
        ca_file=next(filter(None, map(environ.get, _CA_FILE_VARIABLES)), None),
        ca_directory=environ.get("SSL_CERT_DIR") or None,
    )


def _read_secret_headers(provider_name: str, profile: ProviderProfile, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the headers whose values come from the environment: `env_headers` and the API key."""
    api_key = _read_secret(profile.env_key, provider_name, environ) if profile.env_key else None
    headers = {name: _read_secret(variable, provider_name, environ) for name, variable in profile.env_headers.items()}
    if api_key:
        is_bearer_token = profile.key_header.lower() == "authorization"
        headers[profile.key_header] = f"Bearer {api_key}" if is_bearer_token else api_key
    return headers


def _read_secret(variable: str, provider_name: str, environ: Mapping[str, str]) -> str:
    value = environ.get(variable, "").strip()
    if not value and len(variable) >= _MIN_API_KEY_CHARS and not variable.isupper():
        # `variable` is probably the key itself, so the message must not quote it.
        raise AccountError(f"providers.{provider_name} must name the environment variable for a key, not the key.")
    if not value:
        raise AccountError(
            f"{variable} is not set. Set it to your key for {provider_name}, or choose another model with -m."
        )
    if not (value.isascii() and value.isprintable()):
        raise AccountError(f"{variable} contains a line break or another character that is invalid in an API key.")
    return value


def _normalize_headers(headers: Mapping[str, str], source_name: str) -> dict[str, str]:
    normalized_headers = {name.lower(): value.strip() for name, value in headers.items()}
    for name, value in normalized_headers.items():
        if not re.fullmatch(_HEADER_NAME_PATTERN, name):  # The name is omitted, because it can include the value.
            raise SettingsError(f"A header name in {source_name} is empty or has a character that is invalid in HTTP.")
        if not value.isprintable():
            raise SettingsError(f"The header {name!r} in {source_name} has a character that is invalid in HTTP.")
    return normalized_headers


def _collect_secrets(
    secret_header_values: Iterable[str], profile: ProviderProfile, url: SplitResult, proxy: SplitResult | None
) -> tuple[str, ...]:
    values = [*secret_header_values, url.query, unquote(url.password or "")]
    values += [value for name, value in profile.headers.items() if re.search(_SECRET_HEADER_PATTERN, name)]
    if proxy and proxy.password:
        values.append(unquote(proxy.password))
    # Servers quote a token without its scheme, such as "Bearer".
    return tuple(value.split()[-1] for value in values if value.strip())


def _parse_url(text: str, setting_name: str) -> SplitResult:
    """The error names `setting_name` and omits `text`, which can contain a password."""
    text = text.strip()
    try:
        url = urlsplit(text)
        host = (url.hostname or "").encode("idna")
        if url.scheme in ("http", "https") and host and url.port != 0 and text.isprintable() and " " not in text:
            return url
    except ValueError:
        pass
    raise SettingsError(f"{setting_name} must be a valid URL that starts with http:// or https://.")


def _append_wire_path(base_path: str, wire: Wire) -> str:
    """`base_path` may already end with a slash, the API version or the full path of the wire."""
    wire_path = _PATH_BY_WIRE[wire]
    base_path = base_path.rstrip("/").removesuffix(wire_path)
    if wire == "messages":
        base_path = base_path.removesuffix("/v1")
    return base_path + wire_path


def _find_proxy(url: SplitResult, environ: Mapping[str, str]) -> SplitResult | None:
    """Return the proxy that `environ` configures for `url`. A loopback address never uses a proxy."""
    candidates = (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    variable = next((name for name in candidates if environ.get(name, "").strip()), None)
    if variable is None or re.fullmatch(_LOOPBACK_HOST_PATTERN, url.hostname or ""):
        return None
    # Deferred, because `urllib.request` is slow to import.
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    excluded_hosts = environ.get("no_proxy") or environ.get("NO_PROXY", "")
    if proxy_bypass_environment(_get_host_and_port(url), {"no": excluded_hosts}):
        return None
    proxy = environ[variable].strip()
    return _parse_url(proxy if "://" in proxy else f"http://{proxy}", variable)


def _get_host_and_port(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _strip_url_secrets(text: str) -> str:
    url = urlsplit(text)
    return f"{url.scheme}://{_get_host_and_port(url)}{url.path}"
