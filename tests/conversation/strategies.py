"""Hypothesis strategies for texts and histories."""

from hypothesis import settings
from hypothesis import strategies as st

from ramet.conversation.items import Mail, Note, ProviderPayload, Reply, ToolCall, ToolResult, UserMessage

deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=60)

_repeated_strings = st.builds(
    str.__mul__, st.sampled_from(["a", "word ", "é", "界", "\U0001f331", "\n"]), st.integers(0, 4000)
)
long_texts = st.lists(_repeated_strings, max_size=4).map("".join)

_short_texts = st.text("abc", min_size=1, max_size=3)
_stop_reasons = st.sampled_from(["finished", "cut_off"])
_items = st.one_of(
    st.builds(UserMessage, _short_texts),
    st.builds(Note, _short_texts, st.sampled_from(["instructions", "identity", "mode", "summary", "notice"])),
    st.builds(Mail, st.sampled_from(["NEW_TASK", "MESSAGE", "FINAL_ANSWER"]), _short_texts, _short_texts, _short_texts),
    st.builds(Reply, _short_texts, stop=_stop_reasons, replay=st.just(ProviderPayload("m", "signed"))),
    st.builds(Reply, _short_texts, st.just((ToolCall("1", "tool", "{}"),))),
    st.builds(ToolResult, st.just("1"), _short_texts),
)
histories = st.lists(_items, max_size=20)
