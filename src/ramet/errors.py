"""Exceptions for failures that a user or a model can act on. Any other exception indicates a bug."""

from importlib.util import find_spec


class RametError(Exception):
    """Base class of expected failures. The message tells the user how to recover."""


class SettingsError(RametError):
    """A setting, a command-line flag or a user-written file is invalid."""


class StoreError(RametError):
    """A team's database cannot be found, opened or written."""


class TeamLockedError(StoreError):
    """Another process holds the team's exclusive lock."""


class NewerFormatError(StoreError):
    """The team's database was written by a later release, in a format that this release cannot read."""


class Refused(RametError):
    """A call was rejected without being executed. A model receives the message as an error result and continues."""


class _PartialResultsError(RametError):
    def __init__(self, message: str, results: list[object] | None = None) -> None:
        super().__init__(message)
        self.results = results or []
        """When raised by `Team.map`: the answer or the exception for each input, in input order."""


class AgentFailed(_PartialResultsError):
    """An agent's turn ended without an answer, because of an error or an interrupt."""


class Suspended(_PartialResultsError):
    """The team stopped with unfinished turns, for the reason in the message. It can be resumed."""


def build_missing_extra_error(feature: str, extra: str) -> SettingsError:
    """Return the error for a `feature` whose optional dependency group `extra` is not installed."""
    return SettingsError(f'{feature} needs an extra. In ramet\'s checkout, run: pip install ".[{extra}]"')


def require_extra(feature: str, extra: str, *module_names: str) -> None:
    """Raise `SettingsError` unless all the top-level modules in `module_names` are installed. Imports none of them."""
    if not all(find_spec(module_name) for module_name in module_names):
        raise build_missing_extra_error(feature, extra)


class RevertFailedError(Refused):
    """Some file cannot be reverted, so none was."""
