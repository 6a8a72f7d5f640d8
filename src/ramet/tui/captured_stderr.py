"""Collects what is written to standard error while the UI owns the terminal, such as a download's progress bar."""

from rich.text import Text


class CapturedStderr:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._partial_line = ""

    @property
    def progress_line(self) -> str:
        """The line that has no newline yet, which a progress bar overwrites with carriage returns."""
        return _get_visible_text(self._partial_line) if self._partial_line else ""

    def write(self, text: str) -> list[str]:
        """Append `text`, and return the non-blank lines that it completes."""
        *raw_lines, partial_line = (self._partial_line + text).split("\n")
        overwritten_length = partial_line.rstrip("\r").rfind("\r") + 1
        self._partial_line = partial_line[overwritten_length:]
        new_lines = [line for line in map(_get_visible_text, raw_lines) if line]
        self.lines += new_lines
        return new_lines


def _get_visible_text(line: str) -> str:
    """Return the text after the last carriage return in `line`, without ANSI styles."""
    return Text.from_ansi(line.rstrip("\r").rpartition("\r")[2]).plain.rstrip()
