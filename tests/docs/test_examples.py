"""The programs in examples/, run as their users would run them, on a scripted model."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ramet.testing import call
from tests.support.files import commit_files
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import exec_command, spawn_agent, wait_agent

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.usefixtures("require_sandbox")


async def run_example(harness, handle_request, example, *arguments):
    harness.server.handler = handle_request
    harness.process = await harness.cli.start(*arguments, command=(sys.executable, str(EXAMPLES / example)))
    return await harness.wait_for_exit()


async def test_review_diff_prints_confirmed_findings(harness):
    commit_files(harness.workspace, {"app": "return a + b\n"})
    (harness.workspace / "app").write_text("return a - b\n")

    async def handle_request(request):
        task = request.mail[-1].text
        if task.startswith("A reviewer claims"):
            return json.dumps({"is_real": "correctness" in task, "reason": "I read it."})
        assert "+return a - b" in task and "apply_patch" not in request.tools
        return json.dumps([{"file": "app", "line": 1, "severity": "high", "problem": task.split()[4].rstrip(":")}])

    result = await run_example(harness, handle_request, "review_diff.py")
    assert (result.exit_code, result.stdout) == (0, "app:1: high: correctness\n"), result.stderr


async def test_review_pull_request_annotates_findings_and_retries_only_failed_files(harness):
    commit_files(harness.workspace, {"unchanged": "1\n"})
    commit_files(harness.workspace, {"a,b": "return a - b\n", "notes": "text\n"})
    reviewed_files = []

    async def handle_request(request):
        file = request.mail[-1].text.split()[4].rstrip(".")
        reviewed_files.append(file)
        assert "apply_patch" not in request.tools
        if file == "notes":
            return "[]" if is_retry else "invalid"
        assert "+return a - b" in request.mail[-1].text
        return json.dumps([{"line": 1, "severity": "error", "problem": "Wrong.\n::add-mask::100%"}])

    for is_retry, expected_exit_code in [(False, 2), (True, 1)]:  # noqa: B007
        result = await run_example(harness, handle_request, "review_pull_request.py", "HEAD~")
        assert result.exit_code == expected_exit_code, result.stdout + result.stderr
        assert result.stdout.splitlines()[0] == "::error file=a%2Cb,line=1::Wrong.%0A::add-mask::100%25"
    assert set(reviewed_files) == {"a,b", "notes"} and reviewed_files.count("a,b") == 1


async def test_fix_files_merges_only_passing_work(harness):
    commit_files(harness.workspace, dict.fromkeys(["one", "two", "unfixable"], "bad\n"))

    async def handle_request(request):
        file = request.mail[-1].text.split("fixing ")[1].split(".")[0]
        return (
            "Changed it."
            if request.results
            else exec_command(f"echo {'worse' if file == 'unfixable' else 'good'} > {file}")
        )

    result = await run_example(harness, handle_request, "fix_files.py", "grep -q good", "one", "two", "unfixable")
    assert result.exit_code == 1 and "2 of 3 fixed" in result.stdout, result.stderr
    assert [(harness.workspace / name).read_text() for name in ("one", "two", "unfixable")] == [
        "good\n",
        "good\n",
        "bad\n",
    ]


async def test_ask_database_answers_with_read_only_tool(harness):
    with closing(sqlite3.connect(harness.workspace / "shop.db")) as connection:
        connection.executescript("CREATE TABLE sales (amount); INSERT INTO sales VALUES (40), (2);")

    async def root_script(view):
        yield [spawn_agent("total"), wait_agent()]
        yield json.dumps({"answer": view.answers[0], "queries": ["SELECT sum(amount) FROM sales"]})

    async def total_script(view):
        yield [
            call("run_query", sql="DROP TABLE sales"),
            call("run_query", sql="SELECT sum(amount) AS total FROM sales"),
        ]
        assert "readonly" in view.outputs[0]
        yield f"{view.json[0]['total']} in all"

    result = await run_example(
        harness,
        ScriptHandler({"/root": root_script, "/root/total": total_script}),
        "ask_database.py",
        "shop.db",
        "How much?",
    )
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "42 in all"), result.stderr
