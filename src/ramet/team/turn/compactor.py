"""Replaces a full history with a checkpoint."""

from ramet.conversation import compaction
from ramet.conversation.attachments import fit_checkpoint_images
from ramet.conversation.items import Checkpoint, Item, Mail, Note, Reply, Usage
from ramet.events.types import Compacted
from ramet.team.state.agent import Agent
from ramet.team.state.history_cache import HistoryCache
from ramet.team.turn.agent_prompts import AgentPrompts
from ramet.team.turn.context_window import ContextWindow
from ramet.text.truncation import BYTES_PER_TOKEN, truncate_middle, truncate_to_line
from ramet.workspace.workspace import Workspace

# Fractions of `ContextWindow.history_token_limit`.
_CHECKPOINT_FRACTION = 0.6
_CHILD_TASKS_FRACTION = 0.15
_CHECKPOINT_IMAGE_FRACTION = 0.3
_SUMMARY_INPUT_FRACTION = 0.9
_MAX_UNABRIDGED_FRACTION = 1.1
"""The limit has a safety margin, so a history slightly above it can be sent once more for its summary."""

_MIN_TASK_CHARS = 200
_MAX_LINE_CHARS = 200


class HistoryCompactor:
    """Builds the request for a summary, and the checkpoint that contains the summary."""

    def __init__(
        self, agent: Agent, histories: HistoryCache, window: ContextWindow, prompts: AgentPrompts, workspace: Workspace
    ) -> None:
        self._agent = agent
        self._histories = histories
        self._window = window
        self._prompts = prompts
        self._workspace = workspace

    def build_summary_items(self) -> list[Item]:
        """Return the items of the summary request: the history, abridged if it cannot be sent, and the instruction."""
        history = self._histories.get_history(self._agent)
        items = history.items
        max_token_count = self._window.history_token_limit * _MAX_UNABRIDGED_FRACTION
        if self._window.has_overflowed or history.token_count >= max_token_count:
            items = compaction.build_summary_input(items, self._window.get_token_budget(_SUMMARY_INPUT_FRACTION))
        return [*items, Note(self._prompts.render_prompt("compact"))]

    def compact_with_summary(self, summary: Reply, usage: Usage) -> None:
        """Record a checkpoint with the model's `summary`, the agent's children and its running commands."""
        texts = [self._format_children(), self._format_child_tasks(), self._format_running_commands()]
        notes = [self._build_summary_note(summary), *(Note(text) for text in texts if text)]
        self._record_checkpoint(notes, usage)

    def compact_without_summary(self) -> None:
        """Record a checkpoint that only truncates, for a history that has no reply to summarize."""
        self._record_checkpoint([], None)

    def _record_checkpoint(self, notes: list[Note], usage: Usage | None) -> None:
        agent = self._agent
        history = self._histories.get_history(agent)
        items = compaction.select_retained_items(history, notes)
        items = fit_checkpoint_images(items, history.items, self._window.get_token_budget(_CHECKPOINT_IMAGE_FRACTION))
        token_limit = compaction.compute_item_token_limit(items, self._window.get_token_budget(_CHECKPOINT_FRACTION))
        checkpoint = Checkpoint(tuple(self._window.truncate_item(item, token_limit) for item in items))
        event = Compacted(agent=agent.path, item=checkpoint, model=agent.spec.model, usage=usage)
        self._histories.record_event(agent, event)
        agent.invalidate_identity_and_mode_notes()
        self._window.has_overflowed = False

    def _build_summary_note(self, summary: Reply) -> Note:
        """Fall back to a plain transcript if the model called a tool or returned no text."""
        items = self._histories.get_history(self._agent).items
        if summary.calls or not summary.text.strip():
            return compaction.build_transcript(items)
        text = f"Earlier steps were replaced by these notes of yours:\n{summary.text}"
        return Note(text, "summary", overflow_files=compaction.find_referenced_overflow_files(items, text))

    def _format_children(self) -> str:
        children = sorted(self._agent.children, key=lambda child: child.is_subtree_idle)
        lines = [
            f"{child.path}: {child.state.status} {truncate_to_line(child.state.answer, _MAX_LINE_CHARS)}"
            for child in children
        ]
        return _format_list("Your sub-agents:", lines)

    def _format_child_tasks(self) -> str:
        """Each unfinished child gets an equal part of the budget."""
        children = self._agent.active_child_subtrees.values()
        budget_chars = self._window.get_token_budget(_CHILD_TASKS_FRACTION) * BYTES_PER_TOKEN
        max_chars = max(_MIN_TASK_CHARS, budget_chars // max(len(children), 1))
        lines = [f"{child.path}: {truncate_middle(self._get_task_text(child), max_chars)}" for child in children]
        return _format_list("The tasks that you gave to those still at work:", lines)

    def _get_task_text(self, child: Agent) -> str:
        """Return the agent's tasks for `child`, read or not. A follow-up often makes sense only after the first."""
        items = [*self._histories.get_history(child).items, *(entry.item for entry in child.mailbox.entries)]
        if not child.is_active:
            self._histories.mark_evictable(child)
        tasks = (item for item in items if isinstance(item, Mail) and item.type == "NEW_TASK")
        route = (self._agent.path, child.path)
        return "\nThen: ".join(task.text for task in tasks if (task.sender, task.recipient) == route)

    def _format_running_commands(self) -> str:
        commands = self._workspace.get_shell_status(self._agent.path).running_commands
        lines = [
            f"session_id {session_id}: {truncate_to_line(command, _MAX_LINE_CHARS)}"
            for session_id, command in commands.items()
        ]
        return _format_list("Your running commands:", lines)


def _format_list(heading: str, lines: list[str]) -> str:
    return "\n".join([heading, *lines]) if lines else ""
