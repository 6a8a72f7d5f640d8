"""Converts an image to a PNG or JPEG that every provider accepts. Only this module imports Pillow."""

import warnings
from io import BytesIO

from PIL import Image as pillow
from PIL import ImageOps, UnidentifiedImageError

from ramet.errors import Refused
from ramet.images.image import MAX_IMAGE_BYTES, MAX_INPUT_PIXELS, MAX_SIDE_PIXELS, Image

_INPUT_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "AVIF", "BMP", "TIFF")
"""Decoding runs outside the sandbox, so Pillow's other formats are excluded: EPS, for example, runs Ghostscript."""
_PORTABLE_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_JPEG_QUALITIES = (85, 60, 30)
_PIXEL_LIMIT_MESSAGE = f"it is over the limit of {MAX_INPUT_PIXELS:,} pixels"


def convert_image(image: Image) -> Image:
    """Return `image` upright, within the limits and without EXIF data. Raises `Refused` with the reason.

    An image that needs no change is returned as it is. Scaling and dropped frames are noted in the name.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of damaged metadata, and of large images.
            return _convert_valid_image(image)
    except Refused:
        raise
    except UnidentifiedImageError:
        raise Refused("it is not a PNG, JPEG, GIF, WebP, AVIF, BMP or TIFF image") from None
    except pillow.DecompressionBombError:
        raise Refused(_PIXEL_LIMIT_MESSAGE) from None
    except Exception as error:  # The decoders raise many types for malformed data.
        raise Refused(f"it is damaged or truncated ({error})") from error


def export_bitmap(bitmap: pillow.Image) -> bytes:
    """Return a program's Pillow image as a TIFF, which is fast to write and holds every mode, for `convert_image`."""
    return _save_bitmap(ImageOps.exif_transpose(bitmap), "TIFF")


def _convert_valid_image(image: Image) -> Image:
    _open_bitmap(image.data).verify()  # Checks the checksums of a PNG, and leaves the object unusable.
    bitmap = _open_bitmap(image.data)
    is_photo = bitmap.format in ("JPEG", "MPO")
    is_animated = not is_photo and getattr(bitmap, "is_animated", False)
    bitmap.load()
    if not is_animated and len(image.data) <= MAX_IMAGE_BYTES and _is_portable(bitmap):
        return image

    ImageOps.exif_transpose(bitmap, in_place=True)
    width, height = bitmap.size
    bitmap = _scale_down(_convert_to_rgb(bitmap))
    bitmap.info.clear()
    name = image.name
    if is_animated:
        name += " (first frame)"
    if bitmap.size != (width, height):
        name += f" (scaled from {width}x{height} to {bitmap.width}x{bitmap.height})"
    return Image(_encode_bitmap(bitmap, is_photo=is_photo), name.strip())


def _open_bitmap(data: bytes) -> pillow.Image:
    """Parse only the header, so that a decompression bomb is rejected before memory is allocated for it."""
    bitmap = pillow.open(BytesIO(data), formats=_INPUT_FORMATS)
    if bitmap.width * bitmap.height > MAX_INPUT_PIXELS:
        raise Refused(_PIXEL_LIMIT_MESSAGE)
    return bitmap


def _is_portable(bitmap: pillow.Image) -> bool:
    """Providers differ in whether they apply an EXIF orientation, and EXIF data can include a location."""
    return (
        bitmap.format in ("PNG", "JPEG")
        and bitmap.mode in _PORTABLE_MODES
        and max(bitmap.size) <= MAX_SIDE_PIXELS
        and not bitmap.getexif()
    )


def _convert_to_rgb(bitmap: pillow.Image) -> pillow.Image:
    """Return an RGB image, or an RGBA image if `bitmap` has transparency."""
    if bitmap.mode.startswith("I;16"):  # `convert` would clip the values to 255 instead of scaling them.
        bitmap = bitmap.convert("I").point(lambda value: value / 256)
    return bitmap.convert("RGBA" if bitmap.has_transparency_data else "RGB")


def _scale_down(bitmap: pillow.Image) -> pillow.Image:
    scale = min(1, MAX_SIDE_PIXELS / max(bitmap.size))
    size = (max(1, round(bitmap.width * scale)), max(1, round(bitmap.height * scale)))
    return bitmap.resize(size, pillow.Resampling.LANCZOS)


def _encode_bitmap(bitmap: pillow.Image, *, is_photo: bool) -> bytes:
    """Prefer PNG, which keeps text sharp. Otherwise use the highest JPEG quality that fits."""
    if not is_photo:
        data = _save_bitmap(bitmap, "PNG")
        if len(data) <= MAX_IMAGE_BYTES:
            return data
    opaque_bitmap = pillow.new("RGB", bitmap.size, "white")
    opaque_bitmap.paste(bitmap, mask=bitmap if bitmap.mode == "RGBA" else None)
    for quality in _JPEG_QUALITIES:
        data = _save_bitmap(opaque_bitmap, "JPEG", quality=quality)
        if len(data) <= MAX_IMAGE_BYTES:
            return data
    raise Refused(f"it cannot be compressed to {MAX_IMAGE_BYTES // 2**20} MiB")


def _save_bitmap(bitmap: pillow.Image, image_format: str, **options: int) -> bytes:
    buffer = BytesIO()
    bitmap.save(buffer, image_format, **options)
    return buffer.getvalue()
