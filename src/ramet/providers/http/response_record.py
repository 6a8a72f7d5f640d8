"""What has been received of one response, for error messages and the `log_http` directory."""

import re
from collections.abc import Mapping

_REQUEST_ID_HEADERS = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")
_REQUEST_ID_PATTERN = r"(?a)[\w.:=+/-]{1,128}"


class ResponseRecord:
    """`status` is None until the headers arrive. `body_chunks` stays empty unless `keeps_body`."""

    def __init__(self, *, keeps_body: bool) -> None:
        self.status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.body_chunks: list[bytes] = []
        self._keeps_body = keeps_body

    def add_chunk(self, chunk: bytes) -> None:
        if self._keeps_body:
            self.body_chunks.append(chunk)

    def find_request_id(self) -> str | None:
        """Return the id under which the provider's support can find the request."""
        values = (self.headers.get(name, "") for name in _REQUEST_ID_HEADERS)
        return next((value for value in values if re.fullmatch(_REQUEST_ID_PATTERN, value)), None)
