"""Lists every name in the storage format: tables, columns, struct tags, encoded keys and literal values.

`python -m tests.store.stored_names` adds new names to `stored_names.txt`. It never removes one.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import inspect

from ramet.conversation.items import PromptPrefix
from ramet.events.agent_spec import AgentSpec
from ramet.events.types import Event
from ramet.store import schema
from ramet.store.change_store import ChangeSource
from ramet.store.records import AgentState, DeliveryKind, TeamState
from ramet.store.snapshot_store import Snapshot
from ramet.store.worktree_store import WorktreeRecord

PINNED_NAMES_PATH = Path(__file__).with_suffix(".txt")

COLUMN_TYPES = {
    "team.state": TeamState,
    "charters.body": PromptPrefix,
    "agents.spec": AgentSpec,
    "agents.state": AgentState,
    "events.body": Event,
    "mail.urgency": DeliveryKind,
    "file_changes.how": ChangeSource,
    "snapshots.record": Snapshot,
    "worktrees.record": WorktreeRecord,
}
"""The Python type of each column that holds an encoded struct or a literal."""


def load_pinned_names() -> set[str]:
    return set(PINNED_NAMES_PATH.read_text().splitlines())


def list_stored_names() -> set[str]:
    """Return each name as a path from its column, so that no Python name appears in the result."""
    query = """SELECT tables.name, columns.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
               WHERE tables.type = 'table'"""
    with closing(schema.create_memory_database()) as database:
        names = {f"{table}.{column}" for table, column in database.read(query)}
    for column, column_type in COLUMN_TYPES.items():
        names.update(_list_type_names(inspect.type_info(column_type), column))
    return names


def _list_type_names(type_info: inspect.Type, path: str) -> Iterator[str]:
    match type_info:
        case inspect.StructType():
            if type_info.tag_field:
                path = f"{path}[{type_info.tag_field}={type_info.tag}]"
                yield path
            for field in type_info.fields:
                field_path = f"{path}.{field.encode_name}"
                yield field_path
                yield from _list_type_names(field.type, field_path)
        case inspect.UnionType():
            for member_type in type_info.types:
                yield from _list_type_names(member_type, path)
        case inspect.CollectionType():
            yield from _list_type_names(type_info.item_type, path)
        case inspect.DictType():
            yield from _list_type_names(type_info.value_type, path)
        case inspect.Metadata():
            yield from _list_type_names(type_info.type, path)
        case inspect.LiteralType():
            for value in type_info.values:
                yield f"{path} = {value}"


if __name__ == "__main__":
    all_names = load_pinned_names() | list_stored_names()
    PINNED_NAMES_PATH.write_text("".join(f"{name}\n" for name in sorted(all_names)))
