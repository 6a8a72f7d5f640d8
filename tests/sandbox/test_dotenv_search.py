import os
import shutil
import sys

import pytest

from ramet.sandbox import dotenv_search
from ramet.sandbox.dotenv_search import DotenvFinder
from ramet.system import tree_watcher
from tests.support.files import write_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has inotify")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_watcher, "MIN_WATCHED_ENTRIES", 0)
    monkeypatch.setattr(tree_watcher, "_MAX_ACTIVE_WATCHERS", sys.maxsize)
    write_file(tmp_path / "project/a/b/file", "")
    return tmp_path / "project"


async def create_watching_finder(root):
    """The first search starts the watcher, and the second adds the watches."""
    finder = DotenvFinder()
    await finder.find_paths(root)
    await finder.find_paths(root)
    return finder


async def test_search_lists_no_unchanged_directory(root, monkeypatch):
    finder = await create_watching_finder(root)
    write_file(root / "a/b/.env", "")
    write_file(root / "new/prod.env", "")
    listed_directories = []
    scandir = os.scandir
    with monkeypatch.context() as patcher:
        patcher.setattr(os, "scandir", lambda path: listed_directories.append(path) or scandir(path))
        paths = await finder.find_paths(root)
    assert paths == {f"{root}/a/b/.env", f"{root}/new/prod.env"}
    assert listed_directories == [f"{root}/new"]


async def test_search_follows_moved_directories(root):
    finder = await create_watching_finder(root)
    write_file(root.parent / "outside/deep/.env", "")
    (root.parent / "outside").rename(root / "a/inside")
    (root / "a").rename(root / "moved")
    assert f"{root}/moved/inside/deep/.env" in await finder.find_paths(root)
    (root / "moved/b/.env.local").symlink_to("file")
    assert f"{root}/moved/b/.env.local" in await finder.find_paths(root)


async def test_search_covers_directories_that_a_removal_brings_within_the_limit(root, monkeypatch):
    monkeypatch.setattr(dotenv_search, "_MAX_SEARCHED_DIRECTORIES", 3)
    (root / "other").mkdir()
    finder = await create_watching_finder(root)
    write_file(root / "a/b/.env", "")
    (root / "other").rmdir()
    assert await finder.find_paths(root) == {f"{root}/a/b/.env"}


async def test_search_covers_recreated_root(root):
    finder = await create_watching_finder(root)
    shutil.rmtree(root)
    write_file(root / "a/.env", "")
    assert await finder.find_paths(root) == {f"{root}/a/.env"}


async def test_search_works_without_watcher(root, monkeypatch):
    monkeypatch.setattr(tree_watcher, "_MAX_ACTIVE_WATCHERS", 0)
    monkeypatch.setattr("ramet.system.globs._MAX_UNCACHED_SECONDS", float("inf"))
    finder = await create_watching_finder(root)
    write_file(root / "a/b/.env", "")
    assert await finder.find_paths(root) == {f"{root}/a/b/.env"}
