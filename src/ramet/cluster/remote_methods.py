"""The methods that a worker calls on the coordinator: those of `TurnService`, and those that synchronize files."""

import asyncio
import operator
from collections.abc import Callable, Sequence
from functools import cache
from itertools import takewhile
from pathlib import PurePath
from typing import Any, get_type_hints

import msgspec
from msgspec.structs import replace

from ramet.agent.turn_service import TurnService, TurnSnapshot
from ramet.cluster.git_packs import create_pack, filter_existing_commits, unpack_objects
from ramet.cluster.messages import MethodCall, RequestDelta, SnapshotPack
from ramet.conversation.items import Item, Note, PromptPrefix, Reply, ToolCall
from ramet.errors import Refused
from ramet.providers.protocol import Request
from ramet.team.runtime import TeamRuntime
from ramet.team.scheduling.work_summary import format_commands
from ramet.team.turn.local_service import LocalTurnService
from ramet.team.turn.tool_executor import OUTCOME_UNKNOWN
from ramet.text.formatting import join_names
from ramet.tools.definition import ToolOutput
from ramet.workspace.command_result import CommandExit, ShellStatus
from ramet.worktrees.git_worktree import get_child_checkout

_CLUSTER_METHODS = frozenset(
    {
        "begin_turn",
        "set_shell_status",
        "report_exit",
        "prepare_request_delta",
        "retry_team_call",
        "pull_snapshot",
        "push_snapshot",
        "push_ignored_files",
        "report_oversized_files",
        "report_setup_failure",
    }
)
"""The remote methods of `RemoteMethods`. All others are forwarded to the `LocalTurnService`."""
_REFUSABLE_METHODS = frozenset({"request_approval", "authorize_command", "run_pre_call_hooks"})
"""Their `Refused` fails only the tool call, so its message is returned in place of the result."""
_SERVICE_METHODS = frozenset(name for name in vars(TurnService) if not name.startswith("_"))


class RemoteMethods:
    """Executes the method calls of one attempt of a remote turn."""

    def __init__(self, runtime: TeamRuntime, service: LocalTurnService) -> None:
        self._runtime = runtime
        self._service = service
        self._agent = service.agent
        self._sent_request: Request | None = None
        self._sent_request_count = 0
        # The agent's commands run on a worker, so they are not lost when this process restarts.
        self._agent.take_lost_commands()
        self._running_commands = self._agent.state.running_commands
        self._lost_commands: list[str] = []
        self._reported_exit_ids: set[int] = set()

    async def execute_calls(self, calls: list[MethodCall], is_retry: bool) -> list[object]:
        """Execute `calls` in order, and return their results once their effects are committed."""
        results = []
        for call in calls:
            method_name = "retry_team_call" if is_retry and call.method == "run_team_call" else call.method
            results.append(await self._call_method(method_name, call.arguments))
            self._save_commands()
        await self._runtime.event_log.wait_for_commit()
        return results

    async def begin_turn(self) -> TurnSnapshot:
        """Only a new attempt calls this, and it has none of the commands of earlier attempts or turns."""
        self._lost_commands = self._lost_commands + self._running_commands
        self.set_shell_status(ShellStatus())
        return await self._service.begin_turn()

    def set_shell_status(self, status: ShellStatus) -> None:
        """`status` may be older than a `report_exit`, which is sent concurrently."""
        self._running_commands = list(status.running_commands.values())
        pending_exit_ids = status.pending_exit_ids - self._reported_exit_ids
        self._runtime.workspace.remote_shells[self._agent.path] = replace(status, pending_exit_ids=pending_exit_ids)

    def report_exit(self, command_exit: CommandExit) -> None:
        self._service.handle.ensure_turn_active()
        self._reported_exit_ids.add(command_exit.session_id)
        self._runtime.workspace.report_exit(command_exit)

    async def prepare_request_delta(self, received_request_count: int) -> RequestDelta:
        """`prepare_request` for a worker that has received `received_request_count` requests in this attempt."""
        self._report_lost_commands()
        prepared = await self._service.prepare_request()
        request = prepared.request
        previous_request = self._sent_request if received_request_count == self._sent_request_count else None
        self._sent_request = request
        self._sent_request_count = received_request_count + 1
        reused_count = _count_common_items(request.items, previous_request.items) if previous_request else 0
        if previous_request and reused_count:
            attachment_data = {
                digest: data
                for digest, data in request.attachment_data.items()
                if digest not in previous_request.attachment_data
            }
            request = replace(
                request,
                prompt_prefix=PromptPrefix("", ()),
                items=request.items[reused_count:],
                attachment_data=attachment_data,
            )
        return RequestDelta(replace(prepared, request=request), reused_count, self._read_overflow_files(request.items))

    async def retry_team_call(self, call: ToolCall, is_nested: bool) -> ToolOutput:
        """`run_team_call` for a call that a previous coordinator process may have executed.

        The history shows whether a top-level call has run. A nested call leaves no such record.
        """
        tool = self._runtime.tools.get(call.name)
        if is_nested and not (tool and tool.is_idempotent):
            return ToolOutput(OUTCOME_UNKNOWN, is_error=True)
        return await self._service.run_team_call(call, is_nested)

    async def pull_snapshot(self, worker_snapshot: str | None, worker_commits: list[str]) -> SnapshotPack | None:
        """Return the agent's files, or None if they equal `worker_snapshot`."""
        agent = self._agent
        # On the coordinator, only a child's merge, a merge conflict or a hook changes the worktree.
        may_have_changed = agent.children or agent.turn.had_conflict or self._runtime.hooks
        if worker_snapshot and agent.is_active and not may_have_changed:
            return None
        worktree, tree = await self._runtime.workspace.worktrees.snapshot_worktree(agent.path)
        base_commit = worktree.base_commit
        commit = await get_child_checkout(worktree).create_commit(tree, worker_snapshot or base_commit, "Snapshot")
        if commit == worker_snapshot and base_commit in worker_commits:
            return None
        repository = get_child_checkout(worktree).repository.directory
        candidate_commits = [*worker_commits, worker_snapshot] if worker_snapshot else worker_commits
        common_commits = await filter_existing_commits(repository, candidate_commits)
        return SnapshotPack(commit, base_commit, await create_pack(repository, [commit, base_commit], common_commits))

    async def push_snapshot(self, snapshot: SnapshotPack) -> None:
        """Apply the worker's edits to the agent's worktree, before the call that made them is recorded."""
        self._service.handle.ensure_turn_active()
        worktrees = self._runtime.workspace.worktrees
        worktree = worktrees.get_worktree(self._agent.path)
        assert worktree
        await unpack_objects(get_child_checkout(worktree).repository.directory, snapshot.pack_data)
        conflicts = await worktrees.apply_remote_edits(self._agent.path, snapshot.base_commit, snapshot.commit)
        if conflicts:
            text = (
                f"Your edit conflicted with a sub-agent's merge. Files with conflict markers: {join_names(conflicts)}"
            )
            self._runtime.scheduler.send_item(self._agent, Note(text), "message")

    async def push_ignored_files(self, snapshot: SnapshotPack) -> None:
        """Write the files that `snapshot` adds into the agent's worktree, where git ignores them too."""
        self._service.handle.ensure_turn_active()
        async with self._runtime.workspace.worktrees.open_worktree(self._agent.path) as worktree:
            checkout = get_child_checkout(worktree)
            await unpack_objects(checkout.repository.directory, snapshot.pack_data)
            entries = await checkout.diff_trees(snapshot.base_commit, snapshot.commit)
            await checkout.write_untracked_files(snapshot.commit, [entry.name for entry in entries if not entry.old])

    def report_oversized_files(self, names: list[str]) -> None:
        assert self._agent.parent
        text = f"{self._agent.path} left ignored files on its worker that are too large to keep: {join_names(names)}"
        self._runtime.scheduler.send_item(self._agent.parent, Note(text), "copy")

    def report_setup_failure(self, description: str) -> None:
        self._runtime.scheduler.send_item(self._agent, Note(description), "message")

    async def _call_method(self, method_name: str, raw_arguments: list[msgspec.Raw]) -> object:
        if method_name in _CLUSTER_METHODS:
            method = getattr(self, method_name)
            parameter_types = _get_parameter_types(getattr(RemoteMethods, method_name))
        else:
            assert method_name in _SERVICE_METHODS, f"Unknown remote method {method_name!r}"
            method = getattr(self._service, method_name)
            parameter_types = _get_parameter_types(getattr(TurnService, method_name))
        arguments = [
            msgspec.json.decode(raw_argument, type=parameter_type)
            for raw_argument, parameter_type in zip(raw_arguments, parameter_types, strict=True)
        ]
        try:
            result = method(*arguments)
            return await result if asyncio.iscoroutine(result) else result
        except Refused as error:
            if method_name in _REFUSABLE_METHODS:
                return str(error)
            raise

    def _read_overflow_files(self, items: Sequence[Item]) -> dict[str, str]:
        file_names = {
            PurePath(path).name for item in items if not isinstance(item, Reply) for path in item.overflow_files
        }
        texts_by_name = {}
        for file_name in file_names:
            text = self._runtime.workspace.overflow_files.read_text(file_name)
            if text is not None:
                texts_by_name[file_name] = text
        return texts_by_name

    def _report_lost_commands(self) -> None:
        if not self._lost_commands:
            return
        self._service.handle.ensure_turn_active()
        command_list = format_commands(self._lost_commands)
        note = Note(f"You have moved to a new checkout, which ended these commands, outcome unknown: {command_list}")
        self._runtime.histories.append_note(self._agent, note)
        self._lost_commands = []
        self._save_commands()

    def _save_commands(self) -> None:
        if self._service.handle.is_active:
            self._agent.set_running_commands(self._lost_commands + self._running_commands)


def _count_common_items(items: Sequence[Item], previous_items: Sequence[Item]) -> int:
    """Return the length of the common prefix. Most items are identical objects, which compare quickly."""
    return sum(takewhile(bool, map(operator.eq, items, previous_items)))


@cache
def _get_parameter_types(method: Callable[..., Any]) -> list[Any]:
    return [hint for name, hint in get_type_hints(method).items() if name != "return"]
