"""The icons and short labels for an agent's state, model and cost, shared by the agent tree and the status bars."""

import re

from ramet.events.calls import get_call_verb, summarize_call
from ramet.events.projection import AgentView, UsageTotals
from ramet.text.formatting import format_cost
from ramet.text.truncation import truncate_to_line
from ramet.tui.rendering.styled_text import ACCENT, BOLD, DIM, ERROR, SUCCESS, WARNING, Span

SPINNER_FRAME_SECONDS = 0.125

_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKDOWN_MARKUP_PATTERN = re.compile(r"^#+ |\*\*|`")
_MAX_LABEL_CHARS = 200

_WAITING_ICON = ("○", WARNING)
_STATE_ICONS: dict[str, Span] = {
    "awaiting_approval": ("?", WARNING + BOLD),
    "suspended": ("‖", WARNING),
    "interrupted": ("■", WARNING),
    "shutdown": ("■", DIM),
    "completed": ("✓", SUCCESS),
    "errored": ("✗", ERROR),
}
_STATE_NAMES = {
    "awaiting_approval": "needs approval",
    "throttled": "waiting for the provider",
    "pending_init": "not started",
    "completed": "done",
    "errored": "failed",
    "shutdown": "closed",
}
_STATE_STYLES = {"errored": ERROR, "awaiting_approval": WARNING}


def is_agent_active(agent: AgentView) -> bool:
    """Return whether the agent has a turn that is not suspended."""
    return agent.activity not in (None, "suspended")


def get_spinner_frame(now: float) -> Span:
    return _SPINNER_FRAMES[int(now / SPINNER_FRAME_SECONDS) % len(_SPINNER_FRAMES)], ACCENT


def get_status_icon(agent: AgentView, now: float) -> Span:
    if agent.phase == "working":
        return get_spinner_frame(now)
    return _STATE_ICONS.get(agent.activity or agent.status, _WAITING_ICON)


def render_state_label(agent: AgentView, streamed_text: str = "") -> Span:
    """Describe the agent's activity or outcome. `streamed_text` is the end of the reply that it is streaming."""
    state = agent.activity or agent.status
    if state == "tool":
        call = agent.current_call
        label = f"{get_call_verb(call.name)} {summarize_call(call)}" if call else agent.detail
        return label.rstrip(), DIM
    if state == "thinking" and streamed_text:
        last_sentence = streamed_text.rstrip().rpartition("\n")[2].rpartition(". ")[2]
        return f"writing: {truncate_to_line(last_sentence, _MAX_LABEL_CHARS)}", DIM
    if state == "completed" and agent.detail:
        first_line = agent.detail[: 4 * _MAX_LABEL_CHARS].strip().partition("\n")[0]
        return truncate_to_line(_MARKDOWN_MARKUP_PATTERN.sub("", first_line), _MAX_LABEL_CHARS), DIM
    state_name = _STATE_NAMES.get(state, state)
    detail = truncate_to_line(agent.detail, _MAX_LABEL_CHARS)
    return f"{state_name}: {detail}" if detail else state_name, _STATE_STYLES.get(state, DIM)


def format_model_name(agent: AgentView) -> str:
    """Return the model's name without its provider and organization."""
    return agent.spec.model.partition(":")[2].rpartition("/")[2] or agent.spec.model


def format_total_cost(totals: UsageTotals) -> str:
    return "-" if totals.cost is None else format_cost(totals.cost)
