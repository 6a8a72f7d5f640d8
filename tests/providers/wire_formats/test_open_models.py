"""The deviations of open models and their servers."""

import json

import pytest

from ramet.providers.wire_formats.think_tags import ThinkTagSplitter
from tests.providers.stream_events import make_reply_events


@pytest.mark.parametrize("delta_length", [1, 3, 100])
@pytest.mark.parametrize(
    ("content", "expected_reasoning", "expected_text"),
    [
        ("\n<think>Compare a<b.</think>\n\nRaise it", "Compare a<b.", "Raise it"),
        ("<think>Unfinished</thi", "Unfinished</thi", ""),
        (" <thin ice", "", " <thin ice"),
        ("Use the <think>tag</think>.", "", "Use the <think>tag</think>."),
    ],
)
def test_only_leading_think_block_is_reasoning(content, expected_reasoning, expected_text, delta_length):
    reasoning_deltas = []
    text_deltas = []
    splitter = ThinkTagSplitter(reasoning_deltas.append, text_deltas.append)
    for start in range(0, len(content), delta_length):
        splitter.append_delta(content[start : start + delta_length])
    splitter.flush()
    assert ("".join(reasoning_deltas), "".join(text_deltas)) == (expected_reasoning, expected_text)


async def test_chat_reply_is_normalized(server):
    raw_call = ("call_1", "run<|channel|>commentary", '{"cmd": "a\nb"}')
    server.responses.append(make_reply_events("chat", ["<think>Plan.</th", "ink>On it."], [raw_call]))
    reply = (await server.request_completion("chat")).reply
    assert (reply.reasoning, reply.text) == ("Plan.", "On it.")
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == [("run", {"cmd": "a\nb"})]
