"""Parsing role files, their restrictions and their precedence."""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ramet.errors import Refused
from ramet.settings.front_matter import parse_front_matter
from ramet.settings.permissions import Permissions
from ramet.text.truncation import estimate_tokens

FULL_ACCESS = Permissions("danger-full-access")


def get_allowed_actions(role):
    """Return the actions that `role` allows under an unrestricted parent, separated by spaces."""
    can_write = role.restrict_permissions(FULL_ACCESS).mode != "read-only"
    is_allowed_by_action = {
        "read": role.allows_tool("exec_command", "shell"),
        "run": role.allows_tool("exec_command", "shell") and can_write and not role.read_only_shell,
        "edit": role.allows_tool("apply_patch", "edit") and can_write,
        "spawn": role.allows_tool("spawn_agent", "delegate"),
    }
    return " ".join(action for action, is_allowed in is_allowed_by_action.items() if is_allowed)


def format_markdown_role(header):
    return f"---\nname: sample\ndescription: Helps.\n{header}\n---\nWork."


def test_built_in_roles_have_expected_access(files):
    roles = files.load_config().roles
    assert [get_allowed_actions(role) for role in roles] == ["read run edit spawn", "read spawn", "read run edit spawn"]
    assert not roles.get_role("Explorer").restrict_permissions(FULL_ACCESS).may_escalate
    assert estimate_tokens(roles.format_for_prompt()) <= 40


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("color: red", "read run edit spawn"),
        ("tools: '*'", "read run edit spawn"),
        ("tools: Read, Grep, Glob", "read"),
        ("tools: Read Grep # not Bash", "read"),
        ("tools: [read, BASH]", "read run"),
        ("tools: Read, Write", "read edit"),
        ("tools: exec_command, apply_patch, spawn_agent", "read run edit spawn"),
        ("tools:\n  - Read\n  - Bash(git log:*, Write)\n  - Agent(a, b)", "read spawn"),
        ("tools:\n- Bash(git log: *)\n- Edit(docs/**)", "read"),
        ("tools: Bash(*)", "read run"),
        ("tools: []", ""),
        ("tools:", ""),
        ("tools: codebase, edit/editFiles, runCommands", ""),
        ("tools: All tools except Bash, Write", "read spawn"),
        ("tools: {write: false, bash: false}", "read spawn"),
        ("tools: Read, Edit, Bash\ndisallowedTools: Edit", "read run"),
        ("disallowedTools: Bash(rm:*), Task", "read edit"),
        ("disallowedTools: Bash(rm, Write", "read spawn"),
        ("disallowedTools: Read(.env), Edit(a)", "spawn"),
        ("disallowedTools: Wirte", "read run spawn"),
        ("permissionMode: plan", "read spawn"),
        ("permissionMode: bypassPermissions", "read run edit spawn"),
        ("permissionMode: paln", "read spawn"),
        ("permission: {edit: deny, bash: ask}", "read spawn"),
        ("readonly: true", "read spawn"),
        ("Tools: Read", "read"),
        ("tool: Read", "read"),
        ("allowed-tools: Read", "read"),
        ("tools: Read\ntools: Read, Bash", "read"),
        ("tools:Read", "read"),
        ("tools = ['Read']", "read"),
        ("  tools: Read", "read"),
        ("- tools: Read", "read"),
        ("tools:\xa0Read", "read"),
        ("\u200btools: Read", "read"),
        ("\x1b[1mtools: Read\x1b[0m", "read"),
        ("tools: [Read, Grep", "read"),
        ("tools:\n\t- Read", "read"),
        ("tools: Read\nThen the user runs Bash to Edit it", "read"),
        ("model: a: b\ndisallowedTools: Bash,\nWrite", "read spawn"),
        ('model: "a\ntools: Read\ncolor: b"', "read"),
        ("---\ntools: Read", "read"),
    ],
)
def test_markdown_header_restricts_access(files, header, expected):
    assert get_allowed_actions(files.load_role_file(format_markdown_role(header)).role) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sandbox_mode = 'read-only'", "read spawn"),
        ("sandbox = 'Read Only'", "read spawn"),
        ("[sandbox]\nmode = 'read-only'", "read spawn"),
        ("sandbox_mode = 'locked'", "read spawn"),
        ("sandbox_mod = 'read-only'", "read spawn"),
        ("[agents]\nenabled = false\nsandbox_mode = 'read-only'", "read"),
        ("[agents]\nenable = false", "read run edit"),
        ("[features]\nshell_tool = false\nmulti_agent_v2 = false", "edit spawn"),
        ("made_by = 'x'\n[tools]\nweb_search = true", "read run edit spawn"),
    ],
)
def test_toml_keys_restrict_access(files, text, expected):
    assert (
        get_allowed_actions(files.load_role_file(f"developer_instructions = 'Work.'\n{text}", "toml").role) == expected
    )


def test_role_never_widens_sandbox(files):
    role = files.load_role_file("description = 'x'\nsandbox_mode = 'danger-full-access'", "toml").role
    assert role.restrict_permissions(Permissions("read-only")) == Permissions("read-only")


def test_invalid_yaml_front_matter_retains_every_field(files):
    description = (
        'Checks prices. Use when: totals differ.\n\n<example>\nuser: "Is 3 right?"\nassistant: No.\n</example>'
    )
    text = f"\ufeff\n--- \nname: Price.Check_2\ndescription: {description}\ncolor: red\neffort: High\n---\n\nCheck.\n"
    result = files.load_role_file(text.replace("\n", "\r\n"))
    role = result.role
    assert role.name == "Price.Check_2"
    assert role.description == description
    assert role.effort == "high"
    assert role.instructions == "Check."
    assert result.warnings == ()


def test_duplicate_opening_delimiter_hides_no_field(files):
    role = files.load_role_file("---\n---\nname: twice\nmodel: haiku\n---\nWork.").role
    assert role.name == "twice"
    assert role.model == "haiku"
    assert role.instructions == "Work."
    assert files.load_role_file("---\n---\nWork.\n---\nMore.").role.instructions == "Work.\n---\nMore."


def test_description_retains_hash_sign(files):
    assert (
        files.load_role_file("---\ndescription: Fixes bug #12\n  fast\n---\n").role.description == "Fixes bug #12 fast"
    )


def test_file_without_front_matter_uses_file_name_and_ignores_code_block(files):
    role = files.load_role_file("# Role writer\n\n```\n---\ntools: Read\n---\n```").role
    assert role.name == "sample"
    assert role.description == "Role writer"
    assert get_allowed_actions(role) == "read run edit spawn"


def test_codex_role_fields_are_parsed(files):
    text = "reasoning_effort = 'low'\nnickname_candidates = ['Ash', 'Ash', '<b>']\n[instructions]\ntext = 'Plan.'"
    role = files.load_role_file(text, "toml").role
    assert role.name == "sample"
    assert role.effort == "low"
    assert role.nicknames == ("Ash",)
    assert role.instructions == "Plan."


def test_roles_declared_in_config_toml_are_loaded(files):
    files.write_file("~/.ramet/config.toml", "[agents]\nmax_total = 3\n[agents.poet]\ndescription = 'Rhymes.'")
    files.write_file(".codex/config.toml", "[agents.critic]\ndescription = 'Judges.'\nconfig_file = 'agents/c.toml'")
    files.write_file(".codex/agents/c.toml", "sandbox_mode = 'read-only'")
    config = files.load_config()
    summaries = [
        (result.name, result.role.description, result.role.sandbox_mode) for result in config.roles.load_results
    ]
    assert summaries == [("critic", "Judges.", "read-only"), ("poet", "Rhymes.", None)]
    assert config.notices == []


@pytest.mark.parametrize(
    ("suffix", "text", "expected"),
    [
        ("md", format_markdown_role("tools: Read"), []),
        ("md", format_markdown_role("tools: mcp__my.docs"), ["find", "erase"]),
        ("md", format_markdown_role("tools: mcp__my.docs__find, mcp__db__*"), ["find", "query"]),
        ("md", format_markdown_role("disallowedTools: mcp__my.docs__erase"), ["find", "query"]),
        ("md", format_markdown_role("mcpServers: [db]"), ["query"]),
        ("md", format_markdown_role("tools: Read\nmcpServers:\n- db: {command: db}"), ["query"]),
        ("toml", "description = 'x'\n[mcp_servers]", []),
        ("toml", "description = 'x'\n[mcp_servers.db]\nenabled = false", ["find", "erase"]),
        ("toml", "description = 'x'\n[mcp_servers.'my.docs']\nenabled_tools = ['find']", ["find", "query"]),
        ("toml", "description = 'x'\n[mcp_servers.'my.docs']\ndisabled_tools = ['find']", ["erase", "query"]),
    ],
)
def test_role_restricts_mcp_tools(files, suffix, text, expected):
    role = files.load_role_file(text, suffix).role
    tools = ["mcp__my_docs__find", "mcp__my_docs__erase", "mcp__db__query"]
    assert [tool.rpartition("__")[2] for tool in tools if role.allows_tool(tool, "external")] == expected


def test_denial_applies_to_shortened_tool_name(files):
    name = "mcp__db__" + "erase_" * 12
    role = files.load_role_file(format_markdown_role(f"disallowedTools: {name}")).role
    assert not role.allows_tool(f"{name[:55]}_0123abcd", "external")
    assert role.allows_tool("mcp__db__query", "external")


def test_unknown_tool_is_reported_and_allows_only_its_name(files):
    result = files.load_role_file(format_markdown_role("tools: look_up, WebFetch"))
    assert result.role.allows_tool("look_up", "external")
    assert result.role.allows_tool("send_message", "message")
    assert not result.role.allows_tool("other", "external")
    assert "look_up, WebFetch" in result.warnings[0]


@pytest.mark.parametrize(
    ("model", "parent", "expected"),
    [
        ("inherit", "openai:gpt-6", None),
        ("Sonnet", "anthropic:claude-opus-5", "anthropic:claude-sonnet-5-6"),
        ("sonnet", "openai:gpt-6", None),
        ("sonnet", "anthropic:kimi-k3", None),
        ("haiku", "openai:gpt-6", "lab:small"),
        ("Claude Opus 4 (copilot)", "anthropic:claude-opus-5", None),
        ("claude-opus-5", "openai:gpt-6", None),
        ("gpt-6-mini", "openai-chat:gpt-6", "openai-chat:gpt-6-mini"),
        ("gpt-6-mini", "anthropic:claude-opus-5", None),
        ("gpt-6-mini", "openai:qwen3", None),
        ("qwen3:8b", "ollama:llama4", "ollama:qwen3:8b"),
        ("anthropic/claude-opus-5", "anthropic:claude-sonnet-5", "anthropic:claude-opus-5"),
        ("anthropic/claude-opus-5", "openrouter:openai/gpt-6", "openrouter:anthropic/claude-opus-5"),
        ("anthropic:claude-opus-5", "openai:gpt-6", None),
        ("openai:other", "openai:gpt-6", "openai:other"),
    ],
)
def test_resolve_model_depends_on_parent_provider(files, model, parent, expected):
    files.trust_project()
    role = files.load_role_file(
        format_markdown_role(f"model: {model}"), overrides={"model_aliases.haiku": "lab:small"}
    ).role
    assert role.resolve_model(parent) == expected


def test_nearest_file_takes_precedence_and_every_file_is_listed(files):
    names = [
        "web/.claude/agents/z.md",
        ".ramet/agents/a.md",
        ".claude/agents/a.md",
        ".claude/agents/more/a.md",
        "~/.ramet/agents/a.md",
        "~/elsewhere/agents/a.md",
    ]
    paths = [str(files.write_file(name, f"---\nname: My-Role\n---\n{name}")) for name in names]
    files.write_file(".claude/agents/README.md", "About these roles.")
    roles = files.load_config(subdirectory="web", CLAUDE_CONFIG_DIR="~/elsewhere").roles
    assert roles.get_role("my_role").instructions == names[0]
    assert [result.path for result in roles.load_results] == paths
    assert {result.problem for result in roles.load_results[1:]} == {f"{paths[0]} has the same name."}


def test_explorer_stays_read_only_when_only_description_changes(files):
    files.write_file("~/.codex/agents/explorer.toml", "description = 'Mine.'")
    role = files.load_config().roles.get_role("explorer")
    assert role.description == "Mine."
    assert get_allowed_actions(role) == "read spawn"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("worker.toml", "sandbox_mode = read-only"),
        ("other.toml", "name = 'worker'\nsandbox_mode = read-only"),
        ("other.md", "---\nname: worker\ntools: Read"),
        ("worker.md", format_markdown_role("tools: Read").encode("utf-16")),
        ("worker.md", ""),
        pytest.param("worker.md", "x" * 1_000_001, id="huge"),
    ],
)
def test_invalid_file_blocks_its_role_name(files, name, content):
    path = files.write_file(f".ramet/agents/{name}", content)
    config = files.load_config()
    with pytest.raises(Refused, match=name):
        config.roles.get_role("worker")
    assert "worker" not in config.roles.format_for_prompt()
    assert str(path) in config.notices[0]


def test_special_and_pathological_files_do_not_hang(files):
    os.mkfifo(files.prepare_path(".claude/agents/pipe.md"))
    files.prepare_path(".claude/agents/self.md").symlink_to("self.md")
    files.prepare_path(".claude/agents/again").symlink_to(".")
    files.write_file(".claude/agents/deep.md", "---\ndescription: x\ntools: " + "[" * 60_000 + "\n---\n")
    alias_bomb = "".join(f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}, *a{level}]\n" for level in range(40))
    files.write_file(
        ".claude/agents/laughs.md", f"---\na0: &a0 x\n{alias_bomb}description: *a40\ntools: *a40\n---\nWork."
    )
    actions_by_name = {
        result.name: result.role and get_allowed_actions(result.role)
        for result in files.load_config().roles.load_results
    }
    assert actions_by_name == {"deep": "", "laughs": "", "pipe": None, "self": None}


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(*[st.text("ab:#-'\"[]{}|>&*!, \t\n\x85\u2028é", max_size=30)] * 2)
def test_arbitrary_description_does_not_widen_read_only_role(files, before, after):
    result = files.load_role_file(f"---\ndescription: {before}\ntools: Read\ncolor: {after}\n---\nWork.")
    assert result.role is None or get_allowed_actions(result.role) in ("read", "")


@pytest.mark.slow
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.text("a1-_é ", min_size=1, max_size=4), st.text("a1:#-'\"[{|&*!,%@ \t\x85\u2028\u3000é😀", max_size=8))
def test_plain_front_matter_fast_path_matches_yaml(key, value):
    def parse_fields(header):
        return parse_front_matter(f"---\n{header}\n---\n", lambda name: True)[0]

    assert parse_fields(f"{key}: a{value}") == parse_fields(f"# A comment disables the fast path.\n{key}: a{value}")


@pytest.mark.slow
def test_role_list_fits_limit_and_is_searchable_with_thousand_roles(files):
    for index in range(1000):
        topic = "database migrations" if index == 876 else "web pages"
        files.write_file(
            f".claude/agents/expert-{index}.md", f"---\ndescription: Knows {topic}. {'More. ' * 50}\n---\n"
        )
    roles = files.load_config().roles
    assert estimate_tokens(roles.format_for_prompt()) <= 1500
    assert "keywords" in roles.format_for_prompt()
    assert roles.get_role("Expert 999").name == "expert-999"
    with pytest.raises(Refused, match="closest are: expert-876 "):
        roles.get_role("migrate database")
    with pytest.raises(Refused, match="closest are: explorer "):
        roles.get_role("exlporer")
