"""Validates the `after` argument of a spawn, and reports the state of a dependency."""

from collections.abc import Iterable
from typing import Literal

from ramet.errors import Refused
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry

DependencyState = Literal["pending", "completed", "failed"]


def resolve_dependencies(parent: Agent, names: Iterable[str], agents: AgentRegistry) -> tuple[str, ...]:
    """Return the paths of the agents `names`. Raise `Refused` if a new child of `parent` cannot start after them."""
    dependencies = dict.fromkeys(agents.find_agent(parent, name) for name in names)
    for dependency in dependencies:
        if _waits_for(dependency, parent, agents):
            raise Refused(f"after would create a cycle: {dependency.path} cannot finish before the new agent does.")
        destination = dependency.parent
        is_elsewhere = destination is not None and destination.spec.directory != parent.spec.directory
        if is_elsewhere and dependency.spec.permissions.mode != "read-only":
            raise Refused(
                f"after cannot name {dependency.path}: its work does not arrive in your directory. "
                "Name your own sub-agents."
            )
    return tuple(dependency.path for dependency in dependencies)


def get_dependency_state(dependency: Agent) -> DependencyState:
    """An agent's answer is final only when its descendants are idle too."""
    if not dependency.is_subtree_idle:
        return "pending"
    status = dependency.state.status_before_close or dependency.state.status
    return "completed" if status == "completed" else "failed"


def _waits_for(waiter: Agent, target: Agent, agents: AgentRegistry) -> bool:
    """Return whether `target` is reachable from `waiter` through children and pending dependencies."""
    visited = {waiter}
    stack = [waiter]
    while stack and target not in visited:
        agent = stack.pop()
        successors = {*agent.children, *(agents.by_path[path] for path in agent.state.pending_dependencies)}
        stack += successors - visited
        visited |= successors
    return target in visited
