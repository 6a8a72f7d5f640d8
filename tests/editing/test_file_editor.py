"""The edit transaction, driven directly as an edit format other than the patch would drive it."""

import pytest

from ramet.editing.document import LineReplacement
from ramet.editing.file_editor import MAX_ATTEMPTS, FileEditor
from ramet.editing.line_edit import LineEdit, LinesNotFoundError
from ramet.errors import Refused
from tests.support.project import format_update, read_tree


async def run_transaction(project, agent, stage_operations):
    async def stage_edits(plan):
        await stage_operations(plan)
        return "Edited."

    policy = project.get_agent_workspace(agent).policy
    editor = FileEditor(project.workspace.tracker, f"/root/{agent}", policy, project.sandbox.secrets)
    return await editor.run_transaction(["f"], stage_edits)


def build_line_edit(old_line, new_line):
    def locate_first_occurrence(document):
        index = document.lines.find_text(f"\n{old_line}\n", 0)
        if index is None:
            raise LinesNotFoundError(f"{old_line} is missing.")
        return [LineReplacement(index, index + 1, [new_line])]

    return LineEdit(locate_first_occurrence, {old_line})


async def test_plan_stages_edits_in_memory_until_commit(project):
    project.write_files({"f": "1\n", "obsolete": "x\n"})
    files_before = read_tree(project.path)

    async def stage_operations(plan):
        plan.write_file("copy", plan.read_file("f") + b"2\n")
        await plan.update_file("copy", build_line_edit("2", "3"))
        plan.delete_file("obsolete")
        assert plan.read_file("copy") == b"1\n3\n"
        assert plan.read_file("obsolete") is None
        assert read_tree(project.path) == files_before

    result = await run_transaction(project, "a", stage_operations)
    assert read_tree(project.path) == {"f": b"1\n", "copy": b"1\n3\n"}
    assert result.summary == "Edited."
    assert "+++ b/copy\n@@ -0,0 +1,2 @@\n+1\n+3\n" in result.diff
    assert project.workspace.list_changed_files("/root/a") == ["copy", "obsolete"]


async def test_transaction_is_retried_when_file_changes_before_commit(project):
    project.write_files({"f": "1\n"})
    read_contents = []

    async def stage_operations(plan):
        read_contents.append(plan.read_file("f"))
        await plan.update_file("f", build_line_edit("1", "edited"))
        project.write_files({"f": "1\nconcurrent\n"})

    await run_transaction(project, "a", stage_operations)
    assert read_contents == [b"1\n", b"1\nconcurrent\n"]
    assert project.read_text("f") == "edited\nconcurrent\n"


async def test_transaction_is_refused_when_file_changes_on_every_attempt(project):
    project.write_files({"f": "1\n"})

    async def stage_operations(plan):
        plan.write_file("new", b"x")
        await plan.update_file("f", build_line_edit("1", "edited"))
        project.write_files({"f": project.read_text("f") + "concurrent\n"})

    with pytest.raises(Refused, match=r"Cannot write f: .* Nothing was changed"):
        await run_transaction(project, "a", stage_operations)
    assert read_tree(project.path) == {"f": b"1\n" + b"concurrent\n" * MAX_ATTEMPTS}


async def test_line_edit_is_refused_when_unread_change_moves_its_match(project):
    project.write_files({"f": "first\nx\nsecond\nx\n"})
    await project.apply_patch("a", format_update("f", "x", "y"))
    with pytest.raises(Refused, match=r"lines that you have not seen.*/root/a"):
        await run_transaction(project, "b", lambda plan: plan.update_file("f", build_line_edit("x", "z")))


async def test_read_file_does_not_mark_changes_as_read(project):
    await project.apply_patch("a", "*** Add File: f\n+1")

    async def stage_operations(plan):
        plan.write_file("f", plan.read_file("f") + b"2\n")

    with pytest.raises(Refused, match=r"work that you have not seen.*/root/a"):
        await run_transaction(project, "b", stage_operations)


async def test_move_with_edit_leaves_symlink_target_unchanged(project):
    project.write_files({"target": "1\n"})
    (project.path / "f").symlink_to("target")
    await run_transaction(project, "a", lambda plan: plan.move_file("f", "moved", build_line_edit("1", "2")))
    assert read_tree(project.path) == {"target": b"1\n", "moved": b"2\n"}
