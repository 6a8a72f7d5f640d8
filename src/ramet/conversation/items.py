"""History item types. They are stored as JSON, so their field names and tags are part of the storage format."""

from collections.abc import Hashable
from functools import cached_property
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

MailType = Literal["NEW_TASK", "MESSAGE", "FINAL_ANSWER"]
NoteTopic = Literal[
    "instructions",
    "nested_instructions",
    "identity",
    "mode",
    "summary",
    "notice",
    "notification",
    "command_exit",
    "tool_output",
    "skill",
    "transcript",
]
StopReason = Literal["finished", "cut_off", "refused"]


class Attachment(Struct, frozen=True, omit_defaults=True):
    """A reference to binary content, such as an image, in the team's blob table."""

    digest: str
    """The SHA-256 of the content, in hexadecimal."""
    media_type: str
    name: str = ""
    size: int = 0
    """The length of the content in bytes."""


class _Item(Struct, frozen=True, dict=True, omit_defaults=True, tag_field="kind"):
    """Base class of history items.

    Where an item has `overflow_files`, it lists the files with the full form of any truncated text in the item, by the
    paths that appear in that text.
    """

    @cached_property
    def encodings(self) -> dict[Hashable, bytes]:
        """A cache of this item in each wire format, shared by all the requests and forks that include it."""
        return {}


class UserMessage(_Item, frozen=True, tag="user"):
    """Input from the user. No other item type carries the user's authority."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    overflow_files: tuple[str, ...] = ()


class Note(_Item, frozen=True, tag="note"):
    """Text that ramet adds. `topic` determines its envelope, and whether forks and checkpoints retain it."""

    text: str
    topic: NoteTopic = "notice"
    overflow_files: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()


class Mail(_Item, frozen=True, tag="mail"):
    """A task, a message or a result from one agent to another. `sender` and `recipient` are agent paths."""

    type: MailType
    sender: str
    recipient: str
    text: str
    attachments: tuple[Attachment, ...] = ()
    overflow_files: tuple[str, ...] = ()


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A model's request to run a tool. `arguments` is the model's raw text, which may be invalid JSON."""

    id: str
    name: str
    arguments: str
    is_freeform: bool = False
    """Whether the model wrote plain text, which `arguments` holds as `{"input": text}`."""


class ProviderPayload(Struct, frozen=True):
    """A reply in its provider's JSON, including reasoning and signatures. It may be sent back only to `model`."""

    model: str
    payload: str


class Reply(_Item, frozen=True, tag="reply"):
    """One complete model response. A reply without calls is a final answer."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: StopReason = "finished"
    reasoning: str = ""
    replay: ProviderPayload | None = None


class ToolResult(_Item, frozen=True, tag="result"):
    """The output of the `ToolCall` whose id is `call_id`."""

    call_id: str
    text: str
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    overflow_files: tuple[str, ...] = ()


InputItem = UserMessage | Note | Mail
"""An item that is sent to the model with the user role."""

Item = InputItem | Reply | ToolResult


def get_attachments(item: Item) -> tuple[Attachment, ...]:
    return () if isinstance(item, Reply) else item.attachments


class Checkpoint(Struct, frozen=True, tag_field="kind", tag="checkpoint"):
    """Replaces all earlier history entries: the model receives `items`, followed by the later entries."""

    items: tuple[InputItem, ...]


class ToolSpec(Struct, frozen=True):
    """A tool's declaration in a request. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, object]


class PromptPrefix(Struct, frozen=True, dict=True):
    """The start of all of an agent's requests. It is immutable, because prompt caches and signatures cover it."""

    system: str
    tools: tuple[ToolSpec, ...]

    @cached_property
    def encodings(self) -> dict[Hashable, bytes]:
        """A cache of this prefix in each wire format."""
        return {}


class Usage(Struct, frozen=True):
    """Token counts as the provider reported them.

    `input_tokens` includes cache reads and cache writes, and `output_tokens` includes reasoning.
    """

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    long_cache_write_tokens: int | UnsetType = UNSET
    """The part of `cache_write_tokens` that is cached for an hour, at a higher price. It is unset if it is zero."""

    @property
    def total_tokens(self) -> int:
        """The sum of `input_tokens` and `output_tokens`."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            (self.long_cache_write_tokens or 0) + (other.long_cache_write_tokens or 0) or UNSET,
        )
