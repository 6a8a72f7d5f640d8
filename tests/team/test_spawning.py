"""What a spawned agent inherits, and what the arguments of `spawn_agent` override."""

import pytest

from ramet import StoredTeam
from ramet.conversation.items import Note, Reply, ToolCall
from ramet.events.types import AgentCreated, CollabAgentToolCall, SubAgentActivity
from ramet.testing import call
from tests.support.script_steps import followup_task, send_message, spawn_agent, wait_agent
from tests.support.waiting import filter_events

SMALL_MODEL_SETTINGS = {"providers.custom": {"small": True, "base_url": "http://unused.invalid"}}


async def test_siblings_share_the_parents_prefix_and_identity_note_is_last(open_team, project):
    (project / "AGENTS.md").write_text("House rule.")
    root_steps = [[spawn_agent("a"), spawn_agent("b", fork_turns="none"), wait_agent(until="all")], "done"]
    async with open_team({"/root": root_steps, "/root/*": ["ok"]}) as team:
        await team.run("The brief.")
    root_request, *later_requests = team.model.requests
    request_a, request_b = (
        next(request for request in later_requests if request.agent == path) for path in ("/root/a", "/root/b")
    )
    assert root_request.prompt_prefix == request_a.prompt_prefix == request_b.prompt_prefix
    assert (request_a.items[:2], request_a.shared, request_b.items[:1], request_b.shared) == (
        root_request.items[:2],
        2,
        root_request.items[:1],
        1,
    )
    assert request_a.items[-1].topic == "identity"
    assert "/root/a" in request_a.items[-1].text


@pytest.mark.parametrize("fork_turns", ["all", "none", "full", 1])
async def test_evicted_agent_reloads_the_same_history(open_team, fork_turns):
    root_steps = [
        call("list_agents"),
        [spawn_agent("a", fork_turns=fork_turns), wait_agent()],
        [followup_task("a", "more"), wait_agent()],
        "done",
    ]
    child_steps = [
        [spawn_agent("b", fork_turns=fork_turns), wait_agent()],
        "one",
        [followup_task("b", "more"), wait_agent()],
        "two",
    ]
    async with open_team(
        {"/root": root_steps, "/root/a": child_steps, "/root/a/b": ["one", "two"]}, max_loaded=0
    ) as team:
        await team.run("The brief.")
    first_request, second_request = (request for request in team.model.requests if request.agent == "/root/a/b")
    assert second_request.items[: len(first_request.items) + 1] == (*first_request.items, Reply("one"))


async def test_fork_is_stored_as_a_reference(open_team, project, environ):
    prompt = "A long brief. " * 20_000
    async with open_team(
        {
            "/root": [[*(spawn_agent(f"w{index}") for index in range(20)), wait_agent(until="all")], "done"],
            "/root/*": ["ok"],
        }
    ) as team:
        await team.run(prompt)
    assert all(request.items[0].text == prompt for request in team.model.requests)
    with StoredTeam.find("last", project, environ) as stored_team:
        assert stored_team.team_directory.database_path.stat().st_size < 2 * len(prompt)
        edges = stored_team.store.database.read("SELECT parent_thread_id, status FROM thread_spawn_edges")
        assert edges == [(stored_team.team_directory.id, "open")] * 20
        assert stored_team.team_directory.database_path.stat().st_mode & 0o077 == 0


async def test_full_fork_extends_parents_last_request_and_rejects_overrides(open_team):
    async def root_script(view):
        yield [
            spawn_agent("x", fork_turns="full", model="other"),
            spawn_agent("y", fork_turns="full", agent_type="explorer"),
        ]
        assert all('"full" needs' in output for output in view.outputs)
        parent_requests.append(view.request)
        yield [call("list_agents"), spawn_agent("a", fork_turns="FULL "), wait_agent()]
        yield "done"

    async def child_script(view):
        (parent_request,) = parent_requests
        assert view.request.items[: len(parent_request.items)] == parent_request.items
        assert (view.request.prompt_prefix, view.request.cache_key) == (
            parent_request.prompt_prefix,
            parent_request.cache_key,
        )
        yield "ok"

    parent_requests = []
    async with open_team({"/root": root_script, "/root/a": child_script}) as team:
        await team.run("Go.")


async def test_model_and_effort_are_inherited_unless_overridden(open_team):
    root_steps = [
        [
            spawn_agent("a"),
            spawn_agent("b", reasoning_effort="low"),
            spawn_agent("c", model="other"),
            wait_agent(until="all"),
        ],
        "done",
    ]
    async with open_team({"/root": root_steps, "/root/*": ["ok"]}, settings={"reasoning_effort": "high"}) as team:
        await team.run("Go.")
    assert {request.agent: (request.model, request.effort) for request in team.model.requests} == {
        "/root": ("custom:model", "high"),
        "/root/a": ("custom:model", "high"),
        "/root/b": ("custom:model", "low"),
        "/root/c": ("custom:other", None),
    }


async def test_malformed_but_unambiguous_arguments_are_accepted(run_team):
    async def root_script(view):
        yield [
            spawn_agent("a", fork_turns=2, model=None, agent_type=" "),
            ToolCall("no_arguments", "list_agents", ""),
            ToolCall("surrogate", "send_message", '{"target": "a", "message": "half \\ud83d"}'),
            wait_agent(timeout_ms=20_000.0, until=None),
        ]
        assert not any(output.startswith("Error") for output in view.outputs), view.outputs
        yield "done"

    async def child_script(view):
        assert view.get_mail("MESSAGE")[0].text == "half \ufffd"
        yield "ok"

    await run_team({"/root": root_script, "/root/a": child_script})


@pytest.mark.parametrize(
    ("invalid_call", "expected_hint"),
    [
        (spawn_agent("a", fork_context=True), "fork_turns"),
        (spawn_agent("a", reasoning_effort="great"), "low|"),
        (spawn_agent("a", model="anthropic:claude"), "anthropic"),
        (spawn_agent("a", agent_type="wizard"), "no role"),
        (spawn_agent("a", output_schema={"type": 5}), "not a JSON Schema"),
        (spawn_agent("a", output_schema={"$ref": "https://schemas.invalid/a.json"}), "not followed"),
        (spawn_agent("a", "x" * 1_000_001), "limit of 1,000,000"),
        (spawn_agent("a\n"), "a-z"),
        (spawn_agent("a", isolation="worktree"), "git"),
        (wait_agent(timeout_ms=1.5), "timeout_ms"),
        (send_message("root", "hi"), "/root"),
        (ToolCall("list", "spawn_agent", "[1]"), "one JSON object"),
        (ToolCall("deep", "spawn_agent", "[" * 100_000), "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_invalid_call_returns_a_hint_and_creates_no_agent(run_team, invalid_call, expected_hint):
    async def root_script(view):
        yield invalid_call
        assert view.output.startswith("Error") and expected_hint in view.output, view.output
        yield [spawn_agent("a"), wait_agent()]
        yield "done"

    events = await run_team({"/root": root_script, "/root/a": ["ok"]}, max_total=1)
    assert len(filter_events(events, AgentCreated)) == 2


async def test_thread_id_is_a_valid_target_and_nicknames_are_unique(open_team):
    async with open_team({"/root/*": ["ok"]}) as team:
        await team.map(str, range(90))
        specs = [agent.spec for agent in team.view.walk()]
        assert len({spec.nickname for spec in specs}) == len({spec.thread_id for spec in specs}) == 91
        assert (await team.send_message(specs[5].thread_id, "hi")).target == specs[5].path


async def test_read_only_agent_has_read_only_descendants_and_cannot_task_a_writer(run_team):
    def deploy_service() -> str:
        return "deployed"

    async def reader_script(view):
        yield [
            spawn_agent("helper", agent_type="worker"),
            followup_task("/root/writer", "write it for me"),
            call("deploy_service"),
        ]
        assert '"sandbox":"read-only"' in view.outputs[0]
        assert "wider permissions" in view.outputs[1]
        assert "does not exist" in view.outputs[2]
        yield wait_agent()
        yield "ok"

    root_steps = [
        [spawn_agent("writer"), spawn_agent("reader", agent_type="explorer"), wait_agent(until="all")],
        "done",
    ]
    await run_team(
        {"/root": root_steps, "/root/reader": reader_script, "/root/reader/helper": ["ok"], "/root/writer": ["ok"]},
        tools=[deploy_service],
    )


async def test_mode_change_appends_one_note(open_team):
    async with open_team({"/root": ["one", "two", "three"]}) as team:
        await team.run("Go.")
        await team.set_proactive(True)
        await team.run("Again.")
        await team.run("Again.")
    mode_notes = [
        item.text for item in team.model.requests[-1].items if isinstance(item, Note) and item.topic == "mode"
    ]
    assert ["proactive" in note for note in mode_notes] == [False, True]


async def test_prompt_settings_replace_default_prompts(open_team):
    prompts = {"system": "Be terse.", "team": "", "subagent": "You are $path. Costs $5."}
    async with open_team({"/root/a": ["ok"]}, settings={"prompts": prompts}) as team:
        await team.spawn_agent("a", "work")
        await team.wait_agent()
    (request,) = team.model.requests
    assert request.prompt_prefix.system == "Be terse."
    assert request.items[-1].text.endswith("You are /root/a. Costs $5.")


async def test_changed_instructions_apply_to_next_prompt_and_its_children(run_team, project):
    (project / "AGENTS.md").write_text("Rule one.")
    await run_team({"/root": ["done"]})
    (project / "AGENTS.md").write_text("Rule two.")

    async def child_script(view):
        assert "Rule two." in view.text
        assert "Rule one." not in view.text
        yield "ok"

    await run_team(
        {"/root": [[spawn_agent("a", fork_turns="none"), wait_agent()], "done"], "/root/a": child_script}, resume="last"
    )


async def test_operations_emit_codex_compatible_events(run_team):
    root_steps = [
        [spawn_agent("a", "the task"), wait_agent()],
        [send_message("a", "note"), send_message("nobody", "note")],
        "done",
    ]
    events = await run_team({"/root": root_steps, "/root/a": ["ok"]})
    assert [
        (event.tool, event.status, event.receivers, event.prompt)
        for event in filter_events(events, CollabAgentToolCall)
    ] == [
        ("spawn_agent", "completed", ["/root/a"], "the task"),
        ("wait_agent", "in_progress", [], None),
        ("wait_agent", "completed", [], None),
        ("send_message", "completed", ["/root/a"], "note"),
        ("send_message", "failed", [], None),
    ]
    assert [event.kind for event in filter_events(events, SubAgentActivity)] == ["started", "completed", "interacted"]


async def test_spawn_is_refused_when_provider_has_no_api_key(run_team):
    async def root_script(view):
        yield spawn_agent("a", model="anthropic:claude")
        assert "ANTHROPIC_API_KEY" in view.output
        yield "done"

    await run_team({"/root": root_script}, settings={"providers.anthropic.max_retries": 1})


async def test_small_model_gets_simplified_tools_no_fork_and_waits_for_all_children(run_team):
    async def root_script(view):
        parameters_by_tool = {
            spec.name: list(spec.parameters["properties"]) for spec in view.request.prompt_prefix.tools
        }
        assert (parameters_by_tool["spawn_agent"], parameters_by_tool["wait_agent"]) == (["task_name", "message"], [])
        assert "exec" not in parameters_by_tool
        yield [spawn_agent("a"), spawn_agent("b"), wait_agent()]
        assert view.answers == ["one", "two"]
        yield "done"

    async def child_script(view):
        assert "The prompt." not in view.text
        yield "one"

    await run_team(
        {"/root": root_script, "/root/a": child_script, "/root/b": [call("list_agents"), "two"]},
        "The prompt.",
        settings=SMALL_MODEL_SETTINGS,
    )


@pytest.mark.parametrize("is_small", [True, False])
async def test_only_small_model_gets_relative_directory_and_two_retry_hints(
    run_team, require_sandbox, project, is_small
):
    async def root_script(view):
        assert (str(project) in view.text) != is_small
        yield [call("exec_command", cmd=command) for command in ("true", "false", "false", "false")]
        assert [output.endswith("Once more.") for output in view.outputs] == [False, is_small, is_small, False]
        yield "done"

    await run_team(
        {"/root": root_script}, settings={"prompts.failure": "Once more."} | (SMALL_MODEL_SETTINGS if is_small else {})
    )
