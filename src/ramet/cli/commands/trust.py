"""`ramet trust`: shows what trusting a project would enable, and records or revokes that trust."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ramet.cli import console, exit_codes, options
from ramet.cli.setting_display import format_value_for_review
from ramet.errors import RametError, Refused
from ramet.settings.config import load_config
from ramet.settings.file_reading import read_json, read_toml, resolve_path
from ramet.settings.project_root import find_project_root, list_project_directories
from ramet.settings.search_paths import get_ramet_home
from ramet.settings.trust import MCP_FILE_NAME, revoke_trust, trust_project
from ramet.settings.validation import format_key, iterate_leaves
from ramet.system.paths import path_exists
from ramet.text.encoding import escape_unprintable

if TYPE_CHECKING:
    from ramet.hooks.catalog import HookCatalog

_READERS_BY_FILE_NAME: dict[str, Callable[[Path], object]] = {MCP_FILE_NAME: read_json, ".ramet/config.toml": read_toml}


@click.command("trust")
@options.directory_option
@click.option("-y", "--yes", is_flag=True, help="Skip the confirmation, which is asked only on a terminal.")
@click.option("--dry-run", is_flag=True, help="Only show what trusting the project would enable.")
@click.option("--revoke", is_flag=True, help="Stop trusting the project.")
def manage_trust(directory: Path, yes: bool, dry_run: bool, revoke: bool) -> int:
    """Let this project's files change any setting, start servers and run hooks."""
    home = get_ramet_home()
    if revoke and dry_run:
        raise click.UsageError("Specify either --revoke or --dry-run, not both.")
    if revoke:
        console.print_lines([f"{revoke_trust(home, directory)} is not trusted."])
        return exit_codes.SUCCESS
    effect_lines = list(_format_trust_effects(directory, home))
    hook_catalog = _load_hook_catalog(directory)
    hook_lines = [
        escape_unprintable(f"  a hook in {hook.source}, {hook.format_definition()}")
        for hook in (hook_catalog.untrusted_hooks if hook_catalog else ())
    ]
    _print_trust_summary(find_project_root(directory), effect_lines + hook_lines)
    if dry_run:
        return exit_codes.SUCCESS
    if not yes and sys.stdin and sys.stdin.isatty():
        if not click.confirm("Trust it?"):
            return exit_codes.FAILURE
        if effect_lines != list(_format_trust_effects(directory, home)):
            raise Refused("The project's files changed during the confirmation. Run `ramet trust` again.")
    if hook_catalog:
        hook_catalog.trust_hooks()
    console.print_lines([f"{trust_project(home, directory)} is trusted. To undo this, run `ramet trust --revoke`."])
    return exit_codes.SUCCESS


def _load_hook_catalog(directory: Path) -> "HookCatalog | None":
    from ramet.hooks.catalog import HookCatalog  # Slow to import, and `ramet --help` loads this module.

    try:
        return HookCatalog(load_config(directory))
    except RametError:  # The next run reports the error.
        return None


def _print_trust_summary(project_root: Path, effect_lines: list[str]) -> None:
    console.print_lines(
        [
            f"Trusting {project_root} lets its files change any setting, including the sandbox, choose where prompts",
            "and API keys are sent, and run MCP servers and hooks outside the sandbox.",
            "Currently, that enables:" if effect_lines else "Currently, its files do none of this.",
            *effect_lines,
        ]
    )


def _format_trust_effects(directory: Path, home: Path) -> Iterator[str]:
    """Yield the project's settings and servers as written, and then everything else that is ignored without trust."""
    user_config_path = resolve_path(home / "config.toml")
    for project_directory in list_project_directories(directory):
        for file_name, read_file in _READERS_BY_FILE_NAME.items():
            path = project_directory / file_name
            if path_exists(path) and resolve_path(path) != user_config_path:
                yield f"  {escape_unprintable(str(path))}"
                for key, value in iterate_leaves(read_file(path)):
                    yield escape_unprintable(f"    {format_key(key)} = {format_value_for_review(key, value)}")
    with suppress(RametError):  # The next run reports the error.
        config = load_config(directory)
        printed_count = len(config.untrusted_items)  # The settings and servers above.
        # Instructions, roles and rules are loaded on first use, which adds to `untrusted_items`.
        config.load_instructions()
        len(config.roles)
        len(config.rules.rules)
        yield from (f"  {description}" for description in list(config.untrusted_items.values())[printed_count:])
