import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.providers.http.sse import SseParser
from ramet.providers.protocol import ProviderError

LINES = st.text(st.sampled_from("a :\u2028\u2029\x85\x0b\x0c\x1c\x00é😀"), min_size=1, max_size=8).map(str.encode)
EVENTS = st.lists(st.lists(LINES, min_size=1, max_size=3))
LINE_ENDINGS = st.sampled_from([b"\n", b"\r", b"\r\n"])
TOKENS = st.lists(st.sampled_from([b"data", b"data:", b":", b" ", b"\r", b"\n", b"\n\n", b"\xef\xbb\xbf", b"\xff"]))
SPLIT_OFFSETS = st.lists(st.integers(0, 200))


def parse_in_chunks(stream, split_offsets, **options):
    parser = SseParser(**options)
    boundaries = [0, *sorted(offset % (len(stream) + 1) for offset in split_offsets), len(stream)]
    return [event for start, end in pairwise(boundaries) for event in parser.feed_chunk(stream[start:end])]


def parse_by_specification(stream):
    *complete_lines, _ = re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf"))
    events = []
    data_lines = []
    for line in complete_lines:
        field_name, _, value = line.partition(b":")
        if not line:
            events.append(b"\n".join(data_lines))
            data_lines = []
        elif field_name == b"data":
            data_lines.append(value.removeprefix(b" "))
    return [event for event in events if event]


@pytest.mark.slow
@given(EVENTS, LINE_ENDINGS, SPLIT_OFFSETS)
def test_parser_returns_complete_events_for_any_chunking(events, line_ending, split_offsets):
    frames = [[b": comment", b"event: x", *(b"data: " + line for line in event), b""] for event in events]
    stream = b"".join(line + line_ending for frame in frames for line in frame)
    assert parse_in_chunks(stream, split_offsets) == [b"\n".join(event) for event in events]


@pytest.mark.slow
@given(TOKENS, SPLIT_OFFSETS)
def test_parser_matches_specification_for_any_bytes(tokens, split_offsets):
    stream = b"".join(tokens)
    expected_events = parse_by_specification(stream)
    assert parse_in_chunks(stream, split_offsets) == expected_events
    assert parse_in_chunks(stream, range(len(stream))) == expected_events


def test_parser_assembles_large_event_from_small_chunks():
    stream = b"data: " + b"x" * 8_000_000 + b"\n\n"
    assert parse_in_chunks(stream, range(0, len(stream), 512)) == [b"x" * 8_000_000]


@pytest.mark.parametrize(
    "stream", [b"data: " + b"x" * 200, b"data: x\n" * 50 + b"\n", b":" * 200], ids=["line", "lines", "comment"]
)
@pytest.mark.parametrize("split_offsets", [[], range(400)])
def test_parser_raises_when_event_exceeds_limit(stream, split_offsets):
    with pytest.raises(ProviderError, match="limit of 100 bytes"):
        parse_in_chunks(stream, split_offsets, max_event_bytes=100)


def test_size_limit_applies_per_event():
    assert len(parse_in_chunks(b"data: x\n\n" * 100, [], max_event_bytes=100)) == 100
