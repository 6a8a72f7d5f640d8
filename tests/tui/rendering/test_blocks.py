"""The conversion of transcript entries to blocks."""

from ramet.conversation.items import Note, ToolCall, ToolResult, UserMessage
from ramet.events.types import MessageQueued, MessagesRead, Notice, ToolFinished, ToolStarted
from ramet.tui.rendering.blocks import MessageBlock, NoticeBlock, ToolCallBlock, TranscriptBlocks

CALL = ToolCall("call-1", "exec_command", "{}")
RESULT = ToolResult("call-1", "ok")


def test_message_takes_its_position_when_it_is_read():
    message = UserMessage("Hello.")
    transcript = TranscriptBlocks([MessageQueued(seq=1, item=message), Notice(seq=2, text="Retrying.")])
    assert transcript.unread_messages == {1: MessageBlock(1, message, is_unread=True)}
    transcript.apply_event(MessagesRead(seq=3, messages=[1]))
    assert transcript.blocks == [NoticeBlock("Retrying.", "warning"), MessageBlock(1, message)]
    assert not transcript.unread_messages


def test_queued_note_is_one_debug_notice():
    note = Note("A note.", "notice")
    transcript = TranscriptBlocks([MessageQueued(seq=1, item=note), MessagesRead(seq=2, messages=[1])])
    assert transcript.blocks == [NoticeBlock("A note.", "debug")]


def test_call_keeps_one_block_when_it_is_restarted():
    transcript = TranscriptBlocks(
        [
            ToolStarted(seq=1, call=CALL),
            Notice(seq=2, text="Suspended."),
            ToolStarted(seq=3, call=CALL),
            ToolFinished(seq=4, item=RESULT, tool=CALL.name),
        ]
    )
    assert transcript.blocks == [ToolCallBlock(1, CALL, result=RESULT), NoticeBlock("Suspended.", "warning")]


def test_partial_log_shows_result_without_start():
    transcript = TranscriptBlocks([MessagesRead(seq=8, messages=[1]), ToolFinished(seq=9, item=RESULT, tool=CALL.name)])
    (block,) = transcript.blocks
    assert (block.call.name, block.result) == (CALL.name, RESULT)
