"""The input history file."""

import stat

from ramet.tui.input_history import InputHistory


def test_history_file_is_readable_only_by_owner(tmp_path):
    path = tmp_path / "history"
    InputHistory(path).add_entry("secret")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_history_skips_corrupt_lines(tmp_path):
    path = tmp_path / "history"
    InputHistory(path).add_entry("one\ntwo")
    path.write_bytes(path.read_bytes() + b'\xff{\n3\n"three"\n')
    assert InputHistory(path).entries == ["one\ntwo", "three"]


def test_history_retains_entries_when_file_is_unwritable(tmp_path):
    history = InputHistory(tmp_path)
    history.add_entry("unsaved")
    assert history.entries == ["unsaved"]
