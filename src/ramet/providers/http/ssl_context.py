"""Selects the certificate authorities that a connection trusts."""

import ssl
import sys

from ramet.providers.http.endpoint import Endpoint
from ramet.providers.protocol import AccountError


def create_ssl_context(endpoint: Endpoint) -> ssl.SSLContext | bool:
    """Trust the certificates that `endpoint` names, or else those of the operating system.

    Return aiohttp's default (True) only if TLS is unused: under `ramet exec`, that context has no certificates.
    """
    if not any(url.lower().startswith("https:") for url in (endpoint.url, endpoint.proxy or "")):
        return True
    if not (endpoint.ca_file or endpoint.ca_directory or _has_openssl_system_bundle()):
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=endpoint.ca_file, capath=endpoint.ca_directory)
    except OSError as error:
        raise AccountError(f"Cannot read the certificates in {endpoint.ca_file}: {error.strerror}.") from None


def _has_openssl_system_bundle() -> bool:
    """Where OpenSSL finds the bundle itself, `truststore` would only load it again for every handshake."""
    return sys.platform == "linux" and ssl.get_default_verify_paths().cafile is not None
