"""Moves an agent's unread mail into its history."""

import sys
from collections.abc import Sequence

from ramet.conversation.compaction import MIN_ITEM_TOKENS, compute_item_token_limit
from ramet.conversation.history import estimate_item_tokens
from ramet.conversation.items import InputItem, Note
from ramet.events.types import MessagesRead
from ramet.store.records import MailboxEntry
from ramet.store.team_store import TeamStore
from ramet.team.state.agent import Agent
from ramet.team.state.event_log import EventLog
from ramet.team.state.history_cache import HistoryCache
from ramet.team.turn.agent_prompts import AgentPrompts
from ramet.team.turn.context_window import ContextWindow
from ramet.text.formatting import join_names
from ramet.text.truncation import estimate_tokens

_MAIL_BUDGET_FRACTION = 0.5
"""The rest of the context window stays free for acting on the mail."""
_ENVELOPE_TOKENS = 30


class MailReader:
    """Reads mail in order. Each entry leaves the mailbox and enters the history in one transaction."""

    def __init__(
        self,
        agent: Agent,
        store: TeamStore,
        event_log: EventLog,
        histories: HistoryCache,
        window: ContextWindow,
        prompts: AgentPrompts,
    ) -> None:
        self._agent = agent
        self._store = store
        self._event_log = event_log
        self._histories = histories
        self._window = window
        self._prompts = prompts

    def read_mail(self, *, should_truncate: bool = True) -> list[InputItem]:
        """Append unread mail and a footer note to the history, and return the appended items.

        If `should_truncate`, long items are truncated, and entries that still do not fit stay in the mailbox.
        """
        agent = self._agent
        if not agent.mailbox.entries:
            return []
        token_budget = self._window.get_token_budget(_MAIL_BUDGET_FRACTION) if should_truncate else sys.maxsize
        entries = agent.mailbox.take_entries(_count_fitting_entries(agent.mailbox.entries, token_budget))
        self._event_log.emit_event(MessagesRead(agent=agent.path, messages=[entry.seq for entry in entries]))
        token_budget -= sum(estimate_tokens(entry.report) for entry in entries)
        item_token_limit = compute_item_token_limit([entry.item for entry in entries], token_budget)
        items = [self._move_entry_to_history(entry, item_token_limit) for entry in entries]
        footer = self._format_footer(entries)
        if footer:
            items.append(Note(footer))
            self._histories.append_note(agent, items[-1])
        if agent.is_active:
            agent.record_mail_read(entries)
        return items

    def _move_entry_to_history(self, entry: MailboxEntry, token_limit: int) -> InputItem:
        """Append the entry's item, truncated unless it is a task, and return what was appended."""
        self._store.remove_mail(entry)
        item = entry.item if entry.delivery_kind == "task" else self._window.truncate_item(entry.item, token_limit)
        if item is entry.item:
            self._histories.append_entry(self._agent, entry.seq, item)
        else:
            self._histories.append_note(self._agent, item)
        return item

    def _format_footer(self, entries: Sequence[MailboxEntry]) -> str:
        """Return the work summaries of the results in `entries`, and a line on what is still outstanding."""
        agent = self._agent
        lines = [entry.report for entry in entries if entry.report]
        unread_count = len(agent.mailbox.entries)
        if unread_count:
            lines.append(f"{unread_count} more messages are waiting, and come with your next steps.")
        elif lines and agent.active_descendant_count:
            lines.append(f"Still at work: {join_names(agent.active_child_subtrees)}")
        elif lines and agent.is_active:
            lines.append(self._prompts.render_prompt("results"))
        return "\n".join(filter(None, lines))


def _count_fitting_entries(entries: Sequence[MailboxEntry], token_budget: int) -> int:
    """Return how many entries fit in `token_budget` if each is truncated to the minimum size, but at least one."""
    for index, entry in enumerate(entries):
        min_item_tokens = min(estimate_item_tokens(entry.item), MIN_ITEM_TOKENS + _ENVELOPE_TOKENS)
        token_budget -= min_item_tokens + estimate_tokens(entry.report)
        if token_budget < 0:
            return max(index, 1)
    return len(entries)
