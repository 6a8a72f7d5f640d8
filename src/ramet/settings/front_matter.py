"""Parses Markdown front matter: YAML, or an approximation of YAML, between two `---` lines."""

import re
from collections.abc import Callable

Fields = list[tuple[str, object]]
"""Key-value pairs in file order, including repeated keys. Every scalar is a string."""

KeyPredicate = Callable[[str], bool]

MAX_HEADER_CHARS = 65_536
MAX_COLLECTION_INDICATORS = 2000

# The patterns are compiled on first use, because most runs parse no front matter.
_INVISIBLE_SEQUENCE = r"\x1b\[[\d;]*m|[\u200b\u2060\ufeff]"
_OPENING_DELIMITER = r"(?s)(?:[\s\u200b\ufeff]|<!--(?>.*?-->))*+-{3,}[^\S\n]*\n"
_CLOSING_DELIMITER = r"(?m)^(?:-{3,}|\.{3})[^\S\n]*$"
_KEY_LINE = r"""(?P<indent>\s*+)(?:- )?["'*]*+(?P<key>[A-Za-z][\w -]{0,40}?)["'*]*+\s*+[:=\uff1a](?P<value>.*)"""
_TOP_LEVEL_KEY = r"(?m)^([\w-]+):"
_DESCRIPTION_WITH_HASH = r"(?m)^description: ++(?=.* #\w)(\w.*)"
_CODE_BLOCK_OR_SPAN = r"(?ms)^ *+(```|~~~).*?(?:^ *+\1|\Z)|`[^`\n]*`"


def parse_front_matter(text: str, is_known_key: KeyPredicate) -> tuple[Fields, str]:
    """Return a file's fields and its body. Raises `ValueError` if the front matter is unterminated or too long.

    Front matter that is not valid YAML is parsed with `parse_lenient_fields`.
    """
    opening = re.match(_OPENING_DELIMITER, text)
    if not opening:
        return [], text.strip()
    closing = re.compile(_CLOSING_DELIMITER).search(text, opening.end())
    if not closing:
        raise ValueError("its front matter has no closing --- line.")
    header = text[opening.end() : closing.start()]
    body = text[closing.end() :]
    if not header.strip() and _starts_with_fields(body, is_known_key):  # The opening delimiter is duplicated.
        return parse_front_matter(text[closing.start() :], is_known_key)
    if not header.isascii() or "\x1b" in header:
        header = re.sub(_INVISIBLE_SEQUENCE, "", header).replace("\xa0", " ")
    if len(header) > MAX_HEADER_CHARS:
        raise ValueError(f"its front matter is over the limit of {MAX_HEADER_CHARS:,} characters.")
    return _parse_plain_fields(header) or _parse_fields(header, is_known_key), body.strip()


def parse_lenient_fields(text: str, is_known_key: KeyPredicate) -> Fields:
    """Parse invalid YAML line by line. A line that starts with a known key begins a field.

    Free-standing prose is appended to the description, so a stray colon or a pasted dialogue can neither hide nor
    extend a field such as `tools`.
    """
    lines_by_field: list[tuple[str, list[str]]] = []
    seen_keys: set[str] = set()
    description_lines: list[str] = []
    current_lines = description_lines
    for line in text.expandtabs(2).split("\n"):
        match = re.match(_KEY_LINE, line)
        # An indented line that repeats a key is part of a value, such as an example in a description.
        if match and is_known_key(match["key"]) and not (match["indent"] and match["key"] in seen_keys):
            key = match["key"]
            seen_keys.add(key)
            current_lines = [match["value"].strip()]
            lines_by_field.append((key, current_lines))
            if key.lower() == "description":
                description_lines = current_lines
        else:
            if not _is_continuation_line(line, current_lines):
                current_lines = description_lines
            current_lines.append(line)
    return [(key, _parse_lenient_value("\n".join(lines))) for key, lines in lines_by_field]


def remove_code(markdown: str) -> str:
    """Remove fenced code blocks and code spans."""
    return re.sub(_CODE_BLOCK_OR_SPAN, "", markdown)


def get_first_line(markdown: str) -> str:
    """Return the first non-blank line without its heading marks, for use as a default description."""
    match = re.search(r"[^\s#].*", markdown)
    return match[0].strip() if match else ""


def _starts_with_fields(text: str, is_known_key: KeyPredicate) -> bool:
    match = re.match(_KEY_LINE, text)
    return bool(match and is_known_key(match["key"]) and re.search(_CLOSING_DELIMITER, text))


def _parse_plain_fields(header: str) -> Fields | None:
    """Return the fields if every line is `key: plain scalar`. This fast path avoids the slow import of PyYAML."""
    fields: Fields = []
    for line in filter(None, header.split("\n")):
        key, _, value = line.partition(": ")
        is_plain_key = len(key) < 100 and key.replace("-", "_").isidentifier()
        is_plain_value = value[:1].isalnum() and ": " not in f"{value} " and " #" not in value
        if not (is_plain_key and is_plain_value and line.isprintable()):
            return None
        fields.append((key, value.rstrip()))
    return fields


def _parse_fields(header: str, is_known_key: KeyPredicate) -> Fields:
    fields = _parse_yaml_mapping(header)
    if fields is not None:
        # Two stray quotes form a valid YAML string that swallows the keys between them.
        parsed_key_count = sum(is_known_key(key) for key, _ in fields)
        expected_key_count = sum(map(is_known_key, re.findall(_TOP_LEVEL_KEY, header)))
        if parsed_key_count >= expected_key_count:
            return fields
    return parse_lenient_fields(header, is_known_key)


def _is_continuation_line(line: str, value_lines: list[str]) -> bool:
    if line[:1] in " -#]" or value_lines == [""]:
        return True
    return bool(value_lines) and value_lines[-1].rstrip().endswith((",", "["))


def _parse_lenient_value(text: str) -> object:
    """Parse one value as YAML if possible. Otherwise return the text without a block indicator or enclosing quotes."""
    fields = _parse_yaml_mapping(f"value: {text}")
    if fields:
        _, value = fields[0]
        if len(fields) == 1 or not isinstance(value, str):
            return value
    text = re.sub(r"\A[|>][-+]?\n", "", text).strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text


def _parse_yaml_mapping(text: str) -> Fields | None:
    """Return the fields of a YAML mapping with string keys, or None if `text` is anything else."""
    import yaml

    # An author who writes `fixes #12` in a description does not intend a comment.
    text = re.sub(_DESCRIPTION_WITH_HASH, r"description: >-\n  \1", text)
    # The C parser recurses for each nesting level, and a stack overflow would crash the process.
    if sum(map(text.count, ("[", "{", "- ", "? "))) > MAX_COLLECTION_INDICATORS:
        return None
    try:
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)
        node = loader.get_single_node()
        if not isinstance(node, yaml.MappingNode) or not all(isinstance(key.value, str) for key, _ in node.value):
            return None
        return [(key.value, loader.construct_object(value, deep=True)) for key, value in node.value]
    except (yaml.YAMLError, RecursionError):
        return None
