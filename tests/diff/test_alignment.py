from hypothesis import given, settings
from hypothesis import strategies as st

from ramet.diff.alignment import compute_diff_ranges

property_settings = settings(deadline=None, max_examples=80, database=None, derandomize=True)


@property_settings
@given(st.lists(st.integers(0, 6)), st.lists(st.integers(0, 6)))
def test_diff_ranges_transform_old_version_into_new(old, new):
    rebuilt = old.copy()
    for start, stop, new_start, new_stop in reversed(compute_diff_ranges(old, new)):
        rebuilt[start:stop] = new[new_start:new_stop]
    assert rebuilt == new


def test_diff_finds_distant_changes_in_long_file():
    old = list(range(30_000))
    new = [-1, *old[:9_000], *old[9_010:20_000], -2, *old[20_001:]]
    assert compute_diff_ranges(old, new) == [
        (0, 0, 0, 1),
        (9_000, 9_010, 9_001, 9_001),
        (20_000, 20_001, 19_991, 19_992),
    ]


def test_diff_finds_changes_among_equal_lines():
    old = ["a", *["x"] * 20_000, "z"]
    assert compute_diff_ranges(old, ["A", *["x"] * 9_999, "y", *["x"] * 10_001, "Z"]) == [
        (0, 1, 0, 1),
        (10_000, 10_000, 10_000, 10_001),
        (20_001, 20_002, 20_002, 20_003),
    ]
