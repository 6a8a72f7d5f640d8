"""Applies the outcomes of hooks to one turn: to its tool calls, its approvals, its compactions and its answer."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from ramet.conversation.items import Note, Reply, ToolCall
from ramet.errors import Refused
from ramet.events.approvals import ApprovalSubject, CommandExecution, HostAccess, SandboxEscalation, ToolUse
from ramet.hooks.outcomes import HookOutcome
from ramet.hooks.runner import HookTrigger
from ramet.team.state.history_cache import HistoryCache
from ramet.team.turn.handle import TurnHandle
from ramet.team.turn.team_hooks import TeamHooks
from ramet.text.encoding import encode_json_line
from ramet.tools.definition import ToolOutput

MAX_CONSECUTIVE_STOP_BLOCKS = 8
"""Without a tool call between them."""
MAX_STOP_BLOCKS = 30
_SLOT_RELEASE_DELAY_SECONDS = 1
"""A quick hook retains the slot. Otherwise every call would let another queued turn start."""

_Result = TypeVar("_Result")


class TurnHooks:
    """The hooks of one run of a turn."""

    def __init__(self, handle: TurnHandle, team_hooks: TeamHooks, histories: HistoryCache) -> None:
        self.has_call_hooks = team_hooks.has_hooks(handle.agent, "PreToolUse", "PostToolUse")
        self.stop_message = ""
        """Set once a hook has returned `continue: false`. The turn must then end before its next request."""
        self._handle = handle
        self._agent = handle.agent
        self._team_hooks = team_hooks
        self._histories = histories
        self._contexts_by_call_id: dict[str, list[str]] = {}
        self._is_compacted = False
        self._has_released_slot = False
        self._accepted_reply: Reply | None = None
        self._call_counts_at_stop_blocks: list[int] = []

    async def report_turn_start(self) -> None:
        agent = self._agent
        if not agent.is_root and agent.state.status == "pending_init":
            await self._run_context_hooks(HookTrigger("SubagentStart", matched_name=agent.spec.role))

    async def prepare_request(self) -> None:
        """Run the hooks whose context belongs in the next request."""
        if self._agent.is_root:
            await self._wait_for_hooks(self._team_hooks.start_session(self._agent))
        if self._is_compacted:
            self._is_compacted = False
            await self._run_context_hooks(HookTrigger("PostCompact", {"trigger": "auto"}, "auto"))
            if self._agent.is_root:
                await self._run_context_hooks(HookTrigger("SessionStart", {"source": "compact"}, "compact"))

    async def review_call(self, call: ToolCall) -> tuple[ToolCall, str]:
        """Return the call to execute, and why the user must approve it, or "". Raise `Refused` if it is blocked."""
        if self.stop_message:
            raise Refused(self.stop_message)
        outcome = await self._run_hooks(HookTrigger("PreToolUse", call=call))
        if outcome.block_reasons or self.stop_message:
            reasons = outcome.block_reasons + outcome.stop_reasons + outcome.contexts
            raise Refused(f"A hook blocked this call: {self._team_hooks.format_texts(reasons)}")
        updated_call = call
        for view, updated_input in outcome.updated_inputs:
            updated_call = view.apply_updated_input(updated_call, updated_input)
        if updated_call != call:
            outcome.contexts.append(f"The call ran with these arguments instead: {updated_call.arguments}")
        if outcome.contexts:
            self._contexts_by_call_id[call.id] = outcome.contexts
        await self._restore_slot()
        return updated_call, self._team_hooks.format_texts(outcome.ask_reasons)

    async def review_result(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> str:
        """Return text to append to the result. For a nested call it is sent as a note, which a script cannot drop."""
        outcome = await self._run_hooks(HookTrigger("PostToolUse", call=call, output=output))
        texts = self._contexts_by_call_id.pop(call.id, []) + outcome.block_reasons + outcome.contexts
        if is_nested:
            self._team_hooks.send_context(self._agent, texts)
        return f"\n\nFrom a hook: {self._team_hooks.format_texts(texts)}" if texts and not is_nested else ""

    async def review_permission_request(self, subject: ApprovalSubject, call: ToolCall | None) -> bool:
        """Return whether a hook approves `subject` of the running `call`. Raise `Refused` if one denies it."""
        if isinstance(subject, HostAccess):
            return False
        subject_call = ToolCall(call.id if call else "", *_describe_subject(subject))
        outcome = await self._run_hooks(HookTrigger("PermissionRequest", call=subject_call))
        if outcome.block_reasons or self.stop_message:
            reasons = outcome.block_reasons + outcome.stop_reasons
            raise Refused(f"A hook denied the approval: {self._team_hooks.format_texts(reasons)}")
        await self._restore_slot()
        return outcome.is_allowed

    async def report_compaction_start(self) -> None:
        await self._run_context_hooks(HookTrigger("PreCompact", {"trigger": "auto", "custom_instructions": ""}, "auto"))
        await self._restore_slot()

    def mark_compacted(self) -> None:
        self._is_compacted = True

    async def review_answer(self) -> bool:
        """Return True if the turn may end with its last reply. Otherwise the model has a hook's reason to read."""
        agent = self._agent
        reply = self._histories.get_history(agent).items[-1]
        assert isinstance(reply, Reply)
        # The root answers again when its sub-agents have finished. A merge validates the same answer again.
        if (agent.is_root and agent.active_descendant_count) or reply is self._accepted_reply:
            return True
        fields = {"last_assistant_message": reply.text, "stop_hook_active": bool(self._call_counts_at_stop_blocks)}
        trigger = HookTrigger("Stop", fields) if agent.is_root else HookTrigger("SubagentStop", fields, agent.spec.role)
        outcome = await self._run_hooks(trigger)
        if outcome.block_reasons and not outcome.stop_reasons and self._count_stop_block():
            reason = self._team_hooks.format_texts(outcome.block_reasons + outcome.contexts)
            self._histories.append_note(agent, Note(f"A hook did not let you end your turn: {reason}"))
            return False
        self._accepted_reply = reply
        self.stop_message = ""
        return True

    def _count_stop_block(self) -> bool:
        """Return False, with a notice, if the turn has been blocked too often."""
        call_counts = self._call_counts_at_stop_blocks
        call_count = self._agent.turn.call_count
        if len(call_counts) >= MAX_STOP_BLOCKS or call_counts.count(call_count) >= MAX_CONSECUTIVE_STOP_BLOCKS:
            notice = f"Hooks blocked the end of this turn {len(call_counts)} times, so it ends regardless."
            self._team_hooks.notify_user(self._agent, notice)
            return False
        call_counts.append(call_count)
        return True

    async def _run_hooks(self, trigger: HookTrigger) -> HookOutcome:
        outcome = await self._wait_for_hooks(self._team_hooks.run_hooks(self._agent, trigger))
        if outcome.stop_reasons:
            self.stop_message = f"A hook ended the turn: {self._team_hooks.format_texts(outcome.stop_reasons)}"
        return outcome

    async def _run_context_hooks(self, trigger: HookTrigger) -> None:
        await self._wait_for_hooks(self._team_hooks.run_context_hooks(self._agent, trigger))

    async def _wait_for_hooks(self, hooks: Awaitable[_Result]) -> _Result:
        """If the hooks are slow, let other agents use the slot. The next call or request acquires it again."""
        timer = asyncio.get_running_loop().call_later(_SLOT_RELEASE_DELAY_SECONDS, self._release_slot)
        try:
            result = await hooks
        finally:
            timer.cancel()
        self._handle.ensure_turn_active()
        return result

    def _release_slot(self) -> None:
        self._has_released_slot = True
        self._handle.release_slot()

    async def _restore_slot(self) -> None:
        """Acquire the slot for a call or a request that had it before its hooks ran."""
        if self._has_released_slot:
            self._has_released_slot = False
            activity = self._agent.activity
            detail = self._agent.activity_detail
            await self._handle.acquire_slot()
            self._handle.update_activity(activity or "tool", detail)


def _describe_subject(subject: SandboxEscalation | CommandExecution | ToolUse) -> tuple[str, str]:
    """Return the tool and the JSON arguments of the call that `subject` stands for. An edit's subject is plain text."""
    match subject:
        case ToolUse(tool="apply_patch"):
            return subject.tool, encode_json_line({"input": subject.arguments})
        case ToolUse(tool="write_file"):
            file_path, _, content = subject.arguments.partition("\n")
            return subject.tool, encode_json_line({"file_path": file_path, "content": content})
        case ToolUse():
            return subject.tool, subject.arguments
        case _:
            return "exec_command", encode_json_line({"cmd": subject.command})
