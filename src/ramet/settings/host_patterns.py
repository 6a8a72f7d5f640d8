"""The entries of the setting `allowed_domains`."""

import re
from contextlib import suppress
from typing import NamedTuple

_ENTRY_PATTERN = r"(?P<wildcard>\*\*?\.)?(?P<host>[\w-]+(?:\.[\w-]+)*\.?|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?"


class HostPattern(NamedTuple):
    host: str
    wildcard: str
    """With `*.`, the subdomains of `host` match. With `**.`, `host` itself also does."""
    port: int | None

    def matches(self, host: str, port: int) -> bool:
        """`host` must be normalized."""
        if self.port not in (None, port):
            return False
        if host == self.host:
            return self.wildcard != "*."
        return bool(self.wildcard) and host.endswith(f".{self.host}")


def parse_host_pattern(entry: str) -> HostPattern:
    """Raises `ValueError` if `entry` is not a host name, a wildcard or an IP address, with an optional port."""
    is_bare_ipv6 = entry.count(":") > 1 and "[" not in entry
    match = re.fullmatch(_ENTRY_PATTERN, f"[{entry}]".lower() if is_bare_ipv6 else entry.lower())
    if match:
        port = int(match["port"]) if match["port"] else None
        with suppress(ValueError):
            pattern = HostPattern(normalize_host(match["host"].strip("[]")), match["wildcard"] or "", port)
            has_numeric_wildcard = pattern.wildcard and not re.search(r"[a-z]", pattern.host)
            if (port is None or 0 < port < 65_536) and not has_numeric_wildcard:
                return pattern
    raise ValueError(
        f"allowed_domains contains {entry!r}, which is not a host such as example.com, *.example.com or 10.0.0.5:8080"
    )


def normalize_host(host: str) -> str:
    """Return the lower-case ASCII form of a name or an IP address. Raises `ValueError` if it is neither."""
    if ":" in host:
        from ipaddress import IPv6Address  # Rarely needed, and this module is loaded at start-up.

        return str(IPv6Address(host.partition("%")[0]))
    ascii_host = host.removesuffix(".").encode("idna").decode().lower()
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", ascii_host) or len(ascii_host) > 253:
        raise ValueError(f"{host!r} is not a host name")
    return ascii_host
