"""The manual's configuration examples load as documented, and the manual names every setting."""

import re
from pathlib import Path

import pytest

from ramet.settings.schema import Settings
from ramet.settings.validation import get_entry_type, get_field_types
from tests.settings.config_files import ConfigFiles

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
PAGES_BY_TABLE = {
    "agents": ("settings.md", "team.md"),
    "prompts": ("team.md",),
    "providers": ("models.md",),
    "prices": ("models.md",),
    "mcp_servers": ("mcp.md",),
    "shell_environment_policy": ("permissions.md",),
    "cluster": ("cluster.md",),
    "tracing": ("tracing.md",),
}


@pytest.fixture
def files(tmp_path):
    return ConfigFiles(tmp_path.resolve())


def read_page(name):
    return (DOCS_DIRECTORY / name).read_text("utf-8")


def install_examples(files, page_name):
    """Write each code block to the file that the preceding line names, trust the project, and return the count."""
    examples = re.findall(r"`([^`\n]+)`:\n\n```\w+\n(.*?)```", read_page(page_name), re.DOTALL)
    for file_name, content in examples:
        files.write_file(file_name, content)
    files.trust_project()
    return len(examples)


def test_settings_page_examples_load(files):
    assert install_examples(files, "settings.md") == 2
    (files.user_home / ".cache/pip").mkdir(parents=True)
    config = files.load_config()
    assert config.settings.agents.budget_usd == 5
    assert config.settings.mcp_servers["docs"].url == "http://127.0.0.1:8931/mcp"
    assert config.notices == []


@pytest.mark.parametrize("key", get_field_types(Settings))
def test_every_setting_is_documented(key):
    assert re.search(rf"`\[?{key}\b", read_page("settings.md"))
    value_type = get_field_types(Settings)[key]
    field_names = get_field_types(value_type) or get_field_types(get_entry_type(value_type))
    text = "".join(map(read_page, PAGES_BY_TABLE.get(key, ())))
    assert [name for name in field_names if not re.search(rf"`{name}`|\b{name} = ", text)] == []


def test_roles_page_examples_load(files):
    assert install_examples(files, "roles.md") == 4
    config = files.load_config()
    reviewer = config.roles.get_role("reviewer")
    assert reviewer.sandbox_mode == "read-only"
    assert reviewer.resolve_model("openai:gpt-6.2-sol") == "ollama:qwen3:8b"
    tester = config.roles.get_role("tester")
    assert tester.effort == "low"
    assert not tester.allows_tool("spawn_agent", "delegate")
    assert "release-notes" in config.load_instructions()
    assert config.notices == []
    assert not any(result.warnings for result in config.roles.load_results)
