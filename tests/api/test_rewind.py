"""`Team.rewind`: agents, mail, usage, files and worktrees."""

import asyncio

import pytest

from ramet import Refused, SettingsError, StoredTeam
from ramet.testing import call
from tests.store.sample_teams import format_request
from tests.support.script_steps import (
    RequestBarrier,
    apply_patch,
    exec_command,
    followup_task,
    make_reply_script,
    send_message,
    spawn_agent,
    wait_agent,
)

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def add_file(name, text):
    return apply_patch(f"*** Add File: {name}\n+{text}")


def replace_line(name, old, new):
    return apply_patch(f"*** Update File: {name}\n@@\n-{old}\n+{new}")


def get_last_request(team, path):
    return format_request([request for request in team.model.requests if request.agent == path][-1])


def get_statuses(view):
    return {path: (agent.status, agent.detail) for path, agent in view.agents.items()}


async def test_rewind_restores_histories_mail_and_statuses(open_team):
    first_turn = [[spawn_agent("old"), wait_agent()], send_message("old", "Unread mail."), "first"]
    second_turn = [[followup_task("old", "Again."), spawn_agent("new"), wait_agent(until="all")], "second"]
    scripts = {
        "/root": first_turn + second_turn * 2,
        "/root/old": ["old 1", "old 2", "old 2"],
        "/root/new": ["new 1", "new 1"],
    }
    async with open_team(scripts) as team:
        await team.run("One.")
        expected_statuses = get_statuses(team.view)
        await team.run("Two.")
        expected_request = get_last_request(team, "/root/old")
        result = await team.rewind()
        assert (result.prompt.number, result.prompt.text, result.agents) == (2, "Two.", ["/root/new"])
        assert get_statuses(team.view) == expected_statuses
        assert [prompt.text for prompt in team.list_prompts()] == ["One."]
        assert await team.run("Three.") == "second"
        assert get_last_request(team, "/root/old") == expected_request
        assert "Unread mail." in "".join(expected_request)
        assert "Two." not in "".join(get_last_request(team, "/root"))


async def test_rewound_requests_still_count(open_team, project, environ):
    scripts = {"/root": ["first", [spawn_agent("child"), wait_agent()], "second"], "/root/child": ["answer"]}
    async with open_team(scripts) as team:
        await team.run("One.")
        await team.run("Two.")
        usage = team.usage
        for options in [{}, {}, {"redo": True}, {"redo": True}, {"prompt_number": 1}]:
            await team.rewind(**options)
            assert (team.usage, team.view.totals.usage, team.view.totals.requests) == (usage, usage, 4)
    with StoredTeam.find("last", project, environ) as stored_team:
        assert stored_team.view().totals.usage == usage
        assert get_statuses(stored_team.view()) == {"/root": ("pending_init", "")}


async def test_rewind_restores_files_and_keeps_user_edits(open_team, project):
    (project / "a.txt").write_text(LINES)
    second_turn = [[replace_line("a.txt", "line 2", "second"), add_file("new/b.txt", "b")], "done"]
    async with open_team({"/root": [replace_line("a.txt", "line 10", "first"), "done", *second_turn]}) as team:
        await team.run("One.")
        await team.run("Two.")
        edited_text = (project / "a.txt").read_text() + "user\n"
        (project / "a.txt").write_text(edited_text)
        assert (await team.rewind(dry_run=True)).files == ["a.txt", "new/b.txt"]
        assert (len(team.list_prompts()), (project / "a.txt").read_text()) == (2, edited_text)
        await team.rewind()
        assert (project / "a.txt").read_text() == LINES.replace("line 10", "first") + "user\n"
        assert not (project / "new").exists()
        await team.rewind()
        assert (project / "a.txt").read_text() == LINES + "user\n"
        assert (await team.diff()).patch == b""
        assert [(await team.rewind(redo=True)).prompt.text for _ in range(2)] == ["One.", "Two."]
        assert (project / "a.txt").read_text() == edited_text
        assert [file.name for file in (await team.diff()).files] == ["a.txt", "new/b.txt"]
        await team.rewind(1)
        assert (project / "a.txt").read_text() == LINES + "user\n"


async def test_agent_is_not_notified_of_rewound_changes(open_team, project):
    (project / "a.txt").write_text(LINES)
    steps = [replace_line("a.txt", "line 1", "first"), "done", replace_line("a.txt", "line 9", "second"), "done"]
    async with open_team({"/root": [*steps, "done"]}) as team:
        await team.run("One.")
        await team.run("Two.")
        await team.rewind()
        await team.run("Three.")
        assert get_last_request(team, "/root")[-2:] == ["done", "Three."]


async def test_overlapping_user_edit_refuses_rewind_unless_files_are_kept(open_team, project):
    (project / "a.txt").write_text("old\n")
    async with open_team({"/root": [[replace_line("a.txt", "old", "new"), add_file("b.txt", "b")], "done"]}) as team:
        await team.run("One.")
        (project / "a.txt").write_text("user\n")
        with pytest.raises(Refused, match=r"(?s)a\.txt: a later change overlaps.*--keep-files"):
            await team.rewind()
        assert len(team.list_prompts()) == 1
        assert (await team.rewind(dry_run=True, exclude=["a.txt"])).files == ["b.txt"]
        assert (await team.rewind(keep_files=True)).files == []
        assert team.list_prompts() == []
        assert [(project / name).read_text() for name in ("a.txt", "b.txt")] == ["user\n", "b\n"]


async def test_redo_restores_the_log_and_is_refused_after_new_work(open_team):
    scripts = {"/root": [[spawn_agent("child"), wait_agent()], "first"], "/root/child": ["answer"]}
    async with open_team(scripts) as team:
        await team.run("One.")
        expected_events = [event async for event in team.events()]
        await team.rewind()
    async with open_team({}, resume="last") as reopened_team:
        assert (await reopened_team.rewind(redo=True)).agents == ["/root/child"]
        assert reopened_team.view.agents["/root/child"].detail == "answer"
        redone_events = []
        reopened_team.subscribe(redone_events.append, after=0)
        assert redone_events[: len(expected_events)] == expected_events
        with pytest.raises(Refused, match="no rewind to take back"):
            await reopened_team.rewind(redo=True)
        await reopened_team.rewind()
        await reopened_team.tell("/root", "New mail.")
        with pytest.raises(Refused, match="no rewind to take back"):
            await reopened_team.rewind(redo=True)


async def test_rewind_keeps_the_current_permissions_and_mode(open_team):
    async with open_team({"/root": ["first", "second"]}) as team:
        await team.run("One.")
        await team.run("Two.")
    async with open_team({}, resume="last", settings={"sandbox_mode": "read-only"}) as team:
        await team.set_proactive(True)
        await team.rewind()
        assert (team.view.agents["/root"].spec.permissions.mode, team.view.proactive) == ("read-only", True)


async def test_rewind_of_a_steering_prompt_suspends_the_earlier_turn(open_team):
    barrier = RequestBarrier()
    script = make_reply_script(call("list_agents"), "steered", "resumed", after=barrier.block_request)
    async with open_team({"/root": script}) as team:
        await team.start("One.")
        await barrier.reached.wait()
        with pytest.raises(Refused, match="has active agents"):
            await team.rewind()
        await team.start("Steer.")
        barrier.released.set()
        await team.join()
        await team.rewind()
        assert team.view.agents["/root"].activity == "suspended"
        assert await team.run() == "resumed"
        assert "Steer." not in get_last_request(team, "/root")


async def test_prompt_is_refused_during_a_rewind(open_team):
    async with open_team({"/root": [add_file("a.txt", "a"), "done"]}) as team:
        await team.run("One.")
        rewind_task = asyncio.create_task(team.rewind())
        await asyncio.sleep(0)
        with pytest.raises(Refused, match="being rewound"):
            await team.start("Two.")
        await rewind_task


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"prompt_number": 0}, Refused, "from 1 to 1, not 0"),
        ({"prompt_number": 2}, Refused, "from 1 to 1, not 2"),
        ({"prompt_number": "1"}, SettingsError, "must be an integer"),
        ({"prompt_number": 1, "redo": True}, SettingsError, "cannot be combined"),
    ],
)
async def test_invalid_prompt_number_is_rejected(open_team, options, error_type, message):
    async with open_team({"/root": ["done"]}) as team:
        await team.run("One.")
        with pytest.raises(error_type, match=message):
            await team.rewind(**options)


@pytest.mark.slow
async def test_rewind_restores_directories_that_a_command_removed(open_team, project, require_sandbox):
    (project / "notes/empty").mkdir(parents=True)
    (project / "notes/plan.txt").write_text("plan\n")
    async with open_team({"/root": [exec_command("rm -rf notes && mkdir new"), "done"]}) as team:
        await team.run("One.")
        await team.rewind()
        assert sorted(path.name for path in project.rglob("*")) == ["empty", "notes", "plan.txt"]
        await team.rewind(redo=True)
        assert [path.name for path in project.rglob("*")] == ["new"]
