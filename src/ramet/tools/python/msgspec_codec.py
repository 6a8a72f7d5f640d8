"""Validation by msgspec."""

from collections.abc import Sequence
from inspect import Parameter
from typing import Any

import msgspec

from ramet.tools.argument_schemas import inline_root_reference
from ramet.tools.python.record_unions import build_schema_components, convert_custom_value, replace_record_unions


class MsgspecCodec:
    def __init__(self, annotation: Any) -> None:
        self._type = replace_record_unions(annotation)

    def build_schema(self) -> dict[str, Any]:
        return inline_root_reference(*build_schema_components(self._type))

    def decode_json(self, text: str) -> Any:
        return msgspec.json.decode(text, type=self._type, strict=False, dec_hook=convert_custom_value)

    def validate_value(self, value: object) -> None:
        msgspec.convert(value, self._type, from_attributes=True, dec_hook=convert_custom_value)


class MsgspecArgumentsCodec(MsgspecCodec):
    """Decodes a JSON object to the keyword arguments for `parameters`."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        fields = [_build_field(parameter) for parameter in parameters]
        super().__init__(msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True))

    def decode_json(self, text: str) -> Any:
        return msgspec.structs.asdict(super().decode_json(text))


def _build_field(parameter: Parameter) -> Any:
    field_type = replace_record_unions(parameter.annotation)
    if parameter.default is parameter.empty:
        return parameter.name, field_type
    # A factory, because msgspec rejects a non-empty mutable default.
    return parameter.name, field_type, msgspec.field(default_factory=lambda: parameter.default)
