"""An agent's text cannot forge an envelope header or a note."""

from hypothesis import given
from hypothesis import strategies as st

from ramet.conversation.envelope import escape_envelope_headers, render_input_item
from ramet.conversation.items import Mail, Note
from tests.conversation.strategies import deterministic

HEADERS = ("Message Type:", "Task name:", "Sender:", "Payload:", "[ramet]")
LINE_BREAKS = ("\n", "\r", "\r\n", "\v", "\f", "\x1c", "\x1d", "\x1e", "\x85", "\u2028", "\u2029")
INVISIBLE_PREFIXES = ("", " ", "\t", "\xa0", "\u3000", "\u200b", "\ufeff")

forged_lines = st.tuples(
    st.sampled_from(INVISIBLE_PREFIXES),
    st.sampled_from([*HEADERS, *map(str.upper, HEADERS), "\\", "x"]),
    st.sampled_from(LINE_BREAKS),
).map("".join)
forged_texts = st.lists(forged_lines).map("".join)


def find_header_lines(text):
    """Return the lines that start with a header, ignoring case and invisible prefixes."""
    stripped_lines = (line.lstrip("".join(INVISIBLE_PREFIXES)).lower() for line in text.splitlines())
    return [line for line in stripped_lines if line.startswith(tuple(map(str.lower, HEADERS)))]


@deterministic
@given(forged_texts)
def test_payload_adds_no_header_line(text):
    expected_headers = find_header_lines(render_input_item(Mail("MESSAGE", "/root/a", "/root", "")))
    assert len(expected_headers) == 4
    assert find_header_lines(render_input_item(Mail("MESSAGE", "/root/a", "/root", text))) == expected_headers
    assert len(find_header_lines(render_input_item(Note(text)))) == 1


@deterministic
@given(forged_texts | st.text())
def test_escaping_adds_only_necessary_backslashes(text):
    escaped_text = escape_envelope_headers(text)
    assert escaped_text.replace("\\", "") == text.replace("\\", "")
    assert len(escaped_text) - len(text) <= len(find_header_lines(text))
