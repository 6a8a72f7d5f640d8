"""The interface between the turn loop and any model: `Provider`, its request and result types, and its errors."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from ramet.conversation.items import Item, PromptPrefix, Reply, Usage
from ramet.errors import RametError
from ramet.images.image import MAX_REQUEST_IMAGES
from ramet.settings.providers import EditTool
from ramet.settings.schema import Effort


class Request(Struct, frozen=True, kw_only=True):
    """One model request, independent of any wire format."""

    agent: str
    """The path of the requesting agent."""
    model: str
    """`PROVIDER:MODEL`."""
    effort: Effort | None = None
    """The requested reasoning effort. None selects the provider's default."""
    prompt_prefix: PromptPrefix
    """The system prompt and the tools."""
    items: Sequence[Item]
    """The conversation history."""
    attachment_data: dict[str, bytes] = {}
    """The content of the attachments of `items`, by `Attachment.digest`."""
    shared: int = 0
    """The number of leading `items` that other agents also send. A cache mark is set after them."""
    cache_key: str = ""
    """Equal for requests with a common prefix, so that the provider routes them to the same prompt cache."""
    needs_long_cache: bool = False
    """Whether the agent can wait for longer than a prompt cache lasts by default, as a parent does."""
    ends_after: str | None = None
    """A tool name that enables early termination, for models that generate calls until their output limit.

    The reply ends when the model starts another call after a call of this tool, or after a duplicate call.
    """


class Completion(Struct, frozen=True):
    """A complete reply, and the token usage that the provider reported for it."""

    reply: Reply
    usage: Usage


ProgressKind = Literal["began", "text", "reasoning", "throttled", "released", "retrying"]
ProgressCallback = Callable[[ProgressKind, str], None]
"""Receives the progress of a request as `(kind, text)`. An exception that it raises aborts the request.

- `began`: the first event of the response arrived.
- `text`, `reasoning`: `text` is the next delta of the reply or of its reasoning.
- `throttled`: the request is delayed until `released`.
- `retrying`: the attempt failed with the error message `text`, and its deltas must be discarded.
"""


class Provider(Protocol):
    """A source of model replies, which `Team` accepts as its `model`. The caller handles retries and rate limits."""

    async def stream(self, request: Request, listener: ProgressCallback) -> Completion:
        """Make one attempt. Return a complete reply or raise `ProviderError`; never return a partial reply.

        Report `began`, `text` and `reasoning` to `listener`. Calls are concurrent, and can be cancelled.
        """


class ProviderError(RametError):
    """A model request failed. Only instances of `TransientError` are retried."""


class TransientError(ProviderError):
    """A retryable failure: a broken connection, a truncated or idle stream, or a server error.

    `retry_after` is the delay in seconds that the provider requested, if any.
    """

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimitError(TransientError):
    """The provider's rate limit was exceeded. It applies to all agents of the team."""


class UnreachableError(TransientError):
    """Connecting failed, and the server has never responded. A wrong URL is more likely than an outage."""


class AccountError(ProviderError):
    """The API key is missing or invalid, or the quota is exhausted. No agent on this provider can continue."""


class ContextOverflowError(ProviderError):
    """The request exceeds the context window. `window` is its size in tokens, if the provider reported it."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class ModelInfo(Struct, frozen=True):
    """The properties of a model that are known without a request."""

    context_window: int | None = None
    has_price: bool = False
    is_small: bool = False
    """Whether the model needs step-by-step prompts, children without history, and waits for all children."""
    has_vision: bool = True
    """False only if the model is known to take no images."""
    max_images: int = MAX_REQUEST_IMAGES
    """The most images that one request may contain."""
    edit_tool: EditTool = "apply_patch"
