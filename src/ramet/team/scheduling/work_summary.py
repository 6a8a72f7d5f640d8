"""Describes what an agent did in a turn, from ramet's records instead of the agent's own claims."""

import time
from collections.abc import Sequence

from ramet.conversation.items import Item, Mail, Note, Reply
from ramet.team.state.agent import Agent
from ramet.text.formatting import join_names
from ramet.text.truncation import truncate_middle, truncate_to_line
from ramet.workspace.workspace import Workspace

_MAX_SUMMARY_CHARS = 3000
_MAX_COMMAND_CHARS = 80


def format_work_summary(agent: Agent, workspace: Workspace, details: Sequence[str] = ()) -> str:
    """Return one line with the call count, changed files and running commands of the current turn, then `details`."""
    turn = agent.turn
    changed_files = workspace.list_changed_files(agent.path, turn.queued_at)
    parts = [
        _format_call_count(agent),
        f"changed {join_names(changed_files)}" if changed_files else "no file changes seen",
    ]
    running_commands = workspace.list_running_commands(agent.path)
    if running_commands:
        parts.append(f"left running: {format_commands(running_commands)}")
    for entry in agent.mailbox.entries:
        if isinstance(entry.item, Note) and entry.item.topic == "command_exit":
            parts.append(f'it has not read "{entry.item.text.splitlines()[0]}"')
    if agent.active_descendant_count:
        parts.append("its own sub-agents are still at work")
    parts += filter(None, details)
    return truncate_middle(f"{agent.path}: {'; '.join(parts)}", _MAX_SUMMARY_CHARS)


def format_progress(agent: Agent) -> str:
    """Return the activity or current tool of an active agent, and the elapsed time and call count of its turn."""
    activity = f"{agent.activity} {truncate_to_line(agent.activity_detail, 60)}".strip()
    return f"{activity}, {time.time() - agent.turn.queued_at:.0f} s in, after {_format_call_count(agent)}"


def find_last_text(items: Sequence[Item]) -> str:
    """Return the last text that the model wrote since its latest task in the history `items`, or ""."""
    for item in reversed(items):
        if isinstance(item, Mail) and item.type == "NEW_TASK":
            break
        if isinstance(item, Reply) and item.text.strip():
            return item.text
    return ""


def format_unmerged_work(agent: Agent, workspace: Workspace) -> str:
    """Return where the work of a failed or interrupted turn is, or "" if the agent has no checkout."""
    worktree = workspace.worktrees.get_worktree(agent.path) if agent.spec.worktree else None
    if not worktree or (worktree.state == "absent" and not worktree.unmerged_commit):
        return ""
    return f"Nothing was merged; its work is kept in {workspace.worktrees.get_work_location(agent.path)}"


def format_commands(commands: Sequence[str]) -> str:
    """Return a short, comma-separated list of `commands`, each in backticks."""
    return join_names([f"`{truncate_to_line(command, _MAX_COMMAND_CHARS)}`" for command in commands])


def _format_call_count(agent: Agent) -> str:
    turn = agent.turn
    text = f"{turn.call_count or 'no'} tool call{'' if turn.call_count == 1 else 's'}"
    return f"{text} ({turn.failed_call_count} failed)" if turn.failed_call_count else text
