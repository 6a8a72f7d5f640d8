import stat

import pytest

from ramet.workspace.overflow_files import OverflowFiles


def test_text_is_named_by_content_and_read_back_exactly(tmp_path):
    overflow_files = OverflowFiles(tmp_path / "shared")
    path = overflow_files.write_text("é\r\n")
    assert overflow_files.write_text("é\r\n") == path
    assert overflow_files.write_text("other") != path
    assert overflow_files.read_text(path.name) == "é\r\n"
    assert overflow_files.read_text("missing.txt") is None


def test_write_creates_private_shared_directory_and_subdirectories(tmp_path):
    path = OverflowFiles(tmp_path / "shared").write_bytes(b"\xff", "replaced/1/f")
    assert path == tmp_path / "shared/replaced/1/f"
    assert path.read_bytes() == b"\xff"
    assert stat.S_IMODE((tmp_path / "shared").stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["../outside", "inner/../../outside", "{tmp_path}/outside", "."])
def test_name_outside_shared_directory_is_rejected(tmp_path, name):
    with pytest.raises(ValueError, match="relative path"):
        OverflowFiles(tmp_path / "shared").write_text("x", name.format(tmp_path=tmp_path))
    assert list(tmp_path.iterdir()) == []
