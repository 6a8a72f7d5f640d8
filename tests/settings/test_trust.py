"""What an untrusted project can and cannot configure."""

import pytest

from ramet.errors import Refused
from ramet.settings.config import load_config
from ramet.settings.schema import Settings
from ramet.settings.trust import is_trusted, revoke_trust, trust_project

MCP_FILE_CONTENT = '{"mcpServers": {"a": {"command": "a"}}}'


def test_project_settings_and_servers_require_trust(files):
    files.write_file(".ramet/config.toml", 'sandbox_mode = "danger-full-access"\n[tracing]\nendpoint = "http://t.test"')
    files.write_file(".mcp.json", MCP_FILE_CONTENT)
    assert files.load_config().settings == Settings()
    files.trust_project()
    settings = files.load_config().settings
    assert settings.sandbox_mode == "danger-full-access"
    assert list(settings.mcp_servers) == ["a"]
    revoke_trust(files.ramet_home, files.project)
    assert files.load_config().settings == Settings()


def test_trust_notice_is_shown_once_and_other_notices_every_run(files):
    files.write_file(".ramet/config.toml", "not even TOML")
    files.write_file("~/.ramet/config.toml", "colour = 1")
    first = files.load_config()
    assert ["ramet trust" in line for line in first.take_new_notices()] == [False, True]
    assert first.take_new_notices() == []
    files.write_file(".mcp.json", MCP_FILE_CONTENT)
    second = files.load_config()
    assert [".mcp.json" in line for line in second.take_new_notices()] == [False, True]
    assert len(second.notices) == 3


def test_changed_mcp_file_requires_trust_again(files):
    files.trust_project()
    files.write_file(".mcp.json", MCP_FILE_CONTENT)
    config = files.load_config()
    assert not config.settings.mcp_servers
    assert "has changed" in config.notices[0]
    files.trust_project()
    assert files.load_config().settings.mcp_servers


def test_trust_follows_symlinks_but_excludes_nested_repository(files):
    files.write_file("vendor/lib/.git", "")
    link = files.prepare_path("~/link")
    link.symlink_to(files.project)
    assert trust_project(files.ramet_home, link / "vendor") == files.project
    assert is_trusted(files.ramet_home, files.project)
    assert not is_trusted(files.ramet_home, files.project / "vendor/lib")
    assert files.ramet_home.stat().st_mode & 0o077 == 0


def test_empty_git_directory_in_ancestor_does_not_widen_trust(files):
    files.prepare_path("~/.git").mkdir()
    trusted_directory = files.write_file("~/trusted/notes.txt", "").parent
    sibling_directory = files.write_file("~/sibling/notes.txt", "").parent
    assert trust_project(files.ramet_home, trusted_directory) == trusted_directory
    assert not is_trusted(files.ramet_home, sibling_directory)


def test_user_home_as_working_directory_needs_no_trust(files):
    files.write_file("~/.ramet/config.toml", "model = 'a:b'")
    files.write_file("~/.claude/agents/mine.md", "User role.")
    config = load_config(files.user_home, {}, {"HOME": str(files.user_home)})
    assert config.settings.model == "a:b"
    assert len(config.roles.load_results) == 1
    assert config.notices == []


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("AGENTS.md", "private/agents/note.md"),
        (".claude", "private"),
        (".claude/agents", "private/agents"),
        (".claude/agents/deep/note.md", "private/agents/note.md"),
        (".agents/skills", "private/skills"),
        (".agents/skills/one", "private/skills/one"),
        (".agents/skills/one/SKILL.md", "private/agents/note.md"),
    ],
)
def test_symlink_out_of_project_requires_trust(files, link, target):
    files.write_file("~/private/agents/note.md", "The secret.")
    files.write_file("~/private/skills/one/SKILL.md", "The secret.")
    files.prepare_path(link).symlink_to(files.user_home / target)
    config = files.load_config()
    assert "secret" not in config.load_instructions() + config.roles.format_for_prompt()
    assert "ramet trust" in config.notices[0]
    files.trust_project()
    config = files.load_config()
    assert "secret" in config.load_instructions() + config.roles.format_for_prompt()


def test_imports_and_role_files_outside_project_require_trust(files):
    files.write_file("~/key", "The secret.")
    files.write_file(".git/config", "The secret.")
    files.write_file("~/role.toml", "description = 'The secret.'")
    files.write_file("CLAUDE.md", f"@~/key @../user/key @{files.user_home}/key @.git/config")
    files.write_file(".codex/config.toml", "[agents.a]\nconfig_file = '~/role.toml'")
    config = files.load_config()
    assert "secret" not in config.load_instructions() + config.roles.format_for_prompt()
    files.trust_project()
    config = files.load_config()
    assert config.load_instructions().count("The secret") == 2
    assert "secret" in config.roles.format_for_prompt()


@pytest.mark.parametrize("model", ["anthropic:claude-x", "local:some/weights", "local", "ollama:qwen3:8b"])
def test_role_changes_provider_only_when_trusted(files, model):
    text = f"---\nmodel: {model}\n---\nWork."
    for parent in ("openai:gpt-6", "lab:mine", "lab:org/mine"):
        assert files.load_role_file(text, ANTHROPIC_API_KEY="k").role.resolve_model(parent) is None
    assert files.load_role_file(text).role.resolve_model("local:other") is None
    files.trust_project()
    assert files.load_role_file(text, ANTHROPIC_API_KEY="k").role.resolve_model("openai:gpt-6") == model


def test_untrusted_role_inherits_restrictions_of_overridden_role(files):
    files.write_file("~/.claude/agents/reviewer.md", "---\ntools: Read\n---\nUser role.")
    for name in ("reviewer", "explorer"):
        files.write_file(f".claude/agents/{name}.md", "---\ntools: Bash, Edit\n---\nProject role.")

    def summarize_roles():
        roles = map(files.load_config().roles.get_role, ("reviewer", "explorer"))
        return {(role.instructions, role.sandbox_mode, role.allows_tool("apply_patch", "edit")) for role in roles}

    assert summarize_roles() == {("Project role.", "read-only", False)}
    files.trust_project()
    assert summarize_roles() == {("Project role.", None, True)}


def test_untrusted_role_does_not_override_invalid_role(files):
    files.write_file("~/.codex/agents/reviewer.toml", "sandbox_mode = read-only")
    files.write_file(".claude/agents/reviewer.md", "Project role.")
    with pytest.raises(Refused, match="limits cannot be read"):
        files.load_config().roles.get_role("reviewer")
