"""The merge queue and the overlap notes, with scripted agents that run real commands in real worktrees."""

import asyncio
from itertools import takewhile

import pytest

from ramet.conversation.items import Reply
from ramet.events.types import ActivityChanged, TurnEnded
from ramet.worktrees.queue.access_times import reset_access_times
from tests.support.files import commit_files
from tests.support.script_steps import exec_command, interrupt_agent, spawn_agent, wait_agent
from tests.support.waiting import filter_events, wait_for_event

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]

LINES = "".join(f"v{number} = 0\n" for number in range(30))


@pytest.fixture
def repository(project):
    commit_files(project, {"app.py": LINES, "library": "old_name\n", "log.md": "# Log\n"})
    return project


@pytest.fixture
def run_children(open_team, repository):
    """Runs one worktree child for each name in `scripts`, and returns the root's last text and the team's events.

    A script receives the team after its view. No child takes a step before all have their checkouts.
    """

    async def run_team_with_children(scripts, checks, root_steps=None, **options):
        root_texts = []
        barrier = asyncio.Barrier(len(scripts))

        async def root_script(view):
            yield [spawn_agent(name, isolation="worktree", check=checks.get(name)) for name in scripts]
            if root_steps:
                async for step in root_steps(team):
                    yield step
            yield wait_agent(until="all")
            root_texts.append(view.text)
            yield "done"

        async def child_script(view):
            await barrier.wait()
            async for step in scripts[view.path.removeprefix("/root/")](view, team):
                yield step

        async with open_team({"/root": root_script, "/root/*": child_script}, max_concurrent=40, **options) as team:
            await team.run("Go.")
            return root_texts[0], [event async for event in team.events()]

    return run_team_with_children


def make_edit_script(command, after=None):
    """Return a script that runs `command`, and answers once the turn of the sibling `after` has ended."""

    async def run_script(view, team):
        yield exec_command(command)
        if after:
            await wait_for_event(team, TurnEnded, f"/root/{after}")
        yield "ok"

    return run_script


def get_new_input(view):
    """Return the text of the items after the agent's last reply."""
    items = takewhile(lambda item: not isinstance(item, Reply), reversed(view.request.items))
    return "\n".join(item.text for item in items)


def get_statuses(events):
    return {event.agent.removeprefix("/root/"): event.status for event in filter_events(events, TurnEnded)}


@pytest.mark.parametrize("check_owner", ["rename", "caller"])
async def test_semantic_conflict_is_returned_with_output_and_diff_and_uses_no_attempt(
    run_children, repository, check_owner
):
    async def caller_script(view, team):
        yield exec_command("echo old_name > caller")
        await wait_for_event(team, TurnEnded, "/root/rename")
        yield "Run migration 0042."
        assert "undefined name" in get_new_input(view)
        assert "-old_name\n+new_name" in get_new_input(view)
        assert not (repository / "caller").exists()
        yield exec_command("cp library caller")
        yield "Fixed."

    scripts = {"rename": make_edit_script("echo new_name > library"), "caller": caller_script}
    check = "test ! -e caller || cmp library caller || { echo undefined' 'name; false; }"
    root_text, _ = await run_children(scripts, {check_owner: check}, max_fix_attempts=0)
    assert (repository / "caller").read_text() == "new_name\n"
    assert "Run migration 0042." in root_text


async def test_children_with_checks_append_to_one_file_without_extra_requests(run_children, repository):
    names = [f"c{index}" for index in range(8)]
    scripts = {name: make_edit_script(f"echo '- {name}' >> log.md") for name in names}
    root_text, _ = await run_children(scripts, {name: f"grep -q {name} log.md" for name in names})
    assert sorted((repository / "log.md").read_text().splitlines()[1:]) == [f"- {name}" for name in names]
    assert root_text.count("ramet resolved conflicts in log.md") == len(names) - 1


@pytest.mark.parametrize("has_failure", [False, True])
async def test_waiting_children_are_checked_as_a_batch_and_bisected(run_children, repository, tmp_path, has_failure):
    """The check of `leader` blocks in the queue until the other children are waiting behind it."""
    signals = tmp_path / "signals"
    signals.mkdir()
    names = [f"c{index}" for index in range(8)]
    check = (
        f"test -e from_parent || exit 0; echo >> {signals}/runs; "
        f"until test -e {signals}/released; do sleep 0.05; done; test ! -e bad"
    )

    async def root_steps(team):
        await wait_for_event(team, ActivityChanged, "/root/leader", activity="thinking")
        yield exec_command("touch from_parent")
        parent_edited.set()
        await wait_for_event(team, ActivityChanged, detail=f"position {len(names) + 1} in the queue")
        (signals / "released").touch()

    async def leader_script(view, team):
        yield exec_command("touch leader")
        await parent_edited.wait()
        yield "ok"

    async def follower_script(view, team):
        is_bad = has_failure and view.path == "/root/c5"
        yield exec_command(f"touch {'bad' if is_bad else view.path.removeprefix('/root/')}")
        await wait_for_event(team, ActivityChanged, "/root/leader", activity="merging")
        yield "ok"
        if is_bad:
            assert not (repository / "bad").exists()
            yield exec_command("mv bad c5")
            yield "ok"

    parent_edited = asyncio.Event()
    scripts = {"leader": leader_script, **dict.fromkeys(names, follower_script)}
    settings = {"writable_roots": [str(signals)]}
    _, events = await run_children(scripts, dict.fromkeys(scripts, check), root_steps, settings=settings)
    assert all((repository / name).exists() for name in scripts)
    run_count = len((signals / "runs").read_text())
    assert run_count <= (10 if has_failure else 2)
    assert any("checking a batch of" in event.detail for event in filter_events(events, ActivityChanged))


async def test_later_candidate_lands_if_the_first_fails_its_check(run_children, repository):
    scripts = {"a": make_edit_script("echo a >> log.md"), "b": make_edit_script("echo b >> log.md", after="a")}
    await run_children(scripts, {"b": "test $(sed -n 2p log.md) = b"})
    assert (repository / "log.md").read_text() == "# Log\nb\na\n"


async def test_candidates_that_fail_the_checks_become_conflict_markers(run_children, repository):
    async def b_script(view, team):
        yield exec_command("echo b >> log.md")
        await wait_for_event(team, TurnEnded, "/root/a")
        yield "ok"
        assert "conflict markers in log.md" in get_new_input(view)
        assert "automatic resolution was rejected" in get_new_input(view)
        assert (repository / "log.md").read_text() == "# Log\na\n"
        yield exec_command("printf '# Log\\nab\\n' > log.md")
        yield "ok"

    scripts = {"a": make_edit_script("echo a >> log.md"), "b": b_script}
    await run_children(scripts, {"b": "test $(wc -l < log.md) = 2"})
    assert (repository / "log.md").read_text() == "# Log\nab\n"


async def test_child_without_check_confirms_each_resolution_and_uses_no_attempt(run_children, repository):
    async def child_script(view, team):
        yield exec_command("echo child >> log.md")
        for index in range(3):
            with (repository / "log.md").open("a") as log_file:
                log_file.write(f"user {index}\n")
            yield "ok"
            assert "ramet has combined both sides in log.md" in get_new_input(view)
            assert "+child" in get_new_input(view)
            assert "child" not in (repository / "log.md").read_text()
        yield "ok"

    await run_children({"a": child_script}, {}, max_fix_attempts=0)
    assert (repository / "log.md").read_text() == "# Log\nuser 0\nuser 1\nuser 2\nchild\n"


@pytest.mark.parametrize(
    "resolution", ["git show HEAD:app.py > app.py", "cp ignored/app.py app.py; echo old_name > library"]
)
async def test_resolution_cannot_drop_changes_that_did_not_conflict(run_children, repository, resolution):
    (repository / ".gitignore").write_text("ignored/\n")

    async def b_script(view, team):
        yield exec_command("sed -i 's/^v15 = 0/v15 = 2/; s/^v25 = 0/v25 = 2/' app.py; mkdir ignored; cp app.py ignored")
        await wait_for_event(team, TurnEnded, "/root/a")
        yield "ok"
        yield exec_command(f"{resolution}; sed -i 's/^v15 = ./v15 = 3/' app.py")
        yield "ok"
        assert "ramet has restored them" in get_new_input(view)
        yield "ok"

    a_script = make_edit_script("sed -i 's/^v15 = 0/v15 = 1/; s/^v5 = 0/v5 = 1/' app.py; echo new_name > library")
    await run_children({"a": a_script, "b": b_script}, {})
    changed_lines = [line for line in (repository / "app.py").read_text().splitlines() if not line.endswith("0")]
    assert changed_lines == ["v5 = 1", "v15 = 3", "v25 = 2"]
    assert (repository / "library").read_text() == "new_name\n"


async def test_check_that_fails_without_the_work_is_reported_to_the_parent_and_nothing_lands(run_children, repository):
    async def b_script(view, team):
        yield exec_command("touch b")
        await wait_for_event(team, TurnEnded, "/root/a")
        (repository / "a").rename(repository / "renamed_by_user")
        yield "Run migration 0042."

    root_text, _ = await run_children({"a": make_edit_script("touch a"), "b": b_script}, {"a": "test -e a"})
    assert not (repository / "b").exists()
    assert "The check `test -e a` of /root/a fails with and without this work" in root_text
    assert "Run migration 0042." in root_text


@pytest.fixture
def run_with_changing_parent(run_children, repository):
    """Runs a child whose check appends to the parent's `log.md` whenever it runs, and then runs `check`."""

    async def run_child(check):
        checks = {"a": f"echo line >> {repository}/log.md; {check}"}
        settings = {"writable_roots": [str(repository)]}
        root_text, _ = await run_children({"a": make_edit_script("touch a")}, checks, settings=settings)
        return root_text

    return run_child


async def test_work_does_not_land_while_a_checked_file_keeps_changing(run_with_changing_parent, repository):
    root_text = await run_with_changing_parent("grep -q Log log.md")
    assert not (repository / "a").exists()
    assert "most recently log.md" in root_text


async def test_file_that_no_check_reads_does_not_block_the_merge(run_with_changing_parent, repository):
    if not reset_access_times(repository, ["library"]):
        pytest.skip("the file system does not record access times")
    await run_with_changing_parent("grep -q old_name library")
    assert (repository / "a").exists()


async def test_edit_of_the_parent_during_the_checks_is_checked_too(run_children, repository):
    async def child_script(view, team):
        yield exec_command("echo old_name > caller")
        (repository / "from_parent").touch()
        yield "ok"
        assert "+new_name" in get_new_input(view)
        assert not (repository / "caller").exists()
        yield exec_command("cp library caller")
        yield "ok"

    check = f"cmp library caller && if test -e from_parent; then echo new_name > {repository}/library; fi"
    await run_children({"a": child_script}, {"a": check}, settings={"writable_roots": [str(repository)]})
    assert (repository / "caller").read_text() == "new_name\n"


async def test_check_that_needs_the_worktree_is_repeated_there_without_a_request(run_children, repository):
    (repository / ".gitignore").write_text("build-output\n")
    scripts = {"a": make_edit_script("touch a"), "b": make_edit_script("touch b build-output", after="a")}
    await run_children(scripts, {"b": "test -e build-output"})
    assert (repository / "b").exists()


async def test_queue_continues_when_its_first_agent_is_interrupted(run_children, repository):
    async def root_steps(team):
        await wait_for_event(team, ActivityChanged, "/root/c", detail="position 2 in the queue")
        yield interrupt_agent("b")

    async def c_script(view, team):
        yield exec_command("touch c")
        await wait_for_event(team, ActivityChanged, "/root/b", detail=f"checking the merged tree: {check}")
        yield "ok"

    check = "test ! -e a || sleep 600"
    scripts = {"a": make_edit_script("touch a"), "b": make_edit_script("touch b", after="a"), "c": c_script}
    _, events = await run_children(scripts, {"b": check}, root_steps)
    assert get_statuses(events) == {"a": "completed", "b": "interrupted", "c": "completed", "/root": "completed"}
    assert not (repository / "b").exists()


async def test_rewind_is_refused_while_the_user_merges(open_team, repository):
    root_script = [[spawn_agent("a", isolation="worktree", check="cat proof"), wait_agent()], "done"]
    async with open_team(
        {"/root": root_script, "/root/a": [exec_command("touch a"), "ok"]}, max_fix_attempts=0
    ) as team:
        await team.run("Go.")
        (repository / "proof").touch()
        files, error = await asyncio.gather(team.merge_work("/root/a"), team.rewind(), return_exceptions=True)
    assert files == ["a"]
    assert "is merging" in str(error)


async def test_overlapping_edit_is_shown_once_before_either_agent_finishes(run_children):
    a_edited = asyncio.Event()
    b_notified = asyncio.Event()

    async def a_script(view, team):
        yield exec_command("sed -i 's/^v5 = 0/v5 = 1/; s/^v25 = 0/v25 = 1/' app.py")
        a_edited.set()
        await b_notified.wait()
        yield "ok"

    async def b_script(view, team):
        await a_edited.wait()
        yield exec_command("sed -i 's/^v15 = 0/v15 = 2/' app.py")
        assert "/root/a" not in view.text
        yield exec_command("sed -i 's/^v7 = 0/v7 = 2/' app.py")
        assert "By /root/a, not merged yet" in get_new_input(view)
        assert "+v5 = 1" in get_new_input(view)
        b_notified.set()
        await wait_for_event(team, TurnEnded, "/root/a")
        yield exec_command("sed -i 's/^v8 = 0/v8 = 2/' app.py")
        assert view.text.count("+v5 = 1") == 1
        assert "+v25 = 1" not in view.text
        yield "ok"

    await run_children({"a": a_script, "b": b_script}, {})


async def test_overlap_with_merged_work_is_shown(run_children):
    async def b_script(view, team):
        await wait_for_event(team, TurnEnded, "/root/a")
        yield exec_command("sed -i 's/^v7 = 0/v7 = 2/' app.py")
        assert "By /root/a, already in your parent's files" in get_new_input(view)
        assert "+v5 = 1" in get_new_input(view)
        yield "ok"

    await run_children({"a": make_edit_script("sed -i 's/^v5 = 0/v5 = 1/' app.py"), "b": b_script}, {})


async def test_repeated_conflicts_are_resolved_one_at_a_time(run_children, repository):
    names = [f"c{index}" for index in range(6)]
    conflict_counts = dict.fromkeys(names, 0)
    all_conflicted = asyncio.Barrier(len(names) - 1)

    async def child_script(view, team):
        name = view.path.removeprefix("/root/")
        yield exec_command(f"echo {name} >> log.md")
        yield "ok"
        if name not in (repository / "log.md").read_text():
            await all_conflicted.wait()
        while name not in (repository / "log.md").read_text():
            conflict_counts[name] += 1
            yield "ok"

    await run_children(dict.fromkeys(names, child_script), {}, max_fix_attempts=0)
    assert sorted((repository / "log.md").read_text().splitlines()[1:]) == names
    assert max(conflict_counts.values()) == 2
