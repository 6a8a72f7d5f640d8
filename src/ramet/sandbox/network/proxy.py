"""An HTTP proxy that runs outside the sandbox, and connects only to allowed hosts. It does not decrypt TLS."""

import asyncio
import logging
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from ramet.errors import Refused
from ramet.sandbox.job import Job
from ramet.sandbox.network import allowlist
from ramet.sandbox.network.request import ProxyRequest, parse_request
from ramet.sandbox.network.streams import Connection, relay_connections

_logger = logging.getLogger(__name__)

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_CONNECT_TIMEOUT_SECONDS = 10
_TUNNEL_RESPONSE = b"HTTP/1.1 200 Connection established\r\n\r\n"


class AllowlistProxy:
    """`environ` is the user's environment, which can name a proxy of their own."""

    def __init__(self, host_allowlist: allowlist.HostAllowlist, environ: Mapping[str, str]) -> None:
        self._allowlist = host_allowlist
        self._environ = environ

    def build_variables(self, port: int, token: str, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `environment`, so that programs use this proxy at the loopback `port`."""
        url = f"http://{token}:x@127.0.0.1:{port}"
        direct_hosts = [host for host in _LOOPBACK_HOSTS if not self._allowlist.has_entry(host)]
        variables = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": ",".join(direct_hosts)}
        variables |= {name.upper(): value for name, value in variables.items()}
        # These take precedence over a proxy in the programs' configuration files.
        variables |= dict.fromkeys(("npm_config_proxy", "npm_config_https_proxy", "PIP_PROXY", "CARGO_HTTP_PROXY"), url)
        java_options = [f"-D{name}.proxyHost=127.0.0.1 -D{name}.proxyPort={port}" for name in ("http", "https")]
        java_options.append("-Daether.connector.http.useSystemProperties=true")
        variables["MAVEN_OPTS"] = " ".join([environment.get("MAVEN_OPTS", ""), *java_options])
        return variables | {"NODE_USE_ENV_PROXY": "1"}

    async def handle_connection(
        self,
        client: Connection,
        find_job: Callable[[str], Job],
        connect_inside: Callable[[int], Awaitable[Connection]],
    ) -> None:
        """Serve one request. `find_job` takes a token, and `connect_inside` a loopback port of the client's sandbox."""
        try:
            request = parse_request(await client.reader.readuntil(b"\r\n\r\n"))
            job = find_job(request.user_name)
            try:
                await self._serve_request(client, request, job, connect_inside)
            except Refused as error:
                job.add_notice(str(error))
                _write_error(client, HTTPStatus.FORBIDDEN, str(error))
            except (OSError, EOFError) as error:
                _logger.debug("Cannot connect to %s: %r", request.authority, error)
                reason = str(error) or type(error).__name__
                _write_error(client, HTTPStatus.BAD_GATEWAY, f"Cannot connect to {request.authority}: {reason}.")
        except (ValueError, asyncio.LimitOverrunError) as error:
            _write_error(client, HTTPStatus.BAD_REQUEST, f"Invalid proxy request: {error}.")

    async def _serve_request(
        self,
        client: Connection,
        request: ProxyRequest,
        job: Job,
        connect_inside: Callable[[int], Awaitable[Connection]],
    ) -> None:
        server = None
        if request.host in _LOOPBACK_HOSTS:
            with suppress(OSError):
                server = await connect_inside(request.port)
        if server is None:
            await self._allowlist.check_host(request.host, request.port, job.host_approvals.request_approval)
            upstream_url = self._find_upstream_proxy(request)
            addresses = await self._resolve_addresses(request, may_fail=upstream_url is not None)
            if upstream_url:
                await _relay_through_upstream(client, request, upstream_url)
                return
            server = await _connect_to_any(addresses, request.port)
        if request.is_tunnel:
            client.writer.write(_TUNNEL_RESPONSE)
        else:
            server.writer.write(request.encode_head(request.path, []))
        await relay_connections(client, server)

    async def _resolve_addresses(self, request: ProxyRequest, *, may_fail: bool) -> list[str]:
        """Return the addresses that are allowed. Behind the user's proxy, public names often cannot be resolved."""
        try:
            addresses = await allowlist.resolve_host(request.host, request.port)
        except OSError:
            if may_fail:
                return []
            raise
        refusals = {}
        for address in addresses:
            try:
                self._allowlist.check_address(request.host, address, request.port)
            except Refused as error:
                refusals[address] = error
        # The user's proxy selects the address itself, so all of them must be allowed.
        if refusals and (may_fail or len(refusals) == len(addresses)):
            raise next(iter(refusals.values()))
        return [address for address in addresses if address not in refusals]

    def _find_upstream_proxy(self, request: ProxyRequest) -> SplitResult | None:
        def get_variable(name: str) -> str:
            return self._environ.get(name) or self._environ.get(name.upper(), "")

        url = get_variable("https_proxy" if request.is_tunnel else "http_proxy") or get_variable("all_proxy")
        is_bypassed = proxy_bypass_environment(request.authority, {"no": get_variable("no_proxy")})
        if not url or is_bypassed or request.host in _LOOPBACK_HOSTS:
            return None
        return urlsplit(url if "://" in url else f"http://{url}")


async def _connect_to_any(addresses: list[str], port: int) -> Connection:
    """Connect to the checked `addresses`, not to their name, which could resolve differently a second time."""
    last_error = OSError("the host has no address")
    for address in addresses:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                return Connection(*await asyncio.open_connection(address, port))
        except OSError as error:
            last_error = error
    raise last_error


async def _relay_through_upstream(client: Connection, request: ProxyRequest, url: SplitResult) -> None:
    """Forward exactly one request, because the user's proxy would serve a second one for any host."""
    if url.scheme not in ("http", "https"):
        raise Refused(f"allowed_domains supports only an HTTP proxy, and the user's has the scheme {url.scheme}.")
    max_request_bytes = None if request.is_tunnel else request.get_body_length()
    headers = []
    if url.username is not None:
        credentials = f"{unquote(url.username)}:{unquote(url.password or '')}"
        headers.append(("Proxy-Authorization", f"Basic {b64encode(credentials.encode()).decode()}"))
    uses_tls = url.scheme == "https"
    async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
        port = url.port or (443 if uses_tls else 80)
        server = Connection(*await asyncio.open_connection(url.hostname, port, ssl=uses_tls or None))
    with closing(server.writer):
        target = request.authority if request.is_tunnel else f"http://{request.authority}{request.path}"
        server.writer.write(request.encode_head(target, headers))
        if request.is_tunnel:
            status_line = (await server.reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0]
            if status_line.split()[1:2] != [b"200"]:
                raise OSError(f"the user's proxy answered {status_line.decode('latin-1')!r}")
            client.writer.write(_TUNNEL_RESPONSE)
        await relay_connections(client, server, max_request_bytes)


def _write_error(client: Connection, status: HTTPStatus, message: str) -> None:
    body = f"{message}\n".encode()
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    if not client.writer.is_closing():
        client.writer.write(head.encode() + body)
