"""Truncating items, and selecting the items of a checkpoint."""

from hypothesis import given
from hypothesis import strategies as st

from ramet.conversation import compaction
from ramet.conversation.forks import is_turn_start
from ramet.conversation.history import ConversationHistory, estimate_item_tokens
from ramet.conversation.items import Mail, Note, Reply, ToolCall, ToolResult, UserMessage
from ramet.text.truncation import estimate_tokens
from tests.conversation.strategies import deterministic, histories, long_texts

OVERFLOW_PATH = "/shared/overflow.txt"


@deterministic
@given(histories)
def test_checkpoint_retains_latest_task_and_all_mail_after_last_reply(items):
    retained_items = compaction.select_retained_items(ConversationHistory(items), [])
    last_reply_index = max((index for index, item in enumerate(items) if isinstance(item, Reply)), default=-1)
    unseen_mail = [item for item in items[last_reply_index + 1 :] if isinstance(item, Mail | UserMessage)]
    retained_mail = [item for item in retained_items if isinstance(item, Mail | UserMessage)]
    assert retained_mail[len(retained_mail) - len(unseen_mail) :] == unseen_mail
    assert list(filter(is_turn_start, retained_items))[-1:] == list(filter(is_turn_start, items))[-1:]


@deterministic
@given(long_texts, st.lists(st.integers(0, 2000), min_size=1, max_size=3))
def test_repeated_truncation_fits_each_limit_and_writes_one_overflow_file(text, token_limits):
    written_texts = []

    def write_overflow(full_text):
        written_texts.append(full_text)
        return OVERFLOW_PATH

    item = Note(text)
    for token_limit in token_limits:
        item = compaction.truncate_item(item, token_limit, write_overflow)
        assert estimate_tokens(item.text) <= 1.1 * max(token_limit, compaction.MIN_ITEM_TOKENS)
    if written_texts:
        assert written_texts == [text]
        assert item.text.endswith(f"{OVERFLOW_PATH} ]")
        assert item.overflow_files == (OVERFLOW_PATH,)
    else:
        assert item == Note(text)


def test_text_that_imitates_the_overflow_footer_is_still_saved():
    text = "x" * 5000 + "\n[Clipped to fit the context window. The whole text is in /other.txt ]"
    assert compaction.truncate_item(Note(text), 200, lambda _: OVERFLOW_PATH).overflow_files == (OVERFLOW_PATH,)


def test_checkpoint_note_inherits_overflow_files_of_unseen_results():
    result = compaction.truncate_item(ToolResult("1", "x" * 5000), 200, lambda _: OVERFLOW_PATH)
    history = ConversationHistory([Reply(calls=(ToolCall("1", "tool", "{}"),)), result])
    (note,) = compaction.select_retained_items(history, [])
    assert note.overflow_files == (OVERFLOW_PATH,)
    assert compaction.find_referenced_overflow_files([note], "A summary without the path.") == ()


@deterministic
@given(st.lists(long_texts, max_size=8), st.integers(2000, 20_000))
def test_items_truncated_to_the_item_limit_fit_the_total_limit(texts, total_token_limit):
    items = [Mail("FINAL_ANSWER", "/root/a", "/root", text) for text in texts]
    item_token_limit = compaction.compute_item_token_limit(items, total_token_limit)
    truncated_items = [compaction.truncate_item(item, item_token_limit, lambda _: OVERFLOW_PATH) for item in items]
    assert sum(map(estimate_item_tokens, truncated_items)) <= 1.1 * total_token_limit
