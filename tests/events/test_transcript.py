import pytest

from ramet.conversation.items import Mail, Note, Reply, ToolCall, ToolResult, Usage, UserMessage
from ramet.events import types as events
from ramet.events.details import CommandDetails
from ramet.events.transcript import EventEntry, ReplyEntry, Transcript

CALL = ToolCall("1", "exec_command", '{"cmd": "ls"}')
RESULT = ToolResult("1", "output")


@pytest.mark.parametrize(
    ("item", "expected_type", "expected_sender"),
    [
        (UserMessage("text"), "USER", "user"),
        (Note("text"), "NOTE", "ramet"),
        (Mail("FINAL_ANSWER", "/root/a", "/root", "text"), "FINAL_ANSWER", "/root/a"),
    ],
)
def test_message_entry_is_updated_when_read(item, expected_type, expected_sender):
    transcript = Transcript()
    (entry,) = transcript.apply_event(events.MessageQueued(seq=1, at=1.0, item=item))
    assert (entry.type, entry.sender, entry.read_at) == (expected_type, expected_sender, None)
    (updated_entry,) = transcript.apply_event(events.MessagesRead(seq=2, at=2.0, messages=[1]))
    assert updated_entry is entry
    assert (entry.seq, entry.at, entry.read_at) == (1, 1.0, 2.0)


def test_restarted_call_keeps_its_entry_and_receives_its_result():
    transcript = Transcript()
    details = CommandDetails(exit_code=0)
    (entry,) = transcript.apply_event(events.ToolStarted(seq=1, call=CALL))
    assert transcript.apply_event(events.ToolStarted(seq=2, call=CALL))[0] is entry
    finish_event = events.ToolFinished(seq=3, at=3.0, item=RESULT, tool=CALL.name, diff="diff", details=details)
    assert transcript.apply_event(finish_event)[0] is entry
    assert (entry.seq, entry.result, entry.diff, entry.details, entry.finished_at) == (1, RESULT, "diff", details, 3.0)


def test_calls_of_different_agents_may_share_an_id():
    transcript = Transcript()
    (first_entry,) = transcript.apply_event(events.ToolStarted(seq=1, agent="/root/a", call=CALL))
    (second_entry,) = transcript.apply_event(events.ToolStarted(seq=2, agent="/root/b", call=CALL))
    transcript.apply_event(events.ToolFinished(seq=3, agent="/root/b", item=RESULT, tool=CALL.name))
    assert (first_entry.result, second_entry.result) == (None, RESULT)


def test_abandoned_nested_call_is_not_reused_by_a_later_turn():
    transcript = Transcript()
    transcript.apply_event(events.ToolStarted(seq=1, call=CALL, nested=True))
    transcript.apply_event(events.TurnEnded(seq=2, status="interrupted", text=""))
    (entry,) = transcript.apply_event(events.ToolStarted(seq=3, call=CALL, nested=True))
    assert (entry.seq, entry.is_nested) == (3, True)


def test_transcript_can_start_in_the_middle_of_the_log():
    transcript = Transcript()
    assert transcript.apply_event(events.MessagesRead(seq=8, messages=[1])) == []
    (entry,) = transcript.apply_event(events.ToolFinished(seq=9, item=RESULT, tool=CALL.name))
    assert (entry.seq, entry.has_started, entry.call, entry.result) == (9, False, ToolCall("1", CALL.name, ""), RESULT)


def test_replies_and_status_events_become_entries_and_scheduling_events_do_not():
    transcript = Transcript()
    reply = Reply("answer")
    notice = events.Notice(seq=2, text="Retrying.")
    assert transcript.apply_event(events.Replied(seq=1, item=reply, model="model", usage=Usage())) == [
        ReplyEntry(seq=1, agent="/root", at=0.0, reply=reply)
    ]
    assert transcript.apply_event(notice) == [EventEntry(seq=2, agent="/root", at=0.0, event=notice)]
    assert transcript.apply_event(events.TurnQueued(seq=3)) == []
