"""Converts the return value of a Python tool to JSON-compatible built-in types."""

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from typing import Any

import msgspec

from ramet.conversation.attachments import format_image_label
from ramet.images.image import Image, has_image_signature


def serialize_result(result: object, images: list[Image]) -> Any:
    """Return `result` as dicts, lists and scalars. A value with no JSON form becomes `str(value)`.

    Each image is appended to `images`, and replaced with a label.

    Pydantic models and Pydantic dataclasses, at any depth, are serialized by Pydantic, so that excluded fields stay
    excluded. They are recognized by their attributes, which avoids importing Pydantic.
    """
    return msgspec.to_builtins(_convert_value(result, images), enc_hook=str)


def _convert_value(value: Any, images: list[Image]) -> object:
    """Return a copy of `value` in which every Pydantic object is replaced with its JSON form, and no image remains.

    An `enc_hook` is not sufficient: msgspec encodes a Pydantic dataclass itself, with all of its fields.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    image = _convert_to_image(value)
    if image:
        images.append(image)
        return format_image_label(image.name)
    value_type = type(value)
    if hasattr(value_type, "__pydantic_serializer__"):
        return value_type.__pydantic_serializer__.to_python(value, mode="json", fallback=str)
    if hasattr(value_type, "__exclude_fields__"):  # a Pydantic 1 model
        return msgspec.json.decode(value.json())
    if isinstance(value, Mapping):
        return {key: _convert_value(item, images) for key, item in value.items()}
    if isinstance(value, list | tuple | deque | Set | ValuesView):
        return [_convert_value(item, images) for item in value]
    if field_names := _get_field_names(value_type):
        # msgspec encodes the copy, so that renamed fields, tags and omitted defaults still apply.
        record = copy.copy(value)
        set_field = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
        for name in field_names:
            if hasattr(value, name):
                set_field(record, name, _convert_value(getattr(value, name), images))
        return record
    return value


def _convert_to_image(value: Any) -> Image | None:
    """Recognize an `Image`, the bytes of an image file, and a Pillow image."""
    if isinstance(value, Image):
        return value
    if isinstance(value, bytes) and has_image_signature(value):
        return Image(value)
    pillow = sys.modules.get("PIL.Image")
    if pillow and hasattr(pillow, "Image") and isinstance(value, pillow.Image):
        from ramet.images.conversion import export_bitmap  # Deferred, because it imports Pillow.

        return Image(export_bitmap(value))
    return None


def _get_field_names(value_type: type) -> list[str]:
    """Return the field names of a msgspec Struct, a dataclass or an attrs class, or an empty list."""
    if issubclass(value_type, msgspec.Struct):
        return list(value_type.__struct_fields__)
    if dataclasses.is_dataclass(value_type):
        return [field.name for field in dataclasses.fields(value_type)]
    return [attribute.name for attribute in getattr(value_type, "__attrs_attrs__", ())]
