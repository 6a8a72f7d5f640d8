"""Reads and converts images without blocking the event loop."""

import asyncio
import os
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import cache
from pathlib import Path

from ramet.errors import Refused, SettingsError
from ramet.images.image import (
    MAX_INPUT_BYTES,
    MAX_REQUEST_BYTES,
    MAX_REQUEST_IMAGES,
    Image,
    ImageSource,
    fits_in_request,
)
from ramet.text.encoding import replace_lone_surrogates
from ramet.text.truncation import truncate_to_line

REQUEST_LIMITS = f"{MAX_REQUEST_IMAGES} images and {MAX_REQUEST_BYTES // 2**20} MiB"
_MAX_NAME_CHARS = 200


async def load_image(source: bytes | Path, name: str) -> Image:
    """Return the converted image, or raise `Refused`. A path must be resolved: no symlink in it is followed."""
    name = truncate_to_line(replace_lone_surrogates(name), _MAX_NAME_CHARS)
    try:
        return await asyncio.get_running_loop().run_in_executor(_get_executor(), _read_and_convert, source, name)
    except (OSError, Refused) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise Refused(f"Cannot use {name or 'the data'} as an image: {reason}.") from None


async def load_images(sources: Iterable[ImageSource]) -> list[Image]:
    """Load the images for one message. Paths are relative to the current directory. May raise `SettingsError`."""
    if isinstance(sources, Image | bytes | str) or not isinstance(sources, Iterable):
        raise SettingsError("images must be a list of paths, bytes or Image objects.")
    images = []
    for source in sources:
        try:
            images.append(await _load_source(source))
        except Refused as error:
            raise SettingsError(str(error)) from None
        if not fits_in_request(images):
            raise SettingsError(f"Image {len(images)} puts the message over the limit of {REQUEST_LIMITS}.")
    return images


async def _load_source(source: object) -> Image:
    match source:
        case Image(bytes(data), str(name)):
            return await load_image(data, name)
        case bytes():
            return await load_image(source, "")
        case str() | os.PathLike() if "\0" not in os.fspath(source):
            return await load_image(Path(os.path.realpath(os.path.expanduser(source))), os.fspath(source))  # noqa: PTH111
    raise Refused(f"An image must be a path, bytes or an Image of bytes, not {truncate_to_line(repr(source), 80)}.")


def _read_and_convert(source: bytes | Path, name: str) -> Image:
    from ramet.images.conversion import convert_image  # Deferred, because importing Pillow is slow.

    data = _read_regular_file(source) if isinstance(source, Path) else source
    return convert_image(Image(data, name))


def _read_regular_file(path: Path) -> bytes:
    from ramet.system.files import read_file  # Deferred to keep start-up fast.

    content = read_file(path, MAX_INPUT_BYTES)
    if content is None or content.is_link:
        raise Refused("it is a directory" if path.is_dir() else "there is no such file")
    return content.data


@cache
def _get_executor() -> Executor:
    """Return a pool of one thread, because each decoded image can occupy hundreds of megabytes."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1, "ramet-image")
