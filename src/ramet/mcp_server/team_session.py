"""Finds or creates the host's team, and keeps it open while the host is connected."""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ramet.errors import RametError, Refused, StoreError
from ramet.events.agent_spec import ROOT
from ramet.events.approvals import ApprovalAnswer
from ramet.events.types import ApprovalRequested
from ramet.mcp_server.host_binding import BoundTeam, HostBinding, delete_binding, find_bound_teams, save_binding
from ramet.mcp_server.mail_delivery import MailDelivery
from ramet.settings.config import Config, load_config
from ramet.settings.validation import COMMAND_LINE
from ramet.text.encoding import escape_control_characters

if TYPE_CHECKING:
    from ramet.api.team import Team

logger = logging.getLogger(__name__)

_Approver = Callable[[ApprovalRequested], Awaitable[ApprovalAnswer]]

_REFRESHED_SETTINGS = ("model", "reasoning_effort", "sandbox_mode", "writable_roots", "network_access")
"""A stored team keeps these unless they are overridden. A host's team lasts for months, so it follows the files."""
_LOCK_RELEASE_TIMEOUT_SECONDS = 1.0
"""How long to wait for the host's previous server process to release the team."""
_LOCK_POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class McpServerOptions:
    """The command-line options of `ramet mcp`."""

    directory: Path
    overrides: Mapping[str, object]
    team_name: str | None
    starts_new_team: bool
    max_wait_seconds: float

    def load_config(self) -> Config:
        return load_config(self.directory, self.overrides)


@dataclass
class HostTeamSession:
    """An open team with the host as its root. It is the context of every tool call."""

    team: "Team"
    mail_delivery: MailDelivery
    max_wait_seconds: float
    pending_notices: list[str] = field(default_factory=list)
    """Notices, other than mail, for the next result."""


class TeamSessionManager:
    """Opens the session on demand. The session runs in its own task, because it outlives the call that opens it."""

    def __init__(self, options: McpServerOptions) -> None:
        self.session: HostTeamSession | None = None
        self.approver: _Approver | None = None
        """The `approve` callback of the team that is opened next."""
        self._options = options
        self._session_task: asyncio.Task[None] | None = None
        self._open_lock = asyncio.Lock()
        self._open_attempt_finished = asyncio.Event()
        """Set when the session task has opened the team, or has ended without a team."""
        self._close_requested = asyncio.Event()

    def resume_stored_team(self, host_name: str) -> None:
        """Start opening the host's stored team, if there is one, so that its turns resume before the first call."""
        if self._session_task is None:
            self._start_session_task(host_name, can_create_team=False)

    async def ensure_session(self, host_name: str) -> HostTeamSession:
        """Return the session, opening or creating the team if necessary. After a failure, the next call retries."""
        async with self._open_lock:
            if self._session_task:
                await self._open_attempt_finished.wait()
            if self.session is None and not self._close_requested.is_set():
                session_task = self._start_session_task(host_name, can_create_team=True)
                await self._open_attempt_finished.wait()
                if session_task.done():
                    session_task.result()
        if self.session is None or self._close_requested.is_set():
            raise Refused("The server is shutting down.")
        return self.session

    async def close(self) -> None:
        self._close_requested.set()
        if self._session_task:
            if self.session is None:
                self._session_task.cancel()
            await asyncio.wait([self._session_task])

    def _start_session_task(self, host_name: str, *, can_create_team: bool) -> asyncio.Task[None]:
        self._open_attempt_finished.clear()
        self._session_task = asyncio.create_task(self._run_session(host_name, can_create_team))
        self._session_task.add_done_callback(self._on_session_task_done)
        return self._session_task

    def _on_session_task_done(self, session_task: asyncio.Task[None]) -> None:
        error = None if session_task.cancelled() else session_task.exception()
        if error:
            print_notice(str(error) if isinstance(error, RametError) else repr(error))
        self._open_attempt_finished.set()

    async def _run_session(self, host_name: str, can_create_team: bool) -> None:
        options = self._options
        binding_name = f"team:{options.team_name}" if options.team_name else f"host:{host_name}"
        config = options.load_config()
        if not can_create_team:
            await _wait_for_previous_server(find_bound_teams(config.directory, binding_name))
        async with AsyncExitStack() as stack:
            reopened = await self._reopen_team(binding_name, config, stack)
            if reopened:
                team, binding = reopened
            elif can_create_team:
                team = await _open_team(stack, config, options.overrides, self.approver)
                binding = HostBinding(binding_name, os.getppid())
            else:
                return
            logger.debug("Opened team %s for %s (resumed=%s)", team.id, binding_name, bool(reopened))
            save_binding(team.team_directory, binding)
            max_wait_seconds = min(options.max_wait_seconds, config.settings.agents.max_wait_timeout_ms / 1000)
            session = HostTeamSession(team, MailDelivery(team, binding), max_wait_seconds)
            await _open_control_socket(stack, team)
            if reopened:
                session.pending_notices.append(await _resume_agents(team))
            self.session = session
            self._open_attempt_finished.set()
            await self._close_requested.wait()

    async def _reopen_team(
        self, binding_name: str, config: Config, stack: AsyncExitStack
    ) -> "tuple[Team, HostBinding] | None":
        """Open the first team bound to `binding_name` that no other process has locked."""
        options = self._options
        settings = {**options.overrides, **{key: getattr(config.settings, key) for key in _REFRESHED_SETTINGS}}
        for team_directory, binding in find_bound_teams(config.directory, binding_name):
            if not team_directory.is_live:
                if options.starts_new_team:
                    delete_binding(team_directory)
                    continue
                try:
                    team = await _open_team(stack, config, settings, self.approver, team_directory.id)
                    return team, replace(binding, host_pid=os.getppid())
                except RametError as error:
                    if not team_directory.is_live:  # Otherwise another host locked the team first.
                        advice = f"To start a new team instead of {team_directory.id}, use `ramet mcp --new`."
                        raise RametError(f"{error} {advice}") from error
            if options.team_name:
                raise StoreError(f"The team {options.team_name!r} is in use by another process. Stop that one first.")
        return None


def print_notice(notice: str) -> None:
    """Print `notice` on stderr, which hosts store in their logs."""
    with suppress(OSError):
        print(f"ramet: {escape_control_characters(notice)}", file=sys.stderr, flush=True)


async def _open_team(
    stack: AsyncExitStack,
    config: Config,
    settings: Mapping[str, object],
    approver: _Approver | None,
    team_id: str | None = None,
) -> "Team":
    from ramet.api.team import Team  # Deferred: a host blocks on the tool list at start-up, and may never call a tool.

    return await stack.enter_async_context(
        Team(
            directory=config.directory,
            settings=settings,
            settings_source=COMMAND_LINE,
            resume=team_id,
            approve=approver,
        )
    )


async def _open_control_socket(stack: AsyncExitStack, team: "Team") -> None:
    from ramet.control.server import serve  # Deferred, because it imports `Team`.

    server = await stack.enter_async_context(serve(team))
    if server.listen_error:
        print_notice(server.listen_error)


async def _wait_for_previous_server(bound_teams: list[BoundTeam]) -> None:
    """A host that restarts its server may start the new process before the old one has released its team."""
    team_directories = [team.team_directory for team in bound_teams if team.binding.host_pid == os.getppid()]
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOCK_RELEASE_TIMEOUT_SECONDS):
            while team_directories and all(team_directory.is_live for team_directory in team_directories):
                await asyncio.sleep(_LOCK_POLL_INTERVAL_SECONDS)


async def _resume_agents(team: "Team") -> str:
    """Resume the unfinished agents, and return a notice for the host that counts them."""
    agent_list = await team.list_agents()
    unfinished_count = sum(
        agent.agent_name != ROOT and agent.agent_status in ("pending_init", "running") for agent in agent_list.agents
    )
    if unfinished_count:
        await team.act_as_root()
    return (
        f"This is team {team.id}, from an earlier connection. "
        f"Unfinished agents that have resumed: {unfinished_count}. list_agents shows all agents."
    )
