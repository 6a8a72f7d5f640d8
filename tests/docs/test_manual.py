"""Runs the manual's examples unchanged, and checks its links and its reference pages."""

import json
import re
import sys
from typing import get_args

import pytest

import ramet
from ramet.events.types import Event
from ramet.testing import call
from tests.docs.pages import PROJECT_ROOT, get_code_blocks, read_page
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import spawn_agent, wait_agent

PAGE_PATHS = [*sorted(PROJECT_ROOT.glob("*.md")), *sorted((PROJECT_ROOT / "docs").glob("*.md"))]


async def answer_stock_question(request):
    if request.agent == "/root":
        if not request.results:
            return [spawn_agent("bolts", "bolts"), spawn_agent("nuts", "nuts"), wait_agent(until="all")]
        return str(sum(int(mail.text) for mail in request.mail))
    if "JSON Schema" in request.text:
        return json.dumps({"purpose": request.mail[-1].text, "has_tests": True})
    return next(iter(request.results.values()), None) or call("get_stock", product=request.mail[-1].text)


async def run_python(harness, code):
    result = await harness.cli.run("-c", code, command=[sys.executable])
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize(
    ("page", "index", "expected_output"),
    [
        ("README.md", 0, "42"),
        ("docs/providers.md", 0, "Hello"),
        ("docs/python.md", 0, "42"),
        ("docs/python.md", 2, "Summary(purpose='Summarise web/.', has_tests=True)]"),
        ("docs/python.md", 3, ""),
    ],
)
async def test_python_example_prints_expected_output(harness, page, index, expected_output):
    harness.server.handler = answer_stock_question
    output = await run_python(harness, get_code_blocks(page, "python")[index])
    assert output.rstrip().endswith(expected_output)


async def test_roles_example_issues_refund(harness):
    async def triage_script(view):
        yield [call("get_order", order_id=7), spawn_agent("refund", agent_type="billing"), wait_agent()]
        yield f"{view.outputs[0]} {view.answers[0]}"

    async def billing_script(view):
        yield call("issue_refund", order_id=7)
        yield view.output

    harness.server.handler = ScriptHandler({"/root": triage_script, "/root/refund": billing_script})
    output = await run_python(harness, get_code_blocks("docs/python.md", "python")[1])
    assert output == "Order 7 was paid twice. Refunded.\n"


async def test_commands_page_examples_rebuild_tree_and_serve_team(harness):
    rebuild_example, serve_example = get_code_blocks("docs/commands.md", "python")
    result = await harness.run_exec({"/root": ["done"]}, "Go.", "--json")
    (harness.workspace / "run.jsonl").write_text(result.stdout)
    assert await run_python(harness, rebuild_example) == "/root done\n"
    harness.server.handler = ScriptHandler({"/root": ["served"]})
    assert await run_python(harness, f"{serve_example}\nimport asyncio\nprint(asyncio.run(run('Go.')))") == "served\n"


async def test_code_mode_example_prints_unsafe_files(run_team, project, require_sandbox):
    async def root_script(view):
        yield call("exec", code=get_code_blocks("docs/code-mode.md", "javascript")[0])
        assert view.output == '["raw.py"]'
        yield "done"

    async def child_script(view):
        yield json.dumps({"safe": "raw.py" not in view.task})

    for name in ("orm.py", "raw.py"):
        (project / name).touch()
    await run_team({"/root": root_script, "/root/*": child_script})


async def test_v1_settings_example_enables_v1_tools(harness):
    async def root_script(view):
        yield call("spawn_agent", message="work")
        yield call("wait_agent", targets=[view.json["agent_id"]])
        assert list(view.json["status"].values()) == [{"completed": "ok"}]
        assert "<subagent_notification>" in view.text
        yield "done"

    (harness.cli.settings,) = get_code_blocks("docs/team.md", "toml")
    await harness.run_and_assert_done({"/root": root_script, "/root/agent_1": ["ok"]})


@pytest.mark.parametrize("event_type", get_args(Event), ids=lambda event_type: event_type.__name__)
def test_events_page_lists_every_field(event_type):
    rows = [line for line in read_page("docs/events.md").splitlines() if line.startswith("|")]
    row = next(row for row in rows if f"`{event_type.__struct_config__.tag}`" in row.split("|")[1])
    field_names = set(event_type.__struct_fields__) - {"agent", "seq", "at"}
    assert [name for name in field_names if f"`{name}`" not in row] == []


def test_api_reference_lists_every_public_name():
    page = read_page("docs/api.md")
    assert [name for name in ramet.__all__ if not re.search(rf"\b{name}\b", page)] == []


def test_site_navigation_lists_every_page():
    navigation = read_page("mkdocs.yml")
    assert [path.name for path in (PROJECT_ROOT / "docs").glob("*.md") if f" {path.name}" not in navigation] == []


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_linked_files_exist(path):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", path.read_text("utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_source_paths_in_pages_exist(path):
    packages = "|".join(child.name for child in (PROJECT_ROOT / "src/ramet").iterdir() if child.is_dir())
    source_paths = re.findall(rf"`(?:src/ramet/)?((?:{packages})/[\w/]+\.py)`", path.read_text("utf-8"))
    assert [name for name in source_paths if not (PROJECT_ROOT / "src/ramet" / name).exists()] == []
