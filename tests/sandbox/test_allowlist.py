"""The decisions of the network allowlist. These tests open no connection."""

import pytest

from ramet.errors import Refused, SettingsError
from ramet.sandbox.network.allowlist import HostAllowlist
from ramet.sandbox.network.request import parse_request
from ramet.settings.config import load_config
from ramet.settings.host_patterns import parse_host_pattern


def create_allowlist(*entries):
    return HostAllowlist(entries, find_host_rule=lambda host: None)


@pytest.mark.parametrize(
    ("entry", "host", "is_match"),
    [
        ("A.test.", "a.test", True),
        ("a.test", "b.a.test", False),
        ("*.a.test", "c.b.a.test", True),
        ("*.a.test", "a.test", False),
        ("*.a.test", "ba.test", False),
        ("**.a.test", "a.test", True),
        ("a.test:443", "a.test", True),
        ("a.test:80", "a.test", False),
        ("bücher.test", "xn--bcher-kva.test", True),
        ("[0::1]:443", "::1", True),
        ("::1", "::1", True),
    ],
)
def test_host_pattern_matches_host(entry, host, is_match):
    assert parse_host_pattern(entry).matches(host, 443) == is_match


@pytest.mark.parametrize("entry", ["", "*", "https://a.test", "a.test/x", "a.*.test", "a.test:0", "*.0.0.1", "[:::]"])
def test_invalid_entry_is_settings_error(project, environ, entry):
    with pytest.raises(SettingsError, match="allowed_domains contains"):
        load_config(project, {"allowed_domains": [entry]}, environ)


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "192.168.0.1",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "fd00::1",
        "fe80::1",
        "::ffff:10.1.2.3",
        "64:ff9b::a01:203",
    ],
)
async def test_private_address_is_refused_unless_listed_literally(address):
    async def fail_on_approval(host, port):
        pytest.fail("A private address must not become an approval")

    with pytest.raises(Refused, match="private address"):
        create_allowlist("a.test").check_address("a.test", address, 443)
    with pytest.raises(Refused, match="private address"):
        await create_allowlist("a.test").check_host(address, 443, fail_on_approval)
    create_allowlist("a.test", address).check_address("a.test", address, 443)


@pytest.mark.parametrize(
    "head",
    [
        b"GET / HTTP/1.1",
        b"GET ftp://a.test/ HTTP/1.1",
        b"CONNECT a.test:x HTTP/1.1",
        b"GET http://a/ HTTP/1.1\r\nb\nc: d",
    ],
)
def test_malformed_request_is_rejected(head):
    with pytest.raises(ValueError):
        parse_request(head + b"\r\n\r\n")
