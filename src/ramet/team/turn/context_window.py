"""The token budget of one agent's requests, and the truncation of items that exceed it."""

import sys
from collections.abc import Sequence
from typing import TypeVar

from ramet.conversation.attachments import count_excess_images, list_attachments, omit_images, omit_oldest_images
from ramet.conversation.compaction import OverflowWriter, truncate_item
from ramet.conversation.history import estimate_item_tokens
from ramet.conversation.items import Attachment, InputItem, Item, Reply, ToolResult, Usage
from ramet.images.image import MAX_REQUEST_BYTES
from ramet.providers.router import ModelRouter
from ramet.sandbox.environment import SHARED_VARIABLE
from ramet.store.database import Database
from ramet.team.state.agent import Agent
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.prompt_prefixes import PromptPrefixRegistry
from ramet.workspace.overflow_files import OverflowFiles

_USABLE_WINDOW_FRACTION = 0.85
_MIN_HISTORY_TOKENS = 256
_TOOL_RESULT_FRACTION = 0.25
_MAX_TOOL_RESULT_TOKENS = 50_000

_TextItem = TypeVar("_TextItem", bound=InputItem | ToolResult)


class ContextWindow:
    """Computes the token limits of one turn, and lowers them when the provider rejects a request as too long."""

    def __init__(
        self,
        agent: Agent,
        histories: HistoryCache,
        prefixes: PromptPrefixRegistry,
        models: ModelRouter,
        reported_windows: dict[str, int],
        write_overflow: OverflowWriter,
    ) -> None:
        """`reported_windows` is shared by the team. It maps models to the window sizes named in provider errors."""
        self.has_overflowed = False
        """Whether the provider has rejected the history as too long since the last checkpoint."""
        self._agent = agent
        self._histories = histories
        self._prefixes = prefixes
        self._models = models
        self._reported_windows = reported_windows
        self._write_overflow = write_overflow
        self._reduced_token_limit: int | None = None
        """After an overflow, an estimate of the history size that fits. It applies until a request succeeds."""

    @property
    def history_token_limit(self) -> int:
        """The usable part of the model's context window, less the prompt prefix."""
        model = self._agent.spec.model
        configured_window = self._models.get_model_info(model).context_window or sys.maxsize
        window = min(configured_window, self._reported_windows.get(model, sys.maxsize))
        return max(_MIN_HISTORY_TOKENS, int(window * _USABLE_WINDOW_FRACTION) - self._prefix_token_count)

    @property
    def is_full(self) -> bool:
        """Whether the history must be compacted before the next request."""
        return self.has_overflowed or self._history_token_count > self.history_token_limit

    def get_token_budget(self, fraction: float) -> int:
        """Return `fraction` of the tokens that the history may use."""
        return int(fraction * min(self.history_token_limit, self._reduced_token_limit or sys.maxsize))

    def truncate_item(self, item: _TextItem, token_limit: int) -> _TextItem:
        """Return `item` if it fits, or else a truncated copy that refers to an overflow file with the full text."""
        return truncate_item(item, token_limit, self._write_overflow)

    def truncate_tool_result(self, result: ToolResult) -> ToolResult:
        return self.truncate_item(result, min(self.get_token_budget(_TOOL_RESULT_FRACTION), _MAX_TOOL_RESULT_TOKENS))

    def limit_images(self, items: Sequence[Item]) -> tuple[Sequence[Item], list[Attachment]]:
        """Return the history `items` without the images that the model cannot take, and the remaining images."""
        if not self._histories.get_history(self._agent).attachments:
            return items, []
        model_info = self._models.get_model_info(self._agent.spec.model)
        if model_info.has_vision:
            excess_count = count_excess_images(items, model_info.max_images, MAX_REQUEST_BYTES)
            items = omit_oldest_images(items, excess_count, "the request is over the provider's limit for images")
        else:
            items = omit_images(items, lambda _: "your model does not accept images")
        return items, list_attachments(items)

    def estimate_usage(self, reply: Reply) -> Usage:
        """Estimate the usage of the request that produced `reply`, which must not be in the history yet."""
        input_tokens = self._prefix_token_count + self._history_token_count
        return Usage(input_tokens=input_tokens, output_tokens=estimate_item_tokens(reply))

    def apply_reported_usage(self, usage: Usage) -> None:
        """Replace the history's estimated size with the provider's count, after the reply has been appended."""
        self._reduced_token_limit = None
        if usage.input_tokens:
            history = self._histories.get_history(self._agent)
            history.token_count = max(0, usage.total_tokens - self._prefix_token_count)

    def record_overflow(self, reported_window: int | None) -> None:
        """Lower the budget to three quarters of the history, and halve it on each further overflow."""
        if reported_window and reported_window > 2 * self._prefix_token_count:
            self._reported_windows[self._agent.spec.model] = reported_window
        if self._reduced_token_limit is None:
            self._reduced_token_limit = 1 + self._history_token_count * 3 // 4
        else:
            self._reduced_token_limit = 1 + min(self._history_token_count, self._reduced_token_limit) // 2
        self.has_overflowed = True

    def record_truncation(self, window: int) -> bool:
        """Adopt the `window` of a server that truncates prompts. Return False if it leaves no room for a history."""
        if window < self._prefix_token_count + _MIN_HISTORY_TOKENS:
            return False
        self._reported_windows[self._agent.spec.model] = window
        return True

    @property
    def _prefix_token_count(self) -> int:
        return self._prefixes.get_token_count(self._agent.spec.prompt_prefix_id)

    @property
    def _history_token_count(self) -> int:
        return self._histories.get_history(self._agent).token_count


def write_overflow_file(overflow_files: OverflowFiles, database: Database, text: str, *, is_remote: bool) -> str:
    """Write `text` to the team's shared directory, and return its path as the agent's commands must spell it."""
    try:
        path = overflow_files.write_text(text)
    except OSError as error:
        # Mail may be partly read at this point, so the pending transaction must not be committed.
        raise database.mark_failed(error) from error
    return f"${SHARED_VARIABLE}/{path.name}" if is_remote else str(path)
