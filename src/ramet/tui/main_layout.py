"""Lays out the widgets of the main screen, and updates them from a session."""

import time
from collections import Counter
from functools import partial
from typing import Literal, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.strip import Strip

from ramet.events.agent_spec import ROOT
from ramet.events.projection import AgentView
from ramet.text.formatting import format_duration
from ramet.tui.rendering.agent_labels import get_spinner_frame, get_status_icon, is_agent_active, render_state_label
from ramet.tui.rendering.blocks import Block, MarkdownBlock
from ramet.tui.rendering.status_bars import KeyHint, render_agent_bar, render_key_hints, render_team_bar
from ramet.tui.rendering.styled_text import BOLD, DIM, PLAIN, WARNING, Line, Span, prefix_lines, render_strip, wrap_text
from ramet.tui.slash_commands import complete_command
from ramet.tui.team_session import TeamSession
from ramet.tui.widgets.agent_tree import AgentTree
from ramet.tui.widgets.approval_panel import ApprovalPanel
from ramet.tui.widgets.line_widget import LineWidget
from ramet.tui.widgets.prompt_input import PromptInput
from ramet.tui.widgets.transcript_view import TranscriptView

TreeLayout = Literal["sidebar", "table", "hidden"]

_NEXT_TREE_LAYOUT: dict[TreeLayout, TreeLayout] = {"sidebar": "table", "table": "hidden", "hidden": "sidebar"}
_MIN_WIDTH_FOR_SIDEBAR = 60
_MAX_STATUS_LINES = 4
_WELCOME_BLOCK = MarkdownBlock(
    "What shall we work on?\n\nAsk for sub-agents when a job can be divided, or press `shift+tab` to let agents "
    "delegate on their own. They appear in a tree beside this, and you can write to any of them.",
    is_first=True,
)


class _FrameState(NamedTuple):
    """The values that one frame is rendered from."""

    session: TeamSession
    selected_agent: AgentView
    has_active_agents: bool
    has_suspended_turns: bool
    now: float


class MainLayout(Vertical):
    def __init__(self, prompt_input: PromptInput, approval_panel: ApprovalPanel) -> None:
        super().__init__()
        self.prompt_input = prompt_input
        self.approval_panel = approval_panel
        self.transcript_view = TranscriptView()
        self.agent_tree = AgentTree()
        self.tree_layout: TreeLayout = "sidebar"
        self._team_bar = LineWidget(id="team-bar")
        self._agent_bar = LineWidget(id="agent-bar")
        self._status_bar = LineWidget(id="status-bar")
        self._key_hint_bar = LineWidget(id="key-hints")
        self._transcript_pane = Vertical(self._agent_bar, self.transcript_view, id="transcript-pane")

    def compose(self) -> ComposeResult:
        yield self._team_bar
        yield Horizontal(self._transcript_pane, self.agent_tree)
        yield self._status_bar
        yield self.approval_panel
        yield self.prompt_input
        yield self._key_hint_bar

    def cycle_tree_layout(self) -> None:
        self.tree_layout = _NEXT_TREE_LAYOUT[self.tree_layout]

    def update_widgets(self, session: TeamSession, status_message: Span | None) -> None:
        """Display the current state of `session`. A `status_message` replaces the default text of the status bar."""
        view = session.view
        agent = view.agents[self.agent_tree.selected_path]
        activity_counts = Counter(agent.activity for agent in view.agents.values())
        frame = _FrameState(
            session=session,
            selected_agent=agent,
            has_active_agents=any(activity not in (None, "suspended") for activity in activity_counts),
            has_suspended_turns="suspended" in activity_counts,
            now=time.time(),
        )
        self._apply_tree_layout(has_sub_agents=len(view.agents) > 1)
        self.agent_tree.show_team(view, session.get_streamed_text, frame.now)
        self.transcript_view.show_blocks(agent.spec.path, _collect_blocks(session, agent.spec.path))
        self.approval_panel.show_request(session.approval_request, activity_counts["awaiting_approval"] - 1)
        self._update_input_title(agent)
        self._team_bar.update_content(lambda width: [render_team_bar(view, session.is_attached, width)])
        self._agent_bar.update_content(lambda width: [render_agent_bar(agent, frame.now, width)])
        self._status_bar.update_content_and_height(partial(self._render_status_bar, frame, status_message))
        self._key_hint_bar.update_content(partial(self._render_key_hint_bar, frame))

    def _apply_tree_layout(self, *, has_sub_agents: bool) -> None:
        shows_table = self.tree_layout == "table"
        shows_sidebar = self.tree_layout == "sidebar" and has_sub_agents and self.size.width >= _MIN_WIDTH_FOR_SIDEBAR
        self._transcript_pane.display = not shows_table
        self.agent_tree.display = shows_table or shows_sidebar
        if self.agent_tree.has_class("table") != shows_table:
            self.agent_tree.set_class(shows_table, "table")
        if self.agent_tree.is_focused and not self.agent_tree.display:
            self.prompt_input.focus()

    def _update_input_title(self, agent: AgentView) -> None:
        path = agent.spec.path
        if is_agent_active(agent):
            title = f"Steer {path}"
        elif path == ROOT:
            title = f"Write to {path}"
        else:
            title = f"Follow up with {path}"
        if self.prompt_input.border_title != title:
            self.prompt_input.border_title = Text(title)

    def _render_status_bar(self, frame: _FrameState, status_message: Span | None, width: int) -> list[Strip]:
        if status_message:
            text, style = status_message
            lines = wrap_text(text, width, style)[:_MAX_STATUS_LINES]
        else:
            lines = _render_team_status(frame, width)
        scroll_hint = [] if self.transcript_view.is_following else render_key_hints([("ctrl+end", "newest")], width)
        return [render_strip(width, line, scroll_hint if line is lines[-1] else []) for line in lines]

    def _render_key_hint_bar(self, frame: _FrameState, width: int) -> list[Strip]:
        hints = _get_command_hints(self.prompt_input.text) or self._get_key_hints(frame)
        return [render_strip(width, render_key_hints(hints, width))]

    def _get_key_hints(self, frame: _FrameState) -> list[KeyHint]:
        hints = [("f1", "help")]
        if self.agent_tree.is_focused:
            hints += [("↑↓", "select"), ("enter", "write to it")]
        else:
            if self.agent_tree.display:
                hints.append(("tab", "agents"))
            if is_agent_active(frame.selected_agent):
                hints.append(("esc", "stop agent"))
            if not frame.has_active_agents:
                hints.append(("ctrl+j", "new line"))
        if frame.has_active_agents:
            hints += [("ctrl+x", "subtree"), ("ctrl+c", "team")]
        else:
            hints += [("ctrl+r", "resume"), ("shift+tab", "mode")]
        hints.append(("ctrl+d", "detach" if frame.session.is_attached else "quit"))
        hints.append(("ctrl+o", "fold" if self.transcript_view.is_unfolded else "unfold"))
        hints.append(("ctrl+t", "layout"))
        return hints


def _get_command_hints(input_text: str) -> list[KeyHint]:
    """Return the usage of the only command that `input_text` can refer to, or the names if there are several."""
    commands = complete_command(input_text)
    if len(commands) > 1:
        return [(" ".join(f"/{command.name}" for command in commands), "")]
    return [(command.usage, command.description) for command in commands]


def _collect_blocks(session: TeamSession, agent_path: str) -> list[Block]:
    transcript = session.transcripts.get_transcript(agent_path)
    blocks: list[Block] = [] if session.view.title else [_WELCOME_BLOCK]
    blocks += transcript.blocks
    if agent_path in session.streaming_replies:
        blocks += session.streaming_replies[agent_path].build_blocks()
    blocks += transcript.unread_messages.values()
    return blocks


def _render_team_status(frame: _FrameState, width: int) -> list[Line]:
    """Return the status with the highest priority. The result always has at least one line."""
    session = frame.session
    agent = frame.selected_agent
    progress_line = session.stderr.progress_line
    if progress_line:
        return [[get_spinner_frame(frame.now), (f" {progress_line}", PLAIN)]]
    if session.is_disconnected:
        hint = "Enter resumes it here." if frame.has_suspended_turns else "Your next message reopens it here."
        return _render_banner("The team's process has ended.", hint, width)
    if frame.has_suspended_turns and not frame.has_active_agents:
        hint = "Enter resumes. /set KEY=VALUE changes a limit, and /model NAME the model."
        return _render_banner(session.suspension_reason or "This team has unfinished work.", hint, width)
    if is_agent_active(agent):
        state_text, _ = render_state_label(agent)
        elapsed = format_duration(agent.get_elapsed_seconds(frame.now))
        return [[get_status_icon(agent, frame.now), (f" {elapsed} ", DIM), (state_text, PLAIN)]]
    if frame.has_active_agents:
        return [[get_spinner_frame(frame.now), (" Other agents are active", DIM)]]
    if agent.spec.path == ROOT and agent.status == "errored":
        return [[("Enter retries.", DIM)]]
    return [[]]


def _render_banner(message: str, hint: str, width: int) -> list[Line]:
    lines = wrap_text(message, width - 2, WARNING + BOLD)[:_MAX_STATUS_LINES] + wrap_text(hint, width - 2, DIM)
    return [[], *prefix_lines(lines, ("‖ ", WARNING))]
