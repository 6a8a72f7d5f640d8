"""The exit codes of the `ramet` command."""

import signal

from ramet.errors import RametError, Refused, RevertFailedError, SettingsError, Suspended

SUCCESS = 0
FAILURE = 1
INVALID_INPUT = 2
SUSPENDED = 3


def get_error_exit_code(error: RametError) -> int:
    if isinstance(error, Suspended):
        return SUSPENDED
    if isinstance(error, SettingsError | Refused) and not isinstance(error, RevertFailedError):
        return INVALID_INPUT
    return FAILURE


def get_signal_exit_code(signal_number: signal.Signals) -> int:
    """Follow the shell's convention for a process that a signal terminated."""
    return 128 + signal_number
