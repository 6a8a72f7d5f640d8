"""Enforces a team's limits on spawns, depth and requests, and its token and cost budgets."""

from ramet.conversation.items import Usage
from ramet.errors import Refused, SettingsError
from ramet.events.types import list_model_requests
from ramet.providers.router import ModelRouter
from ramet.settings.schema import AgentSettings
from ramet.store.records import TeamState
from ramet.store.team_store import TeamStore

_LOW_BUDGET_FRACTION = 0.8
_GUARANTEED_SHARE_FRACTION = 0.25
"""A turn may always make this fraction of `max_requests`, so that a team of equal workers is suspended, not failed."""
_MIN_GUARANTEED_SHARE = 20


class LimitEnforcer:
    """Spawns and requests are counted from the user's last prompt. Budgets cover the team's whole lifetime."""

    def __init__(self, settings: AgentSettings, state: TeamState, store: TeamStore, models: ModelRouter) -> None:
        self._settings = settings
        self._state = state
        self._store = store
        self._models = models
        self._shared_limits = models.shared_limits
        self.cost_usd: float | None = 0.0
        """The cost of all requests at today's prices, or None if a price is unknown."""
        for event in store.load_events() if state.usage.total_tokens else ():
            for request in list_model_requests(event):
                self._add_cost(request.model, request.usage)

    @property
    def remaining_spawn_count(self) -> int:
        return max(0, self._settings.max_total - self._state.spawn_count)

    def reset_counts(self) -> None:
        """Restart the spawn and request counts, for a new prompt."""
        self._state.request_count = 0
        self._state.spawn_count = 0
        self._store.save_team_state(self._state)

    def check_price(self, model: str) -> None:
        """Raise `SettingsError` if `budget_usd` is set and the price of `model` is unknown."""
        has_budget = self._settings.budget_usd or (self._shared_limits and self._shared_limits.budget_usd)
        if has_budget and not self._models.get_model_info(model).has_price:
            raise SettingsError(
                f'budget_usd is set, but the price of {model} is unknown. Set it in [prices."{model}"].'
            )

    def check_spawn(self, depth: int, pending_spawn_count: int) -> None:
        """Raise `Refused` if a new agent at `depth` would exceed `max_depth` or `max_total`."""
        if depth > self._settings.max_depth:
            raise Refused(f"Agents nest at most {self._settings.max_depth} deep (max_depth). Do the work yourself.")
        if pending_spawn_count >= self.remaining_spawn_count:
            raise Refused(
                f"The team has spawned its limit of {self._settings.max_total} agents (max_total). "
                "Reuse one with followup_task, or do the work yourself."
            )

    def count_spawn(self) -> None:
        self._state.spawn_count += 1
        self._store.save_team_state(self._state)

    def admit_request(self) -> str | None:
        """Count a request that is about to be sent and return None, or return the message of an exceeded limit."""
        budget_message = self.get_exceeded_budget()
        if budget_message:
            return budget_message
        request_count = self._state.request_count
        if request_count >= self._settings.max_requests:
            return _format_limit_message(
                "max_requests", self._settings.max_requests, f"made {request_count:,} requests"
            )
        shared_limit_message = self._shared_limits.admit_request() if self._shared_limits else None
        if shared_limit_message:
            return shared_limit_message
        self._state.request_count += 1
        return None

    def get_remaining_share(self, turn_request_count: int) -> int:
        """Return how many more requests a child's turn may make before it has made as many as the team has left."""
        max_requests = self._settings.max_requests
        guaranteed_count = max(_MIN_GUARANTEED_SHARE, int(max_requests * _GUARANTEED_SHARE_FRACTION))
        team_remaining_count = max_requests - self._state.request_count
        return max(guaranteed_count - turn_request_count, (team_remaining_count - turn_request_count + 1) // 2)

    def describe_low_budgets(self) -> dict[str, str]:
        """Return a sentence for each of the team's budgets that is nearly spent, by the name of its setting."""
        settings = self._settings
        budgets: dict[str, tuple[float, float | None]] = {
            "max_requests": (self._state.request_count, settings.max_requests),
            "budget_tokens": (self._state.usage.total_tokens, settings.budget_tokens),
            "budget_usd": (self.cost_usd or 0, settings.budget_usd),
        }
        return {
            name: f"The team has spent {spent / limit:.0%} of its budget ({name} = {limit}), and stops at 100%."
            for name, (spent, limit) in budgets.items()
            if limit and spent >= _LOW_BUDGET_FRACTION * limit
        }

    def record_usage(self, model: str, usage: Usage) -> None:
        if self._shared_limits:
            self._shared_limits.record_usage(usage, self._models.compute_cost(model, usage) or 0.0)
        self._state.usage += usage
        self._store.save_team_state(self._state)
        self._add_cost(model, usage)

    def get_exceeded_budget(self) -> str | None:
        """Return a message that names the exhausted budget, or None if no budget is exhausted."""
        token_budget = self._settings.budget_tokens
        token_count = self._state.usage.total_tokens
        if token_budget and token_count >= token_budget:
            return _format_limit_message("budget_tokens", token_budget, f"used {token_count:,} tokens")
        cost_budget = self._settings.budget_usd
        if cost_budget and self.cost_usd and self.cost_usd >= cost_budget:
            return _format_limit_message("budget_usd", cost_budget, f"spent ${self.cost_usd:.4f}")
        return self._shared_limits.get_exceeded_budget() if self._shared_limits else None

    def _add_cost(self, model: str, usage: Usage) -> None:
        self.check_price(model)
        cost_usd = self._models.compute_cost(model, usage)
        self.cost_usd = None if cost_usd is None or self.cost_usd is None else self.cost_usd + cost_usd


def _format_limit_message(setting: str, limit: float, consumption: str) -> str:
    return (
        f"The team has {consumption}, and {setting} is {limit}. To continue, resume it with -c agents.{setting}=MORE."
    )
