"""The proxy and the port forwarding, against servers that the tests start on loopback."""

import asyncio
import socket

import pytest

from ramet.errors import Refused
from tests.sandbox.fixtures import build_python_command, define_sandbox_fixture, read_until
from tests.support.loopback_servers import install_fake_resolver, serve_files
from tests.support.tls import create_tls_context
from tests.support.waiting import wait_until

fixture = define_sandbox_fixture(["bubblewrap"])
pytestmark = pytest.mark.slow

SERVER_PROGRAM = """
import socket
server = socket.create_server(("127.0.0.1", {port}))
print(server.getsockname()[1], "listening", flush=True)
while True:
    with server.accept()[0] as connection:
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\ninside")
"""


@pytest.fixture
async def server():
    async with serve_files({"/": b"content", "http://remote.test/": b"proxied"}) as file_server:
        yield file_server


@pytest.fixture(autouse=True)
def queried_hosts(monkeypatch):
    return install_fake_resolver(monkeypatch, ["listed.test", "other.test", "127.0.0.1"])


def create_shell(fixture, *allowed_domains, network=False, **variables):
    sandbox = fixture.create_sandbox(allowed_domains=allowed_domains, **variables)
    return fixture.create_shell(sandbox=sandbox, network=network)


async def run_curl(shell, arguments):
    return await shell.run_command(f"curl -sS {arguments}", yield_seconds=None)


async def start_server(shell, port=0):
    result = await shell.run_command(build_python_command(SERVER_PROGRAM.format(port=port)), yield_seconds=0)
    return result.session_id, int((await read_until(shell, result, "listening")).split()[0])


@pytest.mark.parametrize("option", ["", "--proxytunnel"])
@pytest.mark.parametrize("network", [False, True])
async def test_only_listed_host_is_reachable(fixture, server, queried_hosts, option, network):
    shell = create_shell(fixture, "listed.test", f"127.0.0.1:{server.port}", network=network)
    assert (await run_curl(shell, f"{option} http://listed.test:{server.port}/")).text == "content"
    result = await run_curl(shell, f"{option} http://other.test:{server.port}/")
    assert "other.test" in result.notes[0]
    assert "allowed_domains" in result.notes[0]
    assert (await run_curl(shell, f"--noproxy '*' http://127.0.0.1:{server.port}/")).exit_code
    assert queried_hosts == ["listed.test"]
    [request] = server.requests
    assert "Proxy-" not in request


async def test_tls_is_verified_end_to_end(fixture):
    tls_context, variables = create_tls_context(fixture.outside, "listed.test")
    async with serve_files({"/": b"content"}, tls_context) as server:
        shell = create_shell(fixture, "listed.test", f"127.0.0.1:{server.port}", **variables)
        assert (await run_curl(shell, f"https://listed.test:{server.port}/")).text == "content"
        assert "403" in (await run_curl(shell, f"https://other.test:{server.port}/")).text
    assert len(server.requests) == 1


async def test_listed_host_with_private_address_is_refused(fixture, server):
    result = await run_curl(create_shell(fixture, "listed.test"), f"http://listed.test:{server.port}/")
    assert "private address" in result.notes[0]
    assert not server.requests


@pytest.mark.parametrize("is_approved", [False, True])
async def test_unlisted_host_is_asked_once_per_call(fixture, server, is_approved):
    questions = []

    async def approve_host(host, port):
        questions.append((host, port))
        return is_approved

    shell = create_shell(fixture, "127.0.0.1")
    url = f"http://other.test:{server.port}/"
    async with shell.host_approvals.enable_requests(approve_host):
        await run_curl(shell, f"{url} {url}")
    await run_curl(shell, url)
    assert questions == [("other.test", server.port)]
    assert len(server.requests) == (2 if is_approved else 0)


async def test_user_proxy_receives_only_allowed_requests(fixture, server):
    proxy_url = f"http://user:p%40ss@127.0.0.1:{server.port}"
    shell = create_shell(fixture, "remote.test", http_proxy=proxy_url, HTTPS_PROXY=proxy_url)
    assert (await run_curl(shell, "http://remote.test/")).text == "proxied"
    assert (await run_curl(shell, "--proxytunnel http://remote.test/")).text == "content"
    await run_curl(shell, "http://other.test/")
    assert [request.split()[1] for request in server.requests] == ["http://remote.test/", "remote.test:80", "/"]
    assert "Proxy-Authorization: Basic dXNlcjpwQHNz" in server.requests[1]


async def test_no_proxy_bypasses_user_proxy(fixture, server):
    variables = {"http_proxy": f"http://127.0.0.1:{server.port}", "NO_PROXY": ".test"}
    shell = create_shell(fixture, "listed.test", "127.0.0.1", **variables)
    assert (await run_curl(shell, f"http://listed.test:{server.port}/")).text == "content"


@pytest.mark.parametrize("entry", ["listed.test", "127.0.0.1"])
async def test_server_in_sandbox_stays_reachable_with_allowlist(fixture, entry):
    shell = create_shell(fixture, entry)
    _, port = await start_server(shell)
    assert (await run_curl(shell, f"http://127.0.0.1:{port}/")).text == "inside"


@pytest.mark.parametrize("fixture", ["landlock"], indirect=True)
async def test_allowlist_is_refused_under_landlock(fixture):
    with pytest.raises(Refused, match="allowed_domains cannot be enforced under Landlock"):
        await create_shell(fixture, "listed.test").run_command("true")


def is_port_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


async def test_user_reaches_server_until_it_stops(fixture):
    shell = fixture.create_shell()
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        free_port = placeholder.getsockname()[1]
    session_id, port = await start_server(shell, free_port)
    await wait_until(lambda: is_port_open(port))
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET / HTTP/1.0\r\n\r\n")
    assert (await reader.read()).endswith(b"inside")
    writer.close()
    await shell.write_stdin(session_id, "\x03", yield_seconds=5)
    assert not is_port_open(port)


async def test_agent_is_told_when_port_is_in_use_outside(fixture, server, monkeypatch):
    monkeypatch.setattr("ramet.sandbox.network.namespace._MIN_EPHEMERAL_PORT", 65_536)
    shell = fixture.create_shell()
    result = await shell.run_command(build_python_command(SERVER_PROGRAM.format(port=server.port)), yield_seconds=0)
    async with asyncio.timeout(20):
        while not result.notes:
            result = await shell.write_stdin(result.session_id, "", yield_seconds=0.1)
    assert f"cannot reach the server on port {server.port}" in result.notes[0]
