"""Runs hooks for the agents of a team, and handles the events that do not belong to a turn."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ramet.conversation.items import Note
from ramet.errors import Refused, StoreError
from ramet.hooks.declarations import CommandHook, HookEvent
from ramet.hooks.outcomes import HookOutcome, join_texts
from ramet.hooks.runner import HookRun, HookRunner, HookTrigger
from ramet.hooks.transcript import write_transcript
from ramet.settings.file_reading import resolve_path
from ramet.store.team_directory import TeamDirectory
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.state.agent import Agent
from ramet.team.state.event_log import EventLog
from ramet.team.state.history_cache import HistoryCache
from ramet.text.truncation import truncate_middle
from ramet.workspace.workspace import Workspace

_MAX_TEXT_CHARS = 10_000


class TeamHooks:
    """Every hook runs in the team's process, also those of an agent on a cluster worker."""

    def __init__(
        self,
        runner: HookRunner,
        *,
        team_directory: TeamDirectory,
        event_log: EventLog,
        histories: HistoryCache,
        scheduler: Scheduler,
        workspace: Workspace,
    ) -> None:
        self._runner = runner
        self._team_directory = team_directory
        self._event_log = event_log
        self._histories = histories
        self._scheduler = scheduler
        self._workspace = workspace
        self._session_start_task: asyncio.Task[None] | None = None

    def has_hooks(self, agent: Agent, *events: HookEvent) -> bool:
        return any(self._runner.list_hooks(event, _list_roles(agent)) for event in events)

    async def run_hooks(self, agent: Agent, trigger: HookTrigger) -> HookOutcome:
        """Run the matching hooks, show their notices, and return the outcome of those that are not async."""
        runs = self._runner.select_runs(trigger, _list_roles(agent), Path(agent.spec.directory))
        if any(isinstance(run.hook, CommandHook) for run in runs):
            await self._write_transcript(agent)
        for run in runs:
            if run.is_async:
                self._runner.start_background_task(self._execute_in_background(agent, run))
        return await self._execute_runs(agent, [run for run in runs if not run.is_async])

    async def run_context_hooks(self, agent: Agent, trigger: HookTrigger) -> None:
        """Run the hooks of an event that cannot be blocked, and send their context to `agent`."""
        outcome = await self.run_hooks(agent, trigger)
        self.send_context(agent, outcome.contexts)
        for reason in outcome.block_reasons + outcome.stop_reasons:
            self.notify_user(agent, f"A hook cannot block {trigger.event}. Its reason was: {reason}")

    async def start_session(self, root: Agent) -> None:
        """Run `SessionStart` once, before this process first gives the root a prompt or a request."""
        if self._session_start_task is None:
            source = "startup" if root.state.status == "pending_init" else "resume"
            trigger = HookTrigger("SessionStart", {"source": source}, source)
            self._session_start_task = self._runner.start_background_task(self.run_context_hooks(root, trigger))
        await asyncio.shield(self._session_start_task)

    async def review_prompt(self, recipient: Agent, prompt: str) -> list[str]:
        """Return the context for a message from the user. Raise `Refused` if a hook blocks it."""
        outcome = await self.run_hooks(recipient, HookTrigger("UserPromptSubmit", {"prompt": prompt}))
        if outcome.block_reasons or outcome.stop_reasons:
            raise Refused(
                f"A hook blocked the prompt: {self.format_texts(outcome.block_reasons + outcome.stop_reasons)}"
            )
        return outcome.contexts

    def report_interrupt(self, agent: Agent) -> None:
        self._runner.start_background_task(self.run_context_hooks(agent, HookTrigger("Interrupt")))

    async def end_session(self, root: Agent) -> None:
        if self._session_start_task:
            await self.run_hooks(root, HookTrigger("SessionEnd", {"reason": "other"}, "other"))

    def send_context(self, agent: Agent, texts: list[str]) -> None:
        """Queue `texts` for the agent's next request. They start no turn."""
        if texts and not agent.is_closed:
            self._scheduler.send_item(agent, Note(f"From a hook: {self.format_texts(texts)}"), "copy")

    def notify_user(self, agent: Agent, text: str) -> None:
        with suppress(StoreError):  # The store reports its own failure.
            self._event_log.emit_notice(agent.path, self.format_texts([text]))

    def format_texts(self, texts: list[str]) -> str:
        """Join and redact the texts of hooks. A long result is truncated, and names a file with all of it."""
        text = self._workspace.secrets.redactor.redact(join_texts(texts))
        if len(text) <= _MAX_TEXT_CHARS:
            return text
        excerpt = truncate_middle(text, _MAX_TEXT_CHARS)
        with suppress(OSError):
            return f"{excerpt}\nThe complete text is in {self._workspace.overflow_files.write_text(text)}"
        return excerpt

    async def _execute_runs(self, agent: Agent, runs: Sequence[HookRun]) -> HookOutcome:
        if not runs:
            return HookOutcome()
        outcome = await self._runner.execute_runs(runs, self._build_common_fields(agent), Path(agent.spec.directory))
        # A formatter's changes belong to the edit. As the user's, they would prevent a revert.
        edited_paths = {run.view.file_path for run in runs if run.view and run.view.file_path}
        if edited_paths and runs[0].hook.event == "PostToolUse" and not runs[0].is_async:
            self._workspace.tracker.attribute_changes(agent.path, map(resolve_path, edited_paths))
        for notice in dict.fromkeys(outcome.notices):
            self.notify_user(agent, notice)
        return outcome

    async def _execute_in_background(self, agent: Agent, run: HookRun) -> None:
        outcome = await self._execute_runs(agent, [run])
        self.send_context(agent, outcome.block_reasons + outcome.contexts)

    def _build_common_fields(self, agent: Agent) -> dict[str, object]:
        spec = agent.spec
        transcript_path = str(self._get_transcript_path(agent))
        fields: dict[str, object] = {
            "session_id": self._team_directory.id,
            "turn_id": f"{spec.thread_id}-{agent.turn.queued_at}" if agent.is_active else spec.thread_id,
            "transcript_path": transcript_path,
            "cwd": spec.directory,
            "permission_mode": "bypassPermissions" if spec.permissions.mode == "danger-full-access" else "default",
            "model": spec.model.partition(":")[2],
            "agent_path": spec.path,
        }
        if not agent.is_root:
            fields |= {"agent_id": spec.thread_id, "agent_type": spec.role, "agent_transcript_path": transcript_path}
        return fields

    def _get_transcript_path(self, agent: Agent) -> Path:
        return self._team_directory.path / "transcripts" / f"{agent.spec.thread_id}.jsonl"

    async def _write_transcript(self, agent: Agent) -> None:
        try:
            items = tuple(self._histories.get_history(agent).items)
            if not agent.is_active:
                self._histories.mark_evictable(agent)
            await asyncio.to_thread(write_transcript, self._get_transcript_path(agent), items)
        except (OSError, StoreError, UnicodeError) as error:
            self.notify_user(agent, f"The transcript for hooks cannot be written: {error}")


def _list_roles(agent: Agent) -> list[str]:
    return [member.spec.role for member in (agent, *agent.iterate_ancestors())]
