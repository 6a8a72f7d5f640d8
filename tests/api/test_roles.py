"""Teams whose roles are defined in Python."""

import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from PIL import Image

from ramet import RametError, Refused, Role, RunContext, SettingsError, Suspended, Team, tool
from ramet.testing import ScriptedModel, call
from tests.support.script_steps import spawn_agent, wait_agent


def get_order(order_id: int) -> str:
    """Look up an order."""
    return f"order {order_id}"


@tool(requires_approval=True, timeout=600)
async def issue_refund(context: RunContext[list[str]], order_id: int) -> str:
    context.dependencies.append(context.agent_path)
    return "refunded"


BILLING = Role("billing", instructions="Handles refunds.", model="openai:large", tools=[issue_refund])
TRIAGE = Role("triage", instructions="Route the ticket.", tools=[get_order], children=[BILLING])


def list_tool_names(view):
    return [spec.name for spec in view.request.prompt_prefix.tools]


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def open_roles(environ, project, monkeypatch):
    monkeypatch.chdir(project)

    @asynccontextmanager
    async def open_scripted_team(scripts, **options):
        options = {"environ": environ, "dependencies": [], "approve": lambda request: True} | options
        async with ScriptedModel(scripts) as model, Team(model, **options) as team:
            yield team

    return open_scripted_team


async def test_agents_have_only_the_instructions_and_tools_of_their_roles(open_roles, project, tmp_path):
    for path in (project / "AGENTS.md", tmp_path / "user/.claude/CLAUDE.md"):
        write_file(path, "FILE TEXT")
    for name in (".ramet/config.toml", ".claude/settings.json", ".claude/agents/billing.md"):
        write_file(tmp_path / "user" / name, '{"deny": malformed')
    refunds = []

    async def triage_script(view):
        assert view.request.prompt_prefix.system.startswith("Route the ticket.\n\n# Your team")
        assert "FILE TEXT" not in view.text and "Directory" not in view.text and "Delegation" not in view.text
        yield [call("exec_command", cmd="true"), call("issue_refund", order_id=1), call("get_order", order_id=1)]
        assert ["does not exist" in output for output in view.outputs] == [True, True, False]
        yield [spawn_agent("a", agent_type="default"), spawn_agent("a", agent_type="billing", model="custom:other")]
        assert "child of the role triage: billing" in view.outputs[0] and "Omit model" in view.outputs[1]
        yield [spawn_agent("a", agent_type="billing"), wait_agent()]
        yield [call("followup_task", target="a", message="Confirm."), wait_agent()]
        yield " ".join(view.answers)

    async def billing_script(view):
        assert (view.request.prompt_prefix.system, list_tool_names(view)) == ("Handles refunds.", ["issue_refund"])
        assert view.request.model == "custom:openai:large"
        assert "TICKET" not in view.text
        yield call("issue_refund", order_id=1)
        yield view.output
        yield "confirmed"

    scripts = {"/root": triage_script, "/root/a": billing_script}
    async with open_roles(scripts, root=TRIAGE, dependencies=refunds) as team:
        assert await team.run("TICKET") == "refunded confirmed"
        assert team.take_notices() == []
    assert refunds == ["/root/a"]


async def test_approval_of_a_child_is_resolved_after_a_restart(open_roles):
    refunds = []
    options = {"root": TRIAGE, "id": "ticket-42", "dependencies": refunds, "approve": None}
    scripts = {"/root": [[spawn_agent("a"), wait_agent()]], "/root/a": [call("issue_refund", order_id=1)]}
    async with open_roles(scripts, **options) as team:
        with pytest.raises(Suspended):
            await team.run("Go.")
    assert refunds == []
    async with open_roles({"/root": ["[1]"], "/root/a": ["refunded"]}, **options) as team:
        for approval in team.pending_approvals:
            await team.resolve_approval(approval.id, approved=True)
        assert await team.run(output_type=list[int]) == [1]
    assert refunds == ["/root/a"]


async def test_command_reads_a_team_of_roles_but_runs_no_turn(open_roles, harness):
    options = {"root": TRIAGE, "id": "ticket-42", "environ": harness.cli.environ}
    async with open_roles({"/root": ["first answer"]}, **options) as team:
        await team.run("Go.")
    assert "first answer" in (await harness.cli.run("log", "ticket-42")).stdout
    assert (await harness.cli.run("send", "ticket-42", "/root", "From the shell.")).exit_code == 0
    result = await harness.cli.run("exec", "resume", "ticket-42", "Continue.")
    assert result.exit_code != 0 and "role triage" in result.stderr and "get_order" in result.stderr

    async def root_script(view):
        yield view.text

    async with open_roles({"/root": root_script}, **options) as team:
        assert "From the shell." in await team.run("Again.")


@pytest.mark.slow
async def test_only_the_mcp_servers_that_a_role_lists_are_started(open_roles, project):
    server_path = Path(__file__).parents[1] / "tools/mcp/notes_server.py"
    servers = {
        "notes": {"command": sys.executable, "args": [str(server_path)]},
        "other": {"command": "touch", "args": [str(project / "started")]},
    }

    async def root_script(view):
        yield " ".join({name.split("__")[1] for name in list_tool_names(view)})

    options = {"root": Role("clerk", tools=["mcp__notes"]), "settings": {"mcp_servers": servers}}
    async with open_roles({"/root": root_script}, **options) as team:
        assert await team.run("Go.") == "notes"
    assert not (project / "started").exists()


async def test_prompt_cannot_attach_a_file_for_a_role_without_files(open_roles, project):
    path = project / "private.png"
    Image.new("RGB", (8, 8)).save(path)

    async def root_script(view):
        yield str(len(view.request.attachment_data))

    for tools, expected_count in [([], "0"), (["Read"], "1")]:
        async with open_roles({"/root": root_script}, root=Role("clerk", tools=tools)) as team:
            assert await team.run(f"Describe {path} to me.") == expected_count


async def test_team_without_directory_resumes_from_anywhere(open_roles, environ, project, tmp_path, monkeypatch):
    async with open_roles({"/root": ["first"]}, root=TRIAGE, id="ticket-42") as team:
        await team.run("One.")
    monkeypatch.chdir(tmp_path)
    project.rmdir()
    moved_environ = environ | {"RAMET_HOME": str(shutil.move(environ["RAMET_HOME"], tmp_path / "moved"))}

    async def root_script(view):
        yield call("get_order", order_id=1)
        yield view.text

    for options in ({"id": "ticket-42"}, {"resume": "last"}):
        async with open_roles({"/root": root_script}, root=TRIAGE, environ=moved_environ, **options) as team:
            assert "first" in await team.run("Two.")
            assert team.take_notices() == []


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "role triage, which was not passed as root.*missing: get_order"),
        ({"root": BILLING}, "role triage, which was not passed as root"),
        ({"root": Role("triage")}, "missing: get_order"),
        ({"root": Role("triage", tools=[get_order, "Bash"]), "resume": None, "id": "a"}, "without a directory"),
    ],
)
async def test_resuming_with_other_roles_is_refused(open_roles, options, expected_message):
    async with open_roles({}, root=TRIAGE, id="a"):
        pass
    with pytest.raises(SettingsError, match=expected_message):
        async with open_roles({}, **{"resume": "a"} | options):
            pass


async def test_role_gets_the_files_and_prompts_that_it_asks_for(open_roles, project):
    write_file(project / "AGENTS.md", "TOP TEXT")
    write_file(project / "web/AGENTS.md", "NESTED TEXT")
    coder = Role("coder", "Fix it.", tools=["Bash", "Edit"], coding_prompt=True, project_instructions=True)
    reader = Role("reader", tools=["Read"])

    async def root_script(view):
        assert "TOP TEXT" not in view.text
        yield [spawn_agent(name, agent_type=name) for name in ("coder", "reader")] + [wait_agent(until="all")]
        yield "done"

    async def child_script(view):
        name = view.path.rpartition("/")[2]
        yield call("exec_command", cmd=f"ls web; touch {name}.txt")
        is_coder = name == "coder"
        has_coding_prompt = len(view.request.prompt_prefix.system) > 500
        observed = ["TOP TEXT" in view.text, "NESTED TEXT" in view.text, "apply_patch" in list_tool_names(view)]
        assert [*observed, has_coding_prompt] == [is_coder] * 4
        yield "done"

    scripts = {"/root": root_script, "/root/*": child_script}
    async with open_roles(scripts, root=Role("lead", children=[coder, reader])) as team:
        await team.run("Go.")
    assert [path.name for path in project.glob("*.txt")] == ["coder.txt"]


async def test_sandbox_mode_of_a_role_bounds_its_descendants_after_a_resume(open_roles):
    writer = Role("writer", tools=["Bash", get_order], sandbox_mode="danger-full-access")
    options = {"root": Role("lead", children=[writer], sandbox_mode="read-only"), "id": "a"}

    async def writer_script(view):
        yield call("get_order", order_id=1)
        yield view.output

    for settings in ({}, {"sandbox_mode": "danger-full-access"}):
        async with open_roles({"/root/*": writer_script}, settings=settings, **options) as team:
            assert await team.ask("Go.") == "order 1"
            assert {agent.spec.permissions.mode for agent in team.view.walk()} == {"read-only"}


async def test_agent_cannot_give_tasks_to_its_sibling(open_roles):
    manager = Role("manager", children=[BILLING])
    clerk = Role("clerk", children=[Role("typist")])

    async def clerk_script(view):
        yield call("followup_task", target="/root/manager", message="Refund.")
        yield view.output

    scripts = {"/root/manager": ["idle"], "/root/agent_2": clerk_script}
    async with open_roles(scripts, root=Role("lead", children=[manager, clerk])) as team:
        await team.ask("Wait.", task_name="manager", agent_type="manager", isolation="worktree")
        assert "you may not give it tasks" in await team.ask("Go.", agent_type="clerk")


async def test_roles_are_added_to_a_coding_team(open_roles, project):
    write_file(project / "AGENTS.md", "FILE TEXT")

    async def root_script(view):
        assert "issue_refund" not in list_tool_names(view)
        assert "billing: Handles refunds." in str(view.request.prompt_prefix.tools)
        yield [spawn_agent("a", agent_type="billing"), spawn_agent("b", agent_type="explorer"), wait_agent(until="all")]
        yield "done"

    async def billing_script(view):
        assert list_tool_names(view) == ["issue_refund"] and "FILE TEXT" not in view.text
        yield "done"

    async def explorer_script(view):
        yield spawn_agent("c", agent_type="billing")
        assert "may not spawn" in view.output
        yield "done"

    scripts = {"/root": root_script, "/root/a": billing_script, "/root/b": explorer_script}
    async with open_roles(scripts, roles=[BILLING]) as team:
        await team.run("Go.")
        with pytest.raises(Refused, match='fork_turns must be "none"'):
            await team.ask("Go.", agent_type="billing", fork_turns="all")


@pytest.mark.parametrize("name", ["get_order", "web_search"])
async def test_role_file_gets_the_python_tool_that_it_lists(open_roles, project, name):
    write_file(project / ".claude/agents/clerk.md", f"---\ndescription: Looks up.\ntools: Read, {name}\n---\nLook up.")

    async def clerk_script(view):
        assert "issue_refund" not in list_tool_names(view)
        yield call(name, order_id=1)
        yield view.output

    async with open_roles({"/root/*": clerk_script}, tools=[tool(get_order, name=name), issue_refund]) as team:
        assert await team.ask("Go.", agent_type="clerk") == "order 1"


@pytest.mark.parametrize(
    ("build_options", "expected_message"),
    [
        (lambda: {"root": "triage"}, "root must be a Role"),
        (lambda: {"roles": BILLING}, "roles must be a list"),
        (lambda: {"root": TRIAGE, "tools": [get_order]}, "tools must be empty if root is given"),
        (lambda: {"root": Role("a b")}, "name must be"),
        (lambda: {"root": Role("a", tools="Bash")}, "tools must be a list"),
        (lambda: {"root": Role("a", tools=["Bsh"])}, "no such tools built in: Bsh"),
        (lambda: {"root": Role("a", tools=["mcp__docs"])}, "has no server docs"),
        (lambda: {"root": Role("billing", children=[BILLING])}, "Two different roles are named billing"),
        (lambda: {"roles": [Role("a", tools=[get_order, tool(get_order)])]}, "Two tools are named get_order"),
        (lambda: {"settings": {"modle": "a"}}, r"^Python: modle is not a setting\. Did you mean model\?"),
    ],
)
async def test_invalid_definition_is_refused(open_roles, build_options, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        async with open_roles({}, **build_options()):
            pass


async def test_missing_api_key_of_a_child_is_reported_when_the_team_opens(environ):
    with pytest.raises(RametError, match="OPENAI_API_KEY"):
        async with Team("anthropic:large", root=TRIAGE, environ=environ | {"ANTHROPIC_API_KEY": "key"}):
            pass


async def test_task_cannot_attach_a_file_for_a_child_without_files(project, environ):
    path = project / "private.png"
    Image.new("RGB", (8, 8)).save(path)

    async def child_script(view):
        while True:
            yield str(len(view.request.attachment_data))

    async with Team(
        ScriptedModel({"/root/*": child_script}),
        directory=project,
        environ=environ,
        roles=[Role("classifier", "Classify.")],
    ) as team:
        assert await team.ask(f"See {path}") == "1"
        assert await team.ask(f"See {path}", agent_type="classifier") == "0"
        assert await team.map("See {}".format, [path], agent_type="classifier") == ["0"]
