"""Executes the calls to team tools of one turn, and the approval requests of all its tools."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ramet.agent.call_pipeline import ToolCallPipeline
from ramet.conversation.items import ToolCall
from ramet.errors import Refused
from ramet.events.approvals import ApprovalSubject, CommandExecution, HostAccess, SandboxEscalation, ToolUse
from ramet.sandbox.secrets import KnownSecrets
from ramet.store.records import ApprovalRecord
from ramet.team.operations.caller import Caller
from ramet.team.turn.approvals import ApprovalQueue, format_subject
from ramet.team.turn.call_recorder import TurnCallRecorder
from ramet.team.turn.handle import TurnHandle
from ramet.team.turn.read_ahead import ReadAhead
from ramet.text.truncation import truncate_to_line
from ramet.tools.definition import Tool, ToolOutput
from ramet.tools.images import convert_output_images
from ramet.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from ramet.team.turn.turn_hooks import TurnHooks

OUTCOME_UNKNOWN = (
    "Interrupted, outcome unknown: ramet stopped while this ran, and has not run it again. Check what it did."
)


class ToolExecutor:
    """Runs each top-level call at most once, even if it is requested again after a crash or a lost response."""

    def __init__(
        self,
        handle: TurnHandle,
        *,
        recorder: TurnCallRecorder,
        read_ahead: ReadAhead,
        tools: ToolRegistry,
        tool_names: tuple[str, ...],
        hooks: "TurnHooks | None",
        approvals: ApprovalQueue,
        secrets: KnownSecrets,
        create_caller: Callable[[str], Caller],
    ) -> None:
        """`tool_names` are the tools that the agent is offered. `create_caller` takes the id of a call."""
        self.tool_names = tool_names
        self._handle = handle
        self._agent = handle.agent
        self._recorder = recorder
        self._read_ahead = read_ahead
        self._tools = tools
        self._approvals = approvals
        self._secrets = secrets
        self._create_caller = create_caller
        self._hooks = hooks
        self.has_call_hooks = hooks is not None and hooks.has_call_hooks
        self._pipeline = ToolCallPipeline(recorder, self if self.has_call_hooks else None)

    async def run_call(self, call: ToolCall, is_nested: bool) -> ToolOutput:
        """Run and record `call`, or return its result if one is already recorded."""
        self._handle.ensure_turn_active()
        if not is_nested:
            self.fail_interrupted_call()
            recorded_result = self._recorder.find_result(call)
            if recorded_result:
                return ToolOutput(recorded_result.text, recorded_result.is_error)
        try:
            tool = self._get_tool(call.name, is_nested)
        except Refused as error:
            output = ToolOutput.from_error(error)
            await self._recorder.start_call(call, is_nested, is_atomic=True)
            await self._recorder.finish_call(call, is_nested, output)
            return output
        execute = partial(self._execute_tool, tool, is_nested=is_nested)
        return await self._pipeline.run_call(call, execute, is_nested=is_nested, is_atomic=tool.is_atomic)

    def list_workspace_tool_names(self) -> tuple[str, ...]:
        return self._tools.list_workspace_tool_names(self.tool_names)

    def fail_interrupted_call(self) -> None:
        """If an earlier attempt at the turn left a call running, record "outcome unknown" as its result."""
        call = self._recorder.current_call
        if call and call.id == self._agent.turn.running_call_id:
            recovery_hint = self._tools[call.name].recovery_hint if call.name in self._tools else ""
            self._recorder.record_result(call, ToolOutput(f"{OUTCOME_UNKNOWN} {recovery_hint}".strip(), is_error=True))

    async def run_pre_call_hooks(self, call: ToolCall) -> ToolCall:
        assert self._hooks
        call, ask_reason = await self._hooks.review_call(call)
        if ask_reason and not await self._ask_user(ToolUse(call.name, call.arguments), f"A hook asks: {ask_reason}"):
            raise Refused(f"A hook requires the user's approval for this call, which was not given: {ask_reason}")
        return call

    async def run_post_call_hooks(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> str:
        assert self._hooks
        return await self._hooks.review_result(call, is_nested, output)

    async def request_approval(self, subject: ApprovalSubject) -> bool:
        """Decide on `subject`. A tool must ask before it has any effect.

        Raises `Refused` if a rule or a hook denies `subject`, if its arguments are invalid, or if the user gives a
        reason for a denial.
        """
        self._handle.ensure_turn_active()
        is_approved = self._approvals.decide_without_asking(self._agent, subject)
        if is_approved is None:
            # Nobody is asked about a call that cannot run. An edit tool has already validated its arguments.
            if isinstance(subject, ToolUse) and self._tools[subject.tool].capability == "external":
                self._tools[subject.tool].parse_call(subject.arguments)
            return await self._is_approved_by_hook(subject) or await self._ask_user(subject)
        if is_approved:
            await self._mark_call_running()
        return is_approved

    async def _is_approved_by_hook(self, subject: ApprovalSubject) -> bool:
        """Run the `PermissionRequest` hooks. Raise `Refused` if one denies `subject`."""
        if self._hooks is None or not self._approvals.can_approve or self._approvals.find_record(self._agent, subject):
            return False
        try:
            is_approved = await self._hooks.review_permission_request(subject, self._recorder.current_call)
        except Refused as error:
            self._approvals.record_decision(self._agent, subject, str(error), is_approved=False)
            raise
        if not is_approved or self._approvals.requires_person(subject):
            return False
        self._approvals.record_decision(self._agent, subject, "Approved by a hook.", is_approved=True)
        await self._mark_call_running()
        return True

    async def _ask_user(self, subject: ApprovalSubject, reason: str = "") -> bool:
        # A running command asks about a host, so its call must stay marked as running, and may return meanwhile.
        call = None if isinstance(subject, HostAccess) else self._recorder.current_call
        is_durable = call is not None and self._tools[call.name].capability != "script"
        with self._approvals.open_request(self._agent, subject, reason, is_durable=is_durable) as record:
            if record.is_approved is None and call:
                await self._wait_without_slot(record, format_subject(subject))
            elif record.is_approved is None:
                await self._approvals.wait_for_answer(self._agent, record)
        if record.denial_reason:
            raise Refused(f"The request to {record.action} was denied: {record.denial_reason}")
        if record.is_approved:
            await self._mark_call_running()
        return bool(record.is_approved)

    async def _mark_call_running(self) -> None:
        """Commit that the current call may have effects from now on, so that it never runs again."""
        self._handle.ensure_turn_active()
        call = self._recorder.current_call
        if call and self._agent.turn.running_call_id != call.id:
            await self._recorder.commit_running_call(call.id)

    async def _wait_without_slot(self, record: ApprovalRecord, description: str) -> None:
        handle = self._handle
        activity_detail = self._agent.activity_detail
        if record.is_durable:
            self._agent.set_running_call(None)  # The call has had no effect, so after a restart it can run again.
        handle.mark_blocked("awaiting_approval", description)
        if len(handle.nested_call_ids) <= 1:  # No other call is using the slot.
            handle.release_slot()
        await self._approvals.wait_for_answer(self._agent, record)
        await handle.acquire_slot()
        handle.update_activity("tool", activity_detail)

    async def authorize_command(self, subject: CommandExecution) -> bool:
        """Apply the rules to a command. Return whether they let it leave the sandbox, or raise `Refused`."""
        if self._approvals.can_skip_sandbox(self._agent.spec, subject):
            return await self.request_approval(SandboxEscalation(subject.command, subject.directory, ""))
        if not await self.request_approval(subject):
            raise Refused("A rule requires the user's approval for this command. It was not approved, and did not run.")
        return False

    async def _execute_external_tool(self, tool: Tool[Any], call: ToolCall, is_nested: bool) -> ToolOutput:
        """Apply the rules to a Python or MCP tool, and redact its output, which a script also receives."""
        try:
            if not await self.request_approval(ToolUse(call.name, call.arguments)):
                raise Refused("A rule requires the user's approval for this tool. The call was not approved.")
        except Refused as error:
            return ToolOutput.from_error(error)
        if tool.is_allowed_when_read_only and not is_nested and not self.has_call_hooks:
            output = await self._read_ahead.run_call(call, self._invoke_tool, self._can_start_early)
        else:
            output = await self._invoke_tool(call)
        output = await convert_output_images(output, call.name)
        await self._secrets.scan_project(Path(self._agent.spec.directory))
        redactor = self._secrets.redactor
        return replace(output, text=redactor.redact(output.text), value=redactor.redact_json(output.value))

    async def _execute_tool(self, tool: Tool[Any], call: ToolCall, is_nested: bool) -> ToolOutput:
        self._handle.ensure_turn_active()
        if tool.capability == "external":
            return await self._execute_external_tool(tool, call, is_nested)
        output = await self._invoke_tool(call)
        if self.has_call_hooks and tool.is_atomic and not is_nested:
            # A hook that suspends lets the effect be committed before the result. The call must then not run again.
            self._handle.ensure_turn_active()
            self._agent.set_running_call(call.id)
        return output

    async def _invoke_tool(self, call: ToolCall) -> ToolOutput:
        return await self._tools[call.name](self._create_caller(call.id), call.arguments)

    def _can_start_early(self, call: ToolCall) -> bool:
        """Return whether `call` is to a read-only Python or MCP tool, and no rule or user can still deny it."""
        try:
            tool = self._get_tool(call.name, is_nested=False)
            if tool.capability != "external" or not tool.is_allowed_when_read_only:
                return False
            return bool(self._approvals.decide_without_asking(self._agent, ToolUse(call.name, call.arguments)))
        except Refused:
            return False

    def _get_tool(self, name: str, is_nested: bool) -> Tool[Any]:
        """Return the team tool `name`. Raise `Refused` if the agent is not offered it, or cannot use it now."""
        tool = self._tools.get(name)
        required_name = name
        if is_nested and tool and tool.required_tool:
            required_name = tool.required_tool
        if required_name not in self.tool_names:
            raise Refused(
                f"The tool {truncate_to_line(name, 80)!r} does not exist. The tools are {', '.join(self.tool_names)}."
            )
        spec = self._agent.spec
        is_read_only = spec.permissions.mode == "read-only" and name not in spec.listed_functions
        if tool is None or tool.location != "team" or (is_read_only and not tool.is_allowed_when_read_only):
            raise Refused(f"The tool {name} is not available now.")
        if tool.can_write_user_checkout and self._is_in_worktree():
            raise Refused(
                f"The tool {name} may write the user's files, and you work in a worktree. Edit your own files, or "
                "leave the call to /root. The user can set allow_in_worktrees for its MCP server."
            )
        return tool

    def _is_in_worktree(self) -> bool:
        return any(agent.spec.worktree for agent in (self._agent, *self._agent.iterate_ancestors()))
