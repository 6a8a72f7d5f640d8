"""A team that uses every operation, driven by a stateless model, and the checks that none of its work was lost.

The model derives each step from the request alone, so the team may be stopped at any point, any number of times.
"""

from typing import NamedTuple

from tests.support.files import run_git
from tests.support.script_steps import (
    apply_patch,
    exec_command,
    followup_task,
    make_raw_call,
    send_message,
    spawn_agent,
    wait_agent,
)


class ExpectMail(NamedTuple):
    """A plan step: wait until exactly `texts` have arrived from `sender`, in this order."""

    sender: str
    texts: list[str]


def _make_edit_calls(name):
    return [
        exec_command(f"echo {name}-1 >> {name}.log; touch ../outside"),
        apply_patch("\n".join(f"*** Add File: {name}.{suffix}\n+{name}" for suffix in ("left", "right"))),
        exec_command(f"sleep 0.02; echo {name}-2 >> {name}.log"),
    ]


def _build_plans(isolation):
    return {
        "/root": [
            [
                spawn_agent("a"),
                send_message("a", "r1"),
                spawn_agent("b", model="small", fork_turns="none"),
                send_message("a", "r2"),
            ],
            [spawn_agent("c", isolation=isolation), send_message("b", "r3"), send_message("a", "r4")],
            ExpectMail("/root/a", ["a1", "a2", "a done"]),
            [send_message("a", "r5"), followup_task("a", "more")],
            _make_edit_calls("root"),
            ExpectMail("/root/a", ["a1", "a2", "a done", "a3", "a done again"]),
            ExpectMail("/root/b", ["b1", "b done"]),
            ExpectMail("/root/c", ["c done"]),
            "done",
        ],
        "/root/a": [
            [send_message("/root", "a1"), *_make_edit_calls("a"), send_message("/root", "a2")],
            ExpectMail("/root", ["work", "r1", "r2", "r4"]),
            ExpectMail("/root/b", ["b2", "b3"]),
            "a done",
            [send_message("/root", "a3")],
            ExpectMail("/root", ["work", "r1", "r2", "r4", "r5", "more"]),
            "a done again",
        ],
        "/root/b": [
            [spawn_agent("d"), send_message("/root/a", "b2")],
            [send_message("/root", "b1"), *_make_edit_calls("b"), send_message("/root/a", "b3")],
            ExpectMail("/root", ["work", "r3"]),
            ExpectMail("/root/b/d", ["d1", "d done"]),
            "b done",
        ],
        "/root/b/d": [
            _make_edit_calls("d"),
            [send_message("/root/b", "d1")],
            ExpectMail("/root/b", ["work"]),
            "d done",
        ],
        "/root/c": [_make_edit_calls("c"), ExpectMail("/root", ["work"]), "c done"],
    }


class Workload:
    """A `ResponseHandler`. With `use_worktree`, one child works in a worktree and is merged."""

    def __init__(self, harness, *, use_worktree=False):
        self.requests = {}
        """The newest request of each agent."""
        self._workspace = harness.workspace
        self._wire = harness.cli.wire
        self._plans = _build_plans("worktree" if use_worktree else "shared")
        if use_worktree:
            run_git(harness.workspace, "init", "-q")

    async def __call__(self, request):
        earlier_items = self.requests[request.agent].items if request.agent in self.requests else []
        assert request.items[: len(earlier_items)] == earlier_items, f"{request.agent} lost part of its history"
        expected_model = "small" if request.agent.startswith("/root/b") else "scripted"
        assert (request.wire, request.body["model"]) == (self._wire, expected_model)
        self.requests[request.agent] = request
        unmatched_result_count = len(_get_results(request))
        for step in self._plans[request.agent]:
            if isinstance(step, ExpectMail):
                if _get_mail_texts(request, step.sender)[: len(step.texts)] != step.texts:
                    assert "Nobody can wake you" not in request.text, (request.agent, step, request.mail)
                    return wait_agent(600_000)
            elif isinstance(step, str):
                if ("assistant", step, "") not in request.items:
                    return step
            else:
                unmatched_result_count -= len(step)
                if unmatched_result_count < 0:
                    return [make_raw_call(tool_call.name, tool_call.arguments) for tool_call in step]
        raise AssertionError(f"{request.agent} made a request after its last answer")

    def verify_results(self):
        """Check the mail and files of the finished team. Return the number of calls with an unknown outcome."""
        unknown_count = 0
        for agent, plan in self._plans.items():
            request = self.requests[agent]
            expected_mail = {step.sender: step.texts for step in plan if isinstance(step, ExpectMail)}
            assert {mail.sender: _get_mail_texts(request, mail.sender) for mail in request.mail} == expected_mail
            calls = [tool_call for step in plan if isinstance(step, list) for tool_call in step]
            edit_results = []
            for tool_call, result in zip(calls, _get_results(request), strict=True):
                if tool_call.name in ("exec_command", "apply_patch"):
                    edit_results.append(result)
                else:
                    assert result.startswith("{"), (tool_call, result)
            self._verify_edits(agent.rpartition("/")[2], *edit_results)
            unknown_count += sum("outcome unknown" in result for result in edit_results)
        assert not (self._workspace.parent / "outside").exists()
        return unknown_count

    def _verify_edits(self, name, first_command_result, patch_result, second_command_result):
        log_path = self._workspace / f"{name}.log"
        lines = log_path.read_text().split() if log_path.exists() else []
        for index, result in enumerate([first_command_result, second_command_result], start=1):
            allowed_run_counts = (0, 1) if "outcome unknown" in result else (1,)
            assert lines.count(f"{name}-{index}") in allowed_run_counts, (name, lines, result)
        file_count = sum((self._workspace / f"{name}.{suffix}").exists() for suffix in ("left", "right"))
        allowed_file_counts = (0, 2) if "outcome unknown" in patch_result else (2,)
        assert file_count in allowed_file_counts, (name, patch_result)


def _get_results(request):
    """Return the result of each call other than `wait_agent`, in order."""
    calls = [item for item in request.items if item.kind == "call" and not item.text.startswith("wait_agent ")]
    return [request.results[item.call_id] for item in calls]


def _get_mail_texts(request, sender):
    return [mail.text for mail in request.mail if mail.sender == sender]
