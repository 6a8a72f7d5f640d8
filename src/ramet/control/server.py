"""The server of the control socket, which runs in the team's process."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from msgspec.structs import asdict

from ramet.api.stored_team import StoredTeam
from ramet.api.team import Team
from ramet.control import messages
from ramet.control.switchboard import Switchboard
from ramet.errors import RametError
from ramet.events.types import Delta, Event

logger = logging.getLogger(__name__)

MAX_CLIENTS = 32
MAX_BACKLOG_BYTES = 256 * 1024


@asynccontextmanager
async def serve(team: Team, switchboard: Switchboard | None = None) -> AsyncIterator["ControlServer"]:
    """Let the same user's other processes observe and control the open `team`. Exit this block before the team's.

    Clients can answer approval requests if the team was created with `approve=switchboard.approve`. If the socket
    cannot be opened, the block still runs, and `ControlServer.listen_error` gives the reason.
    """
    server = ControlServer(team, switchboard or Switchboard())
    try:
        await server.start_listening()
        yield server
    finally:
        await server.close()


class ControlServer:
    """Executes the commands of up to `MAX_CLIENTS` clients, and notifies them of the team's events."""

    def __init__(self, team: Team, switchboard: Switchboard) -> None:
        self.listen_error: str | None = None
        self._team = team
        self._switchboard = switchboard
        self._socket_stack = ExitStack()
        self._client_tasks: set[asyncio.Task[None]] = set()
        self._is_closing = False

    async def start_listening(self) -> None:
        socket_path = messages.get_socket_path(self._team.team_directory)
        try:
            socket_path.unlink(missing_ok=True)  # This process holds the team's lock, so an existing socket is stale.
            server_socket = self._socket_stack.enter_context(socket.socket(socket.AF_UNIX))
            with messages.use_socket_address(self._team.team_directory) as address:
                server_socket.bind(address)
            self._socket_stack.callback(socket_path.unlink)
            socket_path.chmod(0o600)  # No race: clients cannot connect before listen().
            unix_server = await asyncio.start_unix_server(self.accept_client, sock=server_socket)
            self._socket_stack.callback(unix_server.close)
        except OSError as error:
            self.listen_error = f"Other commands cannot reach this team while it runs: {error.strerror or error}."
        else:
            logger.debug("Listening on %s", socket_path)

    async def close(self) -> None:
        """Disconnect all clients. A pending approval request stays pending."""
        self._is_closing = True
        self._switchboard.waits_for_client = True
        with suppress(OSError):
            self._socket_stack.close()
        for task in self._client_tasks:
            task.cancel()
        await asyncio.gather(*self._client_tasks, return_exceptions=True)

    def accept_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._is_closing or len(self._client_tasks) >= MAX_CLIENTS:
            logger.debug("Rejected a client (%d connected, closing=%s)", len(self._client_tasks), self._is_closing)
            writer.transport.abort()
            return
        task = asyncio.create_task(self._serve_client(reader, writer))
        self._client_tasks.add(task)
        task.add_done_callback(self._client_tasks.discard)
        task.add_done_callback(lambda _: writer.transport.abort())

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with ExitStack() as stack:
                with StoredTeam(self._team.team_directory) as stored_team:
                    send_buffer = _SendBuffer(writer, stored_team.last_seq)
                stack.callback(self._team.subscribe(send_buffer.on_event, send_buffer.on_delta))
                stack.callback(asyncio.create_task(send_buffer.flush_continuously()).cancel)
                while True:
                    command = await messages.read_frame(reader, messages.ClientMessage)
                    if isinstance(command, messages.SubscribeToApprovals):
                        stack.enter_context(self._switchboard.register_client(send_buffer.on_pending_approval))
                    send_buffer.add_message(await self._execute_command(command))
                    await send_buffer.flush()  # Backpressure on a client that does not read its responses.
                    await asyncio.sleep(0)  # A client that sends continuously must not starve the team.
        except (RametError, *messages.CONNECTION_ERRORS) as error:
            logger.debug("A client connection ended: %s", type(error).__name__)

    async def _execute_command(self, command: messages.ClientMessage) -> messages.CommandResponse:
        logger.debug("Executing the command %s", type(command).__name__)
        try:
            match command:
                case messages.Start():
                    await self._team.start()
                case messages.SendUserMessage(agent, text, wake, images):
                    await self._team.tell(agent, text, wake=wake, images=images)
                case messages.Interrupt(agent, subtree):
                    await self._team.interrupt(agent, subtree=subtree)
                case messages.SetProactive(proactive):
                    await self._team.set_proactive(proactive)
                case messages.Revert(options):
                    result = await self._team.revert(
                        options.agent,
                        dry_run=options.dry_run,
                        force=options.force,
                        include_uncertain=options.include_uncertain,
                        exclude=map(os.fsdecode, options.excluded_paths),
                    )
                    return messages.CommandSucceeded(result)
                case messages.Merge(agent, force):
                    await self._team.merge_work(agent, force=force)
                case messages.SetGoal(None):
                    await self._team.clear_goal()
                case messages.SetGoal(check):
                    await self._team.start(check=check)
                case messages.Rewind(rewind_options):
                    return messages.CommandSucceeded(await self._team.rewind(**asdict(rewind_options)))
                case messages.Stop(reason):
                    await self._team.stop(reason)
                case messages.ResolveApproval(approval_id, approved, reason):
                    await self._team.resolve_approval(approval_id, approved=approved, reason=reason)
                case messages.AnswerApproval(request_seq, approved):
                    self._switchboard.answer_request(request_seq, approved)
        except RametError as error:
            return messages.CommandFailed.from_error(error)
        return messages.CommandSucceeded()


class _SendBuffer:
    """The frames not yet sent to one client. Beyond `MAX_BACKLOG_BYTES` it drops deltas, and nothing else."""

    def __init__(self, writer: asyncio.StreamWriter, last_seq: int) -> None:
        self._writer = writer
        self._frames = bytearray(messages.encode_frame(messages.Hello(messages.VERSION, last_seq)))
        self._committed_seq = last_seq
        self._reported_seq = last_seq
        self._agents_with_dropped_deltas: set[str] = set()
        self._has_data = asyncio.Event()

    def on_event(self, event: Event) -> None:
        self._committed_seq = event.seq
        self._has_data.set()

    def on_delta(self, delta: Delta) -> None:
        if len(self._frames) > MAX_BACKLOG_BYTES:
            self._agents_with_dropped_deltas.add(delta.agent)
            return
        if delta.agent in self._agents_with_dropped_deltas:
            self._agents_with_dropped_deltas.remove(delta.agent)
            self.add_message(messages.DeltaStreamed(Delta(delta.agent, "reset", "")))
        self.add_message(messages.DeltaStreamed(delta))

    def on_pending_approval(self, request_seq: int | None) -> None:
        self.add_message(messages.ApprovalPending(request_seq))

    def add_message(self, message: messages.ServerMessage) -> None:
        """Queue `message` after a notification of all events that were committed before it."""
        self._report_committed_events()
        self._frames += messages.encode_frame(message)
        self._has_data.set()

    async def flush_continuously(self) -> None:
        with suppress(OSError):
            while True:
                await self.flush()
                await self._has_data.wait()

    async def flush(self) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._report_committed_events()
        self._has_data.clear()
        self._writer.write(self._frames)
        self._frames = bytearray()  # Not clear(): the transport may still refer to the old buffer.
        await self._writer.drain()

    def _report_committed_events(self) -> None:
        if self._reported_seq < self._committed_seq:
            self._reported_seq = self._committed_seq
            self._frames += messages.encode_frame(messages.EventsCommitted(self._committed_seq))
