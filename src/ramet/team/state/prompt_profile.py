"""Every difference between the prompts and tool defaults of small models and those of other models."""

from typing import Literal

from msgspec import Struct

from ramet.providers.router import ModelRouter


class PromptProfile(Struct, frozen=True, kw_only=True):
    """How a class of models is prompted."""

    prompt_variant: str | None
    """The suffix of the preferred template files, as in `root_small.md`."""
    has_code_mode: bool
    """Whether the `exec` tool may be offered."""
    has_simplified_tools: bool
    """Whether tools have a short description and no optional parameters."""
    default_fork_turns: Literal["all", "none"]
    default_wait_until: Literal["any", "all"]
    reply_ends_after: str | None
    """The value of `Request.ends_after`."""
    max_retry_hints: int
    """How many of a turn's first failed calls are followed by a hint to retry, if they are commands."""
    shows_absolute_paths: bool
    """Whether the identity note gives the working directory as an absolute path, and lists other writable paths."""
    always_states_delegation_mode: bool
    """If False, only the root gets a delegation mode note, and only once the team has been proactive."""


DEFAULT_PROFILE = PromptProfile(
    prompt_variant=None,
    has_code_mode=True,
    has_simplified_tools=False,
    default_fork_turns="all",
    default_wait_until="any",
    reply_ends_after=None,
    max_retry_hints=0,
    shows_absolute_paths=True,
    always_states_delegation_mode=True,
)

SMALL_MODEL_PROFILE = PromptProfile(
    prompt_variant="small",
    has_code_mode=False,
    # A small model fills in every parameter that it is offered.
    has_simplified_tools=True,
    default_fork_turns="none",
    default_wait_until="all",
    reply_ends_after="wait_agent",
    # Without a hint, it returns the first error as its answer.
    max_retry_hints=2,
    # Given one absolute path, it invents similar ones.
    shows_absolute_paths=False,
    # Its identity note already says when to delegate, and a second instruction confuses it.
    always_states_delegation_mode=False,
)


def get_prompt_profile(models: ModelRouter, model: str) -> PromptProfile:
    return SMALL_MODEL_PROFILE if models.get_model_info(model).is_small else DEFAULT_PROFILE
