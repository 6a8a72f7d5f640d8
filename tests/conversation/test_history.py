"""The state that a history derives from its entries."""

from ramet.conversation.history import ConversationHistory
from ramet.conversation.items import Attachment, Checkpoint, Reply, ToolCall, ToolResult, UserMessage

FIRST_IMAGE = Attachment("01", "image/png")
SECOND_IMAGE = Attachment("02", "image/png")


def test_results_complete_pending_calls_in_order():
    calls = (ToolCall("1", "tool", "{}"), ToolCall("2", "tool", "{}"))
    history = ConversationHistory([UserMessage("Go."), Reply(calls=calls), ToolResult("1", "ok")])
    assert (list(history.pending_calls), history.incomplete_item_count) == ([calls[1]], 2)
    history.append_entry(ToolResult("2", "ok"))
    assert (list(history.pending_calls), history.incomplete_item_count) == ([], 0)


def test_attachments_are_tracked_until_a_checkpoint_drops_their_items():
    prompt = UserMessage("Look.", (FIRST_IMAGE,))
    history = ConversationHistory([prompt])
    history.append_entry(ToolResult("1", "A plot.", attachments=(SECOND_IMAGE,)))
    assert history.attachments == (FIRST_IMAGE, SECOND_IMAGE)
    history.append_entry(Checkpoint((prompt,)))
    assert history.attachments == (FIRST_IMAGE,)
    assert history.token_count > ConversationHistory([UserMessage("Look.")]).token_count + 1000
