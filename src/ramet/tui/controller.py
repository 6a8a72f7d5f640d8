"""Executes the user's actions on the open team, and switches between teams. It has no widgets."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace

from ramet.api.changed_files import ChangedFileList
from ramet.api.rewind_types import RewindResult, UserPrompt
from ramet.api.stored_team import StoredTeam, TeamSummary, list_team_summaries
from ramet.api.team_lookup import TeamDirectory, find_team
from ramet.control.client import RemoteTeam
from ramet.errors import RametError, Refused
from ramet.events.agent_spec import ROOT, AgentSpec
from ramet.events.projection import AgentView
from ramet.tui.rendering.agent_labels import is_agent_active
from ramet.tui.team_session import TeamSession

_MAX_LISTED_MATCHES = 5


class TeamController:
    """Owns the current `session`. Its coroutines must not run concurrently.

    `on_session_change(is_same_team)` is called after `session` has been replaced.
    """

    def __init__(self, session: TeamSession, on_session_change: Callable[[bool], None]) -> None:
        self.session = session
        self._launcher = session.launcher
        self._on_session_change = on_session_change

    @property
    def has_active_agents(self) -> bool:
        return any(map(is_agent_active, self._agents))

    @property
    def would_close_stop_agents(self) -> bool:
        return self.has_active_agents and not self.session.is_attached

    def resolve_agent_path(self, name: str) -> str:
        """Return the path of the only agent that matches `name` by path, else by name or nickname, else by prefix."""
        matchers: list[Callable[[AgentSpec], bool]] = [
            lambda spec: spec.path in (name, f"{ROOT}/{name}", f"/{name}"),
            lambda spec: spec.path.endswith(f"/{name}") or spec.nickname.lower() == name.lower(),
            lambda spec: spec.path.rpartition("/")[2].startswith(name),
        ]
        for is_match in matchers:
            paths = [agent.spec.path for agent in self._agents if is_match(agent.spec)]
            if len(paths) == 1:
                return paths[0]
            if paths:
                raise Refused(f"Ambiguous agent name {name}: it matches {', '.join(paths[:_MAX_LISTED_MATCHES])}.")
        raise Refused(f"There is no agent {name}.")

    async def send_message(self, agent_path: str, text: str, *, wake: bool) -> None:
        await self._ensure_connected()
        await self.session.team.tell(agent_path, text, wake=wake, images=self.session.pending_images)
        self.session.pending_images = []

    async def resume_turns(self) -> None:
        """Resume the suspended turns, or retry the root's failed turn. Do nothing if there is neither."""
        has_suspended_turns = any(agent.activity == "suspended" for agent in self._agents)
        if has_suspended_turns or self.session.view.agents[ROOT].status == "errored":
            await self._ensure_connected()
            await self.session.team.start()

    async def interrupt_agent(self, agent_path: str, *, subtree: bool) -> None:
        await self._ensure_connected()
        await self.session.team.interrupt(agent_path, subtree=subtree)

    async def stop_team(self) -> None:
        await self.session.team.stop()

    async def toggle_mode(self) -> None:
        await self._ensure_connected()
        await self.session.team.set_proactive(not self.session.view.proactive)

    async def list_changed_files(self) -> ChangedFileList:
        """The diff is computed in a thread, because a large one would freeze the screen."""
        team_directory = self.session.saved_directory
        if team_directory is None:
            return ChangedFileList([], [])

        def compute_changed_files() -> ChangedFileList:
            with StoredTeam(team_directory, self._launcher.environ) as stored_team:
                return asyncio.run(stored_team.list_changed_files())

        try:
            return await asyncio.to_thread(compute_changed_files)
        except OSError as error:
            raise Refused(f"Cannot read {error.filename}: {error.strerror}.") from error

    async def list_prompts(self) -> list[UserPrompt]:
        await self._ensure_connected()
        prompts = self.session.team.stored_team.list_prompts()
        if not prompts:
            raise Refused("The team has no prompt to rewind.")
        return prompts

    async def rewind_team(self, prompt_number: int | None, *, keep_files: bool) -> RewindResult:
        await self._ensure_connected()
        return self._show_notes(await self.session.team.rewind(prompt_number, keep_files=keep_files))

    async def redo_rewind(self) -> RewindResult:
        await self._ensure_connected()
        return self._show_notes(await self.session.team.rewind(redo=True))

    async def set_goal(self, command: str | None) -> None:
        await self._ensure_connected()
        await self.session.team.set_goal(command)

    async def prepare_merge(self, arguments: str) -> Callable[[], Awaitable[str]]:
        """Parse `AGENT [--force]`. The returned coroutine function merges, and returns a text for the status bar.

        Checks can take minutes, so it has its own connection and may run concurrently with other operations.
        """
        words = arguments.split()
        names = [word for word in words if word != "--force"]
        if len(names) != 1:
            raise Refused("Usage: /merge AGENT [--force]")
        agent_path = self.resolve_agent_path(names[0])
        await self._ensure_connected()
        session = self.session

        async def merge_work() -> str:
            try:
                async with RemoteTeam(session.team.team_directory, self._launcher.environ) as team:
                    await team.merge_work(agent_path, force="--force" in words)
            except RametError as error:
                session.add_notice(str(error), "error")  # The output of a check does not fit in the status bar.
                return f"The work of {agent_path} was not merged. The root's transcript has the reason."
            return f"Merged the work of {agent_path}."

        return merge_work

    async def list_stored_teams(self) -> list[TeamSummary]:
        self._ensure_team_idle()
        summaries = await asyncio.to_thread(list_team_summaries, self._launcher.directory, self._launcher.environ)
        if not summaries:
            raise Refused(f"No team has run in {self._launcher.directory} yet.")
        return summaries

    async def open_team(self, team_id: str | None) -> None:
        """Switch to the stored team `team_id`, or to a new team for None. On failure the current team stays open."""
        self._ensure_team_idle()
        if team_id is None:
            await self._replace_session(None)
            return
        team_directory = find_team(team_id, self._launcher.directory, self._launcher.environ)
        if team_directory != self.session.saved_directory or self.session.is_disconnected:
            await self._replace_session(team_directory)

    async def change_setting(self, key: str, value: object) -> None:
        """Reopen the team with `key` set to `value`, because a team reads its settings only when it opens.

        If the setting is rejected, reopen the team with its previous settings, and raise the error.
        """
        old_session = self.session
        if self._is_run_by_another_process():
            raise Refused(f"Cannot change {key}: another process runs this team, with its own settings.")
        self._ensure_team_idle()
        mode_override = self._get_mode_override()
        await old_session.close()
        try:
            await self._replace_session(old_session.saved_directory, {**mode_override, key: value})
        except RametError:
            await self._replace_session(old_session.saved_directory, mode_override)
            self.session.suspension_reason = old_session.suspension_reason
            raise
        self._launcher = replace(self._launcher, settings={**self._launcher.settings, key: value})

    @property
    def _agents(self) -> Iterable[AgentView]:
        return self.session.view.agents.values()

    def _show_notes(self, result: RewindResult) -> RewindResult:
        for note in result.notes:
            self.session.add_notice(note, "warning")
        return result

    def _is_run_by_another_process(self) -> bool:
        if not self.session.is_disconnected:
            return self.session.is_attached
        team_directory = self.session.saved_directory
        return team_directory is not None and team_directory.is_live

    def _get_mode_override(self) -> dict[str, object]:
        """Without this override, reopening the team would reset a mode that the user has toggled."""
        return {"agents.proactive": self.session.view.proactive}

    def _ensure_team_idle(self) -> None:
        if self.would_close_stop_agents:
            raise Refused("Agents are active. Wait for them, or stop the team with ctrl+c.")

    async def _ensure_connected(self) -> None:
        """Reopen the team if its process has ended."""
        if self.session.is_disconnected:
            await self._replace_session(self.session.saved_directory, self._get_mode_override())

    async def _replace_session(
        self, team_directory: TeamDirectory | None, overrides: Mapping[str, object] | None = None
    ) -> None:
        """Open the new session before closing the old one. The settings in `overrides` apply to this session only."""
        old_session = self.session
        launcher = replace(self._launcher, settings={**self._launcher.settings, **(overrides or {})})
        self.session = await TeamSession.open_team(launcher, team_directory)
        self.session.attach_images(old_session.pending_images)
        self._on_session_change(team_directory is not None and team_directory == old_session.saved_directory)
        await old_session.close()
