"""The sequence that every tool call follows: record the start, run hooks, execute, run hooks, record the result.

The pipeline runs in the process that executes the tool: beside the turn loop for workspace tools and the check
command, and in the team's process for team tools.
"""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec.structs import replace

from ramet.conversation.items import ToolCall
from ramet.errors import Refused
from ramet.tools.definition import ToolOutput

CallExecutor = Callable[[ToolCall], Awaitable[ToolOutput]]
"""Executes one tool call, whose arguments a hook may have changed."""


class CallHooks(Protocol):
    """Runs the hooks of tool calls. `TurnService` documents both methods."""

    async def run_pre_call_hooks(self, call: ToolCall) -> ToolCall: ...

    async def run_post_call_hooks(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> str: ...


class CallRecorder(Protocol):
    """Stores the start and the result of tool calls. `TurnService` documents both methods."""

    async def start_call(self, call: ToolCall, is_nested: bool, is_atomic: bool) -> None: ...

    async def finish_call(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> None: ...


class ToolCallPipeline:
    """Runs the tool calls of one agent. `hooks` is None if the agent has none."""

    def __init__(self, recorder: CallRecorder, hooks: CallHooks | None) -> None:
        self._recorder = recorder
        self._hooks = hooks

    async def run_call(
        self, call: ToolCall, execute: CallExecutor, *, is_nested: bool, is_atomic: bool = False
    ) -> ToolOutput:
        """Record, execute and return the result of `call`."""
        await self._recorder.start_call(call, is_nested, is_atomic)
        output = await self.execute_with_hooks(call, execute, is_nested=is_nested)
        await self._recorder.finish_call(call, is_nested, output)
        return output

    async def execute_with_hooks(self, call: ToolCall, execute: CallExecutor, *, is_nested: bool) -> ToolOutput:
        """Run `execute` between the hooks, without recording `call`."""
        if self._hooks is None:
            return await execute(call)
        try:
            call = await self._hooks.run_pre_call_hooks(call)
        except Refused as error:
            return ToolOutput.from_error(error)
        output = await execute(call)
        return replace(output, text=output.text + await self._hooks.run_post_call_hooks(call, is_nested, output))
