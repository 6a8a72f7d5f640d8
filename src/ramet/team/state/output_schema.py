"""Validates answers against a JSON Schema.

The schema often comes from a model, and validation runs on the event loop. `jsonschema_rs` is used because it bounds
the time that matching a `pattern` can take.
"""

import json
import re
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

from ramet.errors import Refused
from ramet.events.agent_spec import JsonSchema
from ramet.text.encoding import parse_json
from ramet.text.lazy_pattern import compile_lazily
from ramet.text.truncation import truncate_to_line

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

MAX_SCHEMA_CHARS = 100_000
_MAX_REPORTED_ERRORS = 5
_CODE_FENCE_PATTERN = compile_lazily(r"```[a-zA-Z]*[ \t]*\r?\n(.*)```", re.DOTALL)


def compile_schema(schema: JsonSchema) -> "Validator":
    """Return a validator for `schema`. Raise `Refused` if the schema is invalid or too large."""
    schema_json = json.dumps(schema)
    if len(schema_json) > MAX_SCHEMA_CHARS:
        raise Refused(f"output_schema is over the limit of {MAX_SCHEMA_CHARS:,} characters.")
    return _compile_schema_json(schema_json)


def validate_answer_json(answer: str, schema: JsonSchema) -> str:
    """Return the JSON in `answer`, without an enclosing code fence. Raise `Refused` if it does not match `schema`."""
    text = answer.strip()
    fence_match = _CODE_FENCE_PATTERN.fullmatch(text)
    if fence_match:
        text = fence_match.group(1).strip()
    try:
        value: Any = parse_json(text)
        normalized_text = json.dumps(value, allow_nan=False, ensure_ascii=False)
        errors = list(islice(compile_schema(schema).iter_errors(value), _MAX_REPORTED_ERRORS))
    except ValueError as error:
        raise Refused(f"It is not JSON: {error}.") from None
    if errors:
        raise Refused("; ".join(map(_format_validation_error, errors)))
    # An escape sequence can encode a lone surrogate, which `parse_json` has replaced in `value`.
    return normalized_text if "\\u" in text else text


def _format_validation_error(error: "ValidationError") -> str:
    location = "/".join(map(str, ["$", *error.instance_path]))
    return f"{location}: {truncate_to_line(error.message, 200)}"


@lru_cache(maxsize=16)
def _compile_schema_json(schema_json: str) -> "Validator":
    from jsonschema_rs import validator_for

    try:
        return validator_for(json.loads(schema_json), retriever=_reject_remote_reference)
    except ValueError as error:
        first_line = str(error).splitlines()[0]
        raise Refused(f"output_schema is not a JSON Schema: {truncate_to_line(first_line, 200)}") from None


def _reject_remote_reference(uri: str) -> NoReturn:
    raise ValueError("references to other documents are not followed")
