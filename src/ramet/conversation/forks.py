"""Selects the part of a parent's history that a child inherits.

A fork is stored as a reference and recomputed on each load, so the behaviour of `select_inherited_items` is part of the
storage format.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from ramet.conversation.items import Item, Mail, Note, Reply, UserMessage
from ramet.errors import Refused

ForkScope = Literal["all", "full"] | int
"""`"full"`: every item. `"all"`: the dialogue, without tool calls and mail. An integer: the last turns' dialogue."""

_MAX_TURN_COUNT_DIGITS = 9


class Fork(Struct, frozen=True):
    """A reference to the parent's history when it had `length` entries, filtered by the scope `turns`."""

    turns: ForkScope
    length: int


def parse_fork_scope(text: str) -> ForkScope | None:
    """Parse the `fork_turns` argument. Returns None for `"none"`, and raises `Refused` for an invalid value."""
    value = text.strip().lower()
    match value:
        case "none":
            return None
        case "all":
            return "all"
        case "full":
            return "full"
    if value.isdecimal() and len(value) <= _MAX_TURN_COUNT_DIGITS and int(value) > 0:
        return int(value)
    raise Refused('fork_turns must be "all", "none", "full", or a positive number of turns such as "3".')


def select_inherited_items(items: Sequence[Item], scope: ForkScope) -> list[Item]:
    """Return the items that a child starts with. The latest instructions are included in every scope."""
    if scope == "full":
        return list(items)
    start_index = 0 if scope == "all" else _find_start_of_last_turns(items, scope)
    inherited_items: list[Item] = [*find_latest_instructions(items[:start_index])]
    inherited_items.extend(filter(None, map(_to_dialogue_item, items[start_index:])))
    return inherited_items


def find_latest_instructions(items: Sequence[Item]) -> list[Note]:
    """Return a list that holds the last instructions note, or an empty list."""
    return [item for item in items if isinstance(item, Note) and item.topic == "instructions"][-1:]


def is_turn_start(item: Item) -> bool:
    return isinstance(item, UserMessage) or (isinstance(item, Mail) and item.type == "NEW_TASK")


def _find_start_of_last_turns(items: Sequence[Item], turn_count: int) -> int:
    start_indexes = [index for index, item in enumerate(items) if is_turn_start(item)]
    return start_indexes[-turn_count] if len(start_indexes) > turn_count else 0


def _to_dialogue_item(item: Item) -> Item | None:
    match item:
        case UserMessage() | Note(topic="instructions" | "summary" | "transcript"):
            return item
        case Reply(calls=(), stop="finished") if item.text.strip():
            # Signed reasoning is valid only in the conversation that produced it.
            return Reply(item.text) if item.replay or item.reasoning else item
    return None
