"""Converts an input item or a tool result to the text and image parts that the encoders take."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

from msgspec import Struct

from ramet.conversation.attachments import format_image_label
from ramet.conversation.envelope import render_input_item
from ramet.conversation.items import Attachment, InputItem, ToolResult, get_attachments

_IMAGE_MEDIA_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
"""The types that all three wire formats accept."""


class TextPart(Struct, frozen=True):
    text: str


class ImagePart(Struct, frozen=True):
    media_type: str
    base64_data: str

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64_data}"


ContentPart = TextPart | ImagePart


def build_content_parts(item: InputItem | ToolResult, attachment_data: Mapping[str, bytes]) -> list[ContentPart]:
    """Return the text of `item`, followed by its labelled attachments. The result is never empty."""
    text = item.text if isinstance(item, ToolResult) else render_input_item(item)
    attachments = get_attachments(item)
    if not attachments:
        return [TextPart(text)]
    attachment_parts: list[ContentPart] = []
    for attachment in attachments:
        if attachment.name and not isinstance(item, ToolResult):  # The call identifies a result's image.
            attachment_parts.append(TextPart(format_image_label(attachment.name)))
        attachment_parts += build_attachment_parts([attachment], attachment_data)
    return [TextPart(text), *attachment_parts] if text.strip() else attachment_parts


def build_attachment_parts(
    attachments: Sequence[Attachment], attachment_data: Mapping[str, bytes]
) -> list[ContentPart]:
    """An attachment that cannot be sent becomes a text placeholder: an error would recur in every later request."""
    parts: list[ContentPart] = []
    for attachment in attachments:
        if attachment.media_type not in _IMAGE_MEDIA_TYPES:
            parts.append(TextPart(f"[Attachment omitted: the media type {attachment.media_type!r} is not supported.]"))
        elif attachment.digest not in attachment_data:
            parts.append(TextPart("[Attachment omitted: its content is unavailable.]"))
        else:
            parts.append(ImagePart(attachment.media_type, b64encode(attachment_data[attachment.digest]).decode()))
    return parts


def get_plain_text(parts: list[ContentPart]) -> str | None:
    """Return the text if `parts` is a single text part, which most wire fields accept as a plain string."""
    match parts:
        case [TextPart(text)]:
            return text
    return None
