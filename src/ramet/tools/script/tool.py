"""The definition of the `exec` tool."""

from ramet.tools.context import ToolContext
from ramet.tools.definition import Tool, ToolArguments, ToolOutput, define_tool

_RECOVERY_HINT = (
    "Sub-agents that it started still exist, so do not start them again: in a new script, `await agent.answers()` "
    "waits for them and returns [{name, message, answer or error}]."
)


class ExecArguments(ToolArguments, frozen=True):
    """Run async JavaScript, to make many calls and read only the outcome. It has no files or network, but:
    `await tools.NAME(args)` for each of your tools (exec_command gives {output, exit_code, session_id});
    `await agent(message, options)` spawns a sub-agent with spawn_agent's options and returns its answer, parsed if
    there is an output_schema; `text(value)` prints; `store(key, value)` and `load(key)` last between scripts.
    Promise.all runs things at once."""

    code: str


async def _execute_script(context: ToolContext, arguments: ExecArguments) -> ToolOutput:
    # Deferred to keep start-up fast, because many teams never run a script.
    from ramet.tools.script.runner import run_script

    return await run_script(context, arguments.code, _RECOVERY_HINT)


EXEC_TOOL: Tool[ToolContext] = define_tool(
    "exec",
    ExecArguments,
    location="workspace",
    capability="script",
    is_allowed_when_read_only=True,
    recovery_hint=_RECOVERY_HINT,
).bind(_execute_script)
