"""A lossless tokenizer that knows only what most languages share: strings, comments, brackets and commas."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

TokenKind = Literal["name", "literal", "symbol", "open", "close", "prose", "boundary"]

_HASH_COMMENT_SUFFIXES = ".py .pyi .rb .pl .r .ex .exs .jl .nim .cr .gd .bzl .bazel"
_SLASH_COMMENT_SUFFIXES = (
    ".js .jsx .mjs .cjs .ts .tsx .mts .cts .vue .svelte .go .rs .java .kt .kts .scala .groovy .gradle .swift .dart"
    " .c .h .cc .cpp .cxx .hpp .m .mm .cs .php .zig .proto .sol"
)
_PROSE_SUFFIXES = ".md .mdx .markdown .rst .adoc"
_PROSE_NAMES = "authors changelog changes history news notes readme todo"
_SECTIONED_SUFFIXES = ".toml .ini .cfg .conf .service"
_CONSTANTS = frozenset({"true", "false", "none", "null", "nil", "undefined"})
_SLASH_COMMENT_PATTERN = r"//(?:.*\S)?|/\*[\s\S]*?(?:\*/|\Z)"
_PROSE_PATTERN = re.compile(r"(\s*)(\S+)")


class Syntax(NamedTuple):
    category: Literal["code", "data", "prose"]
    """`data` is the default, because it allows the fewest merges within a line."""
    comment_pattern: str = r"(?<!\S)(?:#|//)(?:.*\S)?"
    single_quote_pattern: str = r"'(?:[^'\\\n]|\\.)*'"
    has_sections: bool = False


@dataclass(slots=True, eq=False)
class Token:
    text: str
    kind: TokenKind
    separator: str
    """The whitespace and commas before the token. Commas are not tokens, so reformatting a list changes no token."""
    indent: int = 0
    """The indentation of the token's line. A section header has -1, so that it encloses the lines after it."""
    previous: "Token | None" = None
    next: "Token | None" = None
    bracket: "Token | None" = None
    """The innermost opening bracket around the token. For a closing bracket, the one that it closes."""

    @property
    def starts_line(self) -> bool:
        return "\n" in self.separator

    @property
    def next_separator(self) -> str:
        return self.next.separator if self.next else ""


def detect_syntax(path: str) -> Syntax:
    name = PurePosixPath(path.lower())
    suffix = name.suffix
    if suffix in _HASH_COMMENT_SUFFIXES.split():
        return Syntax("code", r"#(?:.*\S)?")
    if suffix == ".rs":  # A single quote also starts a lifetime.
        return Syntax("code", _SLASH_COMMENT_PATTERN, r"'(?:[^'\\\n]|\\.[^'\n]*)'")
    if suffix in _SLASH_COMMENT_SUFFIXES.split():
        return Syntax("code", _SLASH_COMMENT_PATTERN)
    if suffix in _PROSE_SUFFIXES.split() or name.name.removesuffix(".txt") in _PROSE_NAMES.split():
        return Syntax("prose")
    return Syntax("data", has_sections=suffix in _SECTIONED_SUFFIXES.split())


def tokenize(text: str, syntax: Syntax) -> list[Token]:
    """Return the tokens of `text`, between two `boundary` tokens. The first line gets a line ending before it."""
    text = ("\r\n" if "\r\n" in text else "\n") + text
    content = text.rstrip()
    scanned_tokens = _scan_prose(content) if syntax.category == "prose" else _scan_code(content, syntax)
    tokens = [Token("", "boundary", ""), *scanned_tokens, Token("", "boundary", text[len(content) :])]
    _link_tokens(tokens, syntax)
    return tokens


@cache
def _compile_token_pattern(syntax: Syntax) -> re.Pattern[str]:
    return re.compile(
        r"(?P<separator>[\s,]*)(?:"
        rf"(?P<prose>{syntax.comment_pattern}|\"\"\"[\s\S]*?\"\"\"|'''[\s\S]*?''')"
        rf"|(?P<literal>\"(?:[^\"\\\n]|\\.)*\"|{syntax.single_quote_pattern}|`[^`]*`|\d[\w.]*)"
        r"|(?P<name>[\w$]+)|(?P<open>[(\[{])|(?P<close>[)\]}])"
        r"|(?P<symbol>[-+*/%&|^<>=!:]=+|=>|->|::|&&|\|\||\S))"
    )


def _scan_code(text: str, syntax: Syntax) -> Iterator[Token]:
    kinds: tuple[TokenKind, ...] = ("name", "symbol", "open", "close", "literal")
    for match in _compile_token_pattern(syntax).finditer(text):
        if match["prose"]:
            yield from _scan_comment(match["separator"], match["prose"])
            continue
        kind = next(kind for kind in kinds if match[kind])
        yield Token(match[kind], "literal" if match[kind].lower() in _CONSTANTS else kind, match["separator"])


def _scan_comment(separator: str, comment: str) -> list[Token]:
    """Split a comment or a multi-line string into words."""
    tokens = list(_scan_prose(comment))
    tokens[0].separator = separator
    return tokens


def _scan_prose(text: str) -> Iterator[Token]:
    for separator, word in _PROSE_PATTERN.findall(text):
        yield Token(word, "prose", separator)


def _link_tokens(tokens: list[Token], syntax: Syntax) -> None:
    open_brackets: list[Token] = []
    for previous, token in pairwise(tokens):
        previous.next = token
        token.previous = previous
        token.indent = len(token.separator.rpartition("\n")[2]) if token.starts_line else previous.indent
        token.bracket = open_brackets[-1] if open_brackets else None
        if syntax.has_sections and token.text == "[" and token.starts_line and not open_brackets:
            token.indent = -1
        if token.kind == "open":
            open_brackets.append(token)
        elif token.kind == "close" and open_brackets:
            open_brackets.pop()
