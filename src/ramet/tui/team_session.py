"""The connection to one team, which always runs in another process, and the UI state derived from its events."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Self

from ramet.api.team_lookup import TeamDirectory
from ramet.control.client import RemoteTeam, TeamNotRunningError
from ramet.control.team_process import ChildOutputCallbacks, TeamLauncher
from ramet.conversation.attachments import format_image_label
from ramet.events import types as events
from ramet.events.agent_spec import ROOT
from ramet.events.projection import CostFunction, TeamView
from ramet.images.image import Image
from ramet.tui.captured_stderr import CapturedStderr
from ramet.tui.rendering.blocks import Block, NoticeBlock, ReasoningBlock, Severity, build_reply_blocks
from ramet.tui.transcript_cache import TranscriptCache

logger = logging.getLogger(__name__)

_MAX_TAIL_DELTAS = 100
_MAX_TAIL_CHARS = 400
_MAX_REASONING_DELTAS = 200


@dataclass
class StreamingReply:
    """The deltas of a reply that is not complete yet."""

    text_deltas: list[str] = field(default_factory=list)
    reasoning_deltas: list[str] = field(default_factory=list)

    def build_blocks(self) -> list[Block]:
        """Return the end of the reasoning until the text starts, and then the start of the reasoning and the text."""
        if not self.text_deltas:
            return [ReasoningBlock(_join_tail(self.reasoning_deltas), is_streaming=True)]
        return build_reply_blocks("".join(self.text_deltas), "".join(self.reasoning_deltas[:_MAX_REASONING_DELTAS]))


class TeamSession:
    """Create it with `open_team`. It calls `on_change` whenever its state changes."""

    team: RemoteTeam
    view: TeamView
    transcripts: TranscriptCache

    def __init__(self, launcher: TeamLauncher, *, is_attached: bool) -> None:
        self.launcher = launcher
        self.is_attached = is_attached
        """Whether the team runs in a process that this UI did not start."""
        self.is_disconnected = False
        """Whether the team's process has ended, or this session has been closed."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_rewind: Callable[[], None] = lambda: None
        """Called after `view` and `transcripts` have been rebuilt. Agents may have disappeared from them."""
        self.streaming_replies: dict[str, StreamingReply] = {}
        self.stderr = CapturedStderr()
        self.approval_request: events.ApprovalRequested | None = None
        self.suspension_reason: str | None = None
        """Why the last run ended with unfinished turns, if it did."""
        self.pending_images: list[Image] = []
        """The images to send with the user's next message."""
        self._exit_stack = AsyncExitStack()
        self._startup_notices: list[Block] | None = []
        """Notices to append to the root's transcript after the stored events. None once that has happened."""

    @classmethod
    async def open_team(cls, launcher: TeamLauncher, team_directory: TeamDirectory | None = None) -> Self:
        """Create a team, open a stored one, or attach to one that is running. This starts no turn."""
        session = cls(launcher, is_attached=team_directory is not None and team_directory.is_live)
        async with AsyncExitStack() as exit_stack:
            cost_function = await session._connect_to_team(team_directory, exit_stack)
            await session._follow_events(cost_function, exit_stack)
            session._exit_stack = exit_stack.pop_all()
        logger.debug("Opened team %s (is_attached=%s)", session.team.id, session.is_attached)
        return session

    async def close(self) -> None:
        """Stop a team that this session started, so that it can be resumed. An attached team keeps running."""
        self.transcripts.close()
        self._mark_disconnected()
        await self._exit_stack.aclose()

    @property
    def saved_directory(self) -> TeamDirectory | None:
        """The directory from which the team can be reopened. None for a team without any input, which is not saved."""
        team_directory = self.team.team_directory
        return team_directory if team_directory.used_at else None

    def get_streamed_text(self, agent_path: str) -> str:
        """Return the end of the reply text that the agent is streaming, or an empty string."""
        reply = self.streaming_replies.get(agent_path)
        return _join_tail(reply.text_deltas) if reply else ""

    def attach_images(self, images: list[Image]) -> None:
        self.pending_images += images
        for image in images:
            self.add_notice(f"{format_image_label(image.name)} is attached to your first message.", "info")

    def write_stderr(self, text: str) -> None:
        lines = self.stderr.write(text)
        if lines:
            self.add_notice("\n".join(lines), "info")
        self.on_change()

    def add_notice(self, text: str, severity: Severity) -> None:
        notice = NoticeBlock(text, severity)
        if self._startup_notices is None:
            self.transcripts.get_transcript(ROOT).blocks.append(notice)
        else:
            self._startup_notices.append(notice)
        self.on_change()

    async def _connect_to_team(self, team_directory: TeamDirectory | None, exit_stack: AsyncExitStack) -> CostFunction:
        """Set `team`, and return the cost function that applies to it."""
        if team_directory is not None and self.is_attached:
            self.team = await exit_stack.enter_async_context(RemoteTeam(team_directory, self.launcher.environ))
            return self.team.stored_team.cost_function
        callbacks = ChildOutputCallbacks(lambda text: self.add_notice(text, "warning"), self.write_stderr)
        try:
            self.team = await exit_stack.enter_async_context(self.launcher.open_team(team_directory, callbacks))
        except TeamNotRunningError as error:  # The child's last line of stderr usually names the cause.
            raise TeamNotRunningError(" ".join([str(error), *self.stderr.lines[-1:]])) from None
        return self.launcher.load_cost_function(self.team)

    async def _follow_events(self, cost_function: CostFunction, exit_stack: AsyncExitStack) -> None:
        self._cost_function = cost_function
        self.view = TeamView(price=cost_function)
        self.transcripts = TranscriptCache(self.team.get_event, on_load=lambda: self.on_change())
        await self.team.replay_events(self._handle_event)
        self.team.subscribe(self._handle_new_event, self._handle_delta)
        disconnect_task = asyncio.create_task(self._wait_for_disconnect())
        exit_stack.callback(disconnect_task.cancel)
        self.transcripts.get_transcript(ROOT).blocks.extend(self._startup_notices or [])
        self._startup_notices = None
        await self.team.subscribe_to_approvals(self._handle_approval_request)

    async def _wait_for_disconnect(self) -> None:
        try:
            await self.team.wait_until_closed()
        finally:
            logger.debug("Disconnected from team %s", self.team.id)
            self._mark_disconnected()
            self.view.mark_turns_suspended()
            self.streaming_replies.clear()
            self.on_change()

    def _mark_disconnected(self) -> None:
        self.is_disconnected = True
        self.is_attached = False

    def _handle_new_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Rewound):
            self._handle_event(event)
            return
        self.view = TeamView(price=self._cost_function)
        self.transcripts.close()
        self.transcripts = TranscriptCache(self.team.get_event, on_load=lambda: self.on_change())
        for stored_event in self.team.stored_team.events(0, event.seq):
            self._handle_event(stored_event)
        self.on_rewind()

    def _handle_event(self, event: events.Event) -> None:
        self.view.apply_event(event)
        self.transcripts.apply_event(event)
        match event:
            case events.Replied() | events.TurnEnded() | events.ActivityChanged(activity="suspended"):
                self.streaming_replies.pop(event.agent, None)
            case events.TeamOpened() | events.Rewound():
                self.suspension_reason = None
            case events.RunEnded():
                self.suspension_reason = event.suspended
        self.on_change()

    def _handle_delta(self, delta: events.Delta) -> None:
        if delta.kind == "reset":
            self.streaming_replies.pop(delta.agent, None)
        else:
            if delta.agent not in self.streaming_replies:
                self.streaming_replies[delta.agent] = StreamingReply()
            reply = self.streaming_replies[delta.agent]
            deltas = reply.text_deltas if delta.kind == "text" else reply.reasoning_deltas
            deltas.append(delta.text)
        self.on_change()

    def _handle_approval_request(self, request: events.ApprovalRequested | None) -> None:
        self.approval_request = request
        self.on_change()


def _join_tail(deltas: list[str]) -> str:
    return "".join(deltas[-_MAX_TAIL_DELTAS:])[-_MAX_TAIL_CHARS:]
