"""Fits a history into a context window: truncates items, and selects those that a checkpoint retains."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from ramet.conversation.attachments import list_attachments
from ramet.conversation.envelope import render_input_item
from ramet.conversation.forks import find_latest_instructions, is_turn_start
from ramet.conversation.history import ConversationHistory, estimate_item_tokens
from ramet.conversation.items import InputItem, Item, Mail, Note, NoteTopic, Reply, ToolCall, ToolResult, UserMessage
from ramet.text.truncation import BYTES_PER_TOKEN, estimate_tokens, truncate_middle

OverflowWriter = Callable[[str], str]
"""Saves a text to a file that the agent can read, and returns the file's path."""

MIN_ITEM_TOKENS = 120
"""No item is truncated to fewer tokens than this."""

_MAX_RETAINED_TASKS = 12
_MAX_RETAINED_SKILLS = 6
_MAX_RETAINED_NESTED_INSTRUCTIONS = 6
_SKILL_FILE_PATTERN = r"(?i)(?<![=\w])SKILL\.md"
"""Matches the path of a skill in a call's arguments, but not the `--include=SKILL.md` of a search for skills."""
_ENVELOPE_TOKENS = 30
_OMISSION_MARKER_BYTES = 40
_MIN_SIDE_BYTES = 40

_TruncatableItem = TypeVar("_TruncatableItem", bound=InputItem | ToolResult)


def truncate_item(item: _TruncatableItem, token_limit: int, write_overflow: OverflowWriter) -> _TruncatableItem:
    """Truncate the item's text to about `token_limit` tokens, or return the same object if it fits.

    The truncated text ends with the path of an overflow file that holds the full text. An item that is truncated again
    keeps its first overflow file.
    """
    token_limit = max(token_limit, MIN_ITEM_TOKENS)
    if estimate_tokens(item.text) <= token_limit:
        return item
    overflow_files = item.overflow_files
    if not overflow_files or not item.text.endswith(_format_overflow_footer(overflow_files[-1])):
        overflow_files += (write_overflow(item.text),)
    footer = _format_overflow_footer(overflow_files[-1])
    text = _truncate_text(item.text.removesuffix(footer), token_limit, footer)
    return replace(item, text=text, overflow_files=overflow_files)


def find_referenced_overflow_files(items: Iterable[Item], text: str) -> tuple[str, ...]:
    """Return the overflow files of `items` that `text`, a summary or a copy of those items, still refers to."""
    paths = (path for item in items if not isinstance(item, Reply) for path in item.overflow_files)
    return tuple(path for path in dict.fromkeys(paths) if path in text)


def compute_item_token_limit(items: Sequence[Item], total_token_limit: int) -> int:
    """Return the largest per-item limit at which all of `items` fit in `total_token_limit`.

    The tokens that short items do not use are divided among the long ones.
    """
    token_counts = sorted(map(estimate_item_tokens, items))
    remaining_tokens = total_token_limit
    for index, token_count in enumerate(token_counts):
        item_token_limit = remaining_tokens // (len(token_counts) - index)
        if token_count > item_token_limit:
            return item_token_limit - _ENVELOPE_TOKENS
        remaining_tokens -= token_count
    return max(token_counts, default=0)


def build_summary_input(items: Sequence[Item], token_limit: int) -> list[Item]:
    """Reduce a history that is too long even for a summary request to about `token_limit` tokens.

    Returns the latest task, followed by the history as one plain-text note.
    """
    tasks = [item for item in items if isinstance(item, UserMessage | Mail) and is_turn_start(item)]
    truncated_items: list[InputItem] = [
        *(truncate_item(task, token_limit // 4, lambda _: "the transcript") for task in tasks[-1:]),
        truncate_item(build_transcript(items), token_limit * 3 // 4, lambda _: "no file"),
    ]
    # No overflow file is written for a summary request: the two footers name no path.
    return [replace(item, overflow_files=(), attachments=()) for item in truncated_items]


def build_transcript(items: Sequence[Item]) -> Note:
    """Return the history as plain text, without instructions and without notes that are regenerated."""
    included_items = (item for item in items if not _is_regenerated_note(item) and not find_latest_instructions([item]))
    text = "\n\n".join(["Your conversation so far:", *map(_format_item, included_items)])
    return Note(text, "transcript", overflow_files=find_referenced_overflow_files(items, text))


def select_retained_items(history: ConversationHistory, summary_notes: Sequence[Note]) -> list[InputItem]:
    """Return the items of a checkpoint.

    They are, in order: the latest instructions and the recent prompts and tasks; the skills that the agent has read;
    `summary_notes`; and the items after the last reply, which the model has not yet received.
    """
    seen_count = 0 if history.last_reply_index is None else history.last_reply_index + 1
    seen_items = history.items[:seen_count]
    unseen_items = history.items[seen_count:]
    prompts = [item for item in seen_items if isinstance(item, UserMessage)][-_MAX_RETAINED_TASKS:]
    tasks = [item for item in seen_items if isinstance(item, Mail) and is_turn_start(item)][-_MAX_RETAINED_TASKS:]
    nested_instructions = filter_notes(seen_items, "nested_instructions")[-_MAX_RETAINED_NESTED_INSTRUCTIONS:]
    retained_ids = set(map(id, [*find_latest_instructions(seen_items), *nested_instructions, *prompts, *tasks]))
    return [
        *(item for item in seen_items if id(item) in retained_ids and isinstance(item, InputItem)),
        *_collect_skills(seen_items),
        *summary_notes,
        *_convert_results_to_notes([*seen_items[-1:], *unseen_items]),
        *(item for item in unseen_items if isinstance(item, InputItem) and not _is_regenerated_note(item)),
    ]


def filter_notes(items: Iterable[Item], topic: NoteTopic) -> list[Note]:
    return [item for item in items if isinstance(item, Note) and item.topic == topic]


def _format_overflow_footer(path: str) -> str:
    """Stored items contain this text, so a change to it requires a migration."""
    return f"\n[Clipped to fit the context window. The whole text is in {path} ]"


def _truncate_text(text: str, token_limit: int, footer: str) -> str:
    data = text.encode()
    available_bytes = token_limit * BYTES_PER_TOKEN - len(footer.encode()) - _OMISSION_MARKER_BYTES
    side_bytes = max(_MIN_SIDE_BYTES, available_bytes // 2)
    head_chars = len(data[:side_bytes].decode(errors="ignore"))
    tail_chars = len(data[-side_bytes:].decode(errors="ignore"))
    return truncate_middle(text, 2 * min(head_chars, tail_chars)) + footer


def _pair_calls_with_results(items: Iterable[Item]) -> Iterator[tuple[ToolCall, ToolResult]]:
    calls_by_id: dict[str, ToolCall] = {}
    for item in items:
        if isinstance(item, Reply):
            calls_by_id = {call.id: call for call in item.calls}
        elif isinstance(item, ToolResult) and item.call_id in calls_by_id:
            yield calls_by_id[item.call_id], item


def _collect_skills(items: Sequence[Item]) -> list[Note]:
    """Return the latest distinct skills that were read in `items`, or before their checkpoint."""
    notes = filter_notes([*items, *_convert_results_to_notes(items)], "skill")
    latest_notes = list(dict.fromkeys(reversed(notes)))[:_MAX_RETAINED_SKILLS]
    return latest_notes[::-1]


def _convert_results_to_notes(items: Sequence[Item]) -> list[Note]:
    """Return one note for each skill that was read, and one for all other results.

    A provider rejects a tool result whose call was compacted away.
    """
    notes = []
    other_pairs = []
    for call, result in _pair_calls_with_results(items):
        if not result.is_error and re.search(_SKILL_FILE_PATTERN, call.arguments):
            notes.append(_merge_results([(call, result)], "skill"))
        else:
            other_pairs.append((call, result))
    if other_pairs:
        notes.append(_merge_results(other_pairs, "tool_output"))
    return notes


def _merge_results(pairs: Sequence[tuple[ToolCall, ToolResult]], topic: NoteTopic) -> Note:
    text = "\n\n".join(
        f"You called {call.name} {truncate_middle(call.arguments, 200)}\nResult: {result.text}"
        for call, result in pairs
    )
    results = [result for _, result in pairs]
    return Note(text, topic, find_referenced_overflow_files(results, text), tuple(list_attachments(results)))


def _is_regenerated_note(item: Item) -> bool:
    """Whether `item` is a note that is appended again after each checkpoint."""
    return isinstance(item, Note) and item.topic in ("identity", "mode")


def _format_item(item: Item) -> str:
    match item:
        case Reply():
            call_lines = [f"You called {call.name} {truncate_middle(call.arguments, 2000)}" for call in item.calls]
            return "\n".join([f"You: {item.text}", *call_lines])
        case ToolResult():
            return f"Result: {truncate_middle(item.text, 4000)}"
        case _:
            return render_input_item(item)
