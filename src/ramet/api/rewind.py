"""Rewinds an open team to just before one of the user's prompts, and takes a rewind back.

A redo is also a rewind: to the snapshot that the rewind took of the state that it replaced.
"""

from msgspec.structs import replace

from ramet.api.rewind_types import RewindOptions, RewindResult, UserPrompt, load_prompts
from ramet.api.stored_team import require_working_directory
from ramet.errors import Refused
from ramet.events import types as events
from ramet.store.snapshot_store import Snapshot, SnapshotStore, TeamCapture
from ramet.team.runtime import TeamRuntime
from ramet.text.encoding import replace_lone_surrogates
from ramet.workspace.file_rewind import FileRewind

_WORK_EVENTS = (events.MessageQueued, events.MessagesRead, events.TurnEnded, events.Replied, events.ToolStarted)
"""A redo after one of these would discard it."""


class TeamRewind:
    """One rewind or redo. The caller lets nothing else act on the team until `run` returns."""

    def __init__(self, runtime: TeamRuntime, options: RewindOptions) -> None:
        if not runtime.runner.is_idle:
            raise Refused(f"Team {runtime.state.id} has active agents. Wait until they finish, or stop the team.")
        runtime.store.database.commit_writes()
        self._runtime = runtime
        self._options = options
        self._snapshots = SnapshotStore(runtime.store.database)
        self._snapshot, self._prompt = self._find_last_rewind() if options.redo else self._find_prompt()

    async def run(self) -> RewindResult:
        """Rewind everything, or raise `Refused` and change nothing."""
        snapshot_paths = self._snapshots.load_agent_paths(self._snapshot)
        agents = sorted(snapshot_paths ^ self._runtime.agents.by_path.keys())
        file_rewind = await self._plan_files()  # Refuses before any command is killed.
        if not self._options.dry_run:
            file_rewind = await self._apply_rewind()
        return RewindResult(
            prompt=self._prompt,
            agents=agents,
            files=list(map(replace_lone_surrogates, file_rewind.file_names)),
            notes=list(map(replace_lone_surrogates, file_rewind.notes)),
        )

    def _find_prompt(self) -> tuple[Snapshot, UserPrompt]:
        prompts = load_prompts(self._runtime.store)
        if not prompts:
            raise Refused(f"Team {self._runtime.state.id} has no prompt to rewind.")
        number = len(prompts) if self._options.prompt_number is None else self._options.prompt_number
        if not 1 <= number <= len(prompts):
            raise Refused(f"The prompt number must be from 1 to {len(prompts)}, not {number}.")
        prompt = prompts[number - 1]
        return next(snapshot for snapshot in self._snapshots.load_snapshots() if snapshot.seq == prompt.seq), prompt

    def _find_last_rewind(self) -> tuple[Snapshot, UserPrompt]:
        for snapshot in self._snapshots.load_snapshots()[-1:]:
            event, *later_events = self._runtime.store.load_events(snapshot.seq - 1)
            has_new_work = any(isinstance(later_event, _WORK_EVENTS) for later_event in later_events)
            if isinstance(event, events.Rewound) and not has_new_work:
                message = self._snapshots.load_rewound_prompt(event.seq)
                return snapshot, UserPrompt.from_event(event.prompt_number, message)
        raise Refused("There is no rewind to take back. A new prompt or message makes a rewind final.")

    async def _plan_files(self) -> FileRewind:
        runtime = self._runtime
        options = self._options
        directory = runtime.config.directory if options.keep_files else require_working_directory(runtime.state)
        file_rewind = FileRewind(runtime.store.database, directory, runtime.team_directory.path, self._snapshot)
        if options.redo:
            await file_rewind.plan_redo(keep_files=options.keep_files)
        else:
            await file_rewind.plan_rewind(
                keep_files=options.keep_files,
                include_uncertain=options.include_uncertain,
                excluded_paths=options.exclude,
            )
        return file_rewind

    async def _apply_rewind(self) -> FileRewind:
        """Kill the commands that still run, and plan again, because they may have written files until then."""
        runtime = self._runtime
        root_spec = runtime.agents.root.spec
        try:
            await runtime.workspace.close(should_remove_worktrees=False)
            async with runtime.workspace.tracker.path_locks.lock_all_paths():
                await runtime.event_log.wait_for_commit()
                capture = self._snapshots.capture_team()
                file_rewind = await self._plan_files()
                await file_rewind.write_files()
                # Nothing suspends until `wait_for_sync`, so the files and all the tables change in one transaction.
                try:
                    rewind_seq = self._restore_tables(capture, file_rewind)
                    file_rewind.update_restored_tables()
                except Exception as error:  # Drops the transaction, so that the files are rolled back too.
                    raise runtime.store.database.mark_failed(error) from error
        finally:
            runtime.reload_state()
        runtime.user_actions.update_root_spec(root_spec)  # The user's model and permissions outlast a rewind.
        await runtime.store.database.wait_for_sync()
        file_rewind.archive_worktrees(rewind_seq)
        return file_rewind

    def _restore_tables(self, capture: TeamCapture, file_rewind: FileRewind) -> int:
        """Restore the snapshot, except for what the team has spent and its settings. Return the seq of the event."""
        runtime = self._runtime
        is_redo = self._options.redo
        event = events.Rewound(prompt_number=self._prompt.number, is_redo=is_redo)
        if not is_redo:
            for discarded_event in runtime.store.load_events(self._snapshot.last_seq):
                event.discarded_requests += events.list_model_requests(discarded_event)
        self._snapshots.restore_snapshot(self._snapshot, runtime.event_log.last_seq + 1)
        seq = runtime.event_log.emit_event(event)
        if not is_redo:
            self._snapshots.save_snapshot(seq, capture, file_rewind.reverted_change_ids, file_rewind.revert_change_ids)
        state = runtime.state
        restored_state = runtime.store.load_team_state()
        runtime.store.save_team_state(
            replace(restored_state, usage=state.usage, limits=state.limits, proactive=state.proactive)
        )
        return seq
