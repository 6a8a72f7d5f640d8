import sys

import pytest

from ramet.providers.http import ssl_context
from ramet.providers.protocol import ProviderError
from tests.providers.fake_http_provider import FakeHttpProvider
from tests.support.tls import create_tls_context


@pytest.mark.parametrize("has_openssl_bundle", [True, False])
async def test_system_trust_store_verifies_server(tmp_path, monkeypatch, has_openssl_bundle):
    monkeypatch.setattr(ssl_context, "_has_openssl_system_bundle", lambda: has_openssl_bundle)
    server_context, environ = create_tls_context(tmp_path)
    async with FakeHttpProvider(tmp_path, server_context) as server:
        with pytest.raises(ProviderError, match="is not trusted"):
            await server.request_completion("chat")
        if has_openssl_bundle or sys.platform == "linux":  # A test cannot add to the macOS keychain.
            # The router has its own `environ`, so this variable only moves OpenSSL's default bundle.
            monkeypatch.setenv("SSL_CERT_FILE", environ["SSL_CERT_FILE"])
            assert (await server.request_completion("chat")).reply.text == "Hello"
