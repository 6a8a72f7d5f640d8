"""Writes the file that `transcript_path` names, in the shape of Claude Code's transcripts, which hooks parse."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ramet.conversation.envelope import render_input_item
from ramet.conversation.items import Item, Note, Reply, ToolResult
from ramet.events.calls import parse_call_arguments


def write_transcript(path: Path, items: Iterable[Item]) -> None:
    """Replace `path` atomically, because another hook may be reading it. Raises `OSError`."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(msgspec.json.Encoder().encode_lines(map(_build_record, items)))
    Path(file.name).replace(path)


def _build_record(item: Item) -> dict[str, object]:
    role = "assistant" if isinstance(item, Reply) else "user"
    return {"type": role, "isMeta": isinstance(item, Note), "message": {"role": role, "content": _build_content(item)}}


def _build_content(item: Item) -> object:
    match item:
        case Reply():
            text_blocks = [{"type": "text", "text": item.text}] if item.text else []
            call_blocks = [
                {"type": "tool_use", "id": call.id, "name": call.name, "input": parse_call_arguments(call)}
                for call in item.calls
            ]
            return [*text_blocks, *call_blocks]
        case ToolResult():
            return [
                {"type": "tool_result", "tool_use_id": item.call_id, "content": item.text, "is_error": item.is_error}
            ]
        case _:
            return render_input_item(item)
