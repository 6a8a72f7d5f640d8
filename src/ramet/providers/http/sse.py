"""An incremental parser for server-sent events."""

from codecs import BOM_UTF8

from ramet.providers.protocol import ProviderError

MAX_EVENT_BYTES = 32 << 20

_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")


class SseParser:
    """Extracts the data of each event from arbitrarily split chunks, in linear time.

    It operates on bytes, so neither U+2028 nor a character split between chunks needs special handling.
    Event names are ignored, because all three wire formats repeat them in the data.
    """

    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._max_event_bytes = max_event_bytes
        self._partial_line = bytearray()
        self._data_lines: list[bytes] = []
        self._event_size = 0
        self._is_after_carriage_return = False
        self._is_first_line = True

    def feed_chunk(self, chunk: bytes) -> list[bytes]:
        """Return the data of the events that `chunk` completes. Raise `ProviderError` above `max_event_bytes`."""
        events = []
        for line in self._split_lines(chunk):
            if not line:
                data = b"\n".join(self._data_lines)
                if data:
                    events.append(data)
                self._data_lines = []
                self._event_size = 0
            elif line.startswith(b"data:") or line == b"data":
                self._data_lines.append(line[6:] if line[5:6] == b" " else line[5:])
                self._event_size += len(line)
                if self._event_size > self._max_event_bytes:
                    break
        if self._event_size + len(self._partial_line) > self._max_event_bytes:
            raise ProviderError(f"a response event exceeds the limit of {self._max_event_bytes:,} bytes")
        return events

    def _split_lines(self, chunk: bytes) -> list[bytes]:
        """Return the lines that `chunk` completes, and buffer the remainder."""
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._is_after_carriage_return and chunk[0] == _LINE_FEED:
            del lines[0]  # A CRLF was split between two chunks.
        self._is_after_carriage_return = chunk[-1] == _CARRIAGE_RETURN
        remainder = b"" if chunk[-1] in b"\r\n" else lines.pop()
        if lines and self._partial_line:
            lines[0] = b"".join((self._partial_line, lines[0]))
            self._partial_line.clear()
        self._partial_line += remainder
        if lines and self._is_first_line:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            self._is_first_line = False
        return lines
