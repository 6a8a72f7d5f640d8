"""Fixtures for in-process teams, the `slow` marker, and the rule that CI skips nothing."""

import os
from contextlib import asynccontextmanager

import pytest

from ramet import Team
from ramet.testing import ScriptedModel

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.harness", "tests.support.sandbox"]


@pytest.fixture
def project(tmp_path):
    """The directory that a team works in."""
    directory = tmp_path / "project"
    directory.mkdir()
    return directory.resolve()


@pytest.fixture
def environ(tmp_path):
    """An environment with no API key and a temporary home directory."""
    home = tmp_path / "user"
    home.mkdir(exist_ok=True)
    return {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": str(home), "RAMET_HOME": str(home / ".ramet")}


@pytest.fixture
def open_team(project, environ):
    """Opens a team on scripts that must all run to their ends. Other keywords are `[agents]` settings."""

    @asynccontextmanager
    async def open_scripted_team(scripts, *, settings=None, resume=None, tools=(), approve=None, **agent_settings):
        options = {
            "settings": {"agents": agent_settings, **(settings or {})},
            "resume": resume,
            "tools": tools,
            "approve": approve,
        }
        async with ScriptedModel(scripts) as model, Team(model, directory=project, environ=environ, **options) as team:
            team.model = model
            yield team

    return open_scripted_team


@pytest.fixture
def run_team(open_team):
    """Runs a team until it is idle, asserts that the root answered "done", and returns the team's events."""

    async def run_scripted_team(scripts, prompt="Go.", **options):
        async with open_team(scripts, **options) as team:
            assert await team.run(prompt) == "done"
            return [event async for event in team.events()]

    return run_scripted_team


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark property tests, and tests that start the `ramet` command, as slow."""
    for item in items:
        if "harness" in item.fixturenames or hasattr(item.function, "hypothesis"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_forbidden_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_forbidden_skip((yield))


def _fail_forbidden_skip(report):
    if report.skipped and os.environ.get("RAMET_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"RAMET_NO_SKIPS is set, but the test was skipped: {report.longrepr[2]}"
    return report
