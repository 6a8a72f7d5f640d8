"""Queries on paths."""

from pathlib import Path

import pytest

from ramet.system.paths import find_deepest_ancestor, find_repository_root, path_exists
from tests.support.files import write_file


@pytest.mark.parametrize(
    ("path", "expected_ancestor"),
    [("/a/b/c", Path("/a/b")), ("/a/b", Path("/a/b")), ("/a/bc", Path("/a")), ("/ab", None)],
)
def test_find_deepest_ancestor_compares_whole_components(path, expected_ancestor):
    assert find_deepest_ancestor(Path(path), [Path("/a/b"), Path("/a")]) == expected_ancestor


def test_path_exists_is_true_for_dangling_symlink(tmp_path):
    (tmp_path / "link").symlink_to("missing")
    assert path_exists(tmp_path / "link")
    assert not path_exists(tmp_path / "missing")


@pytest.mark.parametrize("marker_file", [".git", ".git/HEAD"])
def test_find_repository_root_skips_git_directory_without_head(tmp_path, marker_file):
    write_file(tmp_path / marker_file, "")
    (tmp_path / "inner/.git").mkdir(parents=True)
    assert find_repository_root(tmp_path / "inner") == tmp_path
