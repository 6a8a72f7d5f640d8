from rich.cells import cell_len

from tests.support.cli_assertions import CONTROL_SEQUENCES, has_no_control_characters, run_in_terminal
from tests.support.script_steps import spawn_agent, wait_agent


async def test_deep_tree_fits_terminal_width(harness, store_team):
    scripts = {"/root" + "/n" * depth: [spawn_agent("n"), wait_agent(), "漢字" * 60] for depth in range(30)}
    scripts["/root" + "/n" * 30] = [CONTROL_SEQUENCES]
    await store_team(scripts, max_depth=30)
    _, output = await run_in_terminal(harness, "tree", "--last", columns=100)
    lines = output.splitlines()
    assert has_no_control_characters(output)
    assert max(map(cell_len, lines)) == 100
    assert len(lines) == 34
    assert [line.split(" n ")[0] for line in (lines[3], lines[4], lines[-2])] == ["└", "  └", " " * 16 + "[30]"]
