"""The output of a headless run: a progress line on stderr for each step, and optionally JSON events on stdout."""

import time
from contextlib import suppress

from ramet.api.team import Team
from ramet.cli.background_writer import BackgroundWriter
from ramet.errors import RametError
from ramet.events import types as events
from ramet.events.agent_spec import ROOT
from ramet.events.calls import describe
from ramet.events.lines import encode_event_line
from ramet.text.encoding import escape_control_characters
from ramet.text.formatting import format_cost
from ramet.text.truncation import truncate_to_line

_STDOUT_FD = 1
_STDERR_FD = 2


class ProgressPrinter:
    """Prints a team's progress without blocking the event loop. Call `close` to flush the output."""

    def __init__(self, *, as_json: bool) -> None:
        self.resume_hint = ""
        """A sentence with the command that resumes the team. Empty until `subscribe_to_team` is called."""
        self._start_time = time.time()
        self._stdout = BackgroundWriter(_STDOUT_FD) if as_json else None
        self._stderr = BackgroundWriter(_STDERR_FD)

    def subscribe_to_team(self, team: Team) -> None:
        """JSON output starts at the team's first event, so that the output of any single run rebuilds the tree."""
        self.resume_hint = f"Resume with `ramet exec resume {team.id}`."
        stdout = self._stdout
        if stdout:
            team.subscribe(lambda event: stdout.write_line(encode_event_line(event)), after=0)
        team.subscribe(self._print_event)

    def print_notice(self, notice: str) -> None:
        self._print_line(f"ramet: {notice}")

    def print_usage(self, team: Team) -> None:
        usage = team.usage
        if usage.total_tokens:
            cache_hit_rate = usage.cached_tokens / max(usage.input_tokens, 1)
            cost = "cost unknown" if team.cost_usd is None else format_cost(team.cost_usd)
            self._print_line(
                f"team {team.id}: {usage.input_tokens:,} tokens in ({cache_hit_rate:.0%} cached), "
                f"{usage.output_tokens:,} out, {cost}"
            )

    async def close(self) -> None:
        """Flush the output. Raises `RametError` if JSON events were lost; lost progress lines are ignored."""
        with suppress(OSError):
            await self._stderr.close()
        try:
            if self._stdout:
                await self._stdout.close()
        except OSError as error:
            advice = "`ramet exec resume --json` prints all events again."
            raise RametError(f"Cannot write the events: {error.strerror}. {advice}") from error

    def _print_event(self, event: events.Event) -> None:
        text = _format_event(event)
        if text:
            self._print_line(f"{event.at - self._start_time:6.1f}s {event.agent}  {text}")

    def _print_line(self, line: str) -> None:
        self._stderr.write_line(escape_control_characters(line))


def _format_event(event: events.Event) -> str | None:
    """Return the progress text for `event`, or None if it has no progress line."""
    match event:
        case events.ToolStarted():
            return describe(event.call)
        case events.ToolFinished() if event.item.is_error:
            return f"{truncate_to_line(event.tool, 60)} failed: {truncate_to_line(event.item.text, 160)}"
        case events.Replied() if event.item.calls and event.item.text.strip():
            return truncate_to_line(event.item.text, 200)
        case events.TurnEnded() if event.agent != ROOT:
            return f"{event.status}: {truncate_to_line(event.text, 200)}".removesuffix(": ")
        case events.TurnStarted():
            return "started"
        case events.ActivityChanged(activity="throttled") if event.detail:
            return f"throttled {event.detail}"
        case events.Compacted():
            return "compacted its history"
        case events.ApprovalAnswered():
            return f"was {'allowed' if event.approved else 'not allowed'} to {event.describe_action()}"
        case events.Notice():
            return event.text
    return None
