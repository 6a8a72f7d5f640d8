"""Truncation and compaction of histories that exceed the context window."""

import re
from pathlib import Path

import pytest

from ramet import AgentFailed, Team
from ramet.conversation.history import estimate_item_tokens
from ramet.conversation.items import Reply, Usage
from ramet.events.types import Compacted
from ramet.providers.protocol import Completion, ContextOverflowError
from ramet.testing import View, call
from tests.support.script_steps import exec_command, followup_task, spawn_agent, wait_agent
from tests.support.waiting import filter_events

WINDOW_TOKENS = 8000


class LimitedWindowModel:
    """Rejects requests above `WINDOW_TOKENS`. Answers summary requests with `summary`, and others with `get_step`."""

    def __init__(self, get_step, summary="nothing worth noting"):
        self.get_step = get_step
        self.summary = summary
        self.overflow_count = 0

    async def stream(self, request, listener):
        token_count = 2000 + sum(map(estimate_item_tokens, request.items))
        if token_count > WINDOW_TOKENS:
            self.overflow_count += 1
            raise ContextOverflowError("too long")
        is_summary_request = "Your context is full" in request.items[-1].text
        step = self.summary if is_summary_request else self.get_step(View(request))
        reply = Reply(step) if isinstance(step, str) else Reply(calls=tuple(step))
        return Completion(reply, Usage(input_tokens=token_count, output_tokens=estimate_item_tokens(reply)))


def read_page(number: int) -> str:
    """Read a page."""
    return f"page {number} " + "words " * 500


@pytest.fixture
def run_with_model(project, environ):
    async def run_prompt(model, prompt, is_window_known, **agent_settings):
        settings = {"context_window": WINDOW_TOKENS if is_window_known else None, "agents": agent_settings}
        async with Team(model, tools=[read_page], directory=project, environ=environ, settings=settings) as team:
            answer = await team.run(prompt)
            return answer, [event async for event in team.events()]

    return run_prompt


@pytest.mark.parametrize("is_window_known", [True, False], ids=["known window", "unknown window"])
@pytest.mark.parametrize(
    "summary", ["I am /root/boss, with no task.", "", [call("read_page", number=0)]], ids=["incorrect", "empty", "call"]
)
async def test_checkpoint_keeps_identity_task_and_children_for_any_summary(
    run_with_model, project, is_window_known, summary
):
    (project / "AGENTS.md").write_text("House rule.")
    step_counts = dict.fromkeys(["/root", "/root/a"], 0)

    def get_step(view):
        if view.path == "/root/a/b":
            return "from b"
        step_counts[view.path] += 1
        step = step_counts[view.path]
        if step == 1:
            spawn_call = spawn_agent("a", "The task.") if view.path == "/root" else spawn_agent("b")
            return [spawn_call, wait_agent(until="all")]
        if view.path == "/root":
            return view.answers[0]
        assert view.task == "The task."
        assert "You are /root/a," in view.text
        assert "House rule." in view.text
        assert "/root/a/b" in view.text
        assert "Delegation is explicit" in view.text
        assert step < 3 or f"page {step - 1} words" in view.text, "a result was dropped before the model saw it"
        return [call("read_page", number=step)] if step < 30 else "read them all"

    model = LimitedWindowModel(get_step, summary)
    answer, events = await run_with_model(model, "Go.", is_window_known)
    assert answer == "read them all"
    assert 3 <= len(filter_events(events, Compacted, "/root/a")) <= 15
    assert (model.overflow_count == 0) == is_window_known


@pytest.mark.parametrize("is_window_known", [True, False], ids=["known window", "unknown window"])
@pytest.mark.slow
async def test_long_answers_are_truncated_and_readable_from_overflow_files(
    run_with_model, is_window_known, require_sandbox
):
    def make_report(path):
        return "\n".join(f"{path} finding {number}" for number in range(2000))

    overflow_paths = {}
    commands = []

    def get_step(view):
        if view.path != "/root":
            return make_report(view.path)
        if not any(mail.sender for mail in view.get_mail("FINAL_ANSWER")) and not overflow_paths:
            return [*(spawn_agent(f"w{number}", fork_turns="none") for number in range(20)), wait_agent(until="all")]
        overflow_paths.update(
            {mail.sender: re.search(r"whole text is in (\S+)", mail.text)[1] for mail in view.get_mail("FINAL_ANSWER")}
        )
        if len(overflow_paths) < 20:
            return [wait_agent()]
        assert all(
            Path(overflow_path).read_text() == make_report(path) for path, overflow_path in overflow_paths.items()
        )
        if view.outputs and "w7 finding 1000" in view.output:
            return "done"
        commands.append(exec_command(f"grep 'finding 1000' {overflow_paths['/root/w7']}"))
        assert len(commands) < 4
        return commands[-1:]

    model = LimitedWindowModel(get_step)
    assert (await run_with_model(model, "Go.", is_window_known))[0] == "done"
    assert model.overflow_count == 0 or not is_window_known


async def test_fork_starts_from_checkpoint_after_eviction(run_with_model):
    root_requests = []
    child_texts = []

    def get_step(view):
        if view.path == "/root/a":
            child_texts.append(view.text)
            return "ok"
        root_requests.append(view.path)
        if len(root_requests) < 12:
            return [call("read_page", number=len(root_requests))]
        if len(root_requests) == 12:
            return [spawn_agent("a"), wait_agent()]
        if len(root_requests) < 24:
            return [call("read_page", number=len(root_requests))]
        if len(root_requests) == 24:
            return [followup_task("a", "more"), wait_agent()]
        return "done"

    await run_with_model(LimitedWindowModel(get_step, "The gist."), "The prompt.", True, max_loaded=0)
    assert "The gist." in child_texts[0]
    assert "The prompt." in child_texts[0]
    assert "words" not in child_texts[0]
    assert child_texts[1].startswith(child_texts[0])


async def test_single_overflow_does_not_permanently_shrink_the_window(run_team):
    steps = [
        call("read_page", number=1),
        ContextOverflowError("too long"),
        "a summary",
        *[call("read_page", number=2) for _ in range(9)],
        "done",
    ]
    events = await run_team({"/root": steps}, tools=[read_page])
    assert len(filter_events(events, Compacted)) == 1


async def test_turn_fails_when_request_never_fits(open_team):
    async def root_script(view):
        for _ in range(12):
            yield ContextOverflowError("the window is tiny")

    async with open_team({"/root": root_script}) as team:
        with pytest.raises(AgentFailed, match="the window is tiny"):
            await team.run("Go.")
