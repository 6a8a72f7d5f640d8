"""The encoding of attachments on each wire format."""

import pytest

from ramet.conversation.items import Attachment, Mail, Reply, ToolCall, ToolResult, UserMessage
from tests.providers.wire_formats.request_bodies import (
    CACHING_MODEL_BY_WIRE,
    assert_matches_sdk_types,
    find_marked_objects,
    find_values,
    walk_objects,
)

pytestmark = pytest.mark.slow  # Importing the vendors' SDKs takes seconds.

PNG = Attachment("png-digest", "image/png")
JPEG = Attachment("jpeg-digest", "image/jpeg")
ATTACHMENT_DATA = {"png-digest": b"\x89PNG", "jpeg-digest": b"\xff\xd8\xff", "pdf-digest": b"%PDF"}
PNG_PART_BY_WIRE = {
    "responses": {"type": "input_image", "image_url": "data:image/png;base64,iVBORw==", "detail": "auto"},
    "chat": {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}},
    "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw=="}},
}


def make_tool_history(*results):
    calls = tuple(ToolCall(result.call_id, "run", "{}") for result in results)
    return [UserMessage("Go."), Reply("", calls), *results]


def find_image_parts(body):
    return [part for part in walk_objects(body) if part.get("type") in ("input_image", "image_url", "image")]


async def capture_valid_body(server, wire, items, caching_model=None, **fields):
    """The body has cache marks only if `caching_model` is given."""
    settings = None if caching_model else {"cache_marks": "none"}
    model = caching_model or wire
    body = await server.capture_body(model, items, settings=settings, attachment_data=ATTACHMENT_DATA, **fields)
    assert_matches_sdk_types(wire, body)
    return body


@pytest.mark.parametrize(
    "item", [UserMessage("Look.", attachments=(PNG,)), Mail("MESSAGE", "/root/a", "/root", "Look.", attachments=(PNG,))]
)
async def test_input_image_follows_its_text(server, wire, item):
    body = await capture_valid_body(server, wire, [item])
    text_part, image_part = body["input" if wire == "responses" else "messages"][-1]["content"]
    assert text_part["text"].endswith("Look.")
    assert image_part == PNG_PART_BY_WIRE[wire]


async def test_input_without_text_has_only_its_image(server, wire):
    body = await capture_valid_body(server, wire, [UserMessage("", attachments=(PNG,))])
    assert find_values(body, "content")[-1] == [PNG_PART_BY_WIRE[wire]]


@pytest.mark.parametrize(("wire", "content_key"), [("responses", "output"), ("messages", "content")])
async def test_result_image_is_inside_result(server, wire, content_key):
    body = await capture_valid_body(server, wire, make_tool_history(ToolResult("a", "Captured.", attachments=(PNG,))))
    (result,) = [part for part in walk_objects(body) if part.get("type") in ("function_call_output", "tool_result")]
    text_part, image_part = result[content_key]
    assert text_part["text"] == "Captured."
    assert image_part == PNG_PART_BY_WIRE[wire]


@pytest.mark.parametrize("later_items", [[], [Reply("Seen.")], [UserMessage("Next.")]])
async def test_chat_wire_sends_result_images_after_all_tool_messages(server, later_items):
    results = [ToolResult("a", "A", attachments=(PNG,)), ToolResult("b", "B"), ToolResult("c", "", attachments=(JPEG,))]
    body = await capture_valid_body(server, "chat", make_tool_history(*results) + later_items)
    tool_messages = body["messages"][3:6]
    png_message, jpeg_message, *later_messages = body["messages"][6:]
    assert find_values(tool_messages, "role", "content") == ["tool", "A", "tool", "B", "tool", ""]
    assert png_message["role"] == jpeg_message["role"] == "user"
    assert png_message["content"][0]["text"].endswith("tool call a:")
    assert png_message["content"][1:] == [PNG_PART_BY_WIRE["chat"]]
    assert find_values(jpeg_message, "url") == ["data:image/jpeg;base64,/9j/"]
    assert find_values(later_messages, "content") == [item.text for item in later_items]


async def test_messages_wire_omits_error_flag_when_result_has_image(server):
    result = ToolResult("a", "Error: see the image.", is_error=True, attachments=(PNG,))
    body = await capture_valid_body(server, "messages", make_tool_history(result))
    assert not find_values(body, "is_error")
    assert find_image_parts(body) == [PNG_PART_BY_WIRE["messages"]]


async def test_cache_mark_is_on_last_image_of_input(server, wire):
    items = [UserMessage("Compare.", attachments=(JPEG, PNG))]
    body = await capture_valid_body(server, wire, items, CACHING_MODEL_BY_WIRE[wire], shared=1)
    _system_part, marked_part = find_marked_objects(body)
    assert marked_part.items() > PNG_PART_BY_WIRE[wire].items()


async def test_marked_result_keeps_its_image(server, wire):
    items = make_tool_history(ToolResult("a", "Captured.", attachments=(PNG,)))
    body = await capture_valid_body(server, wire, items, CACHING_MODEL_BY_WIRE[wire], shared=3)
    assert len(find_image_parts(body)) == 1
    assert len(find_marked_objects(body)) == 3


async def test_images_of_long_history_are_each_sent_once(server, wire):
    router = server.open_router()
    items = [UserMessage("Go.")]
    for step in range(110):
        items += make_tool_history(ToolResult(f"c{step}", "Captured.", attachments=(PNG,)))[1:]
    for step_count in (105, 106, 110):
        sent_items = items[: 1 + 2 * step_count]
        body = await server.capture_body(wire, sent_items, router=router, attachment_data=ATTACHMENT_DATA)
        assert len(find_image_parts(body)) == step_count


@pytest.mark.parametrize(
    ("attachment", "expected_text"),
    [
        (Attachment("pdf-digest", "application/pdf"), "'application/pdf' is not supported"),
        (Attachment("missing-digest", "image/png"), "its content is unavailable"),
    ],
)
async def test_unsendable_attachment_becomes_placeholder(server, wire, attachment, expected_text):
    result = ToolResult("a", "Captured.", attachments=(attachment,))
    items = [*make_tool_history(result), UserMessage("Look.", attachments=(attachment,))]
    body = await capture_valid_body(server, wire, items)
    texts = [text for text in find_values(body, "text", "content") if isinstance(text, str)]
    assert sum(expected_text in text for text in texts) == 2
    assert not find_image_parts(body)
