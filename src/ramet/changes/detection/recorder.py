"""Selects a detector and a scope for each command, and ends the recording when the command ends."""

import asyncio
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from ramet.changes.detection.base import ChangeDetector, CommandRecording
from ramet.changes.detection.scanner import ScanningDetector
from ramet.changes.detection.scope import RecordingScope
from ramet.changes.detection.seccomp_listener import find_filter_request
from ramet.changes.detection.tracer import TracingDetector
from ramet.changes.tracker import ChangeTracker
from ramet.errors import StoreError
from ramet.sandbox.job import Job
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.sandbox import Sandbox
from ramet.system.paths import find_deepest_ancestor

_FLUSH_DELAY_SECONDS = 0.25
"""Temporary files that exist for less time than this leave no change."""
_SETUID_PROGRAM_PATTERN = re.compile(r"\b(?:sudo|doas|su|pkexec)\s")


class CommandRecorder:
    """Records the changes that the commands of one team make."""

    def __init__(self, tracker: ChangeTracker, sandbox: Sandbox) -> None:
        self.tracker = tracker
        self._sandbox = sandbox
        filter_request = find_filter_request() if sandbox.config.change_detection == "auto" else None
        self._tracer = TracingDetector(tracker, filter_request) if filter_request else None
        self._project_roots: set[Path] = set()
        self._roots_with_known_denials: set[Path] = set()
        self._start_times: dict[CommandRecording, float] = {}
        self._jobs: dict[CommandRecording, Job] = {}
        self._loop = asyncio.get_running_loop()
        self._is_flush_scheduled = False
        tracker.on_observation = self._schedule_flush

    async def begin_recording(
        self, agent: str, command_line: str, policy: SandboxPolicy, is_unconfined: bool
    ) -> CommandRecording | None:
        """Return None if the command cannot write. The caller passes the result to `attach_job` or `end_recording`."""
        is_unconfined = is_unconfined or not policy.is_confined
        roots = {policy.directory, *policy.writable_roots}
        self._project_roots |= {root for root in roots if not root.is_relative_to(policy.home)}
        if policy.mode == "read-only" and not is_unconfined:
            return None
        if is_unconfined:  # It can also write the directories of other agents.
            roots |= self._project_roots
        self.tracker.register_writer(agent, policy.directory)
        # An unprivileged process can install a filter only if it gives up setuid programs.
        needs_setuid = is_unconfined and os.geteuid() != 0 and _SETUID_PROGRAM_PATTERN.search(command_line)
        detector: ChangeDetector = self._tracer if self._tracer and not needs_setuid else self._scanner
        scope = RecordingScope(_remove_nested(roots, policy.home), policy.home)
        start_time = time.time()
        try:
            self._register_denials(scope.roots)
            recording = await detector.begin_recording(agent, scope)
        except StoreError as error:
            raise self.tracker.store.database.mark_failed(error) from None
        self._start_times[recording] = start_time
        return recording

    def attach_job(self, recording: CommandRecording, job: Job) -> None:
        """`job` has not started yet. It ends only after all of its changes have been recorded."""
        self._jobs[recording] = job
        job.before_end = partial(self.end_recording, recording)
        recording.attach_job(job)

    async def end_recording(self, recording: CommandRecording) -> None:
        await recording.end_recording()
        del self._start_times[recording]
        if recording.failure:
            self.tracker.store.database.mark_failed(recording.failure)
        with suppress(StoreError):  # The store reports its own failure.
            await self._flush_observations()
        self._jobs.pop(recording, None)

    async def wait_for_killed_commands(self) -> None:
        """Wait until the changes of every command that has been killed are in the change log."""
        await asyncio.gather(*(job.ended.wait() for job in self._jobs.values() if job.is_killed))
        await self._flush_observations()

    @cached_property
    def _scanner(self) -> ScanningDetector:
        return ScanningDetector(self.tracker)

    def _register_denials(self, roots: Iterable[Path]) -> None:
        for root in set(roots) - self._roots_with_known_denials:
            self.tracker.denied_files.add_patterns(self._sandbox.list_unreadable_patterns(root), root)
            self._roots_with_known_denials.add(root)

    def _schedule_flush(self) -> None:
        """Record the changes of a command while it runs. Any thread may call this."""
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _FLUSH_DELAY_SECONDS, self._flush_batch)

    def _flush_batch(self) -> None:
        self._is_flush_scheduled = False
        with suppress(StoreError):  # The store reports its own failure.
            if self.tracker.record_observation_batch():
                self._loop.call_soon(self._flush_batch)

    async def _flush_observations(self) -> None:
        """Commit the queued observations, and delete the intents of the commands that have ended."""
        oldest_start_time = min(self._start_times.values(), default=time.time())
        await self.tracker.record_observations_in_batches()
        await self.tracker.store.database.wait_for_commit()
        self.tracker.contents.delete_intents(before=oldest_start_time)


def _remove_nested(roots: set[Path], hidden_directory: Path) -> list[Path]:
    """A root inside `hidden_directory` is kept, because the scope of an outer root excludes it."""
    return [
        root
        for root in sorted(roots)
        if root.is_relative_to(hidden_directory) or not find_deepest_ancestor(root, roots - {root})
    ]
