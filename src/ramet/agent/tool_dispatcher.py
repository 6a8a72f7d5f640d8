"""Routes each tool call of a turn to the agent's workspace or to its team."""

import asyncio
import json

from ramet.agent.call_pipeline import CallExecutor, ToolCallPipeline
from ramet.agent.turn_service import TurnService, TurnSnapshot
from ramet.conversation.items import ToolCall
from ramet.errors import Refused
from ramet.events.approvals import ApprovalSubject, CommandExecution
from ramet.events.calls import parse_call_arguments
from ramet.tools.definition import ToolOutput
from ramet.tools.registry import WORKSPACE_TOOLS
from ramet.tools.shell import format_command_result
from ramet.workspace.agent_workspace import AgentWorkspace

_CHECK_TIMEOUT_SECONDS = 1800
_MAX_CHECK_OUTPUT_CHARS = 8000


class ToolDispatcher:
    """Runs the tool calls of one turn. It is also the `ToolContext` that workspace tools receive."""

    def __init__(self, service: TurnService, workspace: AgentWorkspace, snapshot: TurnSnapshot) -> None:
        self.workspace = workspace
        self.tool_names = tuple(dict.fromkeys(snapshot.tool_names + snapshot.workspace_tool_names))
        self._workspace_tool_names = snapshot.workspace_tool_names
        self._service = service
        self._check_command = snapshot.spec.check
        self._pipeline = ToolCallPipeline(service, service if snapshot.has_call_hooks else None)

    async def run_call(self, call: ToolCall, is_nested: bool = False) -> ToolOutput:
        """Run `call` here if it names one of the agent's workspace tools. Otherwise send it to the team."""
        if call.name not in self._workspace_tool_names:
            return await self._service.run_team_call(call, is_nested)
        return await self._pipeline.run_call(call, self._execute_tool, is_nested=is_nested)

    async def run_as_tool(self, name: str, arguments: dict[str, object], execute: CallExecutor) -> ToolOutput:
        """Run `execute` between the hooks of the tool `name`, for a running call that does that tool's work."""
        call = ToolCall(name, name, json.dumps(arguments))
        return await self._pipeline.execute_with_hooks(call, execute, is_nested=True)

    async def run_check(self) -> str | None:
        """Run the agent's `check` command. Return its output if it fails, and None if it passes or is not set."""
        if not self._check_command:
            return None
        call = ToolCall("check", "check", json.dumps({"cmd": self._check_command}))
        output = await self._pipeline.run_call(call, self._execute_check, is_nested=True)
        return output.text if output.is_error else None

    async def request_approval(self, subject: ApprovalSubject) -> bool:
        return await self._service.request_approval(subject)

    async def authorize_command(self, subject: CommandExecution) -> bool:
        return await self._service.authorize_command(subject)

    async def wait_for_input(self) -> None:
        await self._service.wait_for_input()

    async def load_script_values(self) -> dict[str, str]:
        return await self._service.load_script_values()

    async def save_script_values(self, values: dict[str, str | None]) -> None:
        await self._service.save_script_values(values)

    async def _execute_tool(self, call: ToolCall) -> ToolOutput:
        return await WORKSPACE_TOOLS[call.name](self, call.arguments)

    async def _execute_check(self, call: ToolCall) -> ToolOutput:
        command = str(parse_call_arguments(call).get("cmd"))
        try:
            if not await self.request_approval(CommandExecution(command)):
                raise Refused("a rule requires the user's approval, which was not given.")
            async with asyncio.timeout(_CHECK_TIMEOUT_SECONDS):
                result = await self.workspace.shell.run_command(
                    command, yield_seconds=None, max_chars=_MAX_CHECK_OUTPUT_CHARS
                )
        except TimeoutError:
            return ToolOutput(f"It timed out after {_CHECK_TIMEOUT_SECONDS} s.", is_error=True)
        except Refused as error:
            return ToolOutput(f"It could not be run: {error}", is_error=True)
        return format_command_result(result)
