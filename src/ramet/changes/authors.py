"""Formats the authors of file changes for messages."""

from collections.abc import Iterable
from typing import assert_never

from ramet.store.change_store import FileChange
from ramet.text.formatting import join_with_conjunction


def format_authors(changes: Iterable[FileChange], recipient: str) -> str:
    """Return the authors of `changes` as a noun phrase, in which the agent `recipient` is "you"."""
    authors = dict.fromkeys(_format_author(change, recipient) for change in changes)
    return join_with_conjunction(list(authors), "and")


def format_agents(agents: Iterable[str], recipient: str, conjunction: str) -> str:
    return join_with_conjunction(["you" if agent == recipient else agent for agent in agents], conjunction)


def _format_author(change: FileChange, recipient: str) -> str:
    agents = format_agents(change.agents, recipient, "or")
    match change.source:
        case "patch":
            return agents
        case "merge":
            return f"the merge of {agents}"
        case "command":
            return f"a command run by {agents}"
        case "guess":
            return f"what may have been a command run by {agents}"
        case "outside":
            return "something outside the team's commands (perhaps the user)"
        case "sync":
            return "an update from the parent's directory"
        case "revert":
            return "the user's revert"
        case _:
            assert_never(change.source)
