"""Reads terminal input, and suspends the process for job control."""

import codecs
import os
import select
import signal
import termios
from contextlib import suppress

from textual import constants
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

_POLL_SECONDS = 0.1
_READ_BYTES = 65_536
_ESCAPE_TIMEOUT_SECONDS = constants.ESCAPE_DELAY if "ESCDELAY" in os.environ else 0.01
_UNAMBIGUOUS_ESCAPE = "\x1b[27u"
"""The escape key in the Kitty keyboard protocol, where it cannot be mistaken for the start of a sequence."""


class TerminalDriver(LinuxDriver):
    """Textual's driver takes 100 to 200 ms to recognize the escape key, and crashes on input that is not UTF-8."""

    def run_input_thread(self) -> None:
        parser = XTermParser()
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while not self.exit_event.is_set():
            if self._wait_for_input(_POLL_SECONDS):
                data = os.read(self.fileno, _READ_BYTES)
                if not data:
                    return
                is_escape_key = data == b"\x1b" and not self._wait_for_input(_ESCAPE_TIMEOUT_SECONDS)
                text = _UNAMBIGUOUS_ESCAPE if is_escape_key else decoder.decode(data)
                if text:
                    for event in parser.feed(text):
                        self.process_message(event)
            for event in parser.tick():
                self.process_message(event)

    def _wait_for_input(self, timeout_seconds: float) -> bool:
        readable_descriptors, _, _ = select.select([self.fileno], [], [], timeout_seconds)
        return bool(readable_descriptors)


def suspend_process_group() -> None:
    """Stop the process group, including any wrapper such as `uv run`, until it is in the foreground again.

    The kernel ignores SIGTSTP if no shell could continue the group. Textual's handler would stop only this process,
    and would do so even without a shell.
    """
    previous_handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.killpg(0, signal.SIGTSTP)
    with suppress(termios.error):
        termios.tcdrain(0)  # After `bg`, this raises SIGTTOU, which stops the process again.
    signal.signal(signal.SIGTSTP, previous_handler)
