"""Assembles the report: the team's data as JSON, with the stylesheet and the scripts inlined."""

import base64
import hashlib
import time
from collections.abc import Iterable
from importlib import resources
from string import Template

import msgspec

from ramet.api.stored_team import StoredTeam
from ramet.conversation.items import Attachment
from ramet.events.projection import AgentView, TeamView, UsageTotals
from ramet.report.changed_files import load_page_changes
from ramet.report.timeline import AgentTrack, Timeline
from ramet.report.transcript_entries import PageEntry, PageTranscripts
from ramet.text.encoding import escape_control_characters
from ramet.text.formatting import format_cache_hit_rate, format_cost, format_count
from ramet.text.truncation import truncate_to_line

_SCRIPT_NAMES = (
    "team_data.js",
    "formatting.js",
    "dom.js",
    "viewport.js",
    "timeline_canvas.js",
    "agent_list.js",
    "gestures.js",
    "timeline_input.js",
    "header.js",
    "panels.js",
    "search.js",
    "transcript.js",
    "main.js",
)
"""They are concatenated in this order and share one scope, so a script's top level can use only earlier constants."""

_MAX_DETAIL_CHARS = 200
_MAX_EMBEDDED_IMAGE_BYTES = 64 * 2**20


def render_report(stored_team: StoredTeam) -> list[bytes]:
    """Return the HTML page for `stored_team` as chunks to write in order. Do not call it from a running event loop."""
    is_live = stored_team.is_live
    view = TeamView(price=stored_team.cost_function)
    timeline = Timeline()
    transcripts = PageTranscripts()
    started_at = 0.0
    ended_at = 0.0
    for event in stored_team.events():
        view.apply_event(event)
        timeline.apply_event(event)
        transcripts.apply_event(event, timeline.now)
        started_at = started_at or event.at
        ended_at = event.at
    if is_live:
        ended_at = time.time()
        timeline.advance_clock(ended_at)
    else:
        view.mark_turns_suspended()
    timeline.close_open_segments()

    agents = list(view.walk())
    team_data = {
        "id": stored_team.id,
        "title": escape_control_characters(view.title),
        "directory": escape_control_characters(str(stored_team.directory)),
        "isLive": is_live,
        "startedAt": started_at,
        **_serialize_usage(view.totals),
        **_serialize_timeline(timeline, agents, ended_at),
        "changes": load_page_changes(stored_team),
    }
    chunks = _render_chunks(team_data, [transcripts.entries_by_agent[agent.spec.path] for agent in agents])
    return chunks + _render_images(stored_team, transcripts.attachments_by_digest.values())


def _serialize_timeline(timeline: Timeline, agents: list[AgentView], ended_at: float) -> dict[str, object]:
    """Edges and critical steps refer to an agent by its index in `agents`."""
    indexes = {agent.spec.path: index for index, agent in enumerate(agents)}
    critical_steps = []
    for segment, end_time in timeline.compute_critical_path():
        label = escape_control_characters(segment.label)
        critical_steps.append((indexes[segment.agent], segment.start, end_time, segment.activity, segment.seq, label))
    return {
        "duration": timeline.now,
        "agents": [_serialize_agent(agent, timeline.tracks[agent.spec.path], ended_at) for agent in agents],
        "edges": [(edge.kind, indexes[edge.sender], indexes[edge.recipient], edge.time) for edge in timeline.edges],
        "pauses": timeline.pauses,
        "criticalPath": critical_steps,
    }


def _serialize_agent(agent: AgentView, track: AgentTrack, ended_at: float) -> dict[str, object]:
    spec = agent.spec
    dependencies = f"after {', '.join(spec.after)}" if spec.after else None
    description = " · ".join(filter(None, [spec.nickname, spec.role, spec.model, spec.effort, dependencies]))
    segments = []
    for segment in track.segments:
        if segment.end > segment.start or segment.is_working:
            label = escape_control_characters(segment.label)
            segments.append((segment.start, segment.end, segment.activity, segment.seq, label, int(segment.failed)))
    return {
        "path": spec.path,
        "description": escape_control_characters(description),
        "phase": agent.phase,
        "state": agent.activity or agent.status,
        "detail": escape_control_characters(truncate_to_line(agent.detail, _MAX_DETAIL_CHARS)),
        "elapsed": round(agent.get_elapsed_seconds(ended_at) * 1000),
        "callCount": agent.tool_call_count,
        **_serialize_usage(agent.totals),
        "segments": segments,
    }


def _serialize_usage(totals: UsageTotals) -> dict[str, object]:
    """Each metric is a pair: the value to sort by, and the text that the other front ends also display."""
    usage = totals.usage
    cache_hit_rate = round(usage.cached_tokens / max(usage.input_tokens, 1), 4)
    return {
        "requestCount": totals.requests,
        "tokens": (usage.total_tokens, format_count(usage.total_tokens)),
        "cached": (cache_hit_rate, format_cache_hit_rate(usage.cached_tokens, usage.input_tokens)),
        "cost": (totals.cost, format_cost(totals.cost)),
    }


def _render_chunks(team_data: dict[str, object], transcripts: list[list[PageEntry]]) -> list[bytes]:
    """The script follows the root's transcript, so the page is usable while the other transcripts are loading."""
    stylesheet = _read_asset("page.css")
    script = "\n".join(_read_asset(name) for name in _SCRIPT_NAMES)
    document = Template(_read_asset("page.html")).substitute(
        style=stylesheet, style_hash=_compute_csp_hash(stylesheet), script_hash=_compute_csp_hash(script)
    )
    chunks = [document.encode(), _render_json_element("team", team_data)]
    for index, entries in enumerate(transcripts):
        chunks.append(_render_json_element(f"transcript-{index}", entries))
        if index == 0:
            chunks.append(f"<script>{script}</script>\n".encode())
    return chunks


def _render_images(stored_team: StoredTeam, attachments: Iterable[Attachment]) -> list[bytes]:
    """Embed each image as a data URL, while the total is within `_MAX_EMBEDDED_IMAGE_BYTES`."""
    chunks = []
    remaining_bytes = _MAX_EMBEDDED_IMAGE_BYTES
    for attachment in attachments:
        if attachment.size <= remaining_bytes:
            remaining_bytes -= attachment.size
            encoded_data = base64.b64encode(stored_team.load_attachment(attachment)).decode()
            data_url = f"data:{attachment.media_type};base64,{encoded_data}"
            chunks.append(_render_json_element(f"image-{attachment.digest}", data_url))
    return chunks


def _render_json_element(element_id: str, value: object) -> bytes:
    """Every `<` is escaped, so no string in `value` can close the element or open a comment."""
    encoded_value = msgspec.json.encode(value).replace(b"<", rb"\u003c")
    return b'<script type="application/json" id="%s">%s</script>\n' % (element_id.encode(), encoded_value)


def _read_asset(name: str) -> str:
    return resources.files("ramet.report").joinpath("assets", name).read_text("utf-8")


def _compute_csp_hash(source: str) -> str:
    """Return the hash that lets the Content Security Policy allow `source` inline."""
    digest = hashlib.sha256(source.encode()).digest()
    return f"sha256-{base64.b64encode(digest).decode()}"
