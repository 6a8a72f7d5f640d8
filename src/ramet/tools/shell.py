"""The `exec_command` and `write_stdin` tools."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from ramet.conversation.items import ToolCall
from ramet.editing.patch.shell_command import parse_patch_command
from ramet.errors import Refused
from ramet.events.approvals import CommandExecution, HostAccess, SandboxEscalation
from ramet.events.calls import parse_call_arguments
from ramet.events.details import CommandDetails
from ramet.text.truncation import BYTES_PER_TOKEN
from ramet.tools.context import ToolContext
from ramet.tools.definition import ToolArguments, ToolOutput, define_tool
from ramet.tools.editing import APPLY_PATCH_TOOL, authorize_edit
from ramet.workspace.command_result import CommandResult

_MIN_OUTPUT_TOKENS = 50
_DEFAULT_OUTPUT_TOKENS = 10_000
_MAX_OUTPUT_TOKENS = 50_000

# The ranges to which `yield_time_ms` is clamped.
_COMMAND_YIELD_RANGE_MS = (250, 300_000)
_WRITE_YIELD_RANGE_MS = (250, 30_000)
_POLL_YIELD_RANGE_MS = (5_000, 300_000)

_IGNORED_PARAMETERS = ("login", "shell", "prefix_rule")
"""Codex's `exec_command` has these, so models send them. They are accepted, but are not in the schema."""
_BASH_COMPATIBLE_SHELLS = ("bash", "sh", "zsh")


class ExecCommandArguments(ToolArguments, frozen=True):
    """Run a bash command. One still running after yield_time_ms goes on, and you get a session_id."""

    cmd: str
    workdir: str | None = None
    yield_time_ms: int = 10_000
    max_output_tokens: int | None = None
    tty: bool = False
    sandbox_permissions: Annotated[
        Literal["use_default", "require_escalated"] | None,
        Meta(description="require_escalated asks the user to run it outside the sandbox; give a justification"),
    ] = None
    justification: str = ""


class WriteStdinArguments(ToolArguments, frozen=True):
    """Type into a running command (it needs tty), or with no chars wait until it prints or exits."""

    session_id: int
    chars: str = ""
    yield_time_ms: int | None = None
    max_output_tokens: int | None = None


def format_command_result(result: CommandResult) -> ToolOutput:
    """Convert a command's result to tool output in Codex's format. A non-zero exit code is an error."""
    if result.exit_code is not None:
        status_line = f"Process exited with code {result.exit_code}"
    else:
        status_line = f"Process running with session ID {result.session_id}"
    header = "\n".join([status_line, *result.notes, "Output:\n"])
    return ToolOutput(
        header + result.text,
        is_error=bool(result.exit_code),
        value={"output": result.text, "exit_code": result.exit_code, "session_id": result.session_id},
        details=CommandDetails(
            exit_code=result.exit_code,
            session_id=result.session_id,
            notes=tuple(result.notes),
            output_offset=len(header),
        ),
    )


def _parse_exec_arguments(arguments: dict[str, Any]) -> ExecCommandArguments:
    shell = str(arguments.get("shell") or "bash")
    if Path(shell).name not in _BASH_COMPATIBLE_SHELLS:
        raise Refused("Commands run in bash. Omit shell, and start any other interpreter in cmd.")
    known_arguments = {name: value for name, value in arguments.items() if name not in _IGNORED_PARAMETERS}
    return _EXEC_COMMAND_DEFINITION.parse_arguments(known_arguments)


async def _exec_command(context: ToolContext, arguments: ExecCommandArguments) -> ToolOutput:
    is_escalated = arguments.sandbox_permissions == "require_escalated"
    if is_escalated:
        await _require_escalation_approval(context, arguments)
    patch_command = parse_patch_command(arguments.cmd)
    if patch_command:
        subdirectory, patch = patch_command
        return await _apply_command_patch(context, patch, Path(arguments.workdir or ".", subdirectory))
    if is_escalated and not context.workspace.can_leave_sandbox:
        raise Refused("It was approved, but the machine that you run on lets no command leave its sandbox.")
    if not is_escalated:
        is_allowed_by_rule = await context.authorize_command(CommandExecution(arguments.cmd, arguments.workdir or ""))
        is_escalated = is_allowed_by_rule and context.workspace.can_leave_sandbox
    async with _enable_host_approvals(context):
        result = await context.workspace.shell.run_command(
            arguments.cmd,
            workdir=arguments.workdir,
            tty=arguments.tty,
            yield_seconds=_clamp_value(arguments.yield_time_ms, *_COMMAND_YIELD_RANGE_MS) / 1000,
            max_chars=_compute_max_chars(arguments.max_output_tokens),
            unconfined=is_escalated,
        )
    return format_command_result(result)


async def _require_escalation_approval(context: ToolContext, arguments: ExecCommandArguments) -> None:
    escalation = SandboxEscalation(
        command=arguments.cmd, directory=arguments.workdir or "", justification=arguments.justification
    )
    if not await context.request_approval(escalation):
        raise Refused("Leaving the sandbox was not approved, and the command did not run. Do what you can inside it.")


async def _apply_command_patch(context: ToolContext, patch: str, base_directory: Path) -> ToolOutput:
    """Apply a patch that was sent as an `apply_patch` command, and format the outcome as the result of a command."""
    # A patch can write where the agent's shell cannot, so the command form requires the tool.
    if APPLY_PATCH_TOOL.name not in context.tool_names:
        raise Refused("You have no tool apply_patch, and cannot run it as a command either.")

    async def apply_patch(call: ToolCall) -> ToolOutput:
        patch = str(parse_call_arguments(call).get("input"))
        try:
            await authorize_edit(context, APPLY_PATCH_TOOL.name, patch)
            result = await context.workspace.apply_patch(patch, base_directory)
        except Refused as error:
            return format_command_result(CommandResult(str(error), exit_code=1))
        return replace(format_command_result(CommandResult(result.summary, exit_code=0)), diff=result.diff)

    hook_arguments: dict[str, object] = {"input": patch, "workdir": str(base_directory)}
    return await context.run_as_tool(APPLY_PATCH_TOOL.name, hook_arguments, apply_patch)


async def _write_stdin(context: ToolContext, arguments: WriteStdinArguments) -> ToolOutput:
    # The session may be a shell, in which a complete line is a command.
    if "\n" in arguments.chars and not await context.request_approval(CommandExecution(arguments.chars)):
        raise Refused("A rule requires the user's approval for this input. It was not approved, and was not typed.")
    yield_range_ms = _WRITE_YIELD_RANGE_MS if arguments.chars else _POLL_YIELD_RANGE_MS
    shell = context.workspace.shell
    max_chars = _compute_max_chars(arguments.max_output_tokens)
    async with _enable_host_approvals(context):
        if not arguments.chars and arguments.yield_time_ms is None:
            result = await shell.wait_for_activity(arguments.session_id, context.wait_for_input, max_chars=max_chars)
        else:
            yield_seconds = _clamp_value(arguments.yield_time_ms or 0, *yield_range_ms) / 1000
            result = await shell.write_stdin(
                arguments.session_id, arguments.chars, yield_seconds=yield_seconds, max_chars=max_chars
            )
    return format_command_result(result)


def _enable_host_approvals(context: ToolContext) -> AbstractAsyncContextManager[None]:
    """Let the agent's commands, including its background jobs, ask for a host that `allowed_domains` omits."""
    host_approvals = context.workspace.shell.host_approvals
    return host_approvals.enable_requests(lambda host, port: context.request_approval(HostAccess(host=host, port=port)))


def _compute_max_chars(max_output_tokens: int | None) -> int:
    return BYTES_PER_TOKEN * _clamp_value(
        max_output_tokens or _DEFAULT_OUTPUT_TOKENS, _MIN_OUTPUT_TOKENS, _MAX_OUTPUT_TOKENS
    )


def _clamp_value(value: int, minimum: int, maximum: int) -> int:
    return min(max(value, minimum), maximum)


_EXEC_COMMAND_DEFINITION = define_tool(
    "exec_command",
    ExecCommandArguments,
    location="workspace",
    capability="shell",
    is_allowed_when_read_only=True,
    short_description="Run a bash command.",
)
EXEC_COMMAND_TOOL = replace(_EXEC_COMMAND_DEFINITION, parse_arguments=_parse_exec_arguments).bind(_exec_command)

WRITE_STDIN_TOOL = define_tool(
    "write_stdin",
    WriteStdinArguments,
    location="workspace",
    capability="shell",
    is_allowed_when_read_only=True,
    result_variation="wait",
).bind(_write_stdin)
