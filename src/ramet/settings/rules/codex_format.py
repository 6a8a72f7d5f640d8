"""Reads and writes Codex's `.rules` files. They are Starlark, whose syntax is a subset of Python's; nothing is run."""

import ast
import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ramet.settings.file_reading import InvalidFileError, read_text
from ramet.settings.rules.types import CommandPrefix, Decision, HostGlob, Rule

_DECISIONS: dict[str, Decision] = {"allow": "allow", "prompt": "ask", "forbidden": "deny", "deny": "deny"}
_POSITIONAL_PARAMETERS = {
    "prefix_rule": ("pattern", "decision", "match", "not_match", "justification"),
    "network_rule": ("host", "protocol", "decision", "justification"),
    "host_executable": ("name", "paths"),
}
_MAX_STATEMENTS = 50_000
_MAX_VALUE_LENGTH = 10_000


class _PrefixRuleArguments(msgspec.Struct, forbid_unknown_fields=True):
    pattern: list[str | list[str]]
    decision: str = "allow"
    justification: str = ""
    match: list[str | list[str]] = []
    not_match: list[str | list[str]] = []
    canonical_matching: bool = False


class _NetworkRuleArguments(msgspec.Struct, forbid_unknown_fields=True):
    host: str
    decision: str
    protocol: str = "https"
    justification: str = ""


class _HostExecutableArguments(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    paths: list[str]


def read_codex_rules(path: Path, add_notice: Callable[[str], None]) -> list[Rule]:
    """Return the rules in `path`, with a notice for each unusable statement. Raises `InvalidFileError`."""
    try:
        module = ast.parse(read_text(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidFileError(path, f"it is not valid Starlark: {error}.") from None
    reader = _RuleReader(str(path), add_notice)
    reader.read_statements(module.body)
    return list(reader.iterate_rules())


def format_prefix_rule(prefix: Sequence[str]) -> str:
    return f'prefix_rule(pattern={json.dumps(list(prefix), ensure_ascii=False)}, decision="allow")\n'


def format_network_rule(host: str) -> str:
    return f'network_rule(host={json.dumps(host)}, protocol="https", decision="allow")\n'


class _RuleReader:
    """Evaluates calls, assignments and `for` loops whose values are literals, variables and sums."""

    def __init__(self, source: str, add_notice: Callable[[str], None]) -> None:
        self._source = source
        self._add_notice = add_notice
        self._rules: list[Rule] = []
        self._executable_paths: dict[str, list[str]] = {}
        self._variables: dict[str, Any] = {}
        self._statement_count = 0

    def read_statements(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement_count += 1
            if self._statement_count > _MAX_STATEMENTS:
                raise InvalidFileError(Path(self._source), f"it runs more than {_MAX_STATEMENTS:,} statements.")
            try:
                self._read_statement(statement)
            except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
                self._add_notice(f"{self._source}:{statement.lineno}: this statement is not enforced: {error}.")

    def iterate_rules(self) -> Iterator[Rule]:
        """Yield the rules, in which a program's name also stands for the paths that `host_executable` gives it."""
        for rule in self._rules:
            if not isinstance(rule.target, CommandPrefix):
                yield rule
                continue
            names, *arguments = rule.target.alternatives
            paths = [path for name in names for path in self._executable_paths.get(name, ())]
            target = CommandPrefix(((*names, *paths), *arguments), rule.target.ignores_case)
            yield msgspec.structs.replace(rule, target=target)

    def _read_statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]):
                self._variables[name] = self._evaluate(statement.value)
            case ast.For(target=ast.Name(id=name)):
                for value in self._evaluate(statement.iter):
                    self._variables[name] = value
                    self.read_statements(statement.body)
            case ast.Expr(value=ast.Call(func=ast.Name(id=name)) as call) if name in _POSITIONAL_PARAMETERS:
                nodes: dict[str | None, ast.expr] = dict(zip(_POSITIONAL_PARAMETERS[name], call.args, strict=False))
                nodes |= {keyword.arg: keyword.value for keyword in call.keywords}
                self._read_call(name, {parameter: self._evaluate(node) for parameter, node in nodes.items()})
            case ast.Expr(value=ast.Constant()):
                pass
            case _:
                raise ValueError(f"ramet reads only assignments, loops and {', '.join(_POSITIONAL_PARAMETERS)}")

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.List() | ast.Tuple():
                return [self._evaluate(element) for element in node.elts]
            case ast.Name(id=name) if name in self._variables:
                return self._variables[name]
            case ast.BinOp(op=ast.Add()):
                value = self._evaluate(node.left) + self._evaluate(node.right)
                if len(value) <= _MAX_VALUE_LENGTH:
                    return value
        raise ValueError(f"ramet cannot evaluate {ast.unparse(node):.60}")

    def _read_call(self, function_name: str, arguments: dict[str | None, Any]) -> None:
        if function_name == "prefix_rule":
            self._add_prefix_rule(msgspec.convert(arguments, _PrefixRuleArguments))
        elif function_name == "network_rule":
            network = msgspec.convert(arguments, _NetworkRuleArguments)
            decision = _convert_decision(network.decision)
            self._rules.append(
                Rule(decision, HostGlob(network.host), network.host, self._source, network.justification)
            )
        else:
            executable = msgspec.convert(arguments, _HostExecutableArguments)
            self._executable_paths[executable.name] = executable.paths

    def _add_prefix_rule(self, arguments: _PrefixRuleArguments) -> None:
        alternatives = tuple((word,) if isinstance(word, str) else tuple(word) for word in arguments.pattern)
        if not alternatives or not all(alternatives):
            raise ValueError("pattern and its lists of alternatives must not be empty")
        prefix = CommandPrefix(alternatives, arguments.canonical_matching)
        text = " ".join("|".join(map(shlex.quote, spellings)) for spellings in alternatives)
        rule = Rule(_convert_decision(arguments.decision), prefix, text, self._source, arguments.justification)
        if rule.decision == "allow":
            _check_examples(prefix, arguments)
            self._rules.append(rule)
            return
        self._rules.append(rule)
        try:
            _check_examples(prefix, arguments)
        except ValueError as error:  # A wrong example is no reason to drop a restriction.
            self._add_notice(f"{self._source}: in the rule `{text}`, {error}.")


def _check_examples(prefix: CommandPrefix, arguments: _PrefixRuleArguments) -> None:
    for examples, should_match in ((arguments.match, True), (arguments.not_match, False)):
        for example in examples:
            if prefix.matches(shlex.split(example) if isinstance(example, str) else example) != should_match:
                raise ValueError(f"the example {example!r} {'does not match' if should_match else 'matches'}")


def _convert_decision(decision: str) -> Decision:
    if decision not in _DECISIONS:
        raise ValueError(f"decision must be allow, prompt or forbidden, not {decision!r}")
    return _DECISIONS[decision]
