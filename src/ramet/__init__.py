"""A durable tree of LLM sub-agents, on any model provider.

A coding team works in a directory, with a shell and edit tools:

    async with Team(tools=[get_stock]) as team:
        answer = await team.run("How many bolts are left?")

A team of roles has only what its roles list. With an `id`, it is created or resumed:

    @tool(requires_approval=True, timeout=30)
    async def issue_refund(context: RunContext[Payments], refund: Refund) -> Receipt:
        return await context.dependencies.create_refund(refund, idempotency_key=context.call_id)

    billing = Role("billing", instructions="...", tools=[issue_refund])
    triage = Role("triage", instructions="...", tools=[get_order], children=[billing])

    async with Team(root=triage, id="ticket-42", dependencies=payments) as team:
        resolution = await team.run(text, output_type=Resolution)

Where to look, as in `help(ramet.Team.run)`:

    Define a team       Team, Role, tool, read_only, RunContext, Hook, SharedLimits
    Prompt the root     Team.run, Team.run_sync, Team.stream, Image
    Task new children   Team.ask, Team.map
    Approve calls       Team.pending_approvals, Team.resolve_approval
    Steer               Team.tell, Team.interrupt, Team.stop, Team.rewind
    Observe             Team.events, Team.view, Team.usage, Team.cost_usd, StoredTeam
    Handle errors       RametError: Suspended, AgentFailed, Refused, SettingsError, StoreError
    Supply a model      ramet.providers, ramet.testing

Public names are imported on first access, so that `import ramet` and each CLI command load only the modules they use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ramet.api.role import Role
    from ramet.api.run_stream import RunStream
    from ramet.api.stored_team import StoredTeam
    from ramet.api.team import Team
    from ramet.conversation.items import Mail, Note, Usage
    from ramet.errors import AgentFailed, RametError, Refused, SettingsError, StoreError, Suspended
    from ramet.events.projection import TeamView
    from ramet.events.types import Delta, Event
    from ramet.hooks.declarations import Hook
    from ramet.images.image import Image
    from ramet.providers.shared_limits import SharedLimits
    from ramet.tools.python.declarations import RunContext, read_only, tool

__all__ = [
    "AgentFailed",
    "Delta",
    "Event",
    "Hook",
    "Image",
    "Mail",
    "Note",
    "RametError",
    "Refused",
    "Role",
    "RunContext",
    "RunStream",
    "SettingsError",
    "SharedLimits",
    "StoreError",
    "StoredTeam",
    "Suspended",
    "Team",
    "TeamView",
    "Usage",
    "read_only",
    "tool",
]

_MODULE_BY_NAME = {
    "AgentFailed": "ramet.errors",
    "Delta": "ramet.events.types",
    "Event": "ramet.events.types",
    "Hook": "ramet.hooks.declarations",
    "Image": "ramet.images.image",
    "Mail": "ramet.conversation.items",
    "Note": "ramet.conversation.items",
    "RametError": "ramet.errors",
    "Refused": "ramet.errors",
    "Role": "ramet.api.role",
    "RunContext": "ramet.tools.python.declarations",
    "RunStream": "ramet.api.run_stream",
    "SettingsError": "ramet.errors",
    "SharedLimits": "ramet.providers.shared_limits",
    "StoreError": "ramet.errors",
    "StoredTeam": "ramet.api.stored_team",
    "Suspended": "ramet.errors",
    "Team": "ramet.api.team",
    "TeamView": "ramet.events.projection",
    "Usage": "ramet.conversation.items",
    "read_only": "ramet.tools.python.declarations",
    "tool": "ramet.tools.python.declarations",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'ramet' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
