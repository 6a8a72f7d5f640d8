"""The client of the control socket: a proxy for a team that runs in another process."""

import asyncio
import logging
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any, Self, cast

import msgspec

from ramet.api.rewind_types import RewindOptions, RewindResult
from ramet.api.stored_team import RevertOptions, RevertResult, StoredTeam
from ramet.api.team_lookup import TeamDirectory
from ramet.control import messages
from ramet.conversation.items import UserMessage
from ramet.errors import RametError, StoreError
from ramet.events.approvals import ApprovalAnswer
from ramet.events.subscribers import SubscriberList
from ramet.events.types import ApprovalAnswered, ApprovalRequested, Delta, Event, MessageQueued, Rewound, TeamOpened
from ramet.images.image import ImageSource
from ramet.images.loading import load_images
from ramet.text.encoding import MAX_PROMPT_CHARS, replace_lone_surrogates, validate_text
from ramet.text.truncation import truncate_to_line

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.03
_BATCH_SIZE = 10
"""The number of events or frames handled per iteration of the event loop, which may also be drawing a screen."""
_REPLAY_BATCH_SIZE = 100

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class TeamNotRunningError(RametError):
    """No process runs the team. A message or prompt that raised this error was not delivered."""


class RemoteTeam:
    """The subset of `Team` that observes and controls a team, with agents named by path. Use it in `async with`.

    Exiting the block leaves the team running. A team that is starting or closing has no socket, so entering waits up
    to `connect_timeout_seconds` for it, and raises `TeamNotRunningError` if the team has closed. If `streams` is
    passed, that connection is used instead of the socket.
    """

    def __init__(
        self,
        team_directory: TeamDirectory,
        environ: Mapping[str, str] | None = None,
        *,
        connect_timeout_seconds: float = 15,
        streams: _Streams | None = None,
    ) -> None:
        self.team_directory = team_directory
        self._environ = environ
        self._connect_timeout_seconds = connect_timeout_seconds
        self._streams = streams
        self._stack = AsyncExitStack()
        self._subscribers = SubscriberList()
        self._on_approval_request: Callable[[ApprovalRequested | None], None] = lambda request: None
        self._pending_responses: deque[asyncio.Future[messages.CommandResponse | None]] = deque()
        """One future per unanswered command, oldest first. The result is None if the connection closes."""
        self._last_seq = 0
        """The last event that was published to the subscribers, or that preceded the connection."""

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            if self._streams:
                reader, self._writer = await self._read_handshake(self._streams)
            else:
                reader, self._writer = await self._connect_with_retries()
            stack.callback(self._writer.transport.abort)
            self.stored_team = stack.enter_context(StoredTeam(self.team_directory, self._environ))
            self._reader_task = asyncio.create_task(self._read_messages(reader))
            stack.push_async_callback(asyncio.wait, [self._reader_task])
            stack.callback(self._reader_task.cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self._stack.aclose()

    @property
    def id(self) -> str:
        return self.team_directory.id

    def subscribe(
        self,
        on_event: Callable[[Event], None],
        on_delta: Callable[[Delta], None] | None = None,
        *,
        after: int | None = None,
    ) -> Callable[[], None]:
        """As `Team.subscribe`."""
        if after is not None:
            for event in self.stored_team.events(after, self._last_seq):
                on_event(event)
        return self._subscribers.subscribe(on_event, on_delta)

    async def replay_events(self, on_event: Callable[[Event], None]) -> None:
        """Pass all past events to `on_event` in batches, yielding to the event loop between batches.

        To miss no event, call `subscribe` before the next `await`.
        """
        replayed_seq = 0
        while replayed_seq < self._last_seq:
            batch_end_seq = min(replayed_seq + _REPLAY_BATCH_SIZE, self._last_seq)
            for event in self.stored_team.events(replayed_seq, batch_end_seq):
                on_event(event)
            replayed_seq = batch_end_seq
            if replayed_seq < self._last_seq:
                await asyncio.sleep(0)

    def get_event(self, seq: int) -> Event:
        return next(self.stored_team.events(seq - 1, seq))

    async def start(self) -> None:
        """Resume the unfinished turns."""
        await self._send_command(messages.Start())

    async def tell(self, path: str, text: str, *, wake: bool = False, images: Iterable[ImageSource] = ()) -> None:
        """As `Team.tell`. Raises `TeamNotRunningError` only if the message was not stored, so a retry is safe."""
        loaded_images = tuple(await load_images(images))
        text = validate_text(text, "message", MAX_PROMPT_CHARS, allows_blank=bool(loaded_images))
        seq_before_send = self._last_seq
        try:
            await self._send_command(messages.SendUserMessage(path, text, wake, loaded_images))
        except TeamNotRunningError:
            # The team may have stored the message and exited before it responded.
            new_events = self.stored_team.events(seq_before_send, self._last_seq, agent=path)
            new_items = (event.item for event in new_events if isinstance(event, MessageQueued))
            if not any(isinstance(item, UserMessage) and item.text == text for item in new_items):
                raise

    async def interrupt(self, path: str, *, subtree: bool = False) -> None:
        await self._send_command(messages.Interrupt(path, subtree))

    async def set_proactive(self, proactive: bool) -> None:
        await self._send_command(messages.SetProactive(proactive))

    async def revert(self, options: RevertOptions) -> RevertResult:
        return msgspec.convert(await self._send_command(messages.Revert(options)), RevertResult)

    async def merge_work(self, agent: str, *, force: bool = False) -> None:
        """As `Team.merge_work`, with the files in a `Notice`. Later commands on this connection wait for it."""
        await self._send_command(messages.Merge(agent, force))

    async def set_goal(self, command: str | None) -> None:
        """As `Team.start(check=command)`, or as `Team.clear_goal` for None."""
        await self._send_command(messages.SetGoal(command and replace_lone_surrogates(command)))

    async def rewind(self, prompt_number: int | None = None, **options: Any) -> RewindResult:
        """As `Team.rewind`. Raises `TeamNotRunningError` only if nothing was rewound, so a retry is safe."""
        seq_before_send = self._last_seq
        try:
            result = await self._send_command(messages.Rewind(RewindOptions(prompt_number, **options)))
        except TeamNotRunningError:
            if any(isinstance(event, Rewound) for event in self.stored_team.events(seq_before_send)):
                raise RametError(f"Team {self.id} was rewound, but exited before it listed the changes.") from None
            raise
        return msgspec.convert(result, RewindResult)

    async def stop(self, reason: str = "The team was stopped.") -> None:
        with suppress(TeamNotRunningError):  # A headless run exits when it is stopped.
            await self._send_command(messages.Stop(replace_lone_surrogates(truncate_to_line(reason, 1000))))

    async def subscribe_to_approvals(self, on_request: Callable[[ApprovalRequested | None], None]) -> None:
        """Register as an approver. `on_request` receives each request, and None once it no longer needs an answer."""
        self._on_approval_request = on_request
        with suppress(TeamNotRunningError):
            await self._send_command(messages.SubscribeToApprovals())

    async def answer_approval(self, request: ApprovalRequested, approved: ApprovalAnswer) -> None:
        await self._send_command(messages.AnswerApproval(request.seq, approved))

    async def resolve_approval(self, approval_id: int, *, approved: ApprovalAnswer, reason: str = "") -> None:
        """As `Team.resolve_approval`. Raises `TeamNotRunningError` only if the answer was not stored."""
        seq_before_send = self._last_seq
        try:
            await self._send_command(messages.ResolveApproval(approval_id, approved, replace_lone_surrogates(reason)))
        except TeamNotRunningError:
            new_events = self.stored_team.events(seq_before_send)
            answers = (event for event in new_events if isinstance(event, ApprovalAnswered))
            if not any(answer.request == approval_id and answer.approved == bool(approved) for answer in answers):
                raise

    async def wait_until_closed(self) -> None:
        """Return when the team's process has released the team, and the subscribers have received its last events."""
        await asyncio.wait([self._reader_task])
        if not self._reader_task.cancelled():
            self._reader_task.result()

    async def _connect_with_retries(self) -> _Streams:
        timeout_seconds = self._connect_timeout_seconds
        deadline = time.monotonic() + timeout_seconds
        while self.team_directory.is_live:
            with suppress(*messages.CONNECTION_ERRORS):
                return await asyncio.wait_for(self._open_socket(), timeout_seconds)
            if time.monotonic() > deadline:
                raise RametError(
                    f"Team {self.id} is locked by a process that did not respond on its control socket "
                    f"within {timeout_seconds:g} s."
                )
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        raise self._build_not_running_error()

    async def _open_socket(self) -> _Streams:
        with ExitStack() as on_failure:
            client_socket = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            client_socket.setblocking(False)
            with messages.use_socket_address(self.team_directory) as address:
                client_socket.connect(address)  # On a Unix socket, this succeeds or fails immediately.
            streams = await asyncio.open_unix_connection(sock=client_socket)
            on_failure.pop_all()
        return await self._read_handshake(streams)

    async def _read_handshake(self, streams: _Streams) -> _Streams:
        reader, writer = streams
        try:
            hello: messages.Hello = await messages.read_frame(reader, messages.Hello)
            if hello.version != messages.VERSION:
                raise RametError(
                    f"Team {self.id} runs under another version of ramet (control protocol {hello.version}, "
                    f"expected {messages.VERSION}). Use that version to connect to it."
                )
        except BaseException:
            writer.transport.abort()
            raise
        logger.debug("Connected to team %s at seq %d", self.id, hello.seq)
        self._last_seq = hello.seq
        return streams

    async def _send_command(self, command: messages.ClientMessage) -> object:
        """Execute `command` on the team and return its result, once the subscribers have received its events."""
        if self._reader_task.done():
            raise self._build_not_running_error()
        pending_response = asyncio.get_running_loop().create_future()
        self._pending_responses.append(pending_response)
        if not self._writer.is_closing():
            self._writer.write(messages.encode_frame(command))
        response = await pending_response
        if response is None:
            raise self._build_not_running_error()
        if isinstance(response, messages.CommandFailed):
            raise response.to_error()
        return response.result

    async def _read_messages(self, reader: asyncio.StreamReader) -> None:
        try:
            with suppress(*messages.CONNECTION_ERRORS):
                while True:
                    for _ in range(_BATCH_SIZE):
                        await self._handle_message(await messages.read_frame(reader, messages.ServerMessage))
                    await asyncio.sleep(0)
            logger.debug("Disconnected from team %s at seq %d", self.id, self._last_seq)
            self._writer.transport.abort()
            self._on_approval_request(None)
            await self._read_final_events()
        finally:
            for pending_response in self._pending_responses:
                if not pending_response.done():
                    pending_response.set_result(None)

    async def _handle_message(self, message: messages.ServerMessage) -> None:
        match message:
            case messages.EventsCommitted(seq):
                for batch_start_seq in range(self._last_seq, seq, _BATCH_SIZE):
                    for event in self.stored_team.events(batch_start_seq, min(batch_start_seq + _BATCH_SIZE, seq)):
                        self._publish_event(event)
                    await asyncio.sleep(0)
            case messages.DeltaStreamed(delta):
                self._subscribers.publish_delta(delta)
            case messages.ApprovalPending(request_seq):
                request = None if request_seq is None else cast(ApprovalRequested, self.get_event(request_seq))
                self._on_approval_request(request)
            case messages.CommandSucceeded() | messages.CommandFailed():
                pending_response = self._pending_responses.popleft()
                if not pending_response.done():
                    pending_response.set_result(message)

    async def _read_final_events(self) -> None:
        """Poll the database until the team's lock is released: the socket closes before the last events commit."""
        while True:
            try:
                is_live = self.team_directory.is_live
            except StoreError:  # The team has already been removed.
                is_live = False
            for event in self.stored_team.events(self._last_seq):
                if isinstance(event, TeamOpened):  # Another process has resumed the team.
                    return
                self._publish_event(event)
            if not is_live:
                return
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _publish_event(self, event: Event) -> None:
        self._last_seq = event.seq
        self._subscribers.publish_event(event)

    def _build_not_running_error(self) -> TeamNotRunningError:
        return TeamNotRunningError(f"Team {self.id} is not running. Resume it with `ramet exec resume {self.id}`.")
