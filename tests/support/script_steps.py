"""Steps and scripts for a scripted model. They work with `ScriptedModel` and with the HTTP `ModelServer` alike."""

import asyncio

from msgspec.structs import replace

from ramet.testing import call


def spawn_agent(task_name, message="work", **arguments):
    return call("spawn_agent", task_name=task_name, message=message, **arguments)


def wait_agent(timeout_ms=None, **arguments):
    if timeout_ms is not None:
        arguments["timeout_ms"] = timeout_ms
    return call("wait_agent", **arguments)


def send_message(target, message):
    return call("send_message", target=target, message=message)


def followup_task(target, message):
    return call("followup_task", target=target, message=message)


def interrupt_agent(target, **arguments):
    return call("interrupt_agent", target=target, **arguments)


def exec_command(command, **arguments):
    return call("exec_command", cmd=command, **arguments)


def apply_patch(body):
    return call("apply_patch", input=f"*** Begin Patch\n{body}\n*** End Patch")


def make_raw_call(tool_name, arguments):
    """Return a call with a new id whose `arguments` text is sent unchanged, even if it is not valid JSON."""
    return replace(call(tool_name), arguments=arguments)


def get_agent_statuses(view):
    """Return the result of the last call, which must be `list_agents`, as statuses by agent path."""
    return {agent["agent_name"]: agent["agent_status"] for agent in view.json["agents"]}


def make_reply_script(*steps, after=None):
    """Return a script that yields `steps` whatever it reads. It awaits `after()` before the first one."""

    async def run_script(view):
        if after:
            await after()
        for step in steps:
            yield step

    return run_script


def make_delegating_script(*spawn_calls, answer="done"):
    """Return a script that makes `spawn_calls`, waits for one answer from each child, and then yields `answer`."""

    async def run_script(view):
        yield list(spawn_calls)
        assert all(output.startswith('{"task_name"') for output in view.outputs), view.outputs
        while len(view.answers) < len(spawn_calls):
            yield wait_agent()
        yield answer

    return run_script


async def block_until_cancelled(view):
    """A script whose first request never completes."""
    await asyncio.Event().wait()
    yield "never"


class RequestBarrier:
    """Blocks a model request until the test sets `released`. Pass `block_request` as a script's `after`."""

    def __init__(self):
        self.reached = asyncio.Event()
        self.released = asyncio.Event()

    async def block_request(self):
        self.reached.set()
        await self.released.wait()
