"""The `TurnService` in the team's process."""

import asyncio
import logging
from types import TracebackType
from typing import TYPE_CHECKING, NoReturn, Self

from ramet.agent.turn_service import PreparedRequest, TurnCancelledError, TurnSnapshot
from ramet.conversation.items import Note, ToolCall, Usage
from ramet.errors import RametError, StoreError
from ramet.events.approvals import ApprovalSubject, CommandExecution
from ramet.events.types import TurnStarted
from ramet.providers.protocol import Completion, ProgressKind
from ramet.store.team_store import TeamStore
from ramet.team.operations.caller import Caller
from ramet.team.scheduling.cache_warmup import CacheWarmup
from ramet.team.scheduling.command_waits import CommandWaits
from ramet.team.scheduling.turn_runner import TurnRunner
from ramet.team.scheduling.work_summary import find_last_text
from ramet.team.state.event_log import EventLog
from ramet.team.state.goal import RootGoal
from ramet.team.state.history_cache import HistoryCache
from ramet.team.turn.call_recorder import TurnCallRecorder
from ramet.team.turn.completion import TurnCompleter
from ramet.team.turn.dependency_gate import DependencyGate
from ramet.team.turn.handle import TurnHandle
from ramet.team.turn.nested_instructions import NestedInstructions
from ramet.team.turn.overlap_notes import append_overlap_note
from ramet.team.turn.repetition import REPETITION_ERROR, REPETITION_WARNING, RepetitionDetector
from ramet.team.turn.request_tracker import RequestTracker
from ramet.team.turn.tool_executor import ToolExecutor
from ramet.team.turn.turn_budget import TurnBudget
from ramet.text.encoding import replace_lone_surrogates
from ramet.tools.definition import ToolOutput
from ramet.workspace.git_status import GitStatusCache
from ramet.workspace.workspace import Workspace

if TYPE_CHECKING:
    from ramet.team.turn.turn_hooks import TurnHooks

logger = logging.getLogger(__name__)


class LocalTurnService:
    """Serves one run of a turn, for a local loop or for a cluster worker. `TurnService` documents the methods.

    Use it in `async with`, in the turn's task. An exception in the block ends this turn only, and is suppressed.
    """

    def __init__(
        self,
        handle: TurnHandle,
        *,
        caller: Caller,
        requests: RequestTracker,
        recorder: TurnCallRecorder,
        executor: ToolExecutor,
        completer: TurnCompleter,
        dependency_gate: DependencyGate,
        goal: RootGoal,
        store: TeamStore,
        event_log: EventLog,
        histories: HistoryCache,
        runner: TurnRunner,
        warmup: CacheWarmup,
        workspace: Workspace,
        command_waits: CommandWaits,
        repetition_detector: RepetitionDetector,
        budget: TurnBudget,
        git_status: GitStatusCache,
        nested_instructions: NestedInstructions,
        hooks: "TurnHooks | None",
    ) -> None:
        self.handle = handle
        self.agent = handle.agent
        self._caller = caller
        self._requests = requests
        self._recorder = recorder
        self._executor = executor
        self._completer = completer
        self._dependency_gate = dependency_gate
        self._goal = goal
        self._store = store
        self._event_log = event_log
        self._histories = histories
        self._runner = runner
        self._warmup = warmup
        self._workspace = workspace
        self._command_waits = command_waits
        self._repetition_detector = repetition_detector
        self._budget = budget
        self._git_status = git_status
        self._nested_instructions = nested_instructions
        self._hooks = hooks
        self._snapshot_check: str | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if isinstance(error, StoreError):
            self._store.database.mark_failed(error)
        elif isinstance(error, Exception) and self.handle.is_active:
            self._end_turn_with_exception(error)
        elif isinstance(error, asyncio.CancelledError) and self.handle.is_active:
            self._runner.stop_team(f"The task of {self.agent.path} was cancelled from outside ramet.")
        if self.agent.spec.worktree and not self.agent.is_active:
            self._workspace.worktrees.schedule_release(self.agent.path, self._is_subtree_idle)
        self.handle.release_slot()
        return isinstance(error, Exception)

    async def wait_until_started(self, *, is_remote: bool = False) -> None:
        """Wait for dependencies and a slot. For a new turn, also prepare the worktree and emit `turn_started`."""
        agent = self.agent
        await self._dependency_gate.wait_for_dependencies(self.handle)
        await self._warmup.wait_for_leader(agent)
        was_delayed = bool(agent.spec.after) or not self.handle.request_slot().done()
        await self.handle.acquire_slot()
        if agent.turn.has_started:
            return
        if agent.spec.worktree:
            note = await self._workspace.worktrees.prepare_worktree(
                agent.path,
                agent.spec.permissions,
                is_follow_up=agent.state.status != "pending_init",
                was_delayed=was_delayed,
                is_remote=is_remote,
            )
            self.handle.ensure_turn_active()
            if note:
                self._histories.append_note(agent, Note(note))
        if self._hooks:
            await self._hooks.report_turn_start()
        agent.mark_turn_started()
        self._event_log.emit_event(TurnStarted(agent=agent.path))

    async def begin_turn(self) -> TurnSnapshot:
        self.handle.ensure_turn_active()
        self._executor.fail_interrupted_call()
        if self.agent.is_root:
            self._git_status.invalidate()  # The user may have edited files since the last turn.
        self._snapshot_check = self.agent.spec.check
        return TurnSnapshot(
            spec=self.agent.spec,
            tool_names=self._executor.tool_names,
            workspace_tool_names=self._executor.list_workspace_tool_names(),
            pending_calls=tuple(self._histories.get_history(self.agent).pending_calls),
            has_answered=self._completer.has_answered(self.agent),
            has_call_hooks=self._executor.has_call_hooks,
        )

    async def prepare_request(self) -> PreparedRequest:
        if self._hooks:
            if self._hooks.stop_message:
                await self._abort_turn(self._hooks.stop_message)
            await self._hooks.prepare_request()
        await self._check_repetition()
        await self._check_request_limit()
        await append_overlap_note(self.handle, self._workspace, self._histories)
        prepared = await self._requests.prepare_request()
        if self._hooks and prepared.is_summary:
            await self._hooks.report_compaction_start()
        return prepared

    def report_progress(self, kind: ProgressKind, text: str) -> None:
        self._requests.report_progress(kind, text)

    async def record_completion(self, entry_count: int, is_summary: bool, completion: Completion) -> None:
        self._requests.record_completion(entry_count, is_summary, completion)
        if self._hooks and is_summary:
            self._hooks.mark_compacted()

    async def report_context_overflow(self, message: str, context_window: int | None) -> None:
        if not self._requests.record_overflow(context_window):
            await self._abort_turn(
                f"The request does not fit the model's context window, even after compaction: {message}"
            )

    async def report_prompt_truncation(self, usage: Usage, context_window: int) -> None:
        if not self._requests.record_truncation(usage, context_window):
            await self._abort_turn(
                f"The server of {self.agent.spec.model} truncates prompts to {context_window:,} tokens, which is too "
                "few even after compaction. Raise the server's context length, and set context_window to it."
            )

    async def run_team_call(self, call: ToolCall, is_nested: bool) -> ToolOutput:
        return await self._executor.run_call(call, is_nested)

    async def start_call(self, call: ToolCall, is_nested: bool, is_atomic: bool) -> None:
        await self._recorder.start_call(call, is_nested, is_atomic)

    async def finish_call(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> None:
        self._git_status.invalidate()
        if is_nested:
            self._nested_instructions.record_nested_call(call)
        await self._recorder.finish_call(call, is_nested, output)

    async def run_pre_call_hooks(self, call: ToolCall) -> ToolCall:
        return await self._executor.run_pre_call_hooks(call)

    async def run_post_call_hooks(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> str:
        return await self._executor.run_post_call_hooks(call, is_nested, output)

    async def request_approval(self, subject: ApprovalSubject) -> bool:
        return await self._executor.request_approval(subject)

    async def authorize_command(self, subject: CommandExecution) -> bool:
        return await self._executor.authorize_command(subject)

    async def wait_for_input(self) -> None:
        await self._command_waits.wait_for_input(self.agent)

    async def load_script_values(self) -> dict[str, str]:
        return self._store.load_script_values(self.agent.id)

    async def save_script_values(self, values: dict[str, str | None]) -> None:
        self.handle.ensure_turn_active()
        for key, value in values.items():
            self._store.save_script_value(self.agent.id, key, value)

    async def validate_answer(self) -> bool:
        self.handle.ensure_turn_active()
        is_valid = self._completer.has_answered(self.agent) and await self._completer.validate_answer(self._caller)
        self.handle.ensure_turn_active()
        if is_valid and self._hooks:
            is_valid = await self._hooks.review_answer()
        self._restart_if_goal_changed()
        return is_valid

    async def submit_answer(self, check_failure: str | None) -> bool:
        self.handle.ensure_turn_active()
        self._restart_if_goal_changed()
        if not self._completer.has_answered(self.agent):
            return False
        has_ended = await self._completer.submit_answer(self._caller, self.handle, check_failure)
        if self.agent.spec.worktree:
            self._git_status.invalidate()
        if has_ended and check_failure is None and self.agent.is_root:
            self._goal.mark_met()
        return has_ended

    async def fail_turn(self, message: str, should_suspend_team: bool) -> None:
        self.handle.ensure_turn_active()
        if should_suspend_team and message:
            self.handle.suspend_team(message)
        await self._completer.fail_turn(self._caller, message)

    async def _check_repetition(self) -> None:
        self.handle.ensure_turn_active()
        history = self._histories.get_history(self.agent)
        match self._repetition_detector.check_last_step(history, has_new_input=bool(self.agent.mailbox.entries)):
            case "warn":
                self._histories.append_note(self.agent, Note(REPETITION_WARNING))
            case "stop":
                await self._abort_turn(REPETITION_ERROR)

    async def _check_request_limit(self) -> None:
        error_message = self._budget.get_exceeded_limit()
        if error_message:
            last_text = find_last_text(self._histories.get_history(self.agent).items)
            await self._abort_turn(f"{error_message} Its last text:\n\n{last_text}" if last_text else error_message)

    async def _abort_turn(self, error_message: str) -> NoReturn:
        await self._completer.fail_turn(self._caller, error_message)
        raise TurnCancelledError

    def _restart_if_goal_changed(self) -> None:
        """The loop runs the check of its snapshot. It has no other state, so a new run continues the turn."""
        if self.agent.spec.check != self._snapshot_check:
            self._runner.cancel_turn(self.agent)
            self._runner.launch_turn(self.agent)
            raise TurnCancelledError

    def _is_subtree_idle(self) -> bool:
        return not any(
            agent.is_active or self._workspace.list_running_commands(agent.path)
            for agent in self.agent.iterate_subtree()
        )

    def _end_turn_with_exception(self, error: Exception) -> None:
        if isinstance(error, RametError):
            message = str(error)
        else:
            logger.error("An unexpected exception ended the turn of %s", self.agent.path, exc_info=error)
            message = f"Internal error: {error!r}"
        self._completer.end_with_error(self.agent, replace_lone_surrogates(message))
