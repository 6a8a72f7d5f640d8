"""The options and the result of a revert. Importing this module is cheap, so the control protocol can use it."""

from msgspec import Struct


class RevertOptions(Struct, frozen=True, kw_only=True):
    agent: str | None = None
    """The path of the agent whose changes to revert, or None for the team."""
    dry_run: bool = False
    force: bool = False
    """Also revert the changes that have since been committed."""
    include_uncertain: bool = False
    """Also revert the changes that the agent or the team only may have made."""
    excluded_paths: tuple[bytes, ...] = ()
    """Files and directories to leave unchanged, relative to the team's directory."""


class RevertResult(Struct, frozen=True):
    files: list[str]
    """The files that were changed or, in a dry run, would be."""
    notes: list[str]
    """One line for each change that is uncertain, committed or not merged, and for the backup directory."""
