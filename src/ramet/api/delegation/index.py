"""Finds the stored child whose answer an `ask` or a `map` can take, instead of spawning another."""

import json
from collections import defaultdict
from collections.abc import Mapping
from hashlib import sha256

from ramet.store.records import Delegation
from ramet.team.state.agent import Agent


def build_delegation(message: list[str], key: str | int | None, options: Mapping[str, object]) -> Delegation:
    """Identify a task by its `options`, and by its `key` or else its `message`: text and image digests."""
    if key is None:
        return Delegation(_compute_digest({"message": message, "options": options}))
    return Delegation(_compute_digest({"key": key, "options": options}), message_digest=_compute_digest(message))


def _compute_digest(value: object) -> str:
    """`value` is not validated yet, so it can hold lone surrogates and any type."""
    return sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:32]


class DelegationIndex:
    """The children of `root` that have a `Delegation`, and that no running call has claimed."""

    def __init__(self, root: Agent) -> None:
        self.root = root
        self._children_by_identity: defaultdict[str, list[Agent]] = defaultdict(list)
        for child in root.children:
            self.release_child(child)

    def claim_child(self, delegation: Delegation) -> Agent | None:
        """Remove and return the oldest child that has the same task."""
        child = self._find_child(delegation)
        if child:
            self._children_by_identity[delegation.identity].remove(child)
        return child

    def release_child(self, child: Agent) -> None:
        if child.state.delegation:
            self._children_by_identity[child.state.delegation.identity].append(child)

    def _find_child(self, delegation: Delegation) -> Agent | None:
        children = self._children_by_identity[delegation.identity]
        for child in children:
            if child.state.delegation and child.state.delegation.message_digest == delegation.message_digest:
                return child
        # The message may differ only if the key is unambiguous: it has had one task, whose call is unfinished.
        stored_delegation = children[0].state.delegation if len(children) == 1 else None
        return children[0] if stored_delegation and not stored_delegation.has_returned else None
