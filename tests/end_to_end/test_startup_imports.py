"""Imports are most of the start-up time, so a run must not import the features that it does not use."""

import asyncio
import sys

import pytest

# The script prints the modules that ramet adds to those of its four eager dependencies.
LIST_IMPORTS_SCRIPT = """
import atexit, sys
import aiohttp, click.shell_completion, msgspec, uvloop
dependency_modules = set(sys.modules)
atexit.register(lambda: print(*sys.modules.keys() - dependency_modules))
from ramet.cli import main
main()
"""
ALLOWED_PACKAGES = """
agent agent.prompts api api.methods cli cli.commands control conversation editing editing.patch events images
providers providers.http providers.wire_formats sandbox settings settings.roles settings.rules store system team
team.operations team.scheduling team.state team.turn text tools tools.script tracing workspace
"""
DEFERRED_MODULES = """
api.changed_files api.rewind providers.http.exchange_log providers.wire_formats.chat providers.wire_formats.messages
sandbox.launcher settings.roles.parser settings.rules.claude_format settings.rules.codex_format store.content_store
store.version_1_snapshots system.files tools.script.runner tracing.span_builder
images.conversion workspace.services workspace.shell
"""


@pytest.mark.slow
async def test_run_without_tool_calls_imports_only_allowed_packages(harness):
    harness.server.handler = lambda request: asyncio.sleep(0, "done")
    result = await harness.cli.run("exec", "Hi", command=(sys.executable, "-c", LIST_IMPORTS_SCRIPT))
    answer, *module_names = result.stdout.split()
    assert answer == "done"
    top_level_names = {name.partition(".")[0] for name in module_names}
    assert top_level_names - sys.stdlib_module_names == {"ramet"}
    ramet_modules = {name.removeprefix("ramet.") for name in module_names if name.startswith("ramet.")}
    packages = {name.rpartition(".")[0] for name in ramet_modules if "." in name}
    assert packages - set(ALLOWED_PACKAGES.split()) == set()
    assert ramet_modules & set(DEFERRED_MODULES.split()) == set()
