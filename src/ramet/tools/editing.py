"""The edit tools. An agent is offered those of one format, and can call all of them."""

from typing import TypeVar

from msgspec.structs import asdict, replace

from ramet.errors import Refused
from ramet.events.approvals import ToolUse
from ramet.settings.providers import EditTool
from ramet.text.encoding import encode_json_line
from ramet.tools.context import ToolContext
from ramet.tools.definition import Tool, ToolArguments, ToolDefinition, ToolOutput, define_tool

_ArgumentsT = TypeVar("_ArgumentsT", bound=ToolArguments)

_PATCH_DESCRIPTION = """\
Edit files. The patch applies whole or not at all.
*** Begin Patch
*** Update File: src/app.py
@@ def main():
 unchanged line
-old line
+new line
*** Add File: notes.txt
+every line starts with a plus
*** Delete File: old.txt
*** End Patch
Give about three unchanged lines around each change. `@@` opens a hunk and may quote an earlier line to narrow the \
place. `*** Move to: PATH` after Update File renames."""


class ApplyPatchArguments(ToolArguments, frozen=True):
    input: str


class EditFileArguments(ToolArguments, frozen=True):
    """Replace old_string in a file with new_string. old_string must match exactly, with its indentation, and occur
    once unless replace_all is set."""

    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False


class WriteFileArguments(ToolArguments, frozen=True):
    """Create a file and its directories, or overwrite a file. To change part of a file, use edit_file."""

    file_path: str
    content: str


async def authorize_edit(context: ToolContext, tool_name: str, arguments: str) -> None:
    """Raise `Refused` unless the rules, and the user if a rule asks, allow the edit."""
    if not await context.request_approval(ToolUse(tool_name, arguments)):
        raise Refused("A rule requires the user's approval for edits. It was not given, and nothing was changed.")


async def _apply_patch(context: ToolContext, arguments: ApplyPatchArguments) -> ToolOutput:
    await authorize_edit(context, APPLY_PATCH_TOOL.name, arguments.input)
    result = await context.workspace.apply_patch(arguments.input)
    return ToolOutput(result.summary, diff=result.diff)


async def _edit_file(context: ToolContext, arguments: EditFileArguments) -> ToolOutput:
    await authorize_edit(context, EDIT_FILE_TOOL.name, encode_json_line(asdict(arguments)))
    result = await context.workspace.edit_file(
        arguments.file_path, arguments.old_string, arguments.new_string, arguments.replace_all
    )
    return ToolOutput(result.summary, diff=result.diff)


async def _write_file(context: ToolContext, arguments: WriteFileArguments) -> ToolOutput:
    await authorize_edit(context, WRITE_FILE_TOOL.name, f"{arguments.file_path}\n{arguments.content}")
    result = await context.workspace.write_file(arguments.file_path, arguments.content)
    return ToolOutput(result.summary, diff=result.diff)


def _define_edit_tool(name: str, arguments_type: type[_ArgumentsT]) -> ToolDefinition[_ArgumentsT]:
    """A read-only agent has the tool too, because the sandbox policy limits it to the temporary directory."""
    return define_tool(name, arguments_type, location="workspace", capability="edit", is_allowed_when_read_only=True)


_PATCH_DEFINITION = _define_edit_tool("apply_patch", ApplyPatchArguments)
_PATCH_SPEC = replace(_PATCH_DEFINITION.spec, description=_PATCH_DESCRIPTION)
APPLY_PATCH_TOOL = replace(_PATCH_DEFINITION, spec=_PATCH_SPEC).bind(_apply_patch)
EDIT_FILE_TOOL = _define_edit_tool("edit_file", EditFileArguments).bind(_edit_file)
WRITE_FILE_TOOL = _define_edit_tool("write_file", WriteFileArguments).bind(_write_file)

EDIT_TOOLS_BY_FORMAT: dict[EditTool, tuple[Tool[ToolContext], ...]] = {
    "apply_patch": (APPLY_PATCH_TOOL,),
    "edit_file": (EDIT_FILE_TOOL, WRITE_FILE_TOOL),
}
