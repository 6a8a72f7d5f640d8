"""Creates image files, and finds the images in a request."""

import json
from base64 import b64encode
from io import BytesIO

from PIL import Image as pillow

from ramet.conversation.attachments import list_attachments


def encode_bitmap(bitmap, image_format="PNG", **options):
    buffer = BytesIO()
    bitmap.save(buffer, image_format, **options)
    return buffer.getvalue()


def make_image_data(color="red", size=(8, 8), image_format="PNG"):
    return encode_bitmap(pillow.new("RGB", size, color), image_format)


def decode_bitmap(data):
    return pillow.open(BytesIO(data))


def list_request_images(request):
    """Return the content of each image in a `Request`, in order."""
    return [request.attachment_data[attachment.digest] for attachment in list_attachments(request.items)]


def count_images_in_body(body, data):
    return json.dumps(body).count(b64encode(data).decode())


RED_PNG = make_image_data("red")
BLUE_PNG = make_image_data("blue")
