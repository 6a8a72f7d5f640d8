"""Runs an `EditPlan` as a transaction: with locks, and again if a file changes before the commit."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from msgspec import Struct

from ramet.changes.tracker import ChangeTracker
from ramet.editing.edit_plan import EditPlan
from ramet.editing.redaction_marks import restore_secrets
from ramet.errors import Refused
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.secrets import KnownSecrets
from ramet.system.event_loop import YieldingIterator
from ramet.system.files import ConcurrentModificationError
from ramet.text.formatting import format_relative_path
from ramet.text.truncation import truncate_middle

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
MAX_EDIT_CHARS = 8_000_000
_MAX_PATH_CHARS = 4096
_MAX_SUMMARY_CHARS = 8_000


class EditResult(Struct, frozen=True):
    summary: str
    """The tool result for the model."""
    diff: str
    """A unified diff for display, truncated in the middle if it is long."""


def is_valid_file_name(text: str) -> bool:
    return bool(text.strip()) and "\0" not in text and len(text) <= _MAX_PATH_CHARS


class FileEditor:
    """The entry point for every edit format. File names are relative to `base_directory`."""

    def __init__(
        self,
        tracker: ChangeTracker,
        agent: str,
        policy: SandboxPolicy,
        secrets: KnownSecrets,
        base_directory: Path = Path(),
    ) -> None:
        """A relative `base_directory` starts at the agent's directory."""
        self._tracker = tracker
        self._agent = agent
        self._policy = policy
        self._secrets = secrets
        self._base_directory = policy.directory / base_directory

    def restore_secrets(self, file_name: str, texts: list[str]) -> list[str]:
        """Replace the redaction marks in `texts` with the secrets of the file. Raises `Refused`."""
        path = self._base_directory / file_name
        self._secrets.scan_files([str(path)])
        return restore_secrets(texts, self._policy.check_read(path), file_name, self._secrets)

    async def run_transaction(
        self, file_names: Iterable[str], stage_edits: Callable[[EditPlan], Awaitable[str]]
    ) -> EditResult:
        """Lock `file_names`, call `stage_edits` with an empty plan, and commit the plan. Raises `Refused`.

        `stage_edits` returns the summary for the model. If another process changes one of the files before the
        commit, it is called again with a new plan, so it must have no other side effect. After an exception or a
        cancellation, no file has changed. Edits of other files proceed concurrently.
        """
        if not self._policy.directory.is_dir():
            raise Refused(f"Your directory {self._policy.directory} was renamed or deleted. Nothing was changed.")
        paths = []
        async for name in YieldingIterator(file_names):
            path = self._base_directory / name
            paths.append(self._policy.check_read(path))
            paths.append(Path(os.path.realpath(path.parent), path.name))  # A symlink itself may be replaced too.
        async with self._tracker.path_locks.lock_paths(paths):
            for attempt in range(1, MAX_ATTEMPTS + 1):
                self._tracker.change_log.peers.load_new_changes()
                plan = EditPlan(self._tracker, self._agent, self._policy, self._base_directory)
                summary = await self._stage_edits(plan, stage_edits)
                checked_change_id = self._tracker.change_log.last_id
                diff = await asyncio.to_thread(plan.format_diff)
                try:
                    await plan.ensure_no_change_since(checked_change_id)
                    await plan.commit_edits()
                    break
                except OSError as error:
                    logger.debug("Edit attempt %d by %s failed: %r", attempt, self._agent, error)
                    if not isinstance(error, ConcurrentModificationError) or attempt == MAX_ATTEMPTS:
                        name = format_relative_path(Path(error.filename), self._policy.directory)
                        raise Refused(f"Cannot write {name}: {error.strerror}. Nothing was changed.") from error
        return EditResult(truncate_middle(summary, _MAX_SUMMARY_CHARS), diff)

    async def _stage_edits(self, plan: EditPlan, stage_edits: Callable[[EditPlan], Awaitable[str]]) -> str:
        """An error can quote a file, and a script receives it before the result is redacted for the history."""
        try:
            return await stage_edits(plan)
        except Refused as error:
            await self._secrets.scan_project(self._policy.directory)
            raise Refused(self._secrets.redactor.redact(str(error))) from None
