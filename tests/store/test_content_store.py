import os
import random
import stat
from contextlib import closing

import pytest

from ramet.errors import StoreError
from ramet.store.chunking import LARGE_CONTENT_BYTES, split_into_chunks
from ramet.store.content_store import ContentStore
from ramet.system.files import FileContent, compute_version

MODE = stat.S_IFREG | 0o644
TEXT = b"".join(b"line %d\n" % index for index in range(50_000))


@pytest.fixture
def store(tmp_path):
    with closing(ContentStore(tmp_path / "contents.db")) as store:
        yield store


@pytest.mark.parametrize("data", [b"", b"x", b"\n" * 100_000, bytes(100_000), TEXT], ids=len)
def test_content_round_trips(store, data):
    version = store.save_content(MODE, [data[:70_000], data[70_000:]], len(data))
    assert version == compute_version(FileContent(data, MODE))
    assert (store.get_size(version), b"".join(store.iter_chunks(version))) == (len(data), data)


@pytest.mark.parametrize("data", [TEXT, random.Random(0).randbytes(500_000)], ids=["text", "binary"])
def test_insertion_changes_few_chunks(data):
    edited = data[:1000] + b"an inserted line\n" + data[1000:]
    new_chunks = set(split_into_chunks([edited], len(edited))) - set(split_into_chunks([data], len(data)))
    assert sum(map(len, new_chunks)) < len(data) / 10


def test_chunks_do_not_depend_on_block_size():
    blocks = [TEXT[offset : offset + 999] for offset in range(0, len(TEXT), 999)]
    assert list(split_into_chunks(blocks, len(TEXT))) == list(split_into_chunks([TEXT], len(TEXT)))


def test_store_files_are_private(store, tmp_path):
    previous_umask = os.umask(0)
    try:
        store.save_content(MODE, [b"secret"], 6)
    finally:
        os.umask(previous_umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("contents.db*")} == {0o600}


def test_reading_missing_version_creates_no_file(store, tmp_path):
    assert store.get_size("100644-0") is None
    with pytest.raises(StoreError, match="100644-0"):
        list(store.iter_chunks("100644-0"))
    assert not list(tmp_path.glob("contents.db*"))


def test_large_contents_share_packed_chunks(store, tmp_path):
    data = random.Random(0).randbytes(2**21)
    for content in (data, data + b"appended"):
        version = store.save_content(MODE, [content], size=LARGE_CONTENT_BYTES + 1)
        assert b"".join(store.iter_chunks(version)) == content
    status = (tmp_path / "contents.pack").stat()
    assert len(data) < status.st_size < 1.1 * len(data)
    assert stat.S_IMODE(status.st_mode) == 0o600
