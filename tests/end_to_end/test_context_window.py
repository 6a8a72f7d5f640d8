"""Small context windows, on a server that rejects requests that do not fit."""

import re
from collections import Counter

import pytest

from ramet.events.types import Compacted
from tests.support import error_responses
from tests.support.harness import parametrize_wire_formats
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.usefixtures("require_sandbox")

WINDOW_TOKENS = 12_000
WINDOW_SETTING = f"context_window = {WINDOW_TOKENS}"


class ContextLimitHandler:
    """Rejects long requests, answers compaction requests with a useless summary, and passes the rest to scripts."""

    def __init__(self, scripts):
        self.scripts = ScriptHandler(scripts)
        self.counts = Counter()

    async def __call__(self, request):
        if request.tokens > WINDOW_TOKENS:
            self.counts["overflows"] += 1
            return error_responses.make_context_overflow_error(request, WINDOW_TOKENS)
        if "Your context is full" in request.items[-1].text:
            self.counts["summaries"] += 1
            return "Nothing to note."
        return await self.scripts(request)


@parametrize_wire_formats
@pytest.mark.parametrize("settings", [WINDOW_SETTING, ""], ids=["known", "unknown"])
async def test_compaction_retains_identity_task_and_children(harness, settings):
    async def child_a_script(view):
        yield [spawn_agent("helper"), wait_agent()]
        for _ in range(12):
            yield exec_command("seq 100000 100900")
            assert "You are /root/a" in view.text and "/root/a/helper" in view.text
            assert view.get_mail("NEW_TASK")[0].text == "task-7731"
        yield [spawn_agent("late"), wait_agent()]
        yield "ok"

    async def late_script(view):
        assert "Nothing to note." in view.text and "100900" not in view.text
        yield "ok"

    harness.cli.settings = settings
    root = [[spawn_agent("a", "task-7731"), wait_agent()], "done"]
    handler = ContextLimitHandler(
        {"/root": root, "/root/a": child_a_script, "/root/a/helper": ["ok"], "/root/a/late": late_script}
    )
    await harness.run_and_assert_done(handler)
    await handler.scripts.assert_finished()
    assert handler.counts["summaries"] == len(harness.load_events(Compacted)) > 0
    assert bool(handler.counts["overflows"]) != bool(settings)


@pytest.mark.parametrize(("wire", "settings"), [("messages", WINDOW_SETTING), ("chat", ""), ("responses", "")])
async def test_long_answers_are_truncated_and_readable_from_overflow_files(harness, settings):
    answers = {f"w{index}": f"start-{index} {'finding ' * 3000}end-{index}" for index in range(20)}

    async def root_script(view):
        yield [*(spawn_agent(name, fork_turns="none") for name in answers), wait_agent(until="all")]
        files = {mail.sender: re.search(r"whole text is in (\S+)", mail.text)[1] for mail in view.request.mail}
        assert len(files) == 20
        yield exec_command("; ".join(f"cat {file} > {sender.removeprefix('/root/')}" for sender, file in files.items()))
        yield "done"

    harness.cli.settings = settings
    handler = ContextLimitHandler({"/root": root_script} | {f"/root/{name}": [answers[name]] for name in answers})
    await harness.run_and_assert_done(handler)
    assert {name: (harness.workspace / name).read_text() for name in answers} == answers
    assert bool(handler.counts["overflows"]) != bool(settings)


async def test_oversized_prompt_is_truncated_and_readable_from_overflow_file(harness):
    prompt = "\n".join(f"Requirement {index}." for index in range(20_000))

    async def root_script(view):
        assert "Requirement 0." in view.text and "Requirement 19999." in view.text
        yield exec_command(f"cat {re.search(r'whole text is in ([^ ]+)', view.text)[1]} > prompt")
        yield "done"

    harness.cli.settings = WINDOW_SETTING
    handler = ContextLimitHandler({"/root": root_script})
    await harness.run_and_assert_done(handler, prompt)
    assert (harness.workspace / "prompt").read_text() == prompt and not handler.counts["overflows"]


async def test_resumed_team_continues_from_checkpoint(harness):
    items_before_kill = []

    async def root_script(view):
        while not handler.counts["summaries"]:
            yield exec_command("seq 100000 100900")
        items_before_kill.extend(view.request.items)
        harness.process.kill()
        yield "never read"

    async def resumed_root_script(view):
        assert view.request.items == items_before_kill and "user-words" in view.text
        yield "done"

    harness.cli.settings = WINDOW_SETTING
    handler = ContextLimitHandler({"/root": root_script})
    await harness.run_exec(handler, "user-words")
    await harness.run_and_assert_done({"/root": resumed_root_script}, None, resume=True)
