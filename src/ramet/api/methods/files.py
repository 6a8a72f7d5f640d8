"""The methods of `Team` that show, merge and take back its changes."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ramet.api.methods.base import TeamBase, check_argument
from ramet.api.rewind_types import RewindOptions, RewindResult, UserPrompt, load_prompts
from ramet.api.stored_team import RevertOptions, RevertResult, StoredTeam, require_working_directory
from ramet.api.unmerged_work import list_unmerged_work, merge_agent_work
from ramet.errors import Refused

if TYPE_CHECKING:
    from ramet.workspace.team_changes import TeamDiff


class FileMethods(TeamBase):
    """Diffs, reverts, unmerged work and rewinds."""

    async def diff(self, agent: str | None = None, *, include_uncertain: bool = False) -> "TeamDiff":
        """Return the changes that the team, or only `agent`, has made to files, as `ramet diff` does."""
        await self._runtime.workspace.wait_for_recording()
        await self._runtime.event_log.wait_for_commit()
        with StoredTeam(self.team_directory, self._options.environ) as stored_team:
            return await stored_team.diff(agent, include_uncertain=include_uncertain)

    async def revert(
        self,
        agent: str | None = None,
        *,
        dry_run: bool = False,
        force: bool = False,
        include_uncertain: bool = False,
        exclude: Iterable[str | os.PathLike[str]] = (),
    ) -> RevertResult:
        """Revert the file changes of the team, or only those of `agent`, as `ramet revert` does.

        Raises:
            Refused: A turn is running, or a file cannot be reverted. No file has changed.
        """
        from ramet.workspace.team_revert import revert_team_changes

        check_argument(isinstance(exclude, Iterable) and not isinstance(exclude, str), "exclude", "a list of paths")
        runtime = self._runtime
        if not runtime.runner.is_idle and not dry_run:
            raise Refused(f"Team {self.id} has running turns. Stop it, or wait until it is idle.")
        options = RevertOptions(
            agent=None if agent is None else self._find_agent(agent).path,
            dry_run=dry_run,
            force=force,
            include_uncertain=include_uncertain,
            excluded_paths=tuple(map(os.fsencode, exclude)),
        )
        directory = require_working_directory(runtime.state)
        await runtime.workspace.wait_for_recording()
        return await revert_team_changes(runtime.workspace.tracker, directory, self.team_directory.path, options)

    async def list_unmerged_work(self) -> dict[str, str]:
        """Return where each agent's unmerged work is, by agent path. It can also be called after the team is closed."""
        if not self._is_closed:
            await self._runtime.event_log.wait_for_commit()
        return await list_unmerged_work(self.team_directory)

    async def merge_work(self, agent: str, *, force: bool = False) -> list[str]:
        """Merge the unmerged work of `agent`, as `ramet merge` does, and return the names of the changed files.

        The merged tree must pass the checks of the merge queue, unless `force`.

        Raises:
            Refused: The agent is at work, has no unmerged work, has a conflict, or fails a check. No file of its
                parent has changed.
        """
        self._active_merge_count += 1
        try:
            return await merge_agent_work(self._runtime, self._find_agent(agent), force=force)
        finally:
            self._active_merge_count -= 1

    def list_prompts(self) -> list[UserPrompt]:
        """Return the user's prompts that have not been rewound, oldest first."""
        return load_prompts(self._observed_runtime.store)

    async def rewind(
        self,
        prompt_number: int | None = None,
        *,
        keep_files: bool = False,
        include_uncertain: bool = False,
        dry_run: bool = False,
        redo: bool = False,
        exclude: Iterable[str | bytes | os.PathLike[str]] = (),
    ) -> RewindResult:
        """Return the agents and files to just before a prompt, by default the last, as `ramet rewind` does.

        Args:
            prompt_number: Counts from 1, as in `list_prompts`.
            keep_files: Leave the files in the working directory as they are.
            include_uncertain: Also revert the file changes whose author is uncertain.
            dry_run: Only return what would change.
            redo: Take back the last rewind instead.
            exclude: Files and directories to leave as they are, relative to the working directory.

        Raises:
            Refused: A turn is running, there is no such prompt, or a file cannot be reverted. Nothing has changed.
        """
        from ramet.api.rewind import TeamRewind

        check_argument(isinstance(exclude, Iterable) and not isinstance(exclude, str), "exclude", "a list of paths")
        excluded_paths = tuple(map(os.fsencode, exclude))
        options = RewindOptions(prompt_number, keep_files, include_uncertain, dry_run, redo, excluded_paths)
        if self._active_merge_count:
            raise Refused(f"Team {self.id} is merging an agent's work. Wait until that has finished.")
        rewind = TeamRewind(self._runtime, options)
        self._is_rewinding = True
        try:
            result = await rewind.run()
        finally:
            self._is_rewinding = False
        if not dry_run:
            self._has_started_work = False
        return result
