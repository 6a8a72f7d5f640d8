"""The interface of the mechanisms that detect what commands change."""

from typing import Protocol

from ramet.changes.detection.scope import RecordingScope
from ramet.errors import StoreError
from ramet.sandbox.job import Job


class CommandRecording(Protocol):
    """A detector's state for one command, which may span several tool calls."""

    failure: StoreError | None
    """Set if a version could not be stored."""

    def attach_job(self, job: Job) -> None:
        """Called before the process of `job` starts."""

    async def record_progress(self) -> None:
        """Record the changes of a command that is still running when a tool call returns."""

    async def end_recording(self) -> None:
        """Record the remaining changes. Called once, when the command has no process left or has failed to start."""


class ChangeDetector(Protocol):
    """Passes the changes that commands make to `ChangeTracker.add_observation`. All agents share one detector."""

    async def begin_recording(self, agent: str, scope: RecordingScope) -> CommandRecording:
        """Called before a command of `agent` starts. Raises `StoreError` if the files cannot be saved."""
