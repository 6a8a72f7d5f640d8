"""`ramet roles`, `trust` and `doctor`."""

import json
from typing import NamedTuple

import pytest

from ramet.settings.trust import is_trusted
from tests.support.cli_assertions import (
    assert_command_fails,
    assert_command_succeeds,
    has_no_control_characters,
    run_in_terminal,
    run_json_command,
)
from tests.support.cli_runner import API_KEY
from tests.support.files import write_file

SECRET = "hunter2-hunter2"


class Finding(NamedTuple):
    topic: str
    value: str
    source: str
    ok: bool = True


async def run_doctor(harness, *options):
    """Return the findings, after asserting that the exit code agrees with them and that no secret is printed."""
    result = await harness.cli.run("doctor", "--json", "-s", "danger-full-access", *options)
    report = json.loads(result.stdout)
    assert (result.exit_code, result.stderr) == (0 if report["ok"] else 1, "")
    assert SECRET not in result.stdout
    assert API_KEY not in result.stdout
    return [Finding(**finding) for finding in report["findings"]]


async def test_roles_lists_each_file_with_its_role_or_error(harness):
    reader_role = "---\nname: reader\ndescription: Reads \x1b[2J\ntools: Read, Grep\n---\nRead."
    write_file(harness.workspace / ".claude/agents/reader.md", reader_role)
    write_file(harness.workspace / ".codex/agents/broken.toml", "name = ")
    roles_by_name = {role["name"]: role for role in await run_json_command(harness, "roles")}
    assert roles_by_name["reader"]["sandbox_mode"] == "read-only"
    assert roles_by_name["explorer"]["source"] == "built in"
    assert not roles_by_name["broken"]["in_force"]
    assert "TOML" in roles_by_name["broken"]["problem"]
    output = await assert_command_succeeds(harness, "roles")
    assert has_no_control_characters(output)
    assert "not active: it is not valid TOML" in output
    assert "sandbox: read-only" in output


async def test_trust_shows_its_effects_and_can_be_revoked(harness):
    config_path = harness.workspace / ".ramet/config.toml"
    write_file(config_path, "network_access = true")
    server = {"command": "serve\x1b[2J", "env": {"API_TOKEN": SECRET, "LD_PRELOAD": "hook.so"}}
    write_file(harness.workspace / ".mcp.json", json.dumps({"mcpServers": {"docs": server}}))
    output = await assert_command_succeeds(harness, "trust", "--dry-run")
    assert has_no_control_characters(output)
    assert SECRET not in output
    assert all(text in output for text in ("network_access = True", "docs.command = 'serve", "hook.so"))

    exit_code, _ = await run_in_terminal(harness, "trust", typed="n\n")
    assert exit_code == 1
    assert not is_trusted(harness.cli.home, harness.workspace)

    exit_code, _ = await run_in_terminal(harness, "trust", typed="y\n")
    assert exit_code == 0
    project_setting = Finding("setting", "network_access = true", str(config_path))
    assert project_setting in await run_doctor(harness)
    await assert_command_succeeds(harness, "trust", "--revoke")
    assert project_setting not in await run_doctor(harness)


async def test_trust_refuses_project_with_unparsable_file(harness):
    write_file(harness.workspace / ".mcp.json", "{")
    await assert_command_fails(harness, "trust", exit_code=2, expected_message="not valid JSON")
    assert not is_trusted(harness.cli.home, harness.workspace)


async def test_doctor_shows_sources_and_hides_secrets(harness):
    harness.cli.environ["INNOCENT"] = SECRET
    harness.cli.settings = f"""
        [providers.custom]
        base_url = "https://user:{SECRET}@example.invalid/{SECRET}/v1?key={SECRET}"
        headers.x-thing = "{SECRET}"
        extra_body.user.id = "{SECRET}"
        [mcp_servers.local]
        command = "sh"
        args = ["--token", "${{INNOCENT}}"]
        env.THING = "{SECRET}"
        [mcp_servers.missing]
        command = "no-such-program --token {SECRET}"
        [mcp_servers.remote]
        url = "https://example.invalid/{SECRET}/mcp"
        http_headers.Authorization = "Bearer {SECRET}"
        bearer_token_env_var = "{SECRET}"
    """
    config_path = str(harness.cli.home / "config.toml")
    findings = await run_doctor(harness, "-c", "agents.max_depth=2")
    assert set(findings) >= {
        Finding("model", "openai:scripted", config_path),
        Finding("key", "set", "OPENAI_API_KEY"),
        Finding("setting", "agents.max_depth = 2", "command line"),
        Finding("roles", "default, explorer, worker", "built in"),
        Finding("server", "local: sh", config_path),
    }
    assert [finding.value.split(":")[0] for finding in findings if not finding.ok] == ["missing", "remote"]
    findings = await run_doctor(harness, "-m", "custom:m")
    assert any(finding.value.startswith("https://example.invalid/…") for finding in findings)
    assert harness.server.request_count == 0


@pytest.mark.parametrize("settings", ["[oops", f'[providers.custom]\nenv_key = "{SECRET}"'])
async def test_doctor_continues_after_invalid_settings_and_missing_key(harness, settings):
    harness.cli.settings = settings
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        del harness.cli.environ[variable]
    findings = await run_doctor(harness)
    assert [finding.topic for finding in findings if not finding.ok][:2] == ["settings", "model"]
    assert "config.toml" in findings[0].value
    assert "roles" in [finding.topic for finding in findings]


async def test_doctor_names_sandbox_backend(harness, require_sandbox):
    assert "back end   " in await assert_command_succeeds(harness, "doctor")
