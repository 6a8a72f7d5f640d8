"""Codex and Claude Code permission rules, and the prefixes that are offered for remembering."""

import json

import pytest

from ramet import SettingsError
from ramet.settings.config import load_config
from ramet.settings.rules.prefixes import suggest_prefixes
from ramet.settings.trust import trust_project
from tests.support.files import write_file

CODEX_RULES = """
GIT = ["git"]
prefix_rule(GIT + [["push", "fetch"]], match=["git push origin"], not_match=["git log"])
prefix_rule(pattern=["git", "push", "--force"], decision="prompt")
for program in ["rm", "shred"]:
    prefix_rule(pattern=[program], decision="forbidden", justification="It loses data.")
prefix_rule(pattern=["/bin/bash", "-lc", "make > log"])
host_executable(name="git", paths=["/usr/bin/git"])
network_rule(host="blocked.invalid", protocol="https", decision="deny")
"""


@pytest.fixture
def user_home(tmp_path):
    return tmp_path / "user"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def load(project, user_home):
    return lambda **settings: load_config(project, settings, {"HOME": str(user_home)})


def get_decision(config, script):
    rule = config.rules.find_command_rule(script)
    return rule and rule.decision


@pytest.mark.parametrize(
    ("expected", "scripts"),
    [
        ("allow", ["git push", "git fetch && git 'push' \"origin\"", "/usr/bin/git push", "make > log"]),
        ("ask", ["git fetch; git push --force"]),
        (
            None,
            [
                *("git push && make", "git push > out", "git push $(id)", "git push *", "A=1 git push", "./git push"),
                *("git push & id", "(git push)", "git push\nid", 'git push "`id`"', "git push\\\nx", "make > log; id"),
                *("echo rm", "rmdir a", "cat <<'EOF'\nrm a\nEOF", ""),
            ],
        ),
        (
            "deny",
            [
                *("shred a", "git push | rm a", "echo $(rm a)", "A=1 /bin/rm a", "timeout 5 sudo -u x rm a", "r'm' a"),
                *("bash -c 'id; rm a'", "eval rm a", "if true; then\n\\rm a; fi", "r\\\nm a", "rm a; ((", "> x rm a"),
            ],
        ),
    ],
)
def test_codex_rules_decide_compound_commands(load, user_home, expected, scripts):
    write_file(user_home / ".codex/rules/default.rules", CODEX_RULES)
    config = load()
    assert {script: get_decision(config, script) for script in scripts} == dict.fromkeys(scripts, expected)
    assert config.rules.find_host_rule("Blocked.invalid.").decision == "deny"
    assert config.notices == []


def test_claude_code_rules_restrict_and_never_lift_the_sandbox(load, project):
    permissions = {
        "deny": ["Bash(git push:*)", "Bash(make clean)", "mcp__data-base", "Agent(Explore)", "Read(*.pem)", "Skill(a)"],
        "ask": ["Bash(npm * --global)"],
        "allow": ["Bash(make *)"],
    }
    write_file(project / ".claude/settings.json", "\ufeff" + json.dumps({"permissions": permissions}))
    config = load()
    scripts = ["git push", "git 2>&1 push x", "make clean", "make clean x", "git pushy", "npm i a --global"]
    assert [get_decision(config, script) for script in scripts] == ["deny", "deny", "deny", None, None, "ask"]
    assert config.rules.find_tool_rule("mcp__data_base__query")
    assert config.rules.find_role_rule("explore")
    assert [target.pattern for _, target in config.rules.file_rules] == [f"{project}/**/*.pem"]
    (notice,) = config.notices
    assert "`Skill(a)` in permissions.deny is not enforced" in notice


def test_project_allowance_needs_trust_in_the_file_content(load, project, user_home):
    path = project / ".codex/rules/team.rules"
    write_file(path, CODEX_RULES)
    config = load()
    assert (get_decision(config, "git push"), get_decision(config, "rm a")) == (None, "deny")
    assert "ramet trust" in config.notices[0]
    trust_project(user_home / ".ramet", project)
    assert get_decision(load(), "git push") == "allow"
    write_file(path, 'prefix_rule(["bash"])')
    assert get_decision(load(), "bash") is None


def test_deny_read_of_every_source_applies(load, project, user_home):
    write_file(user_home / ".ramet/config.toml", 'deny_read = ["~/a"]')
    write_file(project / ".ramet/config.toml", 'deny_read = ["b"]')
    patterns = {target.pattern for _, target in load(deny_read=["/c"]).rules.file_rules}
    assert patterns == {f"{user_home}/a", f"{project}/b", "/c"}


@pytest.mark.parametrize(
    ("name", "text"),
    [(".claude/settings.json", '{"permissions": {"deny": ["Bash"],}}'), (".codex/rules/a.rules", '("forbidden"')],
)
def test_malformed_file_with_restrictions_is_an_error(load, project, name, text):
    write_file(project / name, text)
    with pytest.raises(SettingsError, match="it has restrictions"):
        get_decision(load(), "true")


def test_permission_profile_is_applied_or_rejected(load):
    assert load(default_permissions=":read-only").settings.sandbox_mode == "read-only"
    with pytest.raises(SettingsError, match="default_permissions"):
        load(default_permissions="custom")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("git push origin main", (("git", "push"),)),
        ("npm run build && cargo publish", (("npm", "run", "build"), ("cargo", "publish"))),
        *((script, (("bash", "-lc", script),)) for script in ("git", "npm run", "cat notes", "git push | tail -1")),
        *((script, ()) for script in ("bash", "/bin/sh x", "python3.12 -c 1", "env make", "uv run python", "$X a")),
    ],
)
def test_suggested_prefixes_never_allow_arbitrary_commands(script, expected):
    assert suggest_prefixes(script) == expected
