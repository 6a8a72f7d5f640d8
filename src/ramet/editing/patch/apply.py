"""Applies a patch by staging its file operations in an `EditPlan`."""

import asyncio
from functools import partial
from itertools import islice

from ramet.editing.edit_plan import EditPlan
from ramet.editing.file_editor import EditResult, FileEditor
from ramet.editing.line_edit import LineEdit
from ramet.editing.patch.hunk_matching import locate_hunks
from ramet.editing.patch.operations import AddFile, DeleteFile, FileOperation, UpdateFile
from ramet.editing.patch.parser import parse_patch
from ramet.errors import Refused
from ramet.system.event_loop import YieldingIterator

_LARGE_PATCH_CHARS = 20_000


async def apply_patch(editor: FileEditor, text: str) -> EditResult:
    """Apply the patch `text` atomically, or raise `Refused` with a message that says how to correct it."""
    is_large = len(text) > _LARGE_PATCH_CHARS
    operations = await asyncio.to_thread(parse_patch, text) if is_large else parse_patch(text)
    async for operation in YieldingIterator(operations):
        _restore_secrets(editor, operation)

    async def stage_operations(plan: EditPlan) -> str:
        summary_lines = ["Success. Updated the following files:"]
        async for operation in YieldingIterator(operations):
            try:
                summary_lines.append(await _stage_operation(plan, operation))
            except OSError as error:
                raise Refused(f"Cannot patch {operation.path}: {error.strerror}.") from error
        return "\n".join(summary_lines)

    file_names = [operation.path for operation in operations]
    file_names += [
        operation.move_to for operation in operations if isinstance(operation, UpdateFile) and operation.move_to
    ]
    return await editor.run_transaction(file_names, stage_operations)


def _restore_secrets(editor: FileEditor, operation: FileOperation) -> None:
    line_lists = []
    if isinstance(operation, AddFile):
        line_lists = [operation.lines]
    elif isinstance(operation, UpdateFile):
        line_lists = [lines for hunk in operation.hunks for lines in (hunk.anchors, hunk.lines)]
    restored_lines = iter(editor.restore_secrets(operation.path, [line for lines in line_lists for line in lines]))
    for lines in line_lists:
        lines[:] = islice(restored_lines, len(lines))


async def _stage_operation(plan: EditPlan, operation: FileOperation) -> str:
    """Return the operation's entry in the summary."""
    match operation:
        case AddFile():
            return _stage_addition(plan, operation)
        case UpdateFile():
            return await _stage_update(plan, operation)
        case DeleteFile():
            plan.delete_file(operation.path)
            return f"D {operation.path}"


def _stage_addition(plan: EditPlan, operation: AddFile) -> str:
    is_new = plan.read_file(operation.path) is None
    plan.write_lines(operation.path, operation.lines, operation.has_final_newline)
    return f"A {operation.path}" if is_new else f"M {operation.path}"


async def _stage_update(plan: EditPlan, operation: UpdateFile) -> str:
    edit = LineEdit(
        locate_replacements=partial(locate_hunks, hunks=operation.hunks, file_name=operation.path),
        quoted_lines={line[1:] for hunk in operation.hunks for line in hunk.lines if line[0] == "-"},
        context_lines={line[1:] for hunk in operation.hunks for line in hunk.lines if line[0] == " "},
    )
    if operation.move_to is None:
        await plan.update_file(operation.path, edit)
    elif await plan.move_file(operation.path, operation.move_to, edit if operation.hunks else None):
        return f"D {operation.path}\nA {operation.move_to}"
    return f"M {operation.path}"
