"""The unread mail of one agent."""

from ramet.conversation.items import Mail
from ramet.store.records import DeliveryKind, MailboxEntry


class Mailbox:
    """A FIFO queue of entries, with constant-time queries by delivery kind and by sender."""

    __slots__ = ("_last_seqs", "entries")

    def __init__(self) -> None:
        self.entries: list[MailboxEntry] = []
        self._last_seqs: dict[str, int] = {}
        """The seq of the newest entry, read or unread, for each delivery kind and for each sender's path."""

    def add_entry(self, entry: MailboxEntry) -> None:
        self.entries.append(entry)
        self._last_seqs[entry.delivery_kind] = entry.seq
        if isinstance(entry.item, Mail):
            self._last_seqs[entry.item.sender] = entry.seq

    def take_entries(self, count: int) -> list[MailboxEntry]:
        """Remove and return the oldest `count` entries."""
        oldest_entries = self.entries[:count]
        self.entries = self.entries[count:]
        return oldest_entries

    def has_kind(self, delivery_kind: DeliveryKind, after_seq: int = 0) -> bool:
        """Return whether an entry of `delivery_kind` that was queued after `after_seq` is unread."""
        return self._has_unread(delivery_kind, after_seq)

    def has_mail_from(self, sender_path: str, after_seq: int = 0) -> bool:
        """Return whether mail from `sender_path` that was queued after `after_seq` is unread."""
        return self._has_unread(sender_path, after_seq)

    def _has_unread(self, key: str, after_seq: int) -> bool:
        if not self.entries:
            return False
        last_seq = self._last_seqs.get(key, 0)
        return last_seq > after_seq and last_seq >= self.entries[0].seq
