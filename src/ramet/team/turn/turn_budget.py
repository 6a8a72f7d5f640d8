"""Limits the model requests of one turn, and warns its agent before a limit or a budget is reached."""

from ramet.team.state.agent import Agent
from ramet.team.state.limits import LimitEnforcer

_MIN_WARNING_REQUESTS = 2
_WARNING_FRACTION = 0.1
"""An agent is warned when this fraction of its turn's requests remains."""
_ADVICE = "Finish what matters most, and answer with what is done and what is left."


class TurnBudget:
    """Serves one run of a turn, and gives each warning once."""

    def __init__(self, agent: Agent, limits: LimitEnforcer) -> None:
        self._agent = agent
        self._limits = limits
        self._reported_limits: set[str] = set()

    def get_exceeded_limit(self) -> str | None:
        """Return the error with which the turn must end instead of making another request, or None."""
        spec = self._agent.spec
        request_count = self._agent.turn.request_count
        if spec.max_turn_requests and request_count >= spec.max_turn_requests:
            return f"It made {request_count:,} model requests, which is the maxTurns of the role {spec.role}."
        if not self._agent.is_root and self._limits.get_remaining_share(request_count) <= 0:
            return f"It made {request_count:,} model requests, its whole share of the team's max_requests."
        return None

    def take_warning(self) -> str:
        """Return a note on the limits that are nearly reached and not yet reported, or ""."""
        warnings = self._limits.describe_low_budgets() | self._describe_low_turn_limit()
        new_warnings = [text for name, text in warnings.items() if name not in self._reported_limits]
        self._reported_limits.update(warnings)
        return " ".join([*new_warnings, _ADVICE]) if new_warnings else ""

    def _describe_low_turn_limit(self) -> dict[str, str]:
        agent = self._agent
        if agent.is_root:
            return {}
        request_count = agent.turn.request_count
        remaining_count = self._limits.get_remaining_share(request_count)
        if agent.spec.max_turn_requests:
            remaining_count = min(remaining_count, agent.spec.max_turn_requests - request_count)
        if remaining_count > max(_MIN_WARNING_REQUESTS, _WARNING_FRACTION * (request_count + remaining_count)):
            return {}
        return {"turn": f"Replies left in your turn, including this one and your answer: {remaining_count}."}
