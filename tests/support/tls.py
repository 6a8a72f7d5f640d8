"""HTTPS for a server on loopback."""

import ssl

import trustme


def create_tls_context(directory, host="127.0.0.1"):
    """Return the server's SSL context, and the environment variables with which a client trusts it."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    certificate_path = directory / "authority.pem"
    authority.cert_pem.write_to_path(certificate_path)
    return context, {"SSL_CERT_FILE": str(certificate_path)}
