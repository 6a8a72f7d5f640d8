"""Rejects merged text that does not parse."""

import json
import tomllib
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import PurePosixPath
from xml.parsers import expat

import tree_sitter
import yaml

from ramet.merging.structural.tokens import detect_syntax, tokenize

_BRACKET_PAIRS = ("()", "[]", "{}")


def select_syntax_check(path: str, *versions: str) -> Callable[[str], bool]:
    """Return the strictest check that every one of `versions` passes.

    A file can use syntax that the parser lacks, such as comments in JSON or a newer Python. Its brackets are checked.
    """
    parse = _PARSERS.get(PurePosixPath(path).suffix.lower())

    def can_parse(text: str) -> bool:
        if parse is None:
            return False
        try:
            parse(text)
        except (SyntaxError, ValueError, RecursionError, yaml.YAMLError, expat.ExpatError):
            return False
        return True

    def has_balanced_brackets(text: str) -> bool:
        tokens = tokenize(text, detect_syntax(path))
        pairs = (
            (token.bracket.text if token.bracket else "") + token.text for token in tokens if token.kind == "close"
        )
        return tokens[-1].bracket is None and all(pair in _BRACKET_PAIRS for pair in pairs)

    for check in (can_parse, has_balanced_brackets):
        if all(map(check, versions)):
            return check
    return lambda text: True


def _parse_python(text: str) -> None:
    """Compile without running. Unlike `ast.parse`, this rejects duplicate parameters and keyword arguments."""
    with warnings.catch_warnings(action="ignore"):
        compile(text, "<merged>", "exec", dont_inherit=True)


def _parse_json(text: str) -> None:
    json.loads(text, object_pairs_hook=lambda members: _check_unique_keys([key for key, _ in members]))


def _parse_yaml(text: str) -> None:
    nodes = list(yaml.compose_all(text, yaml.SafeLoader))
    visited_ids = set()
    while nodes:
        node = nodes.pop()
        if id(node) in visited_ids:  # An alias.
            continue
        visited_ids.add(id(node))
        if isinstance(node, yaml.MappingNode):
            _check_unique_keys([key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
            nodes += [value for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value


def _parse_xml(text: str) -> None:
    expat.ParserCreate().Parse(text, True)


def _parse_with_grammar(module_name: str, function_name: str, text: str) -> None:
    language = tree_sitter.Language(getattr(import_module(module_name), function_name)())
    tree = tree_sitter.Parser(language).parse(text.encode("utf-8", "surrogateescape"))
    if tree.root_node.has_error:
        raise SyntaxError(f"{module_name} reports an error")


def _check_unique_keys(keys: list[str]) -> None:
    if len(set(keys)) < len(keys):
        raise ValueError(f"duplicate key in {keys}")


_PARSERS: dict[str, Callable[[str], object]] = {
    ".py": _parse_python,
    ".pyi": _parse_python,
    ".json": _parse_json,
    ".toml": tomllib.loads,
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".xml": _parse_xml,
    ".csproj": _parse_xml,
    ".svg": _parse_xml,
    ".go": partial(_parse_with_grammar, "tree_sitter_go", "language"),
    ".rs": partial(_parse_with_grammar, "tree_sitter_rust", "language"),
    ".java": partial(_parse_with_grammar, "tree_sitter_java", "language"),
    **dict.fromkeys([".c", ".h"], partial(_parse_with_grammar, "tree_sitter_c", "language")),
    **dict.fromkeys(
        [".ts", ".mts", ".cts"], partial(_parse_with_grammar, "tree_sitter_typescript", "language_typescript")
    ),
    **dict.fromkeys(
        [".tsx", ".js", ".jsx", ".mjs", ".cjs"], partial(_parse_with_grammar, "tree_sitter_typescript", "language_tsx")
    ),
}
