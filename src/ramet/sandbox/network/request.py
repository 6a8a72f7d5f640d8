"""Parses a request to the HTTP proxy, and formats it for the next hop."""

import re
from base64 import b64decode
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from ramet.settings.host_patterns import normalize_host

_REQUEST_LINE_PATTERN = r"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])"
_HEADER_PATTERN = r"([\w!#$%&'*+.^`|~-]+):[ \t]*([^\r\n\0]*)"
_HOP_HEADERS = frozenset(["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"])


class ProxyRequest(NamedTuple):
    method: str
    host: str
    port: int
    path: str
    """Includes the query."""
    version: str
    headers: list[tuple[str, str]]

    @property
    def is_tunnel(self) -> bool:
        return self.method == "CONNECT"

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == 80 and not self.is_tunnel else f"{host}:{self.port}"

    @property
    def user_name(self) -> str:
        """The user name in `Proxy-Authorization`, or ""."""
        for value in self.get_header_values("proxy-authorization"):
            with suppress(ValueError):
                return b64decode(value.rpartition(" ")[2]).decode().partition(":")[0]
        return ""

    def get_header_values(self, lower_case_name: str) -> list[str]:
        return [value for name, value in self.headers if name.lower() == lower_case_name]

    def get_body_length(self) -> int:
        """Raises `ValueError` unless `Content-Length`, or its absence, determines the length."""
        lengths = self.get_header_values("content-length") or ["0"]
        if self.get_header_values("transfer-encoding") or len(lengths) > 1 or not lengths[0].isdecimal():
            raise ValueError("a request body needs exactly one Content-Length")
        return int(lengths[0])

    def encode_head(self, target: str, extra_headers: list[tuple[str, str]]) -> bytes:
        """`Host` is replaced by the host that was checked, and the connection serves only this request."""
        headers = [("Host", self.authority), *extra_headers]
        if not self.is_tunnel:
            headers += [header for header in self.headers if header[0].lower() not in _HOP_HEADERS]
            headers.append(("Connection", "close"))
        lines = [f"{self.method} {target} {self.version}", *(f"{name}: {value}" for name, value in headers)]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


def parse_request(head: bytes) -> ProxyRequest:
    """Parse a request line and its headers. Raises `ValueError` if they are invalid."""
    request_line, *header_lines = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
    method, target, version = _match_line(_REQUEST_LINE_PATTERN, request_line)
    url = urlsplit(f"http://{target}" if method == "CONNECT" else target)
    if url.scheme != "http" or not url.hostname:
        raise ValueError("the target must be an http URL, or HOST:PORT for CONNECT")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [(name, value) for name, value in (_match_line(_HEADER_PATTERN, line) for line in header_lines)]
    return ProxyRequest(method, normalize_host(url.hostname), url.port or 80, path, version, headers)


def _match_line(pattern: str, line: str) -> tuple[str, ...]:
    match = re.fullmatch(pattern, line, re.ASCII)
    if not match:
        raise ValueError("a line of the request is malformed")
    return match.groups()
