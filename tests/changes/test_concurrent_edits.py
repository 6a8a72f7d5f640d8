"""Sixteen agents edit the same files concurrently. Each edit adds a unique marker, which must remain recoverable."""

import asyncio
import random
import re
from pathlib import Path

import pytest

from ramet.errors import Refused
from tests.support.project import format_update, read_tree

pytestmark = pytest.mark.slow

AGENTS = [f"agent{number}" for number in range(16)]
FILES = {f"f{file_index}": "".join(f"slot{line_index}:\n\n" for line_index in range(30)) for file_index in range(3)}


async def try_adding_marker(project, agent, rng, marker):
    """Read a file, wait while other agents edit it, and add `marker`. Return False if the edit is refused."""
    file_name = rng.choice([*FILES, "notes"])
    text = ""
    while not text:  # Another agent's `cat >` may have truncated the file.
        text = (await project.run_command(agent, f"cat {file_name}")).text
    await asyncio.sleep(rng.random() / 50)
    slot_lines = re.findall(r"^slot.*", text, re.MULTILINE)
    existing_markers = re.findall(r"<\w+>", text)
    if rng.random() < 0.2:
        existing_text = text if slot_lines else "".join(f"{line}\n" for line in existing_markers)
        await project.run_command(agent, f"cat > {file_name} <<'EOF'\n{existing_text}{marker}\nEOF")
        return True
    if slot_lines:
        line = rng.choice(slot_lines)
        patch = format_update(file_name, line, f"{line} {marker}")
    else:
        patch = f"*** Add File: {file_name}\n" + "\n".join(f"+{line}" for line in [*existing_markers, marker])
    try:
        await project.apply_patch(agent, patch)
    except Refused as error:
        assert re.search(r"/root/agent\d+", str(error))
        return False
    return True


async def add_markers(project, agent, seed, edit_count):
    """Return the markers of the accepted edits."""
    rng = random.Random(f"{seed}{agent}")
    markers = [f"<{agent}_{number}>" for number in range(edit_count)]
    return [marker for marker in markers if await try_adding_marker(project, agent, rng, marker)]


def read_all_text(project):
    return b"".join(read_tree(project.path).values()).decode()


@pytest.mark.parametrize("seed", [1, 2])
async def test_overwritten_edits_are_recoverable_in_shared_directory(project, seed):
    project.commit_files(FILES)
    accepted_markers = await asyncio.gather(*(add_markers(project, agent, seed, 4) for agent in AGENTS))
    project_text = read_all_text(project)
    overwritten_count = 0
    for agent, markers in zip(AGENTS, accepted_markers, strict=True):
        note = project.take_notification(agent) or ""
        note += "".join(Path(path).read_text() for path in re.findall(r"listed in (\S+)", note))
        saved_text = "".join(Path(path).read_text() for path in re.findall(r"saved at (\S+)", note))
        overwritten_markers = [marker for marker in markers if marker not in project_text]
        assert [marker for marker in overwritten_markers if marker not in saved_text] == []
        overwritten_count += len(overwritten_markers)
    assert 0 < overwritten_count < sum(map(len, accepted_markers))


async def test_worktree_edits_are_merged_or_kept_in_ref(project):
    project.commit_files(FILES)
    await asyncio.gather(*map(project.create_worktree, AGENTS))

    async def edit_and_merge(agent, resolves_conflicts):
        markers = await add_markers(project, agent, 1, 2)
        result = await project.merge_worktree(agent)
        if not result.conflicts:
            return markers, result
        conflicted_names = await project.workspace.worktrees.write_conflict_markers(f"/root/{agent}")
        if resolves_conflicts:
            for name in conflicted_names:
                path = project.agent_directories[agent] / name
                path.write_text(re.sub(r"(?m)^[<=>]{7}.*\n", "", path.read_text()))
        return markers, await project.merge_worktree(agent)

    outcomes = await asyncio.gather(*(edit_and_merge(agent, index % 2 == 0) for index, agent in enumerate(AGENTS)))
    await project.reopen_workspace()
    project_text = read_all_text(project)
    for markers, result in outcomes:
        assert len(markers) == 2
        if result.conflicts:
            git_arguments = re.search(r"`git (.*)`", result.work_location)[1]
            ref_text = project.run_git(*git_arguments.split())
            assert all(marker in ref_text and marker not in project_text for marker in markers)
        else:
            assert all(marker in project_text for marker in markers)
    assert {bool(result.conflicts) for _, result in outcomes} == {True, False}
    assert "<<<<<<<" not in project_text
