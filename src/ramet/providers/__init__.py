"""Model requests: routing, wire formats, retries, rate limiting, pricing and the embedded model.

The names exported here are the public protocol for custom providers: see `Provider`.
"""

from ramet.conversation.envelope import render_input_item
from ramet.conversation.items import (
    Attachment,
    Item,
    Mail,
    Note,
    PromptPrefix,
    ProviderPayload,
    Reply,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from ramet.providers.protocol import (
    AccountError,
    Completion,
    ContextOverflowError,
    ProgressCallback,
    Provider,
    ProviderError,
    RateLimitError,
    Request,
    TransientError,
)

__all__ = [
    "AccountError",
    "Attachment",
    "Completion",
    "ContextOverflowError",
    "Item",
    "Mail",
    "Note",
    "ProgressCallback",
    "PromptPrefix",
    "Provider",
    "ProviderError",
    "ProviderPayload",
    "RateLimitError",
    "Reply",
    "Request",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "TransientError",
    "Usage",
    "UserMessage",
    "render_input_item",
]
