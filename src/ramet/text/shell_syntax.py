"""Finds the commands in a bash script, with tree-sitter."""

import re
import shlex
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

SHELL_NAMES = frozenset({"sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh", "eval"})
WRAPPER_NAMES = frozenset(
    {"builtin", "busybox", "command", "doas", "env", "exec", "find", "flock", "ionice", "nice", "nohup", "setsid"}
    | {"stdbuf", "sudo", "time", "timeout", "watch", "xargs"}
)
"""Programs that run a command which is among their arguments."""

_PLAIN_NODE_TYPES = frozenset(
    {"program", "list", "pipeline", "command", "command_name", "concatenation", "word", "number"}
    | {"string", "string_content", "raw_string", '"', "&&", "||", ";", "|"}
)
_EXPANDING_CHARACTER_PATTERN = re.compile(rb"[*?\[\]{}$`\\]|^~")
_UNUSUAL_SEPARATOR_PATTERN = re.compile(r"\\\n|[^\S \t\n]")
"""Matches a line continuation or a rare space, at which tree-sitter ends a word and bash does not."""
_SEPARATOR_PATTERN = re.compile(r"[;&|()`\n]")
_MAX_NESTING_DEPTH = 5
_MAX_WRAPPER_ARGUMENTS = 30

Argv = tuple[str, ...]


class ParsedScript(NamedTuple):
    plain_commands: list[Argv]
    """The commands, if the script is only literal words joined by `&&`, `||`, `;`, `|` and newlines. Else empty."""
    reachable_commands: list[Argv]
    """Every command that the text shows, also in substitutions, `bash -c` and wrappers, and by its base name."""


def parse_script(script: str) -> ParsedScript:
    nodes = _list_nodes(script)
    is_plain = all(map(_is_plain_node, nodes)) and not _UNUSUAL_SEPARATOR_PATTERN.search(script)
    plain_commands = [_get_argv(node) for node in nodes if node.type == "command"] if is_plain else []
    return ParsedScript(plain_commands, list(_find_reachable_commands(script, depth=0)))


def get_program_name(word: str) -> str:
    return word.rpartition("/")[2]


@cache
def _get_parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _list_nodes(script: str) -> list[Node]:
    """Return all nodes of the syntax tree in source order."""
    nodes = []
    stack = [_get_parser().parse(script.encode(errors="replace")).root_node]
    while stack:
        nodes.append(stack.pop())
        stack += reversed(nodes[-1].children)
    return nodes


def _is_plain_node(node: Node) -> bool:
    if node.type not in _PLAIN_NODE_TYPES or node.has_error:
        return False
    if node.type == "string_content":
        return not re.search(rb"[$`\\]", node.text or b"")
    return node.type != "word" or not _EXPANDING_CHARACTER_PATTERN.search(node.text or b"")


def _find_reachable_commands(script: str, depth: int) -> Iterator[Argv]:
    script = script.replace("\\\n", "")
    nodes = _list_nodes(script)
    commands = [_get_argv(node) for node in nodes if node.type == "command"]
    commands += [
        _split_words(_get_text(node)) for node in nodes if node.type in ("declaration_command", "unset_command")
    ]
    if nodes[0].has_error:  # Bash may accept what the parser does not.
        commands += map(_split_words, _SEPARATOR_PATTERN.split(script))
    for argv in filter(None, commands):
        is_wrapper = get_program_name(argv[0]) in WRAPPER_NAMES
        for index in range(min(len(argv), _MAX_WRAPPER_ARGUMENTS) if is_wrapper else 1):
            name = get_program_name(argv[index])
            arguments = argv[index + 1 :]
            yield (argv[index], *arguments)
            yield (name, *arguments)
            if name in SHELL_NAMES and depth < _MAX_NESTING_DEPTH:
                for nested_script in [" ".join(arguments)] if name == "eval" else arguments:
                    yield from _find_reachable_commands(nested_script, depth + 1)


def _get_argv(command: Node) -> Argv:
    """Return the words of `command` without quotes, assignments and redirections."""
    words = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    if command.parent and command.parent.type == "redirected_statement":
        for redirection in command.parent.children_by_field_name("redirect"):
            # The grammar takes the arguments that follow a redirection for further destinations.
            words += redirection.children_by_field_name("destination")[1:]
    return tuple(" ".join(_split_words(_get_text(word))) for word in words)


def _get_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _split_words(text: str) -> Argv:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        return tuple(text.split())
