"""Parses the `hooks` table of one file. Every entry becomes either a `CommandHook` or an `UnusedHook`."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast

import msgspec
from msgspec import Meta, Struct, field

from ramet.hooks.conditions import validate_condition
from ramet.hooks.declarations import (
    DEFAULT_TIMEOUT_SECONDS,
    HOOK_EVENTS,
    TOOL_EVENTS,
    CommandHook,
    HookDialect,
    HookEvent,
    matches_any_name,
    parse_name_list,
)
from ramet.text.name_matching import find_closest_match, find_normalized_match

_SHORT_TIMEOUT_SECONDS = {"UserPromptSubmit": 30, "SessionEnd": 10}
"""The default timeouts of the events that the user waits for."""
_NON_EVENT_KEYS = ("state", "description", "$schema")
_COMMON_TOOLS = ("Bash", "Edit", "Write", "Agent", "Task", "apply_patch")
_ABSENT_TOOLS = frozenset(
    {"Read", "Grep", "Glob", "LS", "WebFetch", "WebSearch", "NotebookEdit", "TodoWrite", "Skill", "PowerShell"}
    | {"AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "EnterWorktree", "ExitWorktree", "TaskCreate", "TaskUpdate"}
)

_StructT = TypeVar("_StructT", bound=Struct)


class UnusedHook(Struct, frozen=True):
    """An entry that never runs."""

    source: Path
    description: str
    reason: str
    is_invalid: bool = False
    """True for a mistake in the file, and False for a feature that ramet lacks or a hook that the user disabled."""


class _Group(Struct):
    hooks: list[dict[str, Any]]
    matcher: str | None = None


class _CommandHandler(Struct, rename="camel"):
    command: Annotated[str, Meta(min_length=1)]
    args: tuple[str, ...] | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    is_async: bool = field(default=False, name="async")
    async_rewake: bool = False
    on_failure: Literal["continue", "block"] = "continue"
    condition: str = field(default="", name="if")
    shell: Literal["bash"] = "bash"


class HookTableParser(Struct, frozen=True, kw_only=True):
    """The fields are those of the resulting hooks."""

    source: Path
    dialect: HookDialect
    project_directory: Path
    role: str | None = None
    disabled_keys: Collection[str] = ()
    """The keys of Codex's `[hooks.state]` whose hooks are switched off."""

    def parse_table(self, table: object) -> Iterator[CommandHook | UnusedHook]:
        if not isinstance(table, dict):
            yield UnusedHook(self.source, "hooks", "it must map the names of events to lists", is_invalid=True)
            return
        for name, groups in table.items():
            if name not in _NON_EVENT_KEYS:
                for group_index, group in enumerate(groups if isinstance(groups, list) else [groups]):
                    yield from self._parse_group(name, group_index, group)

    def _parse_group(self, event_name: str, group_index: int, raw_group: object) -> Iterator[CommandHook | UnusedHook]:
        try:
            group = _convert_table(raw_group, _Group)
        except msgspec.ValidationError as error:
            yield UnusedHook(self.source, f"{event_name}, entry {group_index + 1}", str(error), is_invalid=True)
            return
        matcher = (group.matcher or "").strip()
        for handler_index, raw_handler in enumerate(group.hooks):
            handler_type = str(get_table_value(raw_handler, "type") or "command").strip().lower()
            action = get_table_value(raw_handler, "command") or f"a handler of type {handler_type}"
            description = f"{event_name} {matcher}".strip() + f": {action}"
            try:
                event = _parse_event(event_name)
                reason = _find_unsupported_feature(event, matcher, handler_type)
                if event and self._build_state_key(event, group_index, handler_index) in self.disabled_keys:
                    reason = "it is disabled in Codex"
                if event and not reason:
                    yield self._build_hook(event, matcher, _convert_table(raw_handler, _CommandHandler))
                else:
                    yield UnusedHook(self.source, description, reason)
            except (ValueError, msgspec.ValidationError) as error:
                yield UnusedHook(self.source, description, str(error), is_invalid=True)

    def _build_hook(self, event: HookEvent, matcher: str, handler: _CommandHandler) -> CommandHook:
        _validate_matcher(matcher, event)
        if handler.condition:
            validate_condition(handler.condition, event)
        return CommandHook(
            event="SubagentStop" if self.role and event == "Stop" else event,
            matcher="" if event == "Stop" else matcher,
            command=handler.command,
            arguments=handler.args,
            condition=handler.condition,
            timeout_seconds=handler.timeout or _SHORT_TIMEOUT_SECONDS.get(event, DEFAULT_TIMEOUT_SECONDS),
            is_async=handler.is_async or handler.async_rewake,
            blocks_on_failure=handler.on_failure == "block",
            source=self.source,
            dialect=self.dialect,
            project_directory=self.project_directory,
            role=self.role,
        )

    def _build_state_key(self, event: HookEvent, group_index: int, handler_index: int) -> str:
        snake_case_event = re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
        return f"{self.source}:{snake_case_event}:{group_index}:{handler_index}"


def get_table_value(table: object, key: str) -> object:
    """Return the value of `key`, in any case and with any separators, or None if `table` has none."""
    if not isinstance(table, dict):
        return None
    return table.get(find_normalized_match(key, table))


def _convert_table(table: object, struct_type: type[_StructT]) -> _StructT:
    """Convert with lenient keys and values, because every scalar of front matter is a string."""
    if isinstance(table, dict):
        field_names = struct_type.__struct_encode_fields__
        table = {find_normalized_match(key, field_names) or key: value for key, value in table.items()}
        for key in table.keys() - set(field_names):
            closest_name = find_closest_match(key, set(field_names) - table.keys(), 0.8)
            if closest_name:
                raise msgspec.ValidationError(f"{key} is not a key. Did you mean {closest_name}?")
    return msgspec.convert(table, struct_type, strict=False)


def _parse_event(name: str) -> HookEvent | None:
    """Return None for an event that ramet lacks. Raise `ValueError` for a misspelled one."""
    event = find_normalized_match(name, HOOK_EVENTS)
    closest_event = None if event else find_closest_match(name, HOOK_EVENTS, 0.85)
    if closest_event:
        raise ValueError(f"{name} is not an event. Did you mean {closest_event}?")
    return cast("HookEvent | None", event)


def _validate_matcher(matcher: str, event: HookEvent) -> None:
    """Raise `ValueError` if it is malformed, or starts with a tool's name but misses it, as `Bash(git *)` does."""
    try:
        matches_common_tool = matches_any_name(matcher, _COMMON_TOOLS)
    except re.error as error:
        raise ValueError(f"its matcher is not a valid regular expression ({error})") from None
    first_word = re.split(r"\W", unicodedata.normalize("NFKC", matcher))[0]
    if event in TOOL_EVENTS and first_word in _COMMON_TOOLS and not matches_common_tool and "|" not in matcher:
        raise ValueError(f"its matcher does not match {first_word}. Put a condition on arguments in `if`")


def _find_unsupported_feature(event: HookEvent | None, matcher: str, handler_type: str) -> str:
    if event is None:
        return "ramet has no such event"
    if handler_type != "command":
        return "ramet runs only handlers of type command"
    names = parse_name_list(matcher)
    if event in TOOL_EVENTS and names and _ABSENT_TOOLS.issuperset(names):
        return "ramet has no such tool"
    return ""
