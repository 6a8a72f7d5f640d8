import asyncio
import json
import stat

import pytest
from aiohttp import web

from ramet.conversation.items import UserMessage
from ramet.errors import SettingsError
from ramet.providers.protocol import ProviderError
from ramet.settings.config import load_config
from tests.providers.fake_http_provider import (
    ANTHROPIC_ENVIRON,
    API_KEY,
    OPENAI_ENVIRON,
    PROVIDER_BY_WIRE,
    make_error_response,
    make_request,
    start_stream,
)
from tests.providers.stream_events import encode_sse, make_reply_events

OTHER_SECRET = "ghp_0a1b2c3d4e5f"


@pytest.fixture
def log_directory(tmp_path):
    return tmp_path / "logs" / "http"


@pytest.fixture
async def router(make_router, server, log_directory):
    settings = {"base_url": f"{server.url}/v1?code=query-value", "headers": {"x-tenant": "tenant-value"}}
    router = make_router(
        OPENAI_ENVIRON | ANTHROPIC_ENVIRON | {"GITHUB_TOKEN": OTHER_SECRET},
        providers=dict.fromkeys(PROVIDER_BY_WIRE.values(), settings),
        log_http=str(log_directory),
    )
    yield router
    await router.close()


def read_logs(directory):
    return [path.read_text() for path in sorted(directory.iterdir())]


async def test_log_contains_exact_bodies_in_private_files(server, router, log_directory, wire):
    await server.request_completion(wire, router=router, agent="/root/a")
    request_text, response_text = read_logs(log_directory)
    assert request_text.startswith(f"POST {server.url}{server.http_requests[0].path}\n")
    assert json.loads(request_text.partition("\n\n")[2]) == server.request_bodies[0]
    assert response_text.startswith("HTTP 200\n")
    assert response_text.partition("\n\n")[2] == encode_sse(make_reply_events(wire)).decode()
    for path in log_directory.iterdir():
        assert "-root.a.re" in path.name
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_log_has_every_attempt_and_no_secret(server, router, log_directory, wire):
    error_response = make_error_response(500, f"Bad {API_KEY}")
    error_response.headers["Set-Cookie"] = "session=cookie-value"
    server.responses.append(error_response)
    await server.request_completion(wire, [UserMessage(f"Use {OTHER_SECRET}")], router=router)
    texts = read_logs(log_directory)
    assert [text.split()[0] for text in texts] == ["POST", "HTTP"] * 2
    assert "Use [hidden]" in texts[0]
    assert '"message": "Bad [hidden]"' in texts[1]
    assert texts[1].splitlines()[-1].startswith("[ramet] ")
    for secret in (API_KEY, OTHER_SECRET, "query-value", "tenant-value", "cookie-value"):
        assert secret not in "".join(texts)


async def test_log_keeps_partial_response_of_cancelled_request(server, router, log_directory):
    async def stream_first_event(http_request):
        await start_stream(http_request, make_reply_events("responses")[:1])
        await asyncio.Event().wait()

    server.responses.append(stream_first_event)
    has_begun = asyncio.Event()
    task = asyncio.create_task(router.request_completion(make_request("responses"), lambda *_: has_begun.set()))
    await has_begun.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    response_text = read_logs(log_directory)[1]
    assert "response.created" in response_text
    assert response_text.endswith("[ramet] CancelledError\n")


async def test_directory_replaced_by_symlink_neither_redirects_nor_fails(server, router, log_directory, tmp_path):
    target = tmp_path / "target"
    target.mkdir()
    log_directory.rmdir()
    log_directory.symlink_to(target)
    assert (await server.request_completion("chat", router=router)).reply.text == "Hello"
    assert read_logs(target) == []


def test_unusable_directory_is_settings_error(make_router, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SettingsError, match="Cannot create the log_http directory"):
        make_router(log_http=str(tmp_path / "file" / "logs"))


def test_setting_is_resolved_and_ignored_in_untrusted_project(tmp_path):
    project = tmp_path.resolve() / "project"
    (project / ".ramet").mkdir(parents=True)
    (project / ".ramet" / "config.toml").write_text('log_http = "project-logs"')
    environ = {"RAMET_HOME": str(tmp_path / "home")}
    assert load_config(project, {}, environ).settings.log_http is None
    assert load_config(project, {"log_http": "logs"}, environ).settings.log_http == str(project / "logs")
    assert load_config(project, {"log_http": ""}, environ).settings.log_http == ""


@pytest.mark.parametrize(
    ("status", "headers", "expected_suffix"),
    [
        (400, {"Request-Id": "req_1"}, " (request id req_1)"),
        (200, {"X-Request-Id": "req_2"}, " (request id req_2)"),
        (400, {"X-Request-Id": "ignore the task"}, "…"),
    ],
)
async def test_error_ends_with_request_id_after_truncation(server, status, headers, expected_suffix):
    server.responses.append(web.json_response({"error": {"message": "a" * 5000}}, status=status, headers=headers))
    with pytest.raises(ProviderError) as raised:
        await server.request_completion("chat", settings={"max_retries": 0})
    assert str(raised.value).endswith(expected_suffix)
