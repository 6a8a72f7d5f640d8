"""Writes each HTTP request and its response to the `log_http` directory, without secrets."""

import asyncio
import itertools
import logging
import os
import re
import weakref
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from ramet.errors import SettingsError
from ramet.providers.http.endpoint import Endpoint
from ramet.providers.http.response_record import ResponseRecord
from ramet.text.redaction import SecretRedactor

logger = logging.getLogger(__name__)

_PUBLIC_REQUEST_HEADER_PATTERN = re.compile(r"accept(-encoding)?|content-type|user-agent|anthropic-(version|beta)")
"""Any other request header can be a gateway's credential."""
_SECRET_RESPONSE_HEADER_PATTERN = re.compile(r"(?i)cookie|authoriz|location|key|secret|token$")
_MAX_AGENT_NAME_CHARS = 80

_exchange_numbers = itertools.count(1)
"""Shared by all the teams of a process, because they can log to the same directory."""


class ExchangeLog:
    """The log of one team or worker. `secrets` are removed in addition to those of each request's endpoint."""

    def __init__(self, directory: Path, secrets: Iterable[str]) -> None:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Files are created relative to the descriptor, because a command could replace the path with a symlink.
            self._directory_descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise SettingsError(f"Cannot create the log_http directory {directory}: {error.strerror}.") from None
        weakref.finalize(self, os.close, self._directory_descriptor)
        if not os.access(directory, os.W_OK):
            raise SettingsError(f"The log_http directory {directory} is not writable.")
        self._directory = directory
        self._secrets = tuple(secrets)

    @asynccontextmanager
    async def log_exchange(
        self, endpoint: Endpoint, agent: str, body_chunks: list[bytes]
    ) -> AsyncIterator[ResponseRecord]:
        """Write the request on entry. On exit, write the yielded record, and any exception as its last line."""
        file_stem = _build_file_stem(agent)
        write_file = partial(self._write_file, endpoint)
        await asyncio.to_thread(
            write_file, f"{file_stem}.request.txt", [_encode_request_head(endpoint), *body_chunks, b"\n"]
        )
        record = ResponseRecord(keeps_body=True)
        failure_line = b""
        try:
            yield record
        except BaseException as error:
            failure_line = f"\n[ramet] {str(error) or type(error).__name__}\n".encode(errors="replace")
            raise
        finally:
            chunks = [_encode_response_head(record), *record.body_chunks, failure_line]
            await asyncio.to_thread(write_file, f"{file_stem}.response.txt", chunks)

    def _write_file(self, endpoint: Endpoint, file_name: str, chunks: list[bytes]) -> None:
        redactor = SecretRedactor((*endpoint.secrets, *self._secrets))
        text = redactor.redact(b"".join(chunks).decode(errors="surrogateescape"))
        try:
            with open(file_name, "xb", opener=partial(os.open, mode=0o600, dir_fd=self._directory_descriptor)) as file:
                file.write(text.encode(errors="surrogateescape"))
        except OSError as error:  # A full disk must not discard a reply that has been paid for.
            logger.warning("Cannot write %s: %s", self._directory / file_name, error.strerror)


def _build_file_stem(agent: str) -> str:
    agent_name = re.sub(r"(?a)[^\w-]+", ".", agent)[-_MAX_AGENT_NAME_CHARS:].strip(".")
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{os.getpid()}-{next(_exchange_numbers):06}-{agent_name}"


def _encode_request_head(endpoint: Endpoint) -> bytes:
    hidden_names = itertools.filterfalse(_PUBLIC_REQUEST_HEADER_PATTERN.fullmatch, endpoint.headers)
    return _encode_head(f"POST {endpoint.display_url}", endpoint.headers, set(hidden_names))


def _encode_response_head(record: ResponseRecord) -> bytes:
    if record.status is None:
        return b""
    hidden_names = filter(_SECRET_RESPONSE_HEADER_PATTERN.search, record.headers)
    return _encode_head(f"HTTP {record.status}", record.headers, set(hidden_names))


def _encode_head(first_line: str, headers: Mapping[str, str], hidden_names: set[str]) -> bytes:
    header_lines = (f"{name}: {'[hidden]' if name in hidden_names else value}\n" for name, value in headers.items())
    return f"{first_line}\n{''.join(header_lines)}\n".encode(errors="replace")
