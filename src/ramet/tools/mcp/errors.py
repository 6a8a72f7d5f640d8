"""Errors that `sdk_session` raises and that `client` can catch without importing the SDK."""

CONNECTION_CLOSED_REASON = "the connection closed"


class ConnectionLostError(Exception):
    """The connection ended during a call. `is_retry_safe` is True if the server cannot have executed the call."""

    def __init__(self, reason: str, *, is_retry_safe: bool = False) -> None:
        super().__init__(reason)
        self.is_retry_safe = is_retry_safe
