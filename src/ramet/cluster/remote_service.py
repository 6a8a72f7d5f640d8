"""The `TurnService` on a worker, which forwards each method to the coordinator."""

import asyncio
import socket
from collections.abc import Coroutine
from contextlib import closing, suppress
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ramet.agent.turn_service import PreparedRequest, TurnSnapshot
from ramet.cluster.messages import MethodCall, RequestDelta, SnapshotPack
from ramet.cluster.rpc_client import RpcClient
from ramet.cluster.worktree_replica import WorktreeReplica
from ramet.conversation.items import ToolCall, Usage
from ramet.errors import Refused
from ramet.events.approvals import ApprovalSubject, CommandExecution
from ramet.providers.protocol import Completion, ProgressKind, Request
from ramet.tools.definition import ToolOutput
from ramet.workspace.command_result import CommandExit, ShellStatus
from ramet.workspace.workspace import Workspace

_Result = TypeVar("_Result")


class RemoteTurnService:
    """Serves one attempt of a turn. `TurnService` documents the methods, and `RemoteMethods` executes them.

    Calls without a return value are buffered in `_pending_calls` and sent with the next RPC, to save a round trip. The
    loop always makes that RPC immediately.
    """

    def __init__(self, agent_path: str, rpc_client: RpcClient, replica: WorktreeReplica, workspace: Workspace) -> None:
        self._agent_path = agent_path
        self._rpc_client = rpc_client
        self._replica = replica
        self._workspace = workspace
        self._reported_status = ShellStatus()
        self._unacknowledged_exit_ids: set[int] = set()
        """The sessions whose exit is being sent to the coordinator."""
        self._pending_calls: list[MethodCall] = []
        self._order_lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._input_task: asyncio.Task[object] | None = None
        self._last_request: Request | None = None
        self._request_count = 0
        self._should_report_reply_start = False

    async def begin_turn(self) -> TurnSnapshot:
        return await self._call_in_order(TurnSnapshot, "begin_turn")

    async def prepare_request(self) -> PreparedRequest:
        delta = await self._call_in_order(RequestDelta, "prepare_request_delta", self._request_count)
        request = delta.prepared_request.request
        if delta.reused_item_count and self._last_request:
            request = replace(
                request,
                prompt_prefix=self._last_request.prompt_prefix,
                items=(*self._last_request.items[: delta.reused_item_count], *request.items),
                attachment_data={**self._last_request.attachment_data, **request.attachment_data},
            )
        for file_name, text in delta.overflow_files.items():
            self._workspace.overflow_files.write_text(text, PurePath(file_name).name)
        # Siblings may be waiting for the first request to fill the provider's prompt cache.
        self._should_report_reply_start = self._request_count == 0 and request.shared > 1
        self._last_request = request
        self._request_count += 1
        return replace(delta.prepared_request, request=request)

    def report_progress(self, kind: ProgressKind, text: str) -> None:
        if kind in ("text", "reasoning") or (kind == "began" and not self._should_report_reply_start):
            return
        self._buffer_call("report_progress", kind, text)
        self._run_shielded_in_order(self._flush_calls()).cancel()  # Discards the result; the shielded task continues.

    async def record_completion(self, entry_count: int, is_summary: bool, completion: Completion) -> None:
        self._buffer_call("record_completion", entry_count, is_summary, completion)

    async def report_context_overflow(self, message: str, context_window: int | None) -> None:
        await self._call_in_order(object, "report_context_overflow", message, context_window)

    async def report_prompt_truncation(self, usage: Usage, context_window: int) -> None:
        await self._call_in_order(object, "report_prompt_truncation", usage, context_window)

    async def run_team_call(self, call: ToolCall, is_nested: bool) -> ToolOutput:
        if is_nested:
            return await self._call_concurrently(ToolOutput, "run_team_call", call, is_nested)
        # The model reads the result in its next request, and the loop does not use it.
        await self._flush_pending_edits()
        self._buffer_call("run_team_call", call, is_nested)
        return ToolOutput("")

    async def start_call(self, call: ToolCall, is_nested: bool, is_atomic: bool) -> None:
        await self._run_shielded_in_order(self._send_call_start(call, is_nested, is_atomic))

    async def finish_call(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> None:
        finish_call = _encode_call("finish_call", call, is_nested, replace(output, value=None))
        await self._run_shielded_in_order(self._buffer_edits(finish_call))
        if is_nested:
            await self._run_shielded_in_order(self._flush_calls())

    async def run_pre_call_hooks(self, call: ToolCall) -> ToolCall:
        return await self._call_refusable(ToolCall, "run_pre_call_hooks", call)

    async def run_post_call_hooks(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> str:
        await self._run_shielded_in_order(self._buffer_edits())  # Hooks read the coordinator's copy of the files.
        return await self._call_concurrently(str, "run_post_call_hooks", call, is_nested, output)

    async def request_approval(self, subject: ApprovalSubject) -> bool:
        return await self._call_refusable(bool, "request_approval", subject)

    async def authorize_command(self, subject: CommandExecution) -> bool:
        return await self._call_refusable(bool, "authorize_command", subject)

    async def wait_for_input(self) -> None:
        """An RPC cannot be cancelled, so a later wait reuses one that is still pending."""
        if self._input_task is None or self._input_task.done():
            self._input_task = self._start_task(self._call_concurrently(object, "wait_for_input"))
        await asyncio.shield(self._input_task)

    async def load_script_values(self) -> dict[str, str]:
        return await self._call_in_order(dict[str, str], "load_script_values")

    async def save_script_values(self, values: dict[str, str | None]) -> None:
        await self._call_in_order(object, "save_script_values", values)

    async def validate_answer(self) -> bool:
        await self._run_shielded_in_order(self._buffer_edits())  # A background command may have written files.
        await self._run_shielded_in_order(self._buffer_ignored_files())
        await self._flush_pending_edits()
        return await self._call_in_order(bool, "validate_answer")

    async def submit_answer(self, check_failure: str | None) -> bool:
        return await self._call_in_order(bool, "submit_answer", check_failure)

    async def fail_turn(self, message: str, should_suspend_team: bool) -> None:
        with suppress(OSError, Refused):  # The checkout may be the cause of the failure.
            await self._run_shielded_in_order(self._buffer_ignored_files())
        message = f"On the worker {socket.gethostname()}: {message}"
        await self._call_in_order(object, "fail_turn", message, should_suspend_team)

    def report_exit(self, command_exit: CommandExit) -> None:
        """Send the exit ahead of the calls in order, because one of those may be the wait that it ends."""

        async def send_exit() -> None:
            await self._rpc_client.send_calls([_encode_call("report_exit", command_exit)])
            self._unacknowledged_exit_ids.remove(command_exit.session_id)

        self._unacknowledged_exit_ids.add(command_exit.session_id)
        self._start_task(send_exit())

    async def close(self) -> None:
        cancelled_tasks = [task for task in self._tasks if task.cancel()]
        if cancelled_tasks:
            await asyncio.wait(cancelled_tasks)

    async def _call_in_order(self, result_type: type[_Result], method: str, *arguments: object) -> _Result:
        """Send the call together with the pending calls. No later call is sent until it returns."""
        result = await self._run_shielded_in_order(self._send_with_pending_calls(_encode_call(method, *arguments)))
        return msgspec.json.decode(result, type=result_type)

    async def _call_concurrently(self, result_type: type[_Result], method: str, *arguments: object) -> _Result:
        """Send the call after the pending calls, but separately: it may take hours, and must not block later calls."""
        call = _encode_call(method, *arguments)
        await self._run_shielded_in_order(self._flush_calls())
        results = await self._rpc_client.send_calls([call])
        return msgspec.json.decode(results[0], type=result_type)

    async def _call_refusable(self, result_type: type[_Result], method: str, *arguments: object) -> _Result:
        """As `_call_concurrently`, for a method that returns the message of its `Refused` as a string."""
        result = await self._call_concurrently(object, method, *arguments)
        if isinstance(result, str):
            raise Refused(result)
        return msgspec.convert(result, result_type)

    def _run_shielded_in_order(self, coroutine: Coroutine[None, None, _Result]) -> asyncio.Future[_Result]:
        """Run `coroutine` after all earlier ones, and to completion even if a failing script cancels the caller."""

        async def run_with_lock() -> _Result:
            with closing(coroutine):
                async with self._order_lock:
                    return await coroutine

        return asyncio.shield(self._start_task(run_with_lock()))

    def _start_task(self, coroutine: Coroutine[None, None, _Result]) -> asyncio.Task[_Result]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        """Mark an exception as retrieved. If no caller awaits it, the loop's next call fails in the same way."""
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()

    async def _send_call_start(self, call: ToolCall, is_nested: bool, is_atomic: bool) -> None:
        if self._replica.snapshot_commit is None:
            # Check out before the start is recorded, so that a failure meanwhile does not give "outcome unknown".
            await self._pull_snapshot()
        if self._has_pending_call("run_team_call"):
            # If both were resent together, the team call would take the started call for an interrupted one.
            await self._flush_calls()
        self._buffer_call("start_call", call, is_nested, is_atomic)
        await self._pull_snapshot()

    async def _pull_snapshot(self) -> None:
        call = _encode_call("pull_snapshot", self._replica.snapshot_commit, self._replica.known_commits)
        result = await self._send_with_pending_calls(call)
        snapshot = msgspec.json.decode(result, type=SnapshotPack | None)
        if snapshot:
            setup_failure = await self._replica.apply_snapshot(snapshot)
            if setup_failure:
                self._buffer_call("report_setup_failure", setup_failure)

    async def _buffer_edits(self, *following_calls: MethodCall) -> None:
        """Buffer a push of the changed files, if there are any, and then `following_calls`."""
        patched_paths = self._workspace.tracker.change_log.get_written_files(self._replica.root_directory)
        snapshot = await self._replica.pack_changes(patched_paths)
        if snapshot:
            self._buffer_call("push_snapshot", snapshot)
        self._pending_calls += following_calls

    async def _buffer_ignored_files(self) -> None:
        """The checkout ends with the turn, and the coordinator preserves these files as it does for a local agent."""
        snapshot, oversized_names = await self._replica.pack_ignored_files()
        if snapshot:
            self._buffer_call("push_ignored_files", snapshot)
        if oversized_names:
            self._buffer_call("report_oversized_files", oversized_names)

    async def _flush_pending_edits(self) -> None:
        """Call this before a method that may wait for children. Resent with it, the edits would undo their merges."""
        if self._has_pending_call("push_snapshot"):
            await self._run_shielded_in_order(self._flush_calls())

    def _buffer_call(self, method: str, *arguments: object) -> None:
        self._pending_calls.append(_encode_call(method, *arguments))

    def _has_pending_call(self, method: str) -> bool:
        return any(call.method == method for call in self._pending_calls)

    async def _flush_calls(self) -> None:
        if self._pending_calls:
            await self._send_with_pending_calls(self._pending_calls.pop())

    async def _send_with_pending_calls(self, call: MethodCall) -> Raw:
        """Send the pending calls followed by `call`, and return the result of `call`."""
        calls = [*self._pending_calls, call]
        self._pending_calls = []
        status = self._workspace.get_shell_status(self._agent_path)
        status = replace(status, pending_exit_ids=status.pending_exit_ids | self._unacknowledged_exit_ids)
        # An unchanged status is sent again while a command runs, because the coordinator may have restarted.
        if status != self._reported_status or status.running_commands:
            self._reported_status = status
            calls.insert(0, _encode_call("set_shell_status", status))
        results = await self._rpc_client.send_calls(calls)
        return results[-1]


def _encode_call(method: str, *arguments: object) -> MethodCall:
    return MethodCall(method, [Raw(msgspec.json.encode(argument)) for argument in arguments])
