import codecs

from hypothesis import given, settings
from hypothesis import strategies as st

from ramet.editing.document import LineReplacement, TextDocument

property_settings = settings(deadline=None, max_examples=80, database=None, derandomize=True)


@property_settings
@given(st.sampled_from([b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE]), st.binary())
def test_document_round_trips_arbitrary_bytes(bom, data):
    assert TextDocument(bom + data).apply_replacements([]) == bom + data


def test_deleting_unterminated_last_line_leaves_no_carriage_return():
    assert TextDocument(b"a\r\nb\nc").apply_replacements([LineReplacement(1, 3, [])]) == b"a"


@property_settings
@given(st.lists(st.integers(0, 3000).map("x".__mul__), max_size=8))
def test_line_index_finds_lines_across_block_boundaries(texts):
    lines = TextDocument("".join(f"{text}\n" for text in texts).encode()).lines
    assert [lines[number] for number in range(len(lines))] == texts
    assert [lines.find_text(f"\n{text}\n", number) for number, text in enumerate(texts)] == list(range(len(texts)))
