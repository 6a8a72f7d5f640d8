"""The sandbox permissions of an agent's commands and edits."""

from pathlib import PurePath
from typing import Literal, get_args

from msgspec import Struct

SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
SANDBOX_MODES: tuple[SandboxMode, ...] = get_args(SandboxMode)
"""Ordered from the most restrictive to the least restrictive."""
MODES_BY_PROFILE = dict(zip((":read-only", ":workspace", ":danger-full-access"), SANDBOX_MODES, strict=True))
"""The mode of each built-in value of Codex's `default_permissions`."""


class Permissions(Struct, frozen=True):
    """Under `workspace-write`, an agent can write in its directory, a temporary directory and `writable_roots`.

    The field names are part of the stored format.
    """

    mode: SandboxMode = "workspace-write"
    writable_roots: tuple[str, ...] = ()
    network: bool = False
    may_escalate: bool = True
    """Whether the agent can request approval to run a command outside the sandbox."""

    def is_superset_of(self, other: "Permissions") -> bool:
        return other.intersect(self) == other

    def intersect(self, ceiling: "Permissions") -> "Permissions":
        """Return these permissions without anything that `ceiling` does not allow."""
        if ceiling.mode == "danger-full-access":
            return self
        if self.mode == "danger-full-access":
            return ceiling
        writable_roots = tuple(
            root for root in self.writable_roots if any(map(PurePath(root).is_relative_to, ceiling.writable_roots))
        )
        return Permissions(
            mode=min(self.mode, ceiling.mode, key=SANDBOX_MODES.index),
            writable_roots=writable_roots,
            network=self.network and ceiling.network,
            may_escalate=self.may_escalate and ceiling.may_escalate,
        )
