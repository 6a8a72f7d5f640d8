import re

from hypothesis import given
from hypothesis import strategies as st

from ramet.text.encoding import replace_lone_surrogates
from ramet.text.truncation import truncate_middle, truncate_to_line
from tests.conversation.strategies import deterministic, long_texts


@deterministic
@given(long_texts, st.integers(0, 5000))
def test_truncate_middle_keeps_both_ends_and_counts_omitted_characters(text, max_chars):
    truncated_text = truncate_middle(text, max_chars)
    if len(text) <= max_chars:
        assert truncated_text == text
        return
    head, omitted_count, tail = re.split(r"\n\[… ([\d,]+) characters left out …\]\n", truncated_text)
    assert text.startswith(head)
    assert text.endswith(tail)
    assert max_chars - 1 <= len(head + tail) <= max_chars
    assert len(head + tail) + int(omitted_count.replace(",", "")) == len(text)


@deterministic
@given(st.text(st.characters() | st.characters(categories=["Cs"])), st.integers(1, 50))
def test_any_text_can_be_encoded_and_truncated_to_one_line(text, max_chars):
    valid_text = replace_lone_surrogates(text)
    assert valid_text.encode().decode() == valid_text == replace_lone_surrogates(valid_text)
    line = truncate_to_line(valid_text, max_chars)
    assert len(line) <= max_chars
    assert len(line.splitlines()) <= 1
