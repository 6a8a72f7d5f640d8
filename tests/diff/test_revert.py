import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ramet.diff.revert import RevertConflictError, revert_change
from ramet.system.files import FileContent

property_settings = settings(deadline=None, max_examples=80, database=None, derandomize=True)


@property_settings
@given(st.lists(st.sampled_from(["unchanged", "reverted", "retained"])))
def test_revert_preserves_changes_on_adjacent_lines(line_changes):
    def build_version(*applied_changes):
        lines = (f"{number}{' edited' * (change in applied_changes)}\n" for number, change in enumerate(line_changes))
        return FileContent("".join(lines).encode(), stat.S_IFREG)

    current = build_version("reverted", "retained")
    assert revert_change(build_version(), build_version("reverted"), current) == build_version("retained")


def test_revert_conflicts_when_later_change_overlaps():
    with pytest.raises(RevertConflictError):
        revert_change(*(FileContent(data, stat.S_IFREG) for data in (b"a\n", b"b\n", b"c\n")))


@pytest.mark.slow
@property_settings
@given(
    st.dictionaries(st.integers(0, 1999), st.sampled_from(["reverted", "retained"]), max_size=8), st.integers(0, 1999)
)
def test_revert_preserves_changes_anywhere_in_long_file(line_changes, deleted_index):
    def build_version(*applied_changes):
        lines = [f"line {index}\n" for index in range(2000)]
        for index, change in line_changes.items():
            if change in applied_changes:
                lines[index] += f"{change} {index}\n"
        if "reverted" in applied_changes and line_changes.keys().isdisjoint({deleted_index - 1, deleted_index}):
            del lines[deleted_index]
        return FileContent("".join(lines).encode(), stat.S_IFREG)

    current = build_version("reverted", "retained")
    assert revert_change(build_version(), build_version("reverted"), current) == build_version("retained")
