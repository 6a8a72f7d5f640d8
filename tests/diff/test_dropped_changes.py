import pytest

from ramet.diff.dropped_changes import restore_dropped_lines


def to_lines(words):
    return "".join(f"{word}\n" for word in words.split()).encode()


OWN = "a b c own d e f"
MERGED = "a added b c <<<<<<< own ======= other >>>>>>> d changed"


@pytest.mark.parametrize(
    ("resolved", "expected"),
    [
        ("a added b c own other d changed", "a added b c own other d changed"),
        ("a added b c own d changed", "a added b c own d changed"),
        ("a b c own d e f", "a added b c own d changed"),
        ("top a b c x y z d e f", "top a added b c x y z d changed"),
        ("a edited b c own d edited", "a edited b c own d edited"),
        ("a b c own added d changed", "a b c own added d changed"),
    ],
    ids=["both_sides", "one_side_of_conflict", "whole_file", "shifted", "edited", "moved"],
)
def test_restore_dropped_lines_restores_only_undone_changes(resolved, expected):
    assert restore_dropped_lines(to_lines(OWN), to_lines(MERGED), to_lines(resolved)) == to_lines(expected)
