"""Loading the hook files of Claude Code, Codex and ramet, and trust in them."""

import json
from pathlib import Path

import pytest

from ramet.hooks.catalog import HookCatalog
from ramet.settings.config import load_config
from ramet.settings.trust import revoke_trust
from tests.hooks.hook_files import build_table, write_hook_file

TOML_HOOK = '[[hooks.PreToolUse]]\nmatcher = "Bash"\n[[hooks.PreToolUse.hooks]]\ntype = "command"\ncommand = "{}"\n'
ROLE = """---
name: auditor
description: Audits.
hooks:
  Stop:
    - hooks:
        - type: command
          command: ./report.sh
          timeout: 30
          async: true
---
"""


@pytest.fixture
def load_catalog(project, environ):
    return lambda directory=project: HookCatalog(load_config(directory, environ=environ))


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_hooks_of_all_user_files_are_active(project, environ, load_catalog):
    home = Path(environ["HOME"])
    write_hook_file(home, build_table("Stop", "claude"))
    write_hook_file(home, build_table("Stop", "codex-json"), ".codex/hooks.json")
    write_file(home / ".codex/config.toml", TOML_HOOK.format("codex-toml"))
    write_file(home / ".ramet/config.toml", TOML_HOOK.format("ramet"))

    dialects = {hook.command: hook.dialect for hook in load_catalog().active_hooks}

    assert dialects == {"claude": "claude", "codex-json": "codex", "codex-toml": "codex", "ramet": "claude"}
    assert load_config(project, environ=environ).notices == []


@pytest.mark.parametrize(
    ("table", "expected_reason", "is_invalid"),
    [
        (build_table("Notification", "x"), "no such event", False),
        (build_table("PostToolUseFailure", "x"), "no such event", False),
        (build_table("Stop", "x", type="prompt"), "only handlers of type command", False),
        (build_table("PreToolUse", "x", "Read|Grep"), "no such tool", False),
        (build_table("PreTolUse", "x"), "Did you mean PreToolUse?", True),
        (build_table("PreToolUse", "x", "(Bash"), "regular expression", True),
        (build_table("PreToolUse", "x", "Bash(git push:*)"), "does not match Bash", True),
        (build_table("PreToolUse", "x", timeout=-1), "timeout", True),
        (build_table("PreToolUse", "x", **{"if": "Bash(git"}), "Tool(specifier)", True),
        (build_table("Stop", ""), "command", True),
        ({"PreToolUse": [{"matchers": "Bash", "hooks": [{"command": "x"}]}]}, "Did you mean matcher?", True),
        ({"Stop": [{"type": "command", "command": "x"}]}, "hooks", True),
        (["x"], "must map", True),
    ],
)
def test_entry_that_cannot_run_is_reported(environ, load_catalog, table, expected_reason, is_invalid):
    write_hook_file(environ["HOME"], table)
    catalog = load_catalog()
    (unused_hook,) = catalog.unused_hooks
    assert expected_reason in unused_hook.reason and unused_hook.is_invalid == is_invalid
    assert not catalog.active_hooks
    assert len(catalog.take_notices()) == 1
    assert len(catalog.take_notices()) == int(is_invalid)


@pytest.mark.parametrize("data", [b'{"hooks": {},}', '{"hooks": {}}'.encode("utf-16"), b'{"Stop": [{"hooks": []}]}'])
def test_malformed_file_is_reported(environ, load_catalog, data):
    write_hook_file(environ["HOME"], {}, ".codex/hooks.json").write_bytes(data)
    assert [hook.is_invalid for hook in load_catalog().unused_hooks] == [True]


def test_hook_that_is_disabled_in_codex_is_not_used(environ, load_catalog):
    path = write_hook_file(environ["HOME"], build_table("PreToolUse", "x"), ".codex/hooks.json")
    write_file(path.with_name("config.toml"), f'[hooks.state."{path}:pre_tool_use:0:0"]\nenabled = false\n')
    catalog = load_catalog()
    assert not catalog.active_hooks and [hook.reason for hook in catalog.unused_hooks] == ["it is disabled in Codex"]


def test_project_cannot_disable_hooks_of_user(project, environ, load_catalog):
    write_hook_file(environ["HOME"], build_table("Stop", "user"))
    write_hook_file(project, build_table("Stop", "project"), disableAllHooks=True)
    assert [hook.command for hook in load_catalog().fingerprints] == ["user"]


def test_project_hook_needs_trust_again_after_its_definition_changes(project, environ, load_catalog):
    path = write_hook_file(project, build_table("Stop", "first"))
    assert not load_catalog().active_hooks
    load_catalog().trust_hooks()
    path.write_text(json.dumps({"hooks": build_table("Stop", "first") | build_table("SessionEnd", "second"), "a": 1}))

    catalog = load_catalog()

    assert [hook.command for hook in catalog.active_hooks] == ["first"]
    assert [hook.command for hook in catalog.untrusted_hooks] == ["second"]
    revoke_trust(Path(environ["RAMET_HOME"]), project)
    assert not load_catalog().active_hooks


@pytest.mark.parametrize(
    ("command", "changed_file", "is_still_trusted"),
    [
        ('"$CLAUDE_PROJECT_DIR"/scripts/guard.sh', "scripts/guard.sh", False),
        ("python3 ${CLAUDE_PROJECT_DIR}/scripts/guard.py", "scripts/guard.py", False),
        ('bash "$(git rev-parse --show-toplevel)/guard.sh"', "guard.sh", False),
        ("uv run .claude/hooks/guard.py", ".claude/hooks/lib/shared.py", False),
        ("cat >> .claude/hooks/log.jsonl", ".claude/hooks/log.jsonl", True),
        ("cat TODO.md", "TODO.md", True),
    ],
)
def test_trust_covers_scripts_but_not_data(project, load_catalog, command, changed_file, is_still_trusted):
    write_hook_file(project, build_table("Stop", command))
    write_file(project / changed_file, "before")
    load_catalog().trust_hooks()
    assert load_catalog().active_hooks
    write_file(project / changed_file, "after")
    assert bool(load_catalog().active_hooks) == is_still_trusted


def test_user_file_needs_trust_where_agents_can_write_it(environ, load_catalog):
    write_hook_file(environ["HOME"], build_table("Stop", "x"))
    assert len(load_catalog(Path(environ["HOME"])).untrusted_hooks) == 1


def test_role_hook_is_loaded_from_front_matter_and_needs_trust(project, load_catalog):
    write_file(project / ".claude/agents/auditor.md", ROLE)
    (hook,) = load_catalog().untrusted_hooks
    assert (hook.event, hook.role, hook.timeout_seconds, hook.is_async) == ("SubagentStop", "auditor", 30, True)
    assert hook.project_directory == project


@pytest.mark.parametrize(
    ("command", "needs_trust"),
    [
        ('bash "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh', True),
        ("./.claude/hooks/guard.sh", True),
        ("~/.claude/hooks/guard.sh", False),
        ('bash "$HOME"/.claude/hooks/guard.sh', False),
    ],
)
def test_user_hook_needs_trust_to_run_a_project_script(project, environ, load_catalog, command, needs_trust):
    write_hook_file(environ["HOME"], build_table("SessionStart", command))
    write_file(project / ".claude/hooks/guard.sh", "true")
    assert bool(load_catalog().untrusted_hooks) == needs_trust
    load_catalog().trust_hooks()
    assert len(load_catalog().active_hooks) == 1


@pytest.mark.parametrize("name", [".codex/worktrees/1/repository", ".ramet/repository"])
def test_project_inside_a_user_directory_needs_trust(environ, load_catalog, name):
    root = Path(environ["HOME"], name)
    write_file(root / ".git/HEAD", "ref: refs/heads/main")
    write_file(root / "src/app.py", "")
    write_hook_file(root, build_table("SessionStart", "true"))
    catalog = load_catalog(root / "src")
    assert (len(catalog.untrusted_hooks), catalog.active_hooks) == (1, [])
