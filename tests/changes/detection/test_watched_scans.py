"""In a large project, a scan examines only the entries that inotify reports."""

import os
import sys
from pathlib import Path

import pytest

from ramet.changes.detection.scope import RecordingScope
from ramet.changes.detection.tree_walker import TreeWalker
from ramet.system import tree_watcher
from tests.support.files import write_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has inotify")


@pytest.fixture
def walk_entries(tmp_path, monkeypatch):
    """Return a function that walks a watched tree, and returns the names of the entries that it examined."""
    monkeypatch.setattr(tree_watcher, "MIN_WATCHED_ENTRIES", 0)
    for name in ("a/deep/file", "b/file", "unchanged"):
        write_file(tmp_path / name, "1")
    walker = TreeWalker(tmp_path)

    def walk_entries():
        result = walker.walk_changed_entries(RecordingScope([tmp_path], Path("/hidden")), set())
        return {os.path.relpath(path, tmp_path) for path in result.statuses}

    walk_entries()
    walk_entries()
    return walk_entries


def test_walk_examines_only_changed_entries(tmp_path, walk_entries):
    assert walk_entries() == set()
    write_file(tmp_path / "b/file", "2")
    write_file(tmp_path / "node_modules/file", "2")
    assert walk_entries() == {"b/file"}


def test_walk_follows_renamed_directory(tmp_path, walk_entries):
    (tmp_path / "a").rename(tmp_path / "c")
    assert walk_entries() == {"c", "c/deep", "c/deep/file"}
    write_file(tmp_path / "c/deep/file", "2")
    assert walk_entries() == {"c/deep/file"}


def test_walk_covers_whole_tree_after_queue_overflow(tmp_path, walk_entries):
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        os.utime(tmp_path / "a/deep/file")  # Only consecutive equal events are merged.
        os.utime(tmp_path / "b/file")
    assert "unchanged" in walk_entries()


def test_walk_finds_write_through_hard_link(tmp_path, walk_entries):
    (tmp_path / "link").hardlink_to(tmp_path / "b/file")
    assert "b/file" in walk_entries()
    assert walk_entries() == {"b/file", "link"}


def test_walk_covers_whole_tree_on_network_file_system(walk_entries, monkeypatch):
    monkeypatch.setattr(tree_watcher, "_LOCAL_FILE_SYSTEM_TYPES", {})
    assert "unchanged" in walk_entries()
    assert "unchanged" in walk_entries()
