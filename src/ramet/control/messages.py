"""The control protocol: the socket's address, and its messages as length-prefixed MessagePack frames.

Events are not sent over the socket. The server reports the last committed `seq`, and the client reads the events from
the database. A client therefore receives each event once and in order however far it lags, and the server buffers no
events for it.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import msgspec
from msgspec import Struct

from ramet import errors
from ramet.api.rewind_types import RewindOptions
from ramet.api.stored_team import RevertOptions
from ramet.api.team_lookup import TeamDirectory
from ramet.events.approvals import ApprovalAnswer
from ramet.events.types import Delta
from ramet.images.image import MAX_REQUEST_BYTES, Image
from ramet.text.encoding import MAX_PROMPT_CHARS, replace_lone_surrogates

VERSION = 6
"""Raise it when a message class or one of its fields changes: the class name is the tag in a frame."""

MAX_FRAME_BYTES = 4 * MAX_PROMPT_CHARS + MAX_REQUEST_BYTES + 2**20
CONNECTION_ERRORS = (OSError, EOFError, ValueError)
"""The exceptions that `read_frame` raises when the peer has disconnected or has sent an invalid frame."""

_LENGTH_PREFIX_BYTES = 4
_MAX_ADDRESS_BYTES = 103


class _Message(Struct, frozen=True, tag=True):
    pass


class Start(_Message, frozen=True):
    """Resume the unfinished turns."""


class SendUserMessage(_Message, frozen=True):
    agent: str
    text: str
    wake: bool
    images: tuple[Image, ...] = ()


class Interrupt(_Message, frozen=True):
    agent: str
    subtree: bool


class SetProactive(_Message, frozen=True):
    proactive: bool


class Revert(_Message, frozen=True):
    options: RevertOptions


class Merge(_Message, frozen=True):
    agent: str
    force: bool


class SetGoal(_Message, frozen=True):
    """Set the root's goal and start work on it, or clear the goal if `command` is None."""

    command: str | None


class Rewind(_Message, frozen=True):
    options: RewindOptions


class Stop(_Message, frozen=True):
    reason: str


class SubscribeToApprovals(_Message, frozen=True):
    """The client answers approval requests for as long as it stays connected."""


class AnswerApproval(_Message, frozen=True):
    request_seq: int
    approved: ApprovalAnswer


class ResolveApproval(_Message, frozen=True):
    """Answer any pending request. `AnswerApproval` answers only the one that the `Switchboard` has received."""

    approval_id: int
    approved: ApprovalAnswer
    reason: str


class TeamReady(_Message, frozen=True):
    """Sent by a team's child process to its parent, before `Hello`."""

    team_directory: str


class Hello(_Message, frozen=True):
    """The server's first message. Events up to `seq` are committed.

    Its name and fields must never change, so that a client of any version can detect a mismatch.
    """

    version: int
    seq: int


class EventsCommitted(_Message, frozen=True):
    """Events up to `seq` are committed."""

    seq: int


class DeltaStreamed(_Message, frozen=True):
    delta: Delta


class ApprovalPending(_Message, frozen=True):
    """The `seq` of the unanswered `ApprovalRequested` event, or None. Sent only after `SubscribeToApprovals`."""

    request_seq: int | None


class CommandSucceeded(_Message, frozen=True):
    """The oldest unanswered command was executed."""

    result: Any = None


class CommandFailed(_Message, frozen=True):
    """The oldest unanswered command raised an error. `error_class` names a class in `ramet.errors`."""

    error_class: str
    message: str

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        """Represent `error` by its nearest base class in `ramet.errors`."""
        base_classes = (base for base in type(error).__mro__ if base.__module__ == errors.__name__)
        return cls(next(base_classes, errors.RametError).__name__, replace_lone_surrogates(str(error)))

    def to_error(self) -> errors.RametError:
        error_class: type[errors.RametError] = getattr(errors, self.error_class)
        return error_class(self.message)


ClientMessage = (
    Start
    | SendUserMessage
    | Interrupt
    | SetProactive
    | SetGoal
    | Revert
    | Merge
    | Rewind
    | Stop
    | SubscribeToApprovals
    | AnswerApproval
    | ResolveApproval
)
CommandResponse = CommandSucceeded | CommandFailed
ServerMessage = EventsCommitted | DeltaStreamed | ApprovalPending | CommandResponse


def encode_frame(message: _Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(_LENGTH_PREFIX_BYTES) + body


async def read_frame(reader: asyncio.StreamReader, message_type: Any) -> Any:
    """Read one frame and decode it as `message_type`. Raises one of `CONNECTION_ERRORS` on failure."""
    body_length = int.from_bytes(await reader.readexactly(_LENGTH_PREFIX_BYTES))
    if body_length > MAX_FRAME_BYTES:
        raise ValueError(f"The frame length {body_length} exceeds the limit of {MAX_FRAME_BYTES} bytes.")
    body = await reader.readexactly(body_length)
    try:
        return msgspec.msgpack.decode(body, type=message_type)
    except RecursionError:
        raise ValueError("The frame is nested too deeply.") from None


def get_socket_path(team_directory: TeamDirectory) -> Path:
    return team_directory.path / "control"


@contextmanager
def use_socket_address(team_directory: TeamDirectory) -> Iterator[str]:
    """Yield a path to the socket that fits in `sockaddr_un`. It is valid only inside the block."""
    socket_path = get_socket_path(team_directory)
    if len(os.fsencode(socket_path)) <= _MAX_ADDRESS_BYTES:
        yield str(socket_path)
        return
    with TemporaryDirectory(prefix="ramet-", dir="/tmp") as private_directory:  # $TMPDIR may also be too long.
        symlink_path = Path(private_directory, "team")
        symlink_path.symlink_to(team_directory.path)
        yield str(symlink_path / socket_path.name)
