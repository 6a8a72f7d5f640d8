import os
import random
import struct
import zlib

import pytest
from PIL import ExifTags
from PIL import Image as pillow

from ramet.errors import SettingsError
from ramet.images.image import MAX_IMAGE_BYTES, Image
from ramet.images.loading import load_images
from tests.support.images import RED_PNG, decode_bitmap, encode_bitmap, make_image_data


async def convert_data(data):
    (image,) = await load_images([Image(data, "input")])
    return image


def make_png_header(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return RED_PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + RED_PNG[33:]


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
async def test_portable_image_is_unchanged(image_format):
    data = make_image_data(image_format=image_format)
    assert await convert_data(data) == Image(data, "input")


@pytest.mark.parametrize("image_format", ["GIF", "WEBP", "BMP", "TIFF"])
async def test_other_format_becomes_png(image_format):
    bitmap = decode_bitmap((await convert_data(make_image_data(image_format=image_format))).data)
    assert (bitmap.format, bitmap.size) == ("PNG", (8, 8))
    assert bitmap.getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=4)


@pytest.mark.parametrize(("size", "expected_size"), [((4000, 100), (2000, 50)), ((1, 9000), (1, 2000))])
async def test_large_image_is_scaled_and_its_name_says_so(size, expected_size):
    image = await convert_data(make_image_data(size=size))
    assert decode_bitmap(image.data).size == expected_size
    assert image.name == "input (scaled from {}x{} to {}x{})".format(*size, *expected_size)
    assert await load_images([image]) == [image]


@pytest.mark.slow
async def test_incompressible_image_becomes_jpeg_within_the_byte_limit():
    noise = pillow.frombytes("RGB", (1100, 1100), random.Random(0).randbytes(3 * 1100 * 1100))
    image = await convert_data(encode_bitmap(noise, "BMP"))
    assert decode_bitmap(image.data).format == "JPEG"
    assert len(image.data) <= MAX_IMAGE_BYTES


async def test_exif_orientation_is_applied_and_metadata_is_removed():
    bitmap = pillow.new("RGB", (64, 32), "black")
    bitmap.paste("white", (0, 0, 32, 32))
    exif = pillow.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "private name"
    image = await convert_data(encode_bitmap(bitmap, "JPEG", exif=exif))
    result = decode_bitmap(image.data).convert("L")
    assert result.size == (32, 64)
    assert result.getpixel((16, 8)) > 240 and result.getpixel((16, 56)) < 15
    assert b"private name" not in image.data


async def test_animation_is_reduced_to_its_first_frame():
    frames = [pillow.new("RGB", (8, 8), color) for color in ("red", "blue")]
    image = await convert_data(encode_bitmap(frames[0], "GIF", save_all=True, append_images=frames[1:]))
    assert image.name == "input (first frame)"
    assert decode_bitmap(image.data).getpixel((0, 0))[:3] == (255, 0, 0)


@pytest.mark.parametrize(
    ("mode", "color", "expected_pixel"),
    [("I;16", 0x8000, (128, 128, 128)), ("CMYK", (0, 255, 255, 0), (255, 0, 0)), ("RGBA", (1, 2, 3, 4), (1, 2, 3, 4))],
)
async def test_colors_survive_conversion(mode, color, expected_pixel):
    image = await convert_data(encode_bitmap(pillow.new(mode, (8, 8), color), "TIFF"))
    assert decode_bitmap(image.data).getpixel((0, 0)) == expected_pixel


@pytest.mark.parametrize(
    ("data", "expected_reason"),
    [
        (b"", "is not a PNG"),
        (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "is not a PNG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "is not a PNG"),
        (RED_PNG[:-20], "damaged or truncated"),
        (make_image_data(size=(400, 400), image_format="JPEG")[:-500], "damaged or truncated"),
        (make_png_header(10_000, 10_000), "over the limit of 80,000,000 pixels"),
        (make_png_header(100_000, 100_000), "over the limit of 80,000,000 pixels"),
    ],
    ids=["empty", "svg", "eps", "truncated png", "truncated jpeg", "large", "decompression bomb"],
)
async def test_invalid_data_is_rejected_with_its_name(data, expected_reason):
    with pytest.raises(SettingsError, match=f"Cannot use input as an image: it .*{expected_reason}"):
        await convert_data(data)


async def test_invalid_source_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    for sources, expected_message in [
        ([tmp_path / "missing.png"], "there is no such file"),
        ([tmp_path], "it is a directory"),
        ([tmp_path / "pipe.png"], "not a regular file"),
        ([7], "must be a path, bytes or an Image"),
        (["a\0.png"], "must be a path, bytes or an Image"),
        ("a.png", "images must be a list"),
        ([RED_PNG] * 101, "Image 101 puts the message over the limit of 100 images"),
    ]:
        with pytest.raises(SettingsError, match=expected_message):
            await load_images(sources)
