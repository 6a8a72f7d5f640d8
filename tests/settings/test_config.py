"""Loading, merging and validating settings."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ramet.errors import SettingsError
from ramet.settings.config import parse_override
from ramet.settings.providers import ProviderSettings
from ramet.settings.schema import Settings
from ramet.settings.search_paths import get_ramet_home

USER_CONFIG = "~/.ramet/config.toml"


def test_config_has_defaults_and_creates_nothing_when_no_file_exists(files):
    config = files.load_config()
    assert config.settings == Settings()
    assert config.load_instructions() == ""
    assert config.roles.load_results == []
    assert config.take_new_notices() == []
    assert not files.ramet_home.exists()


@pytest.mark.slow
def test_config_imports_no_parser_when_no_file_exists(files):
    code = (
        "import pathlib, sys; from ramet.settings.config import load_config;"
        "config = load_config(pathlib.Path()); config.load_instructions(); config.roles.format_for_prompt();"
        "print(*{'yaml', 'tomllib', 'difflib'} & set(sys.modules))"
    )
    environ = {"HOME": str(files.user_home), "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=files.project, env=environ).strip() == b""


def test_ramet_home_defaults_to_user_home_and_expands_tilde(tmp_path):
    assert get_ramet_home({"HOME": str(tmp_path), "RAMET_HOME": ""}) == tmp_path.resolve() / ".ramet"
    assert get_ramet_home({"HOME": str(tmp_path), "RAMET_HOME": "~/state"}) == tmp_path.resolve() / "state"


def test_sources_merge_by_key_and_are_recorded(files):
    user_file = files.write_file(
        USER_CONFIG, "[agents]\nmax_total = 1\nmax_depth = 1\nmax_requests = 1\nmax_loaded = 1"
    )
    root_file = files.write_file(".ramet/config.toml", "[agents]\nmax_depth = 2\nmax_requests = 2\nmax_loaded = 2")
    nested_file = files.write_file("web/.ramet/config.toml", "[agents]\nmax_requests = 3\nmax_loaded = 3")
    files.trust_project()
    config = files.load_config({"agents": {"max_loaded": 4}, "model": None}, subdirectory="web")
    agents = config.settings.agents
    assert agents.max_total == 1
    assert agents.max_depth == 2
    assert agents.max_requests == 3
    assert agents.max_loaded == 4
    assert config.sources == {
        "agents.max_total": str(user_file),
        "agents.max_depth": str(root_file),
        "agents.max_requests": str(nested_file),
        "agents.max_loaded": "command line",
    }


def test_writable_roots_are_absolute_and_add_dirs_appends(files):
    files.write_file(".ramet/config.toml", 'writable_roots = ["../cache", "~/data"]')
    files.write_file("web/index.html", "")
    files.trust_project()
    roots = files.load_config({"add_dirs": [Path("out")]}, subdirectory="web").settings.writable_roots
    assert roots == tuple(
        map(str, [files.project.parent / "cache", files.user_home / "data", files.project / "web/out"])
    )


def test_missing_writable_root_adds_notice(files):
    files.write_file("out/file", "")
    (notice,) = files.load_config({"add_dirs": [Path("out"), Path("otu")]}).notices
    assert notice == f"command line: commands cannot write in {files.project / 'otu'} until you create it."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("agents.max_total = 5", ("agents.max_total", 5)),
        ("model=openai:gpt-6", ("model", "openai:gpt-6")),
        ('writable_roots=["a b"]', ("writable_roots", ["a b"])),
        ("prompts.root=a=b", ("prompts.root", "a=b")),
        ("model=2026-01-01", ("model", "2026-01-01")),
        ("model=1\nsandbox_mode='x'", ("model", "1\nsandbox_mode='x'")),
    ],
)
def test_parse_override_returns_toml_value_or_string(text, expected):
    assert parse_override(text) == expected


def test_parse_override_fails_without_value():
    with pytest.raises(SettingsError, match="key=value"):
        parse_override("model")


def test_overrides_accept_quoted_keys_and_structs(files):
    overrides = {'prices."lab:m-4.1"': {"input": 1, "output": 2}, "providers": {"lab": ProviderSettings(wire="chat")}}
    settings = files.load_config(overrides).settings
    assert settings.prices["lab:m-4.1"].output == 2
    assert settings.providers["lab"].wire == "chat"


def test_provider_tables_can_be_empty_or_free_form(files):
    files.write_file(USER_CONFIG, "[providers.ollama]\n[providers.lab.extra_body]\nTop-K = 3\nthinking = {on = [1]}")
    providers = files.load_config().settings.providers
    assert providers["ollama"] == ProviderSettings()
    assert providers["lab"].extra_body == {"Top-K": 3, "thinking": {"on": [1]}}


def test_settings_file_tolerates_bom_crlf_and_key_variants(files):
    files.write_file(
        USER_CONFIG, '\ufeffSandbox-Mode = "Read_Only"\r\n[Agents]\r\nmaxTotal = "12"\r\nmax_depth = 2.0\r\n'.encode()
    )
    config = files.load_config()
    agents = config.settings.agents
    assert config.settings.sandbox_mode == "read-only"
    assert agents.max_total == 12
    assert agents.max_depth == 2
    assert config.notices == []


def test_codex_keys_are_translated(files):
    files.write_file(
        USER_CONFIG,
        """
        model = "gpt-6"
        model_provider = "azure"
        model_reasoning_effort = "high"
        approval_policy = "on-failure"
        [model_providers.azure]
        name = "Azure"
        http_headers = {X-Team = "a"}
        [sandbox_workspace_write]
        network_access = true
        exclude_slash_tmp = true
        [agents]
        max_threads = 6
        enabled = false
        [profiles.wild]
        sandbox_mode = "danger-full-access"
        """,
    )
    config = files.load_config()
    settings = config.settings
    assert settings.model == "azure:gpt-6"
    assert settings.reasoning_effort == "high"
    assert settings.network_access is True
    assert settings.providers["azure"] == ProviderSettings(wire="responses", headers={"X-Team": "a"})
    assert settings.agents.max_concurrent == 7
    assert settings.agents.max_depth == 0
    assert settings.sandbox_mode == "workspace-write"
    assert len(config.notices) == 2
    assert files.load_config({"model": "anthropic:x"}).settings.model == "anthropic:x"


def test_model_alias_is_resolved(files):
    assert files.load_config({"model": "Fast", "model_aliases.fast": "lab:small"}).settings.model == "lab:small"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('sandbox_mode = "strict"', "sandbox_mode must be one of read-only, workspace-write, danger-full-access"),
        ('model_reasoning_effort = "huge"', "model_reasoning_effort must be one of none,"),
        ("[agents]\nmax_concurrent = 0", "agents.max_concurrent must be an integer (at least 1), not 0"),
        ("[agents]\nbudget_usd = nan", "agents.budget_usd must be a number (above 0)"),
        ('[agents]\nmax_threads = "many"', "agents.max_threads cannot be 'many'"),
        ("agents = 3", "agents must be a table"),
        ("[model]\nname = 'x'", "model must be a string, not a table"),
        ("[agents]\nmax_wait_timeout_ms = 5", "in [agents], min_wait_timeout_ms, default"),
        ("[prices.'a:b']\ninput = 1", 'in [prices."a:b"], it needs `output`'),
        ("[agents]\nmax_threads = 2\nmax_concurrent = 9", "a second time"),
        ("model_provider = 'azure'", "needs a model"),
        ("model = ", "not valid TOML"),
        ("model = \u201cx\u201d", "curly quotes"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * 1_000_001, "over the limit", id="huge"),
        ("model = 'x'".encode("utf-16"), "Save it as UTF-8"),
        ("sandbox_mod = 'read-only'", "Did you mean sandbox_mode?"),
        ("sandboxing = 'read-only'", "sandbox_mode"),
        ("[agents]\nbudget_uds = 5", "Did you mean agents.budget_usd?"),
        ("[agents]\nmax_cost = 5", "agents.budget_usd"),
        ("budget_usd = 5", "Did you mean agents.budget_usd?"),
        ("[agent]\nmax_total = 5", "Did you mean agents.max_total?"),
        ("[providers.lab]\nsandbox_mode = 'read-only'", "Move sandbox_mode above the first [table]."),
        ("[providers.lab]\nenv_key = 'sk-very-secret'", "must be the name of an environment variable"),
        ("[mcp_servers.a]\ncommand = 'a'\ndisable_tools = ['rm']", "Did you mean mcp_servers.a.disabled_tools?"),
        ("[mcp_servers.a]\nargs = ['x']", "in [mcp_servers.a], it needs either command or url"),
    ],
)
def test_invalid_setting_raises_one_line_error_with_file_path(files, content, expected_message):
    file = files.write_file(USER_CONFIG, content)
    with pytest.raises(SettingsError) as error_info:
        files.load_config()
    message = str(error_info.value)
    assert message.startswith(f"{file}: ")
    assert expected_message in message
    assert message.isprintable()


def test_error_omits_value_that_can_be_secret(files):
    with pytest.raises(SettingsError, match="env_key") as error_info:
        files.load_config({"providers.lab.env_key": "sk-very-secret"})
    assert "very-secret" not in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "expected_hint"),
    [("[providers.lab]\napi_key = 'very-secret'", "env_key"), ("[mcp.servers.a]\ncommand = 'a'", "mcp_servers?")],
)
def test_unknown_key_of_other_program_gets_hint(files, text, expected_hint):
    files.write_file(USER_CONFIG, text)
    (notice,) = files.load_config().notices
    assert expected_hint in notice
    assert "very-secret" not in notice


def test_unknown_key_is_notice_in_file_and_error_in_overrides(files):
    file = files.write_file(USER_CONFIG, 'modle = "x"\n"\\u001b[2J" = 1\n[tui]\ntheme = "dark"\nbell = true')
    assert files.load_config().notices == [
        f"{file}: modle is not a setting, and is ignored. Did you mean model?",
        f'{file}: "\\x1b[2J" is not a setting, and is ignored.',
        f"{file}: tui is not a setting, and is ignored.",
    ]
    with pytest.raises(SettingsError, match=r"command line: modle is not a setting\. Did you mean model\?"):
        files.load_config({"modle": "x"})


@pytest.mark.parametrize("create_path", [os.mkfifo, Path.mkdir, lambda path: path.symlink_to(path)])
def test_settings_path_is_rejected_when_not_regular_file(files, create_path):
    create_path(files.prepare_path(USER_CONFIG))
    with pytest.raises(SettingsError, match=r"config\.toml: it"):
        files.load_config()
