from rich.cells import cell_len

from ramet.cli.console import format_table


def test_format_table_aligns_wide_combining_and_control_characters():
    rows = [["漢字", "1", "|"], ["e\u0301", "22", "|"], ["👩‍🔬\ta\nb", "3", "|"], ["\x1b", "4", "|"]]
    lines = list(format_table(rows, right_aligned_columns=[1]))
    assert len({cell_len(line) for line in lines}) == 1
    assert all(line.endswith("  |") for line in lines)
