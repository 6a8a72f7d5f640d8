"""Handling of the signals that request a shutdown: SIGINT, SIGTERM and SIGHUP."""

import asyncio
import logging
import signal
from collections.abc import Callable

_logger = logging.getLogger(__name__)

SHUTDOWN_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def add_shutdown_handler(on_shutdown: Callable[[signal.Signals], object]) -> None:
    """Call `on_shutdown` on the running event loop when the first shutdown signal arrives.

    Later signals are discarded, so that they cannot interrupt the clean-up. If the process was started with SIGHUP
    ignored, as under `nohup`, it stays ignored.
    """
    is_shutting_down = False

    def handle_signal(signal_number: signal.Signals) -> None:
        nonlocal is_shutting_down
        _logger.debug("Received %s", signal_number.name)
        if not is_shutting_down:
            is_shutting_down = True
            on_shutdown(signal_number)

    loop = asyncio.get_running_loop()
    for signal_number in _list_handled_signals():
        loop.add_signal_handler(signal_number, handle_signal, signal_number)


def restore_default_handlers() -> None:
    """Let the next shutdown signal terminate the process immediately."""
    for signal_number in _list_handled_signals():
        signal.signal(signal_number, signal.SIG_DFL)


def exit_with_signal(signal_number: signal.Signals) -> None:
    """Terminate the process by the default action of `signal_number`, without waiting for other threads."""
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


def _list_handled_signals() -> list[signal.Signals]:
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return [signal.SIGINT, signal.SIGTERM]
    return list(SHUTDOWN_SIGNALS)
