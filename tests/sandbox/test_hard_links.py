"""Writes to files that have several names, such as those that uv and pnpm install from the user's cache."""

import pytest

from tests.sandbox.fixtures import define_sandbox_fixture
from tests.support.files import write_file

fixture = define_sandbox_fixture(["bubblewrap", "landlock"])
pytestmark = pytest.mark.slow


async def test_write_does_not_reach_hard_link_outside_the_workspace(fixture):
    commands_by_name = {
        "node_modules/append.js": "echo new >> node_modules/append.js",
        "node_modules/mode.js": "chmod 700 node_modules/mode.js",
        "node_modules/moved.js": "mv node_modules/moved.js moved.js; echo new > moved.js",
        "node_modules/linked.js": "ln node_modules/linked.js linked.js; echo new > linked.js",
        "node_modules/target.js": "ln -s node_modules/target.js symlink.js; echo new > symlink.js",
        "recorded.js": "truncate -s 1 recorded.js",
    }
    (fixture.workspace / "node_modules").mkdir()
    for name in commands_by_name:
        write_file(fixture.outside / name, "cached\n")
        (fixture.outside / name).chmod(0o750)
        (fixture.workspace / name).hardlink_to(fixture.outside / name)
    result = await fixture.run_command("; ".join(["set -e", *commands_by_name.values()]))
    assert result.exit_code == 0, result.text
    for name in commands_by_name:
        cached_file = fixture.outside / name
        assert (cached_file.read_text(), cached_file.stat().st_mode & 0o777) == ("cached\n", 0o750), name
    changed_file = fixture.workspace / "node_modules/append.js"
    assert (changed_file.read_text(), changed_file.stat().st_mode & 0o777) == ("cached\nnew\n", 0o750)


async def test_hard_links_inside_the_workspace_stay_linked(fixture):
    write_file(fixture.workspace / "a", "1")
    (fixture.workspace / "b").hardlink_to(fixture.workspace / "a")
    result = await fixture.run_command("printf 2 >> a; ln a c; printf 3 >> c; cat b")
    assert result.text == "123"
