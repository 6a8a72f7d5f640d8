"""The tool and sandbox restrictions of a role, and their derivation from tool lists written for other products.

A role can only remove access, and restrictions combine by intersection. A misread or repeated key therefore cannot
undo another key.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from ramet.settings.permissions import SANDBOX_MODES, SandboxMode
from ramet.text.name_matching import find_closest_match, normalize_name

Capability = Literal["shell", "edit", "delegate", "message", "script", "external"]
"""What a tool lets an agent do. Every tool declares one. Python and MCP tools are `external`."""

WarningCallback = Callable[[str], None]

# A tool pattern is a glob over tool names, or one of these, which match every tool with that capability.
SHELL_TOOLS = "capability:shell"
EDIT_TOOLS = "capability:edit"
DELEGATE_TOOLS = "capability:delegate"
MESSAGE_TOOLS = "capability:message"
SCRIPT_TOOLS = "capability:script"

BUILT_IN_TOOL_NAMES = {
    SHELL_TOOLS: ("exec_command", "write_stdin", "view_image"),
    EDIT_TOOLS: ("apply_patch", "edit_file", "write_file"),
    DELEGATE_TOOLS: ("spawn_agent", "followup_task", "interrupt_agent", "send_input", "close_agent", "resume_agent"),
    MESSAGE_TOOLS: ("send_message", "wait_agent", "list_agents"),
    SCRIPT_TOOLS: ("exec",),
}
"""Used to recognize names in role files and to display filters, and to filter edit tools. A test keeps it complete."""

_BUILT_IN_NAMES_BY_NORMALIZED_NAME = {
    normalize_name(name): name for names in BUILT_IN_TOOL_NAMES.values() for name in names
}
# The tool names that role files use, in normalized form.
_READ_NAMES = ("read", "grep", "glob", "ls", "notebookread")
_SHELL_NAMES = ("bash", "shell", "execcommand")
_EDIT_NAMES = ("edit", "write", "multiedit", "notebookedit", "applypatch")
_DELEGATE_NAMES = ("agent", "task", "spawnagent")
_UNSUPPORTED_NAMES = ("webfetch", "websearch", "todowrite", "todoread", "skill", "askuserquestion", "bashoutput")
_NEGATION_WORDS = ("except", "no", "not", "never", "without")

_MCP_PREFIX = "mcp__"
_LIST_COMMENT = r"(?m)(?:^|\s)#.*"
_LIST_ENTRY = r"[\w*][\w*./:-]*+(?: *+\((?:[^()\n]|\([^()\n]*+\))*+\)?)?"


class ToolFilter(Struct, frozen=True):
    """Of the tools that match the pattern `among`, allows only those that match a pattern in `only`.

    The field names are keys in the output of `ramet roles --json`.
    """

    among: str
    only: tuple[str, ...] = ()

    def allows_tool(self, name: str, capability: Capability) -> bool:
        applies = _matches_pattern(name, capability, self.among) or self._may_match_original_name(name)
        return not applies or any(_matches_pattern(name, capability, pattern) for pattern in self.only)

    def expand_capabilities(self) -> list["ToolFilter"]:
        """Return filters in which the names of the built-in tools replace each capability pattern."""
        only = tuple(dict.fromkeys(name for pattern in self.only for name in _expand_pattern(pattern)))
        return [ToolFilter(among, only) for among in _expand_pattern(self.among)]

    def _may_match_original_name(self, name: str) -> bool:
        """An MCP tool name that is too long or not unique ends in a hash, which must not exempt it from a filter."""
        match = re.fullmatch(r"(mcp__.+)_[0-9a-f]{8}", name)
        return match is not None and _sanitize_name(self.among).startswith(_sanitize_name(match[1]))


class RoleRestrictions(Struct, frozen=True):
    """The default value restricts nothing, and `a & b` applies the restrictions of both."""

    tool_filters: tuple[ToolFilter, ...] = ()
    sandbox_mode: SandboxMode | None = None
    read_only_shell: bool = False

    def __and__(self, other: "RoleRestrictions") -> "RoleRestrictions":
        modes = [mode for mode in (self.sandbox_mode, other.sandbox_mode) if mode]
        return RoleRestrictions(
            tool_filters=tuple(dict.fromkeys(self.tool_filters + other.tool_filters)),
            sandbox_mode=min(modes, key=SANDBOX_MODES.index) if modes else None,
            read_only_shell=self.read_only_shell or other.read_only_shell,
        )


UNRESTRICTED = RoleRestrictions()
READ_ONLY = RoleRestrictions(sandbox_mode="read-only")


def deny_tools(*patterns: str) -> RoleRestrictions:
    return RoleRestrictions(tuple(map(ToolFilter, patterns)))


def format_mcp_tool_name(server_name: str, tool_name: str = "*") -> str:
    """Return the qualified name of an MCP tool, or by default the pattern for all tools of the server."""
    return f"{_MCP_PREFIX}{server_name}__{tool_name}"


def split_tool_list(text: str) -> list[str]:
    """Split a list such as `Read, Bash(git log:*, git show:*)` into entries. Commas and quotes are optional."""
    text = re.sub(_LIST_COMMENT, "", text).replace("!", " not ")
    return re.findall(_LIST_ENTRY, text)


def parse_allow_list(entries: Sequence[str], warn: WarningCallback, has_sandbox_mode: bool = False) -> RoleRestrictions:
    """Convert a `tools` list. A list with no tool that writes makes the role read-only, unless `has_sandbox_mode`."""
    for index, entry in enumerate(entries):
        if entry.lower() in _NEGATION_WORDS:
            allowed = parse_allow_list(entries[:index], warn, has_sandbox_mode)
            return allowed & parse_deny_list(entries[index + 1 :], warn)
    if "*" in entries or not {"all", "inherit"}.isdisjoint(map(normalize_name, entries)):
        return UNRESTRICTED
    patterns = [MESSAGE_TOOLS, SCRIPT_TOOLS] if entries else [MESSAGE_TOOLS]
    unknown_entries = []
    has_writable_shell = False
    for entry in entries:
        name, has_arguments = _parse_entry(entry)
        pattern = _get_tool_pattern(entry, name)
        if name in _READ_NAMES or name in _SHELL_NAMES:
            patterns.append(SHELL_TOOLS)
            if has_arguments:
                warn(f"ramet cannot restrict a tool to {entry}, so that gives a shell that cannot write.")
            elif name in _SHELL_NAMES:
                has_writable_shell = True
        elif name in _EDIT_NAMES and has_arguments:
            warn(f"ramet cannot restrict edits to {entry}, so that grants nothing.")
        elif pattern:
            patterns.append(pattern)
        else:
            unknown_entries.append(entry)
            if (name not in _UNSUPPORTED_NAMES or "_" in entry) and re.fullmatch(r"[\w-]+", entry):
                patterns.append(entry)  # It can be the name of a Python tool.
    if unknown_entries:
        warn(f"ramet has no such tools built in: {', '.join(unknown_entries)}.")
    edit_patterns = (EDIT_TOOLS, *BUILT_IN_TOOL_NAMES[EDIT_TOOLS])
    has_writing_tool = any(pattern in edit_patterns or pattern.startswith(_MCP_PREFIX) for pattern in patterns)
    return RoleRestrictions(
        tool_filters=(ToolFilter("*", tuple(dict.fromkeys(patterns))),),
        sandbox_mode=None if has_sandbox_mode or has_writable_shell or has_writing_tool else "read-only",
        read_only_shell=not has_writable_shell,
    )


def parse_deny_list(entries: Iterable[str], warn: WarningCallback) -> RoleRestrictions:
    """Convert a `disallowedTools` list. An entry with arguments denies the whole tool."""
    restrictions = UNRESTRICTED
    for entry in entries:
        name, has_arguments = _parse_entry(entry)
        raw_name = entry.partition("(")[0]
        if has_arguments:
            warn(f"ramet cannot deny only {entry}, so it denies all of {raw_name}.")
            if not entry.endswith(")"):  # An unclosed parenthesis must not hide the entries after it.
                restrictions &= parse_deny_list(split_tool_list(entry.replace("(", " ")), warn)
        if name in ("read", "execcommand"):
            restrictions &= deny_tools(SHELL_TOOLS)
        elif name in _SHELL_NAMES:
            restrictions &= RoleRestrictions(read_only_shell=True)  # The agent still needs the shell to read files.
        elif name not in _READ_NAMES and name not in _UNSUPPORTED_NAMES:
            restrictions &= deny_tools(_get_tool_pattern(raw_name, name) or entry)
            restrictions &= _deny_closest_match(entry, name, warn)
    return restrictions


def _deny_closest_match(entry: str, name: str, warn: WarningCallback) -> RoleRestrictions:
    """Apply a misspelled denial to the tool that was most likely intended."""
    known_names = ("read", *_SHELL_NAMES, *_EDIT_NAMES, *_DELEGATE_NAMES)
    if name in known_names or name in _BUILT_IN_NAMES_BY_NORMALIZED_NAME:
        return UNRESTRICTED
    intended_name = find_closest_match(name, known_names)
    if not intended_name:
        return UNRESTRICTED
    warn(f"{entry} is interpreted as {intended_name}.")
    return parse_deny_list([intended_name], warn)


def _parse_entry(entry: str) -> tuple[str, bool]:
    """Return the entry's normalized name, and whether it has arguments other than `(*)`."""
    name, parenthesis, arguments = entry.partition("(")
    return normalize_name(name), bool(parenthesis) and arguments.strip() != "*)"


def _get_tool_pattern(entry: str, name: str) -> str | None:
    """Return the pattern for an entry with the normalized name `name`, or None if the entry is unknown."""
    if name in _EDIT_NAMES:
        return EDIT_TOOLS
    if name in _DELEGATE_NAMES:
        return DELEGATE_TOOLS
    if entry.lower().startswith(_MCP_PREFIX) and "(" not in entry:
        server_name, _, tool_name = entry[len(_MCP_PREFIX) :].partition("__")
        return format_mcp_tool_name(server_name, tool_name or "*")
    return _BUILT_IN_NAMES_BY_NORMALIZED_NAME.get(name)


def _expand_pattern(pattern: str) -> tuple[str, ...]:
    return BUILT_IN_TOOL_NAMES.get(pattern, (pattern,))


def _matches_pattern(name: str, capability: Capability, pattern: str) -> bool:
    if pattern.startswith("capability:"):
        return pattern == f"capability:{capability}"
    # Each edit tool can do what the others do, so a pattern that matches one of them matches all.
    names = BUILT_IN_TOOL_NAMES[EDIT_TOOLS] if capability == "edit" else (name,)
    return any(fnmatchcase(_sanitize_name(name), _sanitize_name(pattern)) for name in names)


def _sanitize_name(name: str) -> str:
    """Providers allow few characters in a tool name, so the server `my.docs` must match `my_docs`."""
    return re.sub(r"[^a-z0-9*]", "_", name.lower())
