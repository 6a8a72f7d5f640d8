"""The formatting of transcript entries for the page."""

from ramet.conversation.items import Mail, ToolCall, ToolResult
from ramet.events.types import MessageQueued, MessagesRead, ToolFinished, ToolStarted
from ramet.report.transcript_entries import PageTranscripts

CALL = ToolCall("call-1", "exec_command", '{"cmd": "make"}')


def test_message_has_queue_time_and_gains_read_time():
    transcripts = PageTranscripts()
    mail = Mail("FINAL_ANSWER", "/root/a", "/root", "ok")
    transcripts.apply_event(MessageQueued(seq=1, item=mail, report="2 calls"), 10)
    (entry,) = transcripts.entries_by_agent["/root"]
    assert (entry.kind, entry.sender, entry.text, entry.output) == ("result", "/root/a", "ok", "2 calls")
    assert (entry.time, entry.end_time, entry.status) == (10, None, "not read")
    transcripts.apply_event(MessagesRead(seq=2, messages=[1]), 30)
    assert (entry.time, entry.end_time, entry.status) == (10, 30, "")


def test_call_keeps_one_entry_when_it_is_restarted():
    transcripts = PageTranscripts()
    transcripts.apply_event(ToolStarted(seq=1, call=CALL), 10)
    transcripts.apply_event(ToolStarted(seq=2, call=CALL), 20)
    assert [entry.status for entry in transcripts.entries_by_agent["/root"]] == ["no result"]
    transcripts.apply_event(ToolFinished(seq=3, item=ToolResult(CALL.id, "bad\x1b", is_error=True), tool=CALL.name), 50)
    (entry,) = transcripts.entries_by_agent["/root"]
    assert (entry.title, entry.text, entry.output) == ("exec_command make", "cmd: make", "bad\\x1b")
    assert (entry.time, entry.end_time, entry.status, entry.failed) == (10, 50, "", True)


def test_result_without_start_is_complete_entry():
    transcripts = PageTranscripts()
    transcripts.apply_event(ToolFinished(seq=1, item=ToolResult(CALL.id, "Interrupted."), tool=CALL.name), 10)
    (entry,) = transcripts.entries_by_agent["/root"]
    assert (entry.title, entry.output, entry.status) == ("exec_command", "Interrupted.", "")
