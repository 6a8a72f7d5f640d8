"""Shows an agent in a worktree the edits of others that overlap its own, once for each file and author."""

from ramet.conversation.items import Note
from ramet.team.state.history_cache import HistoryCache
from ramet.team.turn.handle import TurnHandle
from ramet.text.formatting import join_names
from ramet.text.truncation import truncate_middle
from ramet.workspace.workspace import Workspace

_MAX_DIFF_COUNT = 3
_MAX_DIFF_CHARS = 1200


async def append_overlap_note(handle: TurnHandle, workspace: Workspace, histories: HistoryCache) -> None:
    """Call this before a model request, so that the note costs no request of its own."""
    agent = handle.agent
    if not agent.spec.worktree:
        return
    overlaps = await workspace.worktrees.overlaps.find_new_overlaps(agent.path, set(agent.turn.reported_overlaps))
    handle.ensure_turn_active()
    if not overlaps:
        return
    paragraphs = ["Others have edited the same lines as you. Keep your work compatible, and do not copy theirs."]
    for overlap in overlaps[:_MAX_DIFF_COUNT]:
        state = "already in your parent's files" if overlap.is_merged else "not merged yet"
        diff = truncate_middle(overlap.diff.rstrip("\n"), _MAX_DIFF_CHARS)
        paragraphs.append(f"By {join_names(overlap.authors)}, {state}:\n{diff}")
    omitted_keys = [key for overlap in overlaps[_MAX_DIFF_COUNT:] for key in overlap.keys]
    if omitted_keys:
        paragraphs.append(f"Not shown: {join_names(omitted_keys)}")
    agent.record_reported_overlaps([key for overlap in overlaps for key in overlap.keys])
    histories.append_note(agent, Note("\n\n".join(paragraphs)))
