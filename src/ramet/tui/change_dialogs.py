"""The screens of `/diff` and `/rewind`."""

from typing import ClassVar, NamedTuple

from textual.binding import Binding, BindingType

from ramet.api.changed_files import ChangedFile, ChangedFileList
from ramet.api.rewind_types import UserPrompt
from ramet.events.agent_spec import ROOT
from ramet.text.formatting import join_names
from ramet.text.truncation import truncate_to_line
from ramet.tui.dialogs import PagerScreen, PickerRow, PickerScreen, format_age
from ramet.tui.rendering.diffs import render_diff
from ramet.tui.rendering.styled_text import BOLD, DIM, ERROR, SUCCESS, WARNING, Line, wrap_text

_MAX_LINES_PER_FILE = 2000
_MAX_TOTAL_LINES = 20_000
"""Later files show only their heading."""
_MAX_TITLE_CHARS = 200


class DiffScreen(PagerScreen):
    def __init__(self, changed_files: ChangedFileList) -> None:
        super().__init__("File changes")
        self._changed_files = changed_files

    def render_all_lines(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for note in self._changed_files.notes:
            lines += wrap_text(note, width, WARNING)
        for file in self._changed_files.files:
            if lines:
                lines.append([])
            lines.append(_render_file_heading(file))
            lines += render_diff(file.diff, width, _MAX_LINES_PER_FILE if len(lines) < _MAX_TOTAL_LINES else 0)
        return lines or [[("The team has changed no file.", DIM)]]


class RewindChoice(NamedTuple):
    prompt_number: int
    keep_files: bool = False


class PromptPickerScreen(PickerScreen[RewindChoice]):
    """Lists the user's prompts, newest first."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+k", "accept_keeping_files", priority=True)]

    def __init__(self, prompts: list[UserPrompt]) -> None:
        rows = [_build_prompt_row(prompt) for prompt in reversed(prompts)]
        super().__init__("Rewind to before a prompt", rows, [("enter", "rewind"), ("ctrl+k", "keep the files")])

    def action_accept_keeping_files(self) -> None:
        if self.selected_value:
            self.dismiss(self.selected_value._replace(keep_files=True))


def _render_file_heading(file: ChangedFile) -> Line:
    return [
        (file.name, BOLD),
        (f"  +{file.added_line_count}", SUCCESS),
        (f" -{file.removed_line_count}", ERROR),
        (f"  {join_names(file.agents)}", DIM),
    ]


def _build_prompt_row(prompt: UserPrompt) -> PickerRow[RewindChoice]:
    title = f"{prompt.number:>3}  {truncate_to_line(prompt.text, _MAX_TITLE_CHARS)}"
    recipient = "" if prompt.agent == ROOT else prompt.agent
    details = [(f"{recipient} {format_age(prompt.at):>8}", DIM)]
    return PickerRow(RewindChoice(prompt.number), title, details, f"{prompt.number} {prompt.text}")
