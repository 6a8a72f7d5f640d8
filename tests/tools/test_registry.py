"""The tool registry, and the consistency of the tables that are read without one."""

import pytest
from msgspec.structs import replace

from ramet.errors import SettingsError
from ramet.events.calls import CALL_VERBS
from ramet.settings.roles.catalog import Role, RoleCatalog
from ramet.settings.roles.restrictions import BUILT_IN_TOOL_NAMES, parse_allow_list, parse_deny_list
from ramet.tools import collaboration, collaboration_v1, script_only
from ramet.tools.definition import ToolArguments, define_tool
from ramet.tools.registry import WORKSPACE_TOOLS, ToolRegistry

MODEL_FACING_DEFINITIONS = [*WORKSPACE_TOOLS.values(), *collaboration.DEFINITIONS, *collaboration_v1.DEFINITIONS]
DEFAULT_ROLE = Role("default", "")


class NoArguments(ToolArguments, frozen=True):
    """Do nothing."""


async def return_empty_text(context, arguments):
    return ""


def make_tool(name, capability="external", is_allowed_when_read_only=True):
    definition = define_tool(
        name, NoArguments, location="team", capability=capability, is_allowed_when_read_only=is_allowed_when_read_only
    )
    return definition.bind(return_empty_text)


def make_role(parse_list, *entries):
    return DEFAULT_ROLE.replace_restrictions(parse_list(entries, pytest.fail))


def test_call_verbs_cover_exactly_the_built_in_tools():
    assert CALL_VERBS.keys() == {definition.name for definition in MODEL_FACING_DEFINITIONS}


def test_built_in_tool_names_match_declared_capabilities():
    listed = {(pattern, name) for pattern, names in BUILT_IN_TOOL_NAMES.items() for name in names}
    declared = {(f"capability:{definition.capability}", definition.name) for definition in MODEL_FACING_DEFINITIONS}
    assert listed == declared


def test_location_matches_where_handler_is_bound():
    team_definitions = [*collaboration.DEFINITIONS, *collaboration_v1.DEFINITIONS, *script_only.DEFINITIONS]
    assert {tool.location for tool in WORKSPACE_TOOLS.values()} == {"workspace"}
    assert {definition.location for definition in team_definitions} == {"team"}


def test_spawn_and_wait_names_cover_v1_tools():
    for definition in collaboration_v1.DEFINITIONS:
        assert definition.spawns_agent == (definition.name in script_only.SPAWN_TOOL_NAMES)
        assert definition.waits_for_agents == (definition.name in script_only.WAIT_TOOL_NAMES)


def test_registry_preserves_order_and_rejects_duplicate_name():
    registry = ToolRegistry([make_tool("b")])
    registry.register_tools([make_tool("a")])
    assert list(registry) == ["b", "a"]
    with pytest.raises(SettingsError, match="Two tools are named b"):
        registry.register_tools([make_tool("b")])


@pytest.mark.parametrize(
    ("is_read_only", "has_code_mode", "expected_names"),
    [
        (False, True, ["query", "erase", "run_script"]),
        (True, True, ["query", "run_script"]),
        (False, False, ["query", "erase"]),
    ],
)
def test_root_tools_depend_on_sandbox_and_code_mode(is_read_only, has_code_mode, expected_names):
    registry = ToolRegistry(
        [
            make_tool("query"),
            make_tool("erase", is_allowed_when_read_only=False),
            make_tool("run_script", "script"),
            script_only.AGENT_SPAWN.bind(return_empty_text),
        ]
    )
    tools = registry.list_root_tools(is_read_only=is_read_only, has_code_mode=has_code_mode)
    assert [tool.name for tool in tools] == expected_names


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        (RoleCatalog().get_role("explorer"), False),
        (make_role(parse_deny_list, "Write"), False),
        (make_role(parse_allow_list, "Read", "Bash"), False),
        (make_role(parse_allow_list, "Edit"), True),
        (make_role(parse_deny_list, "Task"), True),
    ],
)
def test_role_filters_new_tool_by_its_capability(role, expected):
    registry = ToolRegistry([make_tool("rename_symbol", "edit")])
    assert registry.is_allowed("rename_symbol", role, is_read_only=False) == expected


def test_role_matches_full_name_of_renamed_tool():
    registry = ToolRegistry([replace(make_tool("shortened"), full_name="mcp__db__erase")])
    assert registry.is_allowed("shortened", make_role(parse_allow_list, "mcp__db"), is_read_only=False)
    assert not registry.is_allowed("shortened", make_role(parse_deny_list, "mcp__db"), is_read_only=False)


@pytest.mark.parametrize("name", ["erase", "unregistered"])
def test_read_only_child_loses_writing_and_unregistered_tools(name):
    registry = ToolRegistry([make_tool("erase", is_allowed_when_read_only=False)])
    assert registry.is_allowed(name, DEFAULT_ROLE, is_read_only=False)
    assert not registry.is_allowed(name, DEFAULT_ROLE, is_read_only=True)


def test_expanded_filters_name_built_in_tools():
    denying_role = make_role(parse_deny_list, "Read", "Edit")
    denied_names = [tool_filter.among for tool_filter in denying_role.expand_tool_filters()]
    assert denied_names == ["exec_command", "write_stdin", "view_image", "apply_patch", "edit_file", "write_file"]
    (allow_filter,) = make_role(parse_allow_list, "Edit", "exec").expand_tool_filters()
    assert allow_filter.only == (
        "send_message",
        "wait_agent",
        "list_agents",
        "exec",
        "apply_patch",
        "edit_file",
        "write_file",
    )
