"""The options that several commands share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from ramet.settings.config import parse_override
from ramet.settings.permissions import SANDBOX_MODES

_Callback = TypeVar("_Callback", bound=Callable[..., Any])
_EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)

directory_option = click.option(
    "-C", "--cd", "directory", type=_EXISTING_DIRECTORY, default=".", help="Use this working directory."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config_option = click.option(
    "-c", "--config", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a setting of config.toml."
)
image_option = click.option(
    "-i",
    "--image",
    "image_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Attach this image. Repeat the option for several.",
)
log_http_option = click.option(
    "--log-http",
    type=click.Path(file_okay=False, resolve_path=True),
    help="Write each model request and response to this directory, without keys.",
)

_SETTINGS_OPTIONS = (
    click.option(
        "-m", "--model", metavar="PROVIDER:MODEL", help="The root's model: openai:MODEL, anthropic:MODEL, local, ..."
    ),
    click.option("-s", "--sandbox", type=click.Choice(SANDBOX_MODES), help="The sandbox mode for commands."),
    directory_option,
    click.option("--add-dir", multiple=True, type=_EXISTING_DIRECTORY, help="An additional writable directory."),
    config_option,
    click.option("--proactive", is_flag=True, help="Let agents delegate without an explicit request."),
    log_http_option,
)


def add_settings_options(callback: _Callback) -> _Callback:
    """Give `callback` the parameter `directory`, and keyword arguments to pass to `build_overrides`."""
    for option in reversed(_SETTINGS_OPTIONS):
        callback = option(callback)
    return callback


def build_overrides(
    model: str | None,
    sandbox: str | None,
    add_dir: Sequence[Path],
    assignments: Sequence[str],
    proactive: bool,
    log_http: str | None,
) -> dict[str, object]:
    """Convert the options of `add_settings_options` to settings overrides."""
    option_values = {
        "model": model,
        "sandbox_mode": sandbox,
        "add_dirs": [str(path) for path in add_dir],
        "agents.proactive": proactive,
        "log_http": log_http,
    }
    return merge_overrides(assignments, option_values)


def merge_overrides(assignments: Sequence[str], option_values: Mapping[str, object]) -> dict[str, object]:
    """Merge `-c KEY=VALUE` assignments with the dedicated options that were passed, which take precedence."""
    overrides = dict(parse_override(assignment) for assignment in assignments)
    return overrides | {key: value for key, value in option_values.items() if value}
