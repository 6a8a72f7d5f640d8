"""Model scripts that several UI tests use."""

import asyncio

from tests.support.script_steps import spawn_agent, wait_agent


def make_waiting_parent_script(*task_names):
    """Return a script that spawns children and waits for all of them. If the wait ends, its next request blocks."""

    async def run_script(view):
        first_request = view.request
        yield [*map(spawn_agent, task_names), wait_agent(until="all")]
        if view.request is not first_request:
            await asyncio.Event().wait()

    return run_script
