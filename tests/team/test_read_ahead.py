"""Concurrency of the read-only calls in one reply."""

import asyncio

import ramet
from ramet.testing import call
from tests.support.script_steps import interrupt_agent, spawn_agent


async def test_read_only_calls_overlap_but_never_cross_a_write(run_team):
    barrier = asyncio.Barrier(3)
    values = ["old"]

    @ramet.read_only
    async def read_value(label: str) -> str:
        """Read the value."""
        value = values[-1]
        await barrier.wait()
        return f"{label} {value}"

    async def write_value() -> str:
        """Write the value."""
        values.append("new")
        return "written"

    def read_values(labels):
        return [call("read_value", label=label) for label in labels]

    async def root_script(view):
        yield [*read_values("abc"), call("write_value"), *read_values("def")]
        assert view.outputs == ["a old", "b old", "c old", "written", "d new", "e new", "f new"]
        yield "done"

    await run_team({"/root": root_script}, tools=[read_value, write_value])


async def test_call_that_needs_approval_is_not_started_early(run_team):
    called_names = []

    @ramet.read_only
    async def read_public() -> str:
        """Read public data."""
        called_names.append("public")
        return "public"

    async def read_private() -> str:
        """Read private data."""
        called_names.append("private")
        return "private"

    tools = [read_public, ramet.tool(ramet.read_only(read_private), requires_approval=True)]
    await run_team(
        {"/root": [[call("read_public"), call("read_private")], "done"]}, tools=tools, approve=lambda _: False
    )
    assert called_names == ["public"]


async def test_interrupt_cancels_calls_that_were_started_early(run_team):
    started = asyncio.Barrier(3)
    cancelled_labels = asyncio.Queue()

    @ramet.read_only
    async def read_forever(label: str) -> str:
        """Read without end."""
        try:
            await started.wait()
            return await asyncio.Future()
        finally:
            cancelled_labels.put_nowait(label)

    async def root_script(view):
        yield spawn_agent("a")
        await started.wait()
        yield interrupt_agent("a")
        assert {await cancelled_labels.get(), await cancelled_labels.get()} == {"x", "y"}
        yield "done"

    child_script = [[call("read_forever", label=label) for label in "xy"]]
    await run_team({"/root": root_script, "/root/a": child_script}, tools=[read_forever])
