import sqlite3

import pytest

from ramet.errors import StoreError
from ramet.store.database import Database


def test_contents_first_used_after_close_are_not_opened(tmp_path):
    database = Database(sqlite3.connect(tmp_path / "team.db"), "team")
    database.close()
    with pytest.raises(StoreError, match="is closed"):
        database.contents.save_signature("signature", "version")
    assert not (tmp_path / "contents.db").exists()
