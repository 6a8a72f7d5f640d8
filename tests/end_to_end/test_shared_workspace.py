"""One directory and one sandbox for the whole team."""

import asyncio

import pytest

from tests.support.cli_runner import API_KEY
from tests.support.harness import parametrize_wire_formats
from tests.support.script_steps import apply_patch, exec_command, make_delegating_script, spawn_agent, wait_agent

pytestmark = [parametrize_wire_formats, pytest.mark.usefixtures("require_sandbox")]


async def test_agents_share_one_directory(harness):
    (harness.workspace / "app.py").write_text("a = 1\nb = 2\n")

    async def root_script(view):
        yield spawn_agent("a")
        while not view.answers:
            yield wait_agent()
        yield exec_command("cat app.py")
        assert "a = 1\nb = 3" in view.output
        yield "done"

    async def child_a_script(view):
        yield apply_patch("*** Update File: app.py\n@@\n a = 1\n-b = 2\n+b = 3")
        yield "ok"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_a_script})


async def test_child_inherits_sandbox_and_commands_see_no_api_key(harness):
    outside = harness.workspace.parent / "outside"
    port = harness.server.url.rsplit(":", 1)[1]

    async def child_a_script(view):
        yield exec_command(f"touch inside; touch {outside}; (exec 3<>/dev/tcp/127.0.0.1/{port}) && touch connected")
        yield apply_patch(f"*** Add File: {outside}\n+x")
        yield exec_command(f"env; cat /proc/$PPID/environ /proc/{harness.process.pid}/environ")
        assert "PATH=" in view.output and API_KEY not in view.output
        yield "ok"

    await harness.run_and_assert_done({"/root": make_delegating_script(spawn_agent("a")), "/root/a": child_a_script})
    assert (harness.workspace / "inside").exists()
    assert not outside.exists() and not (harness.workspace / "connected").exists()


async def test_patch_cannot_overwrite_unread_file_of_teammate(harness):
    written = asyncio.Event()

    async def child_a_script(view):
        yield apply_patch("*** Add File: util.py\n+from_a = 1")
        written.set()
        yield "ok"

    async def child_b_script(view):
        await written.wait()
        yield apply_patch("*** Add File: util.py\n+from_b = 1")
        assert "/root/a" in view.output, view.output
        yield "ok"

    await harness.run_and_assert_done(
        {
            "/root": make_delegating_script(spawn_agent("a"), spawn_agent("b")),
            "/root/a": child_a_script,
            "/root/b": child_b_script,
        }
    )
    assert (harness.workspace / "util.py").read_text() == "from_a = 1\n"


async def test_agent_is_notified_when_teammate_changes_file_it_read(harness):
    (harness.workspace / "api.py").write_text("def login(user): ...\n")
    read = asyncio.Event()
    changed = asyncio.Event()

    async def client_script(view):
        yield exec_command("cat api.py")
        item_count = len(view.request.items)
        read.set()
        await changed.wait()
        yield exec_command("true")
        new_text = "\n".join(item.text for item in view.request.items[item_count:])
        assert "api.py" in new_text and "/root/server" in new_text, new_text
        yield "ok"

    async def server_script(view):
        await read.wait()
        yield apply_patch("*** Update File: api.py\n@@\n-def login(user): ...\n+def login(user, request_id): ...")
        changed.set()
        yield "ok"

    root = make_delegating_script(spawn_agent("client", fork_turns="none"), spawn_agent("server", fork_turns="none"))
    await harness.run_and_assert_done({"/root": root, "/root/client": client_script, "/root/server": server_script})
