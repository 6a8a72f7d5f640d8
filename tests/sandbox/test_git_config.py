"""The allowlist of git settings."""

import pytest

from ramet.sandbox.protected_paths.git_config import get_sensitive_settings, has_only_safe_settings


@pytest.mark.parametrize(
    ("config", "is_safe"),
    [
        ("[core]\n\tbare = false\n[user]\n\tname = A B\n", True),
        ('[remote "origin"]\n\turl = https://example.com/a.git\n[branch "main"]\n\tremote = origin\n', True),
        ('[branch "main"]\n\tremote = directory\n', False),
        ('[branch "main"]\n\tmerge = main\n\tmergeoptions = -s evil\n', False),
        ('[remote "origin"]\n\turl = ext::evil\n', False),
        ("[core]\n\tfsmonitor = evil\n", False),
        ("[core] fsmonitor = evil\n", False),
        ("[include]\n\tpath = ../evil\n", False),
    ],
)
def test_has_only_safe_settings_rejects_settings_that_can_run_programs(config, is_safe):
    assert has_only_safe_settings(config.encode()) == is_safe


@pytest.mark.parametrize(
    ("old_config", "new_config", "is_equivalent"),
    [
        ("[core]\n\tpager = less\n", "# Mine\r\n[user]\r\nname=A B\r\n[core]\r\n  pager = less\r\n", True),
        ("", "[user]\n\tsigningkey = x\n", False),
        ("", "[user] name = a\n\tname = b\n", False),
        ("", "[user]\n[core] pager = x\n", False),
        ("[core]\n\thooksPath = /dev/null\n", "[core]\n[user]\n\thooksPath = /dev/null\n", False),
        ("[core]\n\tpager = less \\\n -R\n", "[core]\n\tpager = less \\\n\teol = x\n -R\n", False),
        ("", '[remote "origin"]\n\turl = https://example.com/x\n', False),
    ],
)
def test_sensitive_settings_ignore_only_preferences_and_formatting(old_config, new_config, is_equivalent):
    old_settings = get_sensitive_settings(old_config.encode(), include_preferences=False)
    new_settings = get_sensitive_settings(new_config.encode(), include_preferences=False)
    assert (old_settings == new_settings) == is_equivalent
