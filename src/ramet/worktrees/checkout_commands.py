"""Runs ramet's own commands in a checkout: the setup command and checks. Their writes are not tracked."""

import asyncio
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.worktree_store import WorktreeRecord
from ramet.text.truncation import truncate_middle
from ramet.worktrees.command_variables import build_command_variables
from ramet.worktrees.dependencies import record_setup_results
from ramet.worktrees.git_worktree import get_child_checkout

DEFAULT_TIMEOUT_SECONDS = 1800
_MAX_OUTPUT_CHARS = 8000
_MAX_READ_BYTES = 2**20


class CommandOutcome(NamedTuple):
    exit_code: int | None
    """None after a timeout."""
    output: str


class CheckoutCommands:
    """Runs commands in the sandbox, in the worktree's copy of the repository at `project_root`."""

    def __init__(self, sandbox: Sandbox, worktree: WorktreeRecord, project_root: Path) -> None:
        self.directory = worktree.directory
        self._sandbox = sandbox
        self._worktree = worktree
        self._project_root = project_root

    async def run_setup(self, permissions: Permissions) -> str:
        """Run the `worktree_setup` command, if there is one. Return a description of its failure, or ""."""
        command = self._sandbox.config.worktree_setup
        if not command:
            return ""
        if permissions.mode == "read-only":
            permissions = Permissions("workspace-write", network=permissions.network)
        outcome = await self.run_command(command, permissions)
        await record_setup_results(get_child_checkout(self._worktree))
        if outcome.exit_code == 0:
            return ""
        reason = "timed out" if outcome.exit_code is None else f"failed with exit code {outcome.exit_code}"
        return f"The setup command `{command}` {reason}:\n{outcome.output}"

    async def run_command(
        self, command: str, permissions: Permissions, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> CommandOutcome:
        """Run `command` in bash, and kill what it leaves running. Raises `Refused` if it cannot start."""
        sandbox = self._sandbox
        policy = sandbox.build_policy(self.directory, permissions)
        variables = build_command_variables(self._project_root, self._worktree, sandbox.config.environ)
        argv = [sandbox.launcher.bash_path, "--norc", "-c", command, "bash"]
        notices: list[str] = []
        with tempfile.TemporaryFile("a+b") as output_file:
            output_fd = os.dup(output_file.fileno())
            streams = [os.open(os.devnull, os.O_RDONLY), output_fd, output_fd]
            job = sandbox.launcher.launch_job(argv, policy, policy.directory, streams, notices.append, variables)
            try:
                async with asyncio.timeout(timeout_seconds):
                    await job.wait_until_started()
                    await job.exited.wait()
                exit_code = job.exit_code
            except TimeoutError:
                exit_code = None
            finally:
                job.kill()
                await job.ended.wait()
            output = "\n".join([_read_output(output_file.fileno()), *notices])
        await sandbox.secrets.scan_project(self.directory)
        return CommandOutcome(exit_code, truncate_middle(sandbox.secrets.redactor.redact(output), _MAX_OUTPUT_CHARS))


def _read_output(fd: int) -> str:
    """Read the start and the end of the file."""
    tail_offset = max(os.fstat(fd).st_size - _MAX_READ_BYTES, _MAX_READ_BYTES)
    data = os.pread(fd, _MAX_READ_BYTES, 0) + os.pread(fd, _MAX_READ_BYTES, tail_offset)
    return data.decode(errors="replace")
