"""`Image`, and the limits that let a stored image be sent to any provider."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

MAX_INPUT_BYTES = 64 * 2**20
MAX_INPUT_PIXELS = 80_000_000

MAX_SIDE_PIXELS = 2000
"""Anthropic's limit for a request with more than 20 images."""
MAX_IMAGE_BYTES = 3 * 2**20
"""Anthropic allows 5 MiB of base64."""
MAX_REQUEST_IMAGES = 100
"""Anthropic's limit for models with a context window of 200,000 tokens."""
MAX_REQUEST_BYTES = 12 * 2**20
"""Gemini allows 20 MB for a whole request, with its images in base64."""

_SIGNATURE_PATTERN = rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP"


class Image(Struct, frozen=True):
    """An image for a model. Pass it in `images`, or return it from a tool.

    Attributes:
        data: The content of a PNG, JPEG, GIF, WebP, AVIF, BMP or TIFF file.
        name: A label, which the model and the report show.
    """

    data: bytes
    name: str = ""

    def __repr__(self) -> str:
        return f"Image(<{len(self.data):,} bytes>, name={self.name!r})"


ImageSource = Image | bytes | str | os.PathLike[str]
"""An image, the content of an image file, or its path."""


def has_image_signature(data: bytes) -> bool:
    return bool(re.match(_SIGNATURE_PATTERN, data, re.DOTALL))


def get_media_type(converted_image: Image) -> str:
    return "image/png" if converted_image.data.startswith(b"\x89PNG") else "image/jpeg"


def fits_in_request(images: Sequence[Image]) -> bool:
    return len(images) <= MAX_REQUEST_IMAGES and sum(len(image.data) for image in images) <= MAX_REQUEST_BYTES
