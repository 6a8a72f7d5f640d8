"""Decides which hosts and addresses the proxy may connect to."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from ramet.errors import Refused
from ramet.sandbox.host_approvals import HostApprover
from ramet.settings.host_patterns import parse_host_pattern
from ramet.settings.rules.types import Rule

_NAT64_NETWORK = ip_network("64:ff9b::/96")


async def resolve_host(host: str, port: int) -> list[str]:
    """Return the IP addresses of `host`. Raises `OSError` if it has none."""
    results = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(result[4][0]) for result in results))


class HostAllowlist:
    """Every `host` must be normalized."""

    def __init__(self, allowed_domains: Iterable[str], find_host_rule: Callable[[str], Rule | None]) -> None:
        self._patterns = [parse_host_pattern(entry) for entry in allowed_domains]
        self._find_host_rule = find_host_rule

    def has_entry(self, host: str) -> bool:
        """Return whether `host` is listed literally, for any port."""
        return any(pattern.host == host and not pattern.wildcard for pattern in self._patterns)

    async def check_host(self, host: str, port: int, request_approval: HostApprover) -> None:
        """Raise `Refused` unless `host` is allowed or approved. It is not resolved, because a query can carry data."""
        rule = self._find_host_rule(host)
        if rule and rule.decision == "deny":
            raise Refused(f"The connection to {host} was blocked, because {rule.format_origin()} denies it.")
        if _is_ip_address(host):
            self.check_address(host, host, port)
        is_allowed = rule.decision == "allow" if rule else self._is_listed(host, port)
        if not is_allowed and not await request_approval(host, port):
            raise Refused(
                f"The connection to {host}:{port} was blocked: it was not approved, and only the user can add it to "
                "the setting allowed_domains."
            )

    def check_address(self, host: str, address: str, port: int) -> None:
        """Raise `Refused` if `address`, to which `host` resolves, is private and not listed literally."""
        parsed_address = ip_address(address.partition("%")[0])
        names = [str(parsed_address)]
        if host == "localhost" and parsed_address.is_loopback:
            names.append(host)
        if not _is_public(parsed_address) and not any(self._is_listed(name, port) for name in names):
            raise Refused(
                f"The connection to {host}:{port} was blocked, because {address} is a private address. The setting "
                "allowed_domains must list such an address literally."
            )

    def _is_listed(self, host: str, port: int) -> bool:
        return any(pattern.matches(host, port) for pattern in self._patterns)


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        embedded_address = address.ipv4_mapped or address.sixtofour
        if address in _NAT64_NETWORK:
            embedded_address = IPv4Address(address.packed[-4:])
        if embedded_address:
            return _is_public(embedded_address)
        if address.is_site_local or address.is_reserved:
            return False
    return address.is_global and not address.is_multicast
