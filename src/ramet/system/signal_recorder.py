"""Observes SIGINT and SIGTERM in a program whose own handlers decide what they do."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType


class _RecordingHandler:
    """Records a signal, and then calls the handler that it replaced. Overlapping observers share one instance."""

    def __init__(self, replaced_handler: Callable[[int, FrameType | None], object]) -> None:
        self.replaced_handler = replaced_handler
        self.records: dict[object, list[signal.Signals]] = {}

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        for received_signals in self.records.values():
            received_signals.append(signal.Signals(signal_number))
        self.replaced_handler(signal_number, frame)


@contextmanager
def record_shutdown_signals() -> Iterator[list[signal.Signals]]:
    """Yield a list that receives each SIGINT and SIGTERM that the program handles. Only the main thread gets any."""
    received_signals: list[signal.Signals] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                stack.enter_context(_record_signal(signal_number, received_signals))
        yield received_signals


@contextmanager
def _record_signal(signal_number: signal.Signals, received_signals: list[signal.Signals]) -> Iterator[None]:
    current_handler = signal.getsignal(signal_number)
    if not callable(current_handler):  # The signal is ignored, or terminates the process.
        yield
        return
    handler = current_handler if isinstance(current_handler, _RecordingHandler) else _RecordingHandler(current_handler)
    signal.signal(signal_number, handler)
    key = object()
    handler.records[key] = received_signals
    try:
        yield
    finally:
        del handler.records[key]
        is_installed = signal.getsignal(signal_number) == handler
        if is_installed and not handler.records:
            signal.signal(signal_number, handler.replaced_handler)
