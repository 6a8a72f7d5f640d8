"""Delivers each warning of lost work to the writer, to the owner or its parent, and to the user."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from ramet.changes.authors import format_agents, format_authors
from ramet.changes.lost_work import LostWork, LostWorkDetector
from ramet.changes.tracker import ChangeTracker
from ramet.events.agent_spec import ROOT, is_in_subtree
from ramet.text.encoding import escape_unprintable
from ramet.text.formatting import format_relative_path, join_names
from ramet.text.truncation import truncate_to_line

_MAX_QUOTED_LINES = 5
_MAX_QUOTED_LINE_CHARS = 160
_MAX_USER_WARNINGS = 5


class LossWarnings:
    """`save_copy(data, name)` writes a file that agents can read, and returns its path, or None if it cannot."""

    def __init__(self, tracker: ChangeTracker, save_copy: Callable[[bytes, str], Path | None]) -> None:
        self._tracker = tracker
        self._peers = tracker.change_log.peers
        self._detector = LostWorkDetector(tracker)
        self._save_copy = save_copy
        self._warnings_by_agent = defaultdict[str, dict[str, str]](dict)
        """Maps the wording for a third party, which identifies the warning, to the wording for the agent."""
        self._unread_by_owner = defaultdict[str, list[str]](list)
        """The warnings that neither the owner nor an ancestor has received, worded for an ancestor."""
        self._user_warnings: dict[str, str] = {}
        """Maps each warning that the user has not received to the name of its file."""

    async def find_losses(self, agent: str | None, is_awaiting_command: Callable[[str], bool]) -> None:
        """Queue the warnings of new losses. On return they cover the commands of `agent`, or of all if it is None."""
        await self._detector.report_losses(agent, is_awaiting_command, self._queue_warnings)

    def take_user_warnings(self) -> list[str]:
        """Return the new warnings for the user. This also queues those that other teams have sent."""
        for owner, warning in self._peers.take_warnings():
            self._warnings_by_agent[owner][warning] = warning
            self._unread_by_owner[owner].append(warning)
            self._user_warnings[warning] = f"a file of {owner}"
        user_warnings = self._user_warnings
        self._user_warnings = {}
        warnings = list(user_warnings)[:_MAX_USER_WARNINGS]
        omitted_names = [escape_unprintable(name) for name in user_warnings.values()][_MAX_USER_WARNINGS:]
        if omitted_names:
            warnings.append(f"Work was also lost in {join_names(omitted_names)}. `ramet revert` can restore it.")
        return warnings

    def take_warnings(self, agent: str, is_active: Callable[[str], bool]) -> list[str]:
        """Return the warnings for `agent`, and those that an inactive descendant cannot read."""
        warnings = self._warnings_by_agent.pop(agent, {})
        self._unread_by_owner.pop(agent, None)
        for owner in list(self._unread_by_owner):
            if is_in_subtree(owner, agent) and _find_active_ancestor(owner, is_active) == agent:
                for warning in self._unread_by_owner.pop(owner):
                    warnings.setdefault(warning, warning)
        return list(warnings.values())

    def _queue_warnings(self, loss: LostWork) -> None:
        change = loss.change
        is_denied = self._tracker.denied_files.contains_path(change.path)
        data = None if is_denied else self._tracker.store.load_content(change.old_version)
        copy_path = None if data is None else self._save_copy(data, f"{change.id}/{change.path.name}")
        neutral_warning = self._format_warning(loss, "", copy_path)
        for writer in change.agents:
            self._warnings_by_agent[writer][neutral_warning] = self._format_warning(loss, writer, copy_path)
        for owner in dict.fromkeys(agent for earlier in loss.overwritten_changes for agent in earlier.agents):
            if self._peers.is_peer_agent(owner):
                self._peers.send_warning(owner, f"In another team in this directory: {neutral_warning}")
            else:
                self._warnings_by_agent[owner][neutral_warning] = self._format_warning(loss, owner, copy_path)
                self._unread_by_owner[owner].append(neutral_warning)
        self._user_warnings[neutral_warning] = change.path.name

    def _format_warning(self, loss: LostWork, recipient: str, copy_path: Path | None) -> str:
        change = loss.change
        directory = self._tracker.writer_directories.get(recipient or change.agents[0], Path())
        name = format_relative_path(change.path, directory)
        agents = dict.fromkeys(agent for earlier in loss.overwritten_changes for agent in earlier.agents)
        is_user_owner = not all(earlier.agents for earlier in loss.overwritten_changes)
        owners = format_agents([*agents, "the user"] if is_user_owner else agents, recipient, "and")
        writer = format_authors([change], recipient)
        warning = f"{name}: work by {owners} was lost. It was overwritten, unread, by {writer}."
        # The user's lines may be secrets that no agent has read.
        if loss.lines and not is_user_owner:
            warning += f" {_quote_lines(loss.lines)}"
        if copy_path:
            warning += f" The replaced version is saved at {format_relative_path(copy_path, Path())}"
        return warning


def _quote_lines(lines: list[bytes]) -> str:
    texts = [
        truncate_to_line(line.decode(errors="replace"), _MAX_QUOTED_LINE_CHARS) for line in lines[:_MAX_QUOTED_LINES]
    ]
    omission = f" and {len(lines) - len(texts):,} more" if len(lines) > len(texts) else ""
    return f"Lost lines: {', '.join(map(repr, texts))}{omission}."


def _find_active_ancestor(agent: str, is_active: Callable[[str], bool]) -> str:
    """Return the nearest active agent among `agent` and its ancestors, or else the root."""
    while agent != ROOT and not is_active(agent):
        agent = agent.rpartition("/")[0]
    return agent
