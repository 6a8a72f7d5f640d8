"""Finds the rules of the user and the project. A project's restrictions always apply; its allowances need trust."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ramet.settings.file_reading import MAX_FILE_CHARS, InvalidFileError, read_toml
from ramet.settings.rules.types import FileGlob, Rule
from ramet.settings.search_paths import SearchDirectory, SearchPaths, get_user_home
from ramet.settings.trust import RULE_DIRECTORY_NAMES, is_file_content_trusted, list_rule_files
from ramet.text.lazy_pattern import compile_lazily

_RESTRICTION_PATTERN = compile_lazily(r"""(?i)["'](?:deny\w*|denied\w*|ask|forbidden|prompt)["']""")


def discover_rules(search_paths: SearchPaths) -> Iterator[Rule]:
    """Yield the rules of all rule files. Raises `InvalidFileError` for a malformed file that has restrictions."""
    for directory in search_paths.find_config_directories(*RULE_DIRECTORY_NAMES):
        for path in list_rule_files(directory.path):
            rules = _read_rule_file(path, directory, search_paths)
            allowances = ", ".join(f"`{rule.text}`" for rule in rules if rule.decision == "allow")
            if allowances and not directory.is_user_level and not _is_file_trusted(path, search_paths):
                search_paths.diagnostics.add_untrusted_item(f"the rules in {path} that allow {allowances}")
                rules = [rule for rule in rules if rule.decision != "allow"]
            yield from rules
    if search_paths.uses_files and not search_paths.is_trusted:
        yield from _read_untrusted_denials(search_paths)


def build_read_denials(patterns: object, source: str, base_directory: Path, user_home: Path) -> Iterator[Rule]:
    """Yield a rule for each pattern in one source's `deny_read`."""
    for text in map(str, patterns if isinstance(patterns, list | tuple) else [patterns]):
        is_in_user_home = text == "~" or text.startswith("~/")
        directory = glob.escape(str(user_home if is_in_user_home else base_directory))
        pattern = Path(directory, text[2:] if is_in_user_home else text)
        yield Rule("deny", FileGlob(str(pattern), "read"), f"deny_read {text}", source)


def _read_untrusted_denials(search_paths: SearchPaths) -> Iterator[Rule]:
    """Yield the `deny_read` of the project's `config.toml` files, whose other settings need trust."""
    for directory in search_paths.project_directories:
        config_file = directory / ".ramet" / "config.toml"
        with suppress(InvalidFileError):  # It is missing, or the user has been notified that it is ignored.
            patterns = read_toml(config_file).get("deny_read", ())
            yield from build_read_denials(patterns, str(config_file), directory, get_user_home(search_paths.environ))


def _read_rule_file(path: Path, directory: SearchDirectory, search_paths: SearchPaths) -> list[Rule]:
    # Deferred, because many users have no rule file.
    from ramet.settings.rules.claude_format import ClaudeRuleReader
    from ramet.settings.rules.codex_format import read_codex_rules

    add_notice = search_paths.diagnostics.add_notice
    try:
        if path.suffix == ".rules":
            return read_codex_rules(path, add_notice)
        base_directory = directory.path if directory.is_user_level else directory.path.parent
        working_directory = search_paths.directory if directory.is_user_level else base_directory
        user_home = get_user_home(search_paths.environ)
        rules = list(ClaudeRuleReader(base_directory, working_directory, user_home, add_notice).read_rules(path))
        if working_directory != search_paths.directory:  # In a subdirectory, `./x` can be meant either way.
            rules += ClaudeRuleReader(base_directory, search_paths.directory, user_home, add_notice).read_rules(path)
        return list(dict.fromkeys(rules))
    except InvalidFileError as error:
        if _has_restrictions(path):
            raise InvalidFileError(path, f"{error.reason} Correct it, because it has restrictions.") from None
        add_notice(f"{error} Its rules are ignored.")
        return []


def _has_restrictions(path: Path) -> bool:
    """Guess from the raw text of a malformed file. Removing NUL bytes also makes UTF-16 searchable."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="latin-1") as file:
                return bool(_RESTRICTION_PATTERN.search(file.read(MAX_FILE_CHARS).replace("\0", "")))
    return False


def _is_file_trusted(path: Path, search_paths: SearchPaths) -> bool:
    return search_paths.is_trusted and is_file_content_trusted(search_paths.home, path, search_paths.project_root)
