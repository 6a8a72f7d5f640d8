"""Presents a tool call under the names and arguments that the hooks of Claude Code and Codex expect."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ramet.conversation.items import ToolCall
from ramet.editing.patch.operations import AddFile, DeleteFile, FileOperation, UpdateFile
from ramet.editing.patch.parser import parse_patch
from ramet.errors import Refused
from ramet.events.calls import parse_call_arguments
from ramet.hooks.declarations import HookDialect
from ramet.text.encoding import encode_json_line
from ramet.tools import script_only

_EDIT_NAMES = ("Edit", "MultiEdit")
_AGENT_NAMES = ("Agent", "Task")
_AGENT_ARGUMENT_NAMES = {
    "prompt": "message",
    "description": "task_name",
    "subagent_type": "agent_type",
    "model": "model",
}
_INTERNAL_TOOL_NAMES = {tool.name for tool in script_only.DEFINITIONS} - {script_only.AGENT_SPAWN.name}


class ToolView(Struct, frozen=True):
    """What one run of a hook receives about a call."""

    tool_name: str
    tool_input: dict[str, Any]
    names: tuple[str, ...]
    """The names that a matcher can select."""
    argument_names: Mapping[str, str] | None = None
    """Maps each key of `tool_input` that a hook can change to the call's argument. None if they are the same."""
    file_path: Path | None = None

    def apply_updated_input(self, call: ToolCall, updated_input: dict[str, Any]) -> ToolCall:
        """Return `call` with a hook's `updatedInput`. Raise `Refused` if it has no equivalent in the call."""
        if updated_input == self.tool_input:
            return call
        if self.argument_names is None:
            return replace(call, arguments=encode_json_line(updated_input))
        if not self.argument_names:
            text = encode_json_line(updated_input)
            raise Refused(f"A hook rewrote this call, which did not run. Make the hook's version instead: {text}")
        changes = {name: updated_input[key] for key, name in self.argument_names.items() if key in updated_input}
        return replace(call, arguments=encode_json_line(parse_call_arguments(call) | changes))


def list_tool_views(call: ToolCall, directory: Path, dialect: HookDialect) -> list[list[ToolView]]:
    """Return the alternative presentations of `call`, best first. A hook gets the first one that it matches.

    Each presentation has one view for each run of the hook, such as for each file of a patch.
    """
    if call.name in _INTERNAL_TOOL_NAMES:
        return []
    arguments = parse_call_arguments(call)
    name = "spawn_agent" if call.name == script_only.AGENT_SPAWN.name else call.name
    own_view = ToolView(name, arguments, (name,))
    build_views = _VIEW_BUILDERS.get(name)
    claude_views = list(build_views(arguments, directory)) if build_views else []
    if dialect == "codex" and name == "spawn_agent":
        return [[replace(own_view, names=(name, "Agent"))]]
    if dialect == "codex" and any(view.file_path for view in claude_views):
        patch = str(arguments["input"]) if name == "apply_patch" else _format_as_patch(claude_views[0])
        return [*_list_codex_patch_views(patch, claude_views, is_editable=name == "apply_patch"), [own_view]]
    if name == "apply_patch":
        own_view = ToolView(name, {"command": arguments.get("input")}, (name,), {"command": "input"})
    return [claude_views, [own_view]]


def _list_codex_patch_views(patch: str, file_views: list[ToolView], *, is_editable: bool) -> list[list[ToolView]]:
    """A matcher that names only `Edit` or `Write` also gets the patch, but runs for each file, with `file_path`."""
    patch_view = ToolView(
        "apply_patch", {"command": patch}, ("apply_patch",), {"command": "input"} if is_editable else {}
    )
    file_patch_views = [
        replace(patch_view, tool_input=view.tool_input | {"command": patch}, names=("Edit", "Write"), file_path=path)
        for view in file_views
        if (path := view.file_path)
    ]
    return [[patch_view], file_patch_views]


def _format_as_patch(view: ToolView) -> str:
    action = "Add" if view.tool_name == "Write" else "Update"
    lines = [f"*** {action} File: {view.file_path}"]
    for key, prefix in (("old_string", "-"), ("new_string", "+"), ("content", "+")):
        lines += [prefix + line for line in str(view.tool_input.get(key, "")).splitlines()]
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def _build_command_views(arguments: dict[str, Any], directory: Path) -> Iterator[ToolView]:
    yield ToolView("Bash", {"command": str(arguments.get("cmd", ""))}, ("Bash",), {"command": "cmd"})


def _build_stdin_views(arguments: dict[str, Any], directory: Path) -> Iterator[ToolView]:
    """The session may be a shell, in which the input is a command."""
    if arguments.get("chars"):
        yield ToolView("Bash", {"command": str(arguments["chars"])}, ("Bash",), {"command": "chars"})


def _build_spawn_views(arguments: dict[str, Any], directory: Path) -> Iterator[ToolView]:
    tool_input = {key: arguments[name] for key, name in _AGENT_ARGUMENT_NAMES.items() if arguments.get(name)}
    yield ToolView("Agent", tool_input, _AGENT_NAMES, _AGENT_ARGUMENT_NAMES)


def _build_file_tool_views(arguments: dict[str, Any], directory: Path) -> Iterator[ToolView]:
    keys = ("content",) if "content" in arguments else ("old_string", "new_string", "replace_all")
    fields = {key: arguments[key] for key in keys if key in arguments}
    view = _build_file_view(directory / str(arguments.get("file_path", "")).strip(), fields)
    yield replace(view, argument_names={key: key for key in ("file_path", *keys)})


def _build_patch_views(arguments: dict[str, Any], directory: Path) -> Iterator[ToolView]:
    try:
        operations = parse_patch(str(arguments.get("input", "")))
    except Refused:
        return  # The tool fails with the same error.
    base_directory = directory / str(arguments.get("workdir", ""))
    for operation in operations:
        for path, fields in _describe_operation(operation):
            yield _build_file_view(base_directory / path, fields)


def _describe_operation(operation: FileOperation) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each affected path with its arguments. A deletion is an edit, and a move is an edit of both paths."""
    match operation:
        case AddFile():
            yield operation.path, {"content": "".join(f"{line}\n" for line in operation.lines)}
        case DeleteFile():
            yield operation.path, {"old_string": "", "new_string": "", "replace_all": False}
        case UpdateFile():
            lines = [line for hunk in operation.hunks for line in hunk.lines]
            old_string = "\n".join(line[1:] for line in lines if not line.startswith("+"))
            new_string = "\n".join(line[1:] for line in lines if not line.startswith("-"))
            for path in filter(None, [operation.path, operation.move_to]):
                yield path, {"old_string": old_string, "new_string": new_string, "replace_all": False}


def _build_file_view(path: Path, fields: dict[str, Any]) -> ToolView:
    path = Path(os.path.normpath(path))
    names = ("Write",) if "content" in fields else _EDIT_NAMES
    return ToolView(names[0], {"file_path": str(path), **fields}, names, {}, path)


_VIEW_BUILDERS: dict[str, Callable[[dict[str, Any], Path], Iterator[ToolView]]] = {
    "exec_command": _build_command_views,
    "check": _build_command_views,
    "write_stdin": _build_stdin_views,
    "apply_patch": _build_patch_views,
    "edit_file": _build_file_tool_views,
    "write_file": _build_file_tool_views,
    "spawn_agent": _build_spawn_views,
}
