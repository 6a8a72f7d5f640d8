"""Limits the images in a request or a checkpoint. An omitted image leaves a line that names it and the reason."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

from msgspec.structs import replace

from ramet.conversation.history import TOKENS_PER_ATTACHMENT
from ramet.conversation.items import Attachment, InputItem, Item, Note, Reply, get_attachments

_MAX_CARRIED_IMAGES = 8

_ItemT = TypeVar("_ItemT", bound=Item)


def format_image_label(name: str) -> str:
    return f"[Image: {name}]" if name else "[Image]"


def format_text_with_labels(item: Item) -> str:
    """Return the item's text, followed by one line for each image, for displays that cannot show images."""
    labels = [format_image_label(attachment.name) for attachment in get_attachments(item)]
    return "\n".join(filter(None, [item.text, *labels]))


def list_attachments(items: Sequence[Item]) -> list[Attachment]:
    return [attachment for item in items for attachment in get_attachments(item)]


def omit_images(items: Sequence[_ItemT], get_reason: Callable[[Attachment], str | None]) -> list[_ItemT]:
    """Omit each image for which `get_reason`, which is called in order, returns a reason."""
    return [_omit_item_images(item, get_reason) if get_attachments(item) else item for item in items]


def omit_oldest_images(items: Sequence[_ItemT], omitted_count: int, reason: str) -> list[_ItemT]:
    reasons = iter([reason] * omitted_count)
    return omit_images(items, lambda _: next(reasons, None))


def count_excess_images(items: Sequence[Item], max_count: int, max_bytes: int) -> int:
    """Return how many of the oldest images a request must omit.

    Each omission invalidates the prompt cache, so images that the model has seen are omitted until half the limits
    remain. The count is derived by replaying the history, and therefore stays the same from one request to the next.
    """
    offsets = [0, *accumulate(attachment.size for attachment in list_attachments(items))]
    omitted_count = 0
    seen_count = 0

    def exceeds_limits(image_count: int, fraction: float) -> bool:
        byte_count = offsets[image_count] - offsets[omitted_count]
        return image_count - omitted_count > max_count * fraction or byte_count > max_bytes * fraction

    for image_count in _count_images_at_each_request(items):
        if exceeds_limits(image_count, 1):
            while exceeds_limits(image_count, 0.5 if omitted_count < seen_count else 1):
                omitted_count += 1
        seen_count = image_count
    return omitted_count


def fit_checkpoint_images(items: list[InputItem], history_items: Sequence[Item], token_limit: int) -> list[InputItem]:
    """Limit the images of the checkpoint `items` to `token_limit`, and use the rest for the history's latest others."""
    retained_attachments = list_attachments(items)
    spare_count = token_limit // TOKENS_PER_ATTACHMENT - len(retained_attachments)
    if spare_count <= 0:
        return omit_oldest_images(items, -spare_count, "it does not fit in the context window")
    newest_first = dict.fromkeys(reversed(list_attachments(history_items)))
    dropped_attachments = [attachment for attachment in newest_first if attachment not in retained_attachments]
    carried_attachments = dropped_attachments[: min(spare_count, _MAX_CARRIED_IMAGES)][::-1]
    if not carried_attachments:
        return items
    return [Note("The latest images from your earlier steps:", attachments=tuple(carried_attachments)), *items]


def _omit_item_images(item: _ItemT, get_reason: Callable[[Attachment], str | None]) -> _ItemT:
    retained_attachments = []
    lines = []
    for attachment in get_attachments(item):
        reason = get_reason(attachment)
        if reason:
            lines.append(f"{format_image_label(attachment.name)} was left out: {reason}.")
        else:
            retained_attachments.append(attachment)
    if not lines:
        return item
    return replace(item, text="\n".join(filter(None, [item.text, *lines])), attachments=tuple(retained_attachments))


def _count_images_at_each_request(items: Sequence[Item]) -> Iterator[int]:
    """Yield the number of images before each reply, and then the total."""
    image_count = 0
    for item in items:
        if isinstance(item, Reply):
            yield image_count
        image_count += len(get_attachments(item))
    yield image_count
