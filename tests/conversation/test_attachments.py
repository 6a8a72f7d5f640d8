from ramet.conversation.attachments import (
    count_excess_images,
    fit_checkpoint_images,
    list_attachments,
    omit_oldest_images,
)
from ramet.conversation.history import TOKENS_PER_ATTACHMENT
from ramet.conversation.items import Attachment, Reply, ToolResult, UserMessage


def make_attachments(*numbers):
    return tuple(Attachment(str(number), "image/png", f"{number}.png", size=10) for number in numbers)


def make_history(*image_counts):
    """Return one step for each count, whose result has that many images."""
    items = []
    for image_count in image_counts:
        start = len(list_attachments(items))
        items += [Reply(), ToolResult("call", "", attachments=make_attachments(*range(start, start + image_count)))]
    return items


def test_excess_count_changes_rarely_as_the_history_grows():
    counts = [count_excess_images(make_history(*[1] * length), 4, 1000) for length in range(1, 10)]
    assert counts == [0, 0, 0, 0, 3, 3, 3, 6, 6]


def test_unseen_images_are_omitted_only_above_the_full_limit():
    assert count_excess_images(make_history(2, 4), 4, 1000) == 2
    assert count_excess_images(make_history(2, 5), 4, 1000) == 3
    assert count_excess_images(make_history(5), 100, 39) == 2


def test_omitted_image_is_named_with_the_reason():
    (message,) = omit_oldest_images([UserMessage("Compare.", make_attachments(0, 1))], 1, "a reason")
    assert message == UserMessage("Compare.\n[Image: 0.png] was left out: a reason.", make_attachments(1))


def test_checkpoint_prefers_its_own_images_to_those_of_earlier_steps():
    prompt = UserMessage("Go.", make_attachments(8, 9))
    history = [prompt, *make_history(3)]

    def fit_images(image_count):
        return tuple(list_attachments(fit_checkpoint_images([prompt], history, image_count * TOKENS_PER_ATTACHMENT)))

    assert fit_images(4) == make_attachments(1, 2, 8, 9)
    assert fit_images(2) == make_attachments(8, 9)
    assert fit_images(1) == make_attachments(9)
