"""`Agent` is the only owner of its stored state, which is written once per commit."""

import ast
from pathlib import Path

import ramet
from ramet import StoredTeam
from ramet.store.records import AgentState, TurnState
from ramet.store.team_store import TeamStore

SOURCE_DIRECTORY = Path(ramet.__file__).parent
STATE_FIELDS = {*AgentState.__struct_fields__, *TurnState.__struct_fields__}


def find_state_assignments(path):
    """Return the assignment targets in `path` of the forms `...state.FIELD` and `...turn.FIELD`."""
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and node.attr in STATE_FIELDS
        and ast.unparse(node.value).rpartition(".")[2] in ("state", "turn")
    ]


def test_only_agent_module_assigns_agent_state():
    paths = [path for package in ("team", "api", "cluster") for path in (SOURCE_DIRECTORY / package).rglob("*.py")]

    assigning_modules = {str(path.relative_to(SOURCE_DIRECTORY)) for path in paths if find_state_assignments(path)}

    assert assigning_modules == {"team/state/agent.py"}


async def test_registry_writes_modified_agent_once_per_commit(open_team, monkeypatch):
    saved_agent_ids = []
    save_agent_state = TeamStore.save_agent_state

    def record_save(store, agent_id, state):
        saved_agent_ids.append(agent_id)
        save_agent_state(store, agent_id, state)

    monkeypatch.setattr(TeamStore, "save_agent_state", record_save)
    async with open_team({}) as team:
        runtime = team._runtime
        root = runtime.agents.root
        root.set_requesters(["user"])
        root.set_running_commands(["sleep 1"])
        await runtime.event_log.wait_for_commit()

        with StoredTeam(team.team_directory) as stored:
            ((_, _, stored_state),) = stored.store.load_agents()
        assert stored_state == AgentState(requesters=["user"], running_commands=["sleep 1"])
        assert saved_agent_ids == [root.id]
