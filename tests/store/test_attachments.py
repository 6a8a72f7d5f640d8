"""The blob table, and the items that refer to it."""

from contextlib import closing

import pytest

from ramet.conversation.items import Attachment, UserMessage
from ramet.errors import StoreError
from ramet.events.types import MessageQueued
from ramet.store.schema import create_memory_database
from ramet.store.team_store import TeamStore

IMAGE_DATA = bytes(range(256))


@pytest.fixture
async def store():
    with closing(create_memory_database()) as database:
        yield TeamStore(database)


async def test_stored_item_refers_to_its_attachment_data(store):
    message = UserMessage("Look.", (store.save_attachment(IMAGE_DATA, "image/png", "plot.png"),))
    store.add_event(MessageQueued(seq=1, item=message))
    loaded_message = store.load_item(1)
    assert loaded_message == message
    assert store.load_attachment_data(loaded_message.attachments) == {message.attachments[0].digest: IMAGE_DATA}


async def test_identical_content_is_stored_once(store):
    attachments = [store.save_attachment(IMAGE_DATA, "image/png", name) for name in ("a.png", "b.png")]
    assert attachments[0].digest == attachments[1].digest
    assert store.database.read("SELECT count(*) FROM blobs") == [(1,)]


async def test_missing_blob_raises_store_error(store):
    with pytest.raises(StoreError, match="blob 00 is missing"):
        store.load_attachment_data([Attachment("00", "image/png")])
