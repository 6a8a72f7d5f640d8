"""Makes untrusted text safe to store as UTF-8, to print on a terminal, and to exchange as JSON."""

import json

import msgspec

from ramet.errors import Refused
from ramet.text.lazy_pattern import compile_lazily

MAX_PROMPT_CHARS = 8_000_000
MAX_MESSAGE_CHARS = 1_000_000

_ESCAPED_SURROGATE_PATTERN = compile_lazily(r"\\u[dD][89a-fA-F]")
_CONTROL_CHARACTER_PATTERN = compile_lazily(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_UNESCAPED_IN_JSON_PATTERN = compile_lazily(r"[\x7f-\x9f\u2028\u2029]")


def replace_lone_surrogates(text: str) -> str:
    """Replace unpaired surrogates, which UTF-8 cannot encode, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def validate_text(text: str, label: str, max_chars: int, *, allows_blank: bool = False) -> str:
    """Return external input in a form that can be stored.

    Raises `Refused`, naming the input by `label`, if `text` is not a string, is blank or exceeds `max_chars`.
    """
    if not isinstance(text, str):
        raise Refused(f"The {label} must be a string, not {type(text).__name__}.")
    if len(text) > max_chars:
        raise Refused(f"The {label} is over the limit of {max_chars:,} characters. Put it in a file and name the file.")
    if not (text.strip() or allows_blank):
        raise Refused(f"The {label} is empty.")
    return replace_lone_surrogates(text)


def escape_control_characters(text: str) -> str:
    """Escape control and bidirectional-override characters, except newline and tab, so that none takes effect."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: _escape_character(match.group()), text.replace("\r\n", "\n"))


def escape_unprintable(text: str) -> str:
    """Escape every unprintable character, including newline and tab, so that the result is a single line."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escape_character(character) for character in text)


def parse_json(text: str) -> object:
    """Parse model-written JSON, replacing escaped lone surrogates. Raises `ValueError` if it is invalid."""
    try:
        value = json.loads(text)
        if _ESCAPED_SURROGATE_PATTERN.search(text):
            return json.loads(replace_lone_surrogates(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def encode_json_line(value: object) -> str:
    """Encode `value` as JSON without any character that a reader could treat as a line break."""
    encoded = msgspec.json.encode(value).decode()
    return _UNESCAPED_IN_JSON_PATTERN.sub(lambda match: f"\\u{ord(match.group()):04x}", encoded)


def _escape_character(character: str) -> str:
    return ascii(character)[1:-1]
