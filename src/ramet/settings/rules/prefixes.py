"""Chooses the command prefixes that the user is offered to allow from now on."""

import re

from ramet.text.shell_syntax import SHELL_NAMES, WRAPPER_NAMES, Argv, get_program_name, parse_script

EXACT_SCRIPT_PREFIX = ("bash", "-lc")
"""With a script as the third word, this prefix matches only that script."""

_INTERPRETER_PATTERN = re.compile(
    r"(?:python|pypy|py|ipython|node|nodejs|deno|tsx|ts-node|perl|ruby|irb|php|lua|luajit|julia|R|Rscript|[gmn]?awk"
    r"|osascript|pwsh|source|\.|su|ssh|script|tmux|screen|vi|vim|emacs|gdb|strace|chroot|nsenter|unshare|parallel)[\d.]*"
)
_FILE_UTILITY_NAMES = frozenset(
    {"cat", "head", "tail", "less", "more", "grep", "rg", "sort", "cut", "tr", "jq", "base64", "xxd", "diff", "sed"}
    | {"tee", "cp", "mv", "rm", "ln", "dd", "install", "chmod", "chown", "tar", "zip", "unzip", "rsync", "scp"}
    | {"curl", "wget", "nc", "sqlite3"}
)
"""With further arguments, each of these can read, replace or send any file."""
_RUNNER_SUBCOMMANDS = frozenset({"run", "exec", "x", "dlx", "compose", "tool", "container", "submodule", "config"})
"""The word after one of these decides what runs."""
_SUBCOMMAND_PATTERN = re.compile(r"[a-z][\w:-]*")


def suggest_prefixes(script: str) -> tuple[Argv, ...]:
    """Return the prefixes whose rules would allow `script`, or none if they would also allow arbitrary commands.

    A script without safe prefixes gets one that matches only its exact text.
    """
    parsed_script = parse_script(script)
    if not parsed_script.reachable_commands or any(map(_runs_arbitrary_code, parsed_script.reachable_commands)):
        return ()
    prefixes = [_choose_prefix(argv) for argv in parsed_script.plain_commands]
    if prefixes and all(prefixes):
        return tuple(dict.fromkeys(prefixes))
    return ((*EXACT_SCRIPT_PREFIX, script),)


def _runs_arbitrary_code(argv: Argv) -> bool:
    """Return whether the program, or one that it starts as in `uv run python`, is a shell, interpreter or wrapper."""
    is_runner = not _RUNNER_SUBCOMMANDS.isdisjoint(argv) or argv[0] in ("npx", "uvx", "bunx")
    names = [get_program_name(word) for word in (argv if is_runner else argv[:1])]
    if "$" in argv[0] or "`" in argv[0] or names[0] in WRAPPER_NAMES:
        return True
    return any(name in SHELL_NAMES or name == "env" or _INTERPRETER_PATTERN.fullmatch(name) for name in names)


def _choose_prefix(argv: Argv) -> Argv:
    """Return the program and its subcommands, as in `git push` or `npm run build`, or () if it has none."""
    if get_program_name(argv[0]) in _FILE_UTILITY_NAMES:
        return ()
    for index, word in enumerate(argv[1:], start=1):
        if not _SUBCOMMAND_PATTERN.fullmatch(word):
            break
        if word not in _RUNNER_SUBCOMMANDS:
            return argv[: index + 1]
    return ()
