"""The Python names and signatures that released documentation shows. They may be extended, but never changed."""

import inspect
import re
import typing
from importlib import import_module, metadata
from pkgutil import resolve_name

import pytest

import ramet
from ramet import AgentFailed, RametError, Suspended, Team
from ramet.testing import ScriptedModel

EVENT_CLASS_NAMES = """
    TeamOpened RunEnded ModeChanged Notice InstructionsLoaded AgentCreated AgentChanged TurnQueued TurnStarted TurnEnded
    ActivityChanged MessageQueued MessagesRead MessagesShown Noted Replied Compacted ToolStarted ToolFinished
    ApprovalRequested ApprovalAnswered CollabAgentToolCall SubAgentActivity
"""
NAMES_BY_MODULE = {
    "ramet": "Team Role StoredTeam TeamView Event Hook Image Mail Note Usage read_only "
    "RametError AgentFailed Suspended Refused SettingsError StoreError",
    "ramet.providers": "Provider Request Completion Reply ToolCall ProviderError TransientError render_input_item",
    "ramet.testing": "ScriptedModel View call",
    "ramet.events.types": f"Event Delta {EVENT_CLASS_NAMES}",
    "ramet.events.lines": "read_event",
    "ramet.events.calls": "describe",
    "ramet.control.server": "serve",
    "ramet.control.switchboard": "Switchboard",
    "ramet.conversation.items": "Reply",
    "ramet.providers.protocol": "ProviderError Request Completion",
    "ramet.cli": "main",
}

SIGNATURES = {
    "ramet:Team": "model=None, *, tools=(), directory='.', settings=..., resume=None, approve=None, environ=..., "
    "paused=False",
    "ramet:Team.run": "self, prompt=None, *, output_type=...",
    "ramet:Team.start": "self, prompt=None, *, output_schema=None",
    "ramet:Team.join": "self",
    "ramet:Team.tell": "self, agent, text, *, wake=False",
    "ramet:Team.interrupt": "self, agent, *, subtree=False",
    "ramet:Team.stop": "self, reason=...",
    "ramet:Team.set_proactive": "self, proactive",
    "ramet:Team.spawn_agent": "self, task_name, message, **",
    "ramet:Team.send_message": "self, target, message",
    "ramet:Team.followup_task": "self, target, message",
    "ramet:Team.wait_agent": "self, timeout_ms=None, until='any'",
    "ramet:Team.interrupt_agent": "self, target, subtree=False",
    "ramet:Team.list_agents": "self, path_prefix=None",
    "ramet:Team.read_mail": "self",
    "ramet:Team.ask": "self, message, *, output_type=..., **",
    "ramet:Team.map": "self, prompt, inputs, *, output_type=..., **",
    "ramet:Team.events": "self, after=0, *, follow=False",
    "ramet:Team.subscribe": "self, on_event, on_delta=None",
    "ramet:StoredTeam.find": "name, directory='.', environ=...",
    "ramet:TeamView.walk": "self",
    "ramet.testing:ScriptedModel": "scripts",
    "ramet.testing:ScriptedModel.stream": "self, request, listener",
    "ramet.events.lines:read_event": "line",
    "ramet.events.calls:describe": "call, limit=100",
    "ramet.control.server:serve": "team, switchboard=None",
    "ramet.control.switchboard:Switchboard": "*",
    "ramet.control.switchboard:Switchboard.approve": "self, request",
}
"""`=...` stands for any default value, and `**` for further keyword arguments."""

ATTRIBUTES = {
    "ramet:Team": "id usage view",
    "ramet:Mail": "type sender recipient text",
    "ramet:Note": "text topic",
    "ramet:Usage": "input_tokens cached_tokens cache_write_tokens output_tokens reasoning_tokens total_tokens",
    "ramet.testing:View": "answers",
    "ramet.events.types:Delta": "agent kind text",
    "ramet.conversation.items:Reply": "text calls stop reasoning replay",
    "ramet.providers.protocol:Request": "agent model effort items shared cache_key ends_after",
    "ramet.providers.protocol:Completion": "reply usage",
}

RESULT_FIELDS = {
    "spawn_agent": "task_name model sandbox reasoning_effort worktree",
    "send_message": "target message",
    "followup_task": "target message",
    "wait_agent": "message timed_out unfinished",
    "interrupt_agent": "previous_status",
    "list_agents": "agents note",
}


@pytest.mark.parametrize("module_name", NAMES_BY_MODULE)
def test_module_exports_its_public_names(module_name):
    module = import_module(module_name)
    assert [name for name in NAMES_BY_MODULE[module_name].split() if not hasattr(module, name)] == []


def test_package_lists_its_public_names():
    assert set(NAMES_BY_MODULE["ramet"].split()) <= set(ramet.__all__) & set(dir(ramet))


@pytest.mark.parametrize("class_name", ["Team", "RunStream", "SharedLimits"])
def test_public_methods_have_docstrings(class_name):
    members = inspect.getmembers(getattr(ramet, class_name))
    assert [name for name, member in members if not name.startswith("_") and not member.__doc__] == []


def test_package_docstring_refers_only_to_existing_methods():
    method_names = re.findall(r"\bTeam\.(\w+)", ramet.__doc__)
    assert method_names
    assert [name for name in method_names if not hasattr(Team, name)] == []


@pytest.mark.parametrize("name", sorted(set(ramet.__all__) - {"Event"}))
def test_public_name_and_its_methods_have_docstrings(name):
    value = getattr(ramet, name)
    members = inspect.getmembers(value, lambda member: inspect.isfunction(member) or isinstance(member, property))
    assert value.__doc__
    assert [key for key, member in members if not key.startswith("_") and not inspect.getdoc(member)] == []


def test_console_script_points_to_cli_main():
    (entry_point,) = metadata.entry_points(group="console_scripts", name="ramet")
    assert entry_point.value == "ramet.cli:main"


@pytest.mark.parametrize("qualified_name", SIGNATURES)
def test_callable_accepts_its_released_parameters(qualified_name):
    parameters = inspect.signature(resolve_name(qualified_name)).parameters
    unmatched_parameters = dict(parameters)
    is_positional = True
    for index, declaration in enumerate(SIGNATURES[qualified_name].split(", ")):
        if declaration == "*":
            is_positional = False
            continue
        if declaration == "**":
            assert any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
            continue
        name, _, expected_default = declaration.partition("=")
        parameter = unmatched_parameters.pop(name)
        if is_positional:
            assert (list(parameters)[index], parameter.kind) == (name, parameter.POSITIONAL_OR_KEYWORD)
        if expected_default == "...":
            assert parameter.default is not parameter.empty
        elif expected_default:
            assert repr(parameter.default) == expected_default
    for parameter in unmatched_parameters.values():
        is_optional = parameter.default is not parameter.empty or parameter.kind is parameter.VAR_KEYWORD
        assert is_optional, f"The new parameter {parameter.name} must have a default."


@pytest.mark.parametrize("qualified_name", ATTRIBUTES)
def test_class_has_its_released_attributes(qualified_name):
    public_class = resolve_name(qualified_name)
    assert [name for name in ATTRIBUTES[qualified_name].split() if not hasattr(public_class, name)] == []


@pytest.mark.parametrize("class_name", EVENT_CLASS_NAMES.split())
def test_event_attributes_have_the_names_of_their_json_keys(class_name):
    event_class = resolve_name(f"ramet.events.types:{class_name}")
    assert event_class in typing.get_args(ramet.Event)
    assert event_class.__struct_fields__ == event_class.__struct_encode_fields__


@pytest.mark.parametrize("method_name", RESULT_FIELDS)
def test_team_operation_result_has_its_released_fields(method_name):
    result_class = typing.get_type_hints(getattr(Team, method_name))["return"]
    assert set(RESULT_FIELDS[method_name].split()) <= set(result_class.__struct_fields__)


def test_spawn_options_have_their_released_keys():
    (options_class,) = typing.get_args(typing.get_type_hints(Team.spawn_agent)["options"])
    expected_keys = {"fork_turns", "agent_type", "model", "reasoning_effort", "isolation", "check", "output_schema"}
    assert expected_keys <= options_class.__optional_keys__


@pytest.mark.parametrize("class_name", ["AgentFailed", "Suspended", "Refused", "SettingsError", "StoreError"])
def test_public_error_is_a_ramet_error(class_name):
    assert issubclass(getattr(ramet, class_name), RametError)


@pytest.mark.parametrize("error_class", [AgentFailed, Suspended])
def test_partial_results_error_has_results(error_class):
    assert error_class("message").results == []


async def test_agent_views_and_list_entries_have_their_released_attributes(project, environ):
    async with ScriptedModel({"/root/*": ["42"]}) as model, Team(model, directory=project, environ=environ) as team:
        assert await team.ask("Compute.") == "42"
        child_view = list(team.view.walk())[-1]
        child_entry = (await team.list_agents()).agents[-1]
    assert (child_view.phase, child_view.group) == ("done", "Done")
    assert (child_entry.agent_name, child_entry.activity) == (child_view.spec.path, None)
    assert child_entry.agent_status == {"completed": "42"}
