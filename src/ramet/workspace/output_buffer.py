"""A bounded buffer for the unread output of a command."""

import codecs
from collections.abc import Callable

from ramet.text.redaction import SecretRedactor
from ramet.text.truncation import truncate_middle

RETAINED_BYTES = 1_000_000
"""The buffer retains this many bytes at the start of the output, and as many at the end."""


class OutputBuffer:
    def __init__(self, redactor: SecretRedactor | None = None) -> None:
        self.dropped_bytes = 0
        self._redactor = redactor or SecretRedactor()
        self._withheld_text = ""
        self._head = bytearray()
        self._tail = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def append_bytes(self, data: bytes) -> None:
        head_capacity = RETAINED_BYTES - len(self._head)
        self._head += data[:head_capacity]
        self._tail += data[head_capacity:]
        excess_bytes = len(self._tail) - RETAINED_BYTES
        if excess_bytes > 0:
            del self._tail[:excess_bytes]
            self.dropped_bytes += excess_bytes

    def take_text(
        self, max_chars: int, *, is_final: bool, on_truncation: Callable[[str], None] = lambda text: None
    ) -> str:
        """Empty the buffer. Unless `is_final`, an incomplete last character or secret is retained for the next call.

        If the text exceeds `max_chars`, `on_truncation` receives all that the buffer retained.
        """
        if self.dropped_bytes:
            head = self._decode_and_redact(self._head, is_final=True)
            tail = self._decode_and_redact(self._tail, is_final)
            full_text = self._join_with_gap(head, tail, RETAINED_BYTES)
            text = self._join_with_gap(head, tail, max_chars // 2)
        else:
            full_text = self._decode_and_redact(self._head + self._tail, is_final)
            text = truncate_middle(full_text, max_chars)
        if len(full_text) > max_chars:
            on_truncation(full_text)
        self._head = bytearray()
        self._tail = bytearray()
        self.dropped_bytes = 0
        return text.replace("\0", "\N{REPLACEMENT CHARACTER}")

    def _decode_and_redact(self, data: bytearray, is_final: bool) -> str:
        text = self._withheld_text + self._decoder.decode(data, is_final)
        self._withheld_text = ""
        if not is_final:
            text, self._withheld_text = self._redactor.split_incomplete_secret(text)
        return self._redactor.redact(text)

    def _join_with_gap(self, head: str, tail: str, chars_per_end: int) -> str:
        tail_start = max(len(tail) - chars_per_end, 0)
        omitted_bytes = self.dropped_bytes + len(head[chars_per_end:].encode()) + len(tail[:tail_start].encode())
        return f"{head[:chars_per_end]}\n[… about {omitted_bytes:,} bytes left out …]\n{tail[tail_start:]}"
