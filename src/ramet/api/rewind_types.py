"""The prompts to which a team can be rewound, and the result of a rewind."""

from typing import Self

from msgspec import Struct

from ramet.errors import SettingsError
from ramet.events.types import MessageQueued
from ramet.store.snapshot_store import SnapshotStore
from ramet.store.team_store import TeamStore


class UserPrompt(Struct, frozen=True):
    """A prompt for the root, or a task that the user gave to another agent."""

    number: int
    """Counts from 1. Rewound prompts are not counted."""
    agent: str
    text: str
    at: float
    seq: int
    """Its `MessageQueued` event."""

    @classmethod
    def from_event(cls, number: int, event: MessageQueued) -> Self:
        return cls(number, event.agent, event.item.text, event.at, event.seq)


class RewindOptions(Struct, frozen=True):
    """The arguments of `Team.rewind`."""

    prompt_number: int | None = None
    keep_files: bool = False
    include_uncertain: bool = False
    dry_run: bool = False
    redo: bool = False
    exclude: tuple[bytes, ...] = ()

    def __post_init__(self) -> None:
        if self.prompt_number is not None and type(self.prompt_number) is not int:
            raise SettingsError(f"prompt_number must be an integer, not {self.prompt_number!r}.")
        if self.redo and (self.prompt_number is not None or self.exclude):
            raise SettingsError("redo takes back the last rewind, and cannot be combined with a number or exclude.")


class RewindResult(Struct, frozen=True, kw_only=True):
    """What a rewind or a redo changed or, in a dry run, would change."""

    prompt: UserPrompt
    """The first prompt that was removed, or that a redo returned."""
    agents: list[str]
    """The paths of the agents that were removed, or that a redo returned."""
    files: list[str]
    """The files that were changed, relative to the team's directory."""
    notes: list[str]
    """One line for each file change that was left in place, with the reason."""

    def format_counts(self, agent_verb: str) -> str:
        """Return a sentence such as "2 files restored, 1 agent removed."."""
        file_noun = "file" if len(self.files) == 1 else "files"
        agent_noun = "agent" if len(self.agents) == 1 else "agents"
        return f"{len(self.files):,} {file_noun} restored, {len(self.agents):,} {agent_noun} {agent_verb}."


def load_prompts(store: TeamStore) -> list[UserPrompt]:
    """Return the prompts that have not been rewound, oldest first."""
    prompts: list[UserPrompt] = []
    for snapshot in SnapshotStore(store.database).load_snapshots():
        event = next(store.load_events(snapshot.seq - 1, snapshot.seq))
        if isinstance(event, MessageQueued):
            prompts.append(UserPrompt.from_event(len(prompts) + 1, event))
    return prompts
