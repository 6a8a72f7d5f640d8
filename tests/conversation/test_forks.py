"""The items that a child inherits, for any history."""

from hypothesis import given
from hypothesis import strategies as st

from ramet.conversation.forks import is_turn_start, select_inherited_items
from ramet.conversation.items import Note, Reply, UserMessage
from tests.conversation.strategies import deterministic, histories


def find_last_instructions(items):
    return [item for item in items if isinstance(item, Note) and item.topic == "instructions"][-1:]


@deterministic
@given(histories, st.just("all") | st.integers(1, 5))
def test_fork_preserves_order_and_omits_calls_mail_and_reasoning(items, scope):
    inherited_items = select_inherited_items(items, scope)
    remaining_texts = iter(item.text for item in items)
    for item in inherited_items:
        text = item.text
        assert text in remaining_texts  # `in` consumes the iterator, so this checks for a subsequence.
        assert item in (UserMessage(text), Reply(text), Note(text, "instructions"), Note(text, "summary"))


@deterministic
@given(histories, st.integers(1, 5))
def test_fork_of_last_turns_has_their_prompts_and_the_latest_instructions(items, turn_count):
    inherited_items = select_inherited_items(items, turn_count)
    turn_starts = list(filter(is_turn_start, items))
    expected_prompts = [item for item in turn_starts[-turn_count:] if isinstance(item, UserMessage)]
    assert list(filter(is_turn_start, inherited_items)) == expected_prompts
    assert find_last_instructions(inherited_items) == find_last_instructions(items)
    assert select_inherited_items(items, max(len(turn_starts), 1)) == select_inherited_items(items, "all")
    assert select_inherited_items(items, "full") == items
