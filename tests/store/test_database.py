"""Group commit."""

from contextlib import closing

import pytest

from ramet.errors import StoreError
from ramet.store.schema import create_database
from tests.store.sample_teams import query_database

INSERT_STATEMENT = "INSERT INTO file_heads VALUES (?, 'version')"
SELECT_QUERY = "SELECT path FROM file_heads ORDER BY path"


@pytest.fixture
async def database(tmp_path):
    with closing(create_database(tmp_path / "team.db")) as database:
        yield database


def read_committed_keys(database):
    return [key for (key,) in query_database(database.name, SELECT_QUERY)]


async def test_writes_between_awaits_share_one_commit(database):
    committed_snapshots = []
    database.after_commit = lambda: committed_snapshots.append(read_committed_keys(database))
    database.write(INSERT_STATEMENT, "a")
    assert database.read(SELECT_QUERY) == [("a",)]
    assert read_committed_keys(database) == []
    database.write(INSERT_STATEMENT, "b")
    await database.wait_for_commit()
    assert committed_snapshots == [["a", "b"]]


async def test_before_commit_callback_runs_once_and_its_writes_are_awaited(database):
    database.call_before_commit(lambda: database.write(INSERT_STATEMENT, "a"))
    await database.wait_for_commit()
    assert read_committed_keys(database) == ["a"]
    database.write(INSERT_STATEMENT, "b")
    await database.wait_for_commit()  # A second run of the callback would violate the primary key.
    assert read_committed_keys(database) == ["a", "b"]


async def test_close_commits_the_writes_of_pending_callbacks(database):
    database.call_before_commit(lambda: database.write(INSERT_STATEMENT, "a"))
    database.close()
    assert read_committed_keys(database) == ["a"]


async def test_failed_commit_rolls_back_its_transaction_and_drops_later_writes(database):
    for keys in ("aa", "b"):
        for key in keys:
            database.write(INSERT_STATEMENT, key)
        with pytest.raises(StoreError, match=r"Cannot write .*UNIQUE"):
            await database.wait_for_commit()
    assert read_committed_keys(database) == []
