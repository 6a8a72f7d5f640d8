"""The ignored files that a worktree gets, and the reuse of checkouts."""

import os
import venv

import pytest
from msgspec.structs import replace

from ramet.settings.permissions import Permissions
from ramet.worktrees.git_worktree import get_child_checkout
from tests.support.project import WORKSPACE_WRITE, read_tree

pytestmark = pytest.mark.slow


@pytest.fixture
def node_project(project):
    project.commit_files({".gitignore": "node_modules\n.env\ndist\n", "packages/core/index.js": "parent"})
    project.write_files({"node_modules/left/index.js": "left", "packages/core/node_modules/deep/index.js": "deep"})
    (project.path / "node_modules/core").symlink_to("../packages/core")
    return project


def create_environment(project_path):
    """Create a virtual environment with a script and an editable install, as pip writes them."""
    environment = project_path / ".venv"
    venv.create(environment, symlinks=True)
    script = environment / "bin/tool"
    script.write_text(f"#!{environment}/bin/python\nimport sys, app\nprint(sys.prefix, app.value)\n")
    script.chmod(0o755)
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "app.pth").write_text(f"{project_path}/src\n")


async def release_worktree(project, agent):
    project.workspace.worktrees.schedule_release(f"/root/{agent}", lambda: True)
    await project.workspace.worktrees.wait_for_releases()


async def prepare_new_worktree(project, agent):
    """Return the agent's directory and its note."""
    directory = await project.workspace.worktrees.create_worktree(f"/root/{agent}", project.path)
    return directory, await project.workspace.worktrees.prepare_worktree(f"/root/{agent}", WORKSPACE_WRITE)


async def test_workspace_links_resolve_inside_worktree(node_project, tmp_path):
    node_project.write_files({"outside/index.js": "outside"}, tmp_path)
    (node_project.path / "node_modules/absolute").symlink_to(node_project.path / "packages/core")
    (node_project.path / "node_modules/outside").symlink_to("../../outside")
    worktree = await node_project.create_worktree("a")
    node_project.write_files({"packages/core/index.js": "child"}, worktree)
    texts = [(worktree / "node_modules" / name / "index.js").read_text() for name in ("core", "absolute", "outside")]
    assert texts == ["child", "child", "outside"]
    assert (worktree / "packages/core/node_modules/deep/index.js").read_text() == "deep"


@pytest.mark.parametrize("ignore_rules", [".venv\n__pycache__\n", "__pycache__\n"], ids=["ignored", "untracked"])
async def test_environment_refers_to_its_worktree_also_after_reuse(project, monkeypatch, ignore_rules):
    project.commit_files({".gitignore": ignore_rules, "src/app.py": "value = 'parent'\n"})
    create_environment(project.path)
    monkeypatch.setenv("PATH", f"{project.path}/.venv/bin:{os.environ['PATH']}")
    await project.reopen_workspace()
    for agent in ("a", "b"):
        worktree = await project.create_worktree(agent)
        project.write_files({"src/app.py": f"value = '{agent}'\n"}, worktree)
        assert (await project.run_command(agent, "env -u PYTHONPATH tool")).text == f"{worktree}/.venv {agent}\n"
        result = await project.merge_worktree(agent)
        assert (result.files, result.ignored_files_note) == (["src/app.py"], "")
        await release_worktree(project, agent)


async def test_install_leaves_original_unchanged_and_is_reported(node_project):
    before = read_tree(node_project.path)
    worktree = await node_project.create_worktree("a")
    await node_project.run_command("a", "echo changed >> node_modules/left/index.js")
    assert "own copy of node_modules" in (await node_project.merge_worktree("a")).ignored_files_note
    assert read_tree(node_project.path) == before
    await release_worktree(node_project, "a")
    assert worktree.exists()


async def test_later_worktree_gets_installs_of_merged_work_until_parent_installs(node_project):
    for agent in ("a", "b"):
        node_project.write_files(
            {f"node_modules/{agent}/index.js": "", agent: ""}, await node_project.create_worktree(agent)
        )
        await node_project.merge_worktree(agent)
    modules = await node_project.create_worktree("c") / "node_modules"
    assert sorted(path.name for path in modules.iterdir()) == ["a", "b", "core", "left"]
    node_project.write_files({"node_modules/from_parent/index.js": ""})
    modules = await node_project.create_worktree("d") / "node_modules"
    assert sorted(path.name for path in modules.iterdir()) == ["core", "from_parent", "left"]


async def test_tool_cache_is_not_an_install_but_changed_lock_file_is_reported(node_project):
    worktree = await node_project.create_worktree("a")
    node_project.write_files({"node_modules/.vite/results": "x", "package-lock.json": "{}"}, worktree)
    note = (await node_project.merge_worktree("a")).ignored_files_note
    assert note == "run the project's install if the dependencies in package-lock.json changed"


async def test_included_files_are_copied_and_described(node_project):
    node_project.write_files({".worktreeinclude": "\ufeff.env\r\n", ".env": "1", "packages/.env": "2", "dist/a": "x"})
    worktree, note = await prepare_new_worktree(node_project, "a")
    assert (worktree / "packages/.env").read_text() == "2" and not (worktree / "dist").exists()
    provided_text, lacking_text = note.split("lacks")
    assert ".env" in provided_text and "node_modules" in provided_text and lacking_text.endswith(": dist.")
    node_project.write_files({".env": "edited"}, worktree)
    assert (await node_project.merge_worktree("a")).ignored_files_note.startswith("git ignores .env: not merged")
    assert node_project.read_text(".env") == "1"


async def test_build_of_workspace_package_is_copied_with_a_warning(node_project):
    package = '{"exports": {".": "./dist/index.js"}}'
    node_project.write_files({"packages/core/package.json": package, "packages/core/dist/index.js": "built"})
    worktree, note = await prepare_new_worktree(node_project, "a")
    assert (worktree / "packages/core/dist/index.js").read_text() == "built"
    assert "old code: packages/core/dist." in note


async def test_included_files_never_come_from_ramet_home(project):
    project.run_git("init", "-q", cwd=project.path.parent)
    project.write_files({"project/f": "1", ".worktreeinclude": "*\n"}, project.path.parent)
    assert not ((await project.create_worktree("a")).parent / "home").exists()


@pytest.mark.parametrize("exit_code", [0, 3])
async def test_setup_command_runs_and_its_output_is_not_reported_as_work(node_project, exit_code):
    command = f"mkdir dist; touch dist/built node_modules/added; echo output; exit {exit_code}"
    node_project.sandbox.config = replace(node_project.sandbox.config, worktree_setup=command)
    worktree, note = await prepare_new_worktree(node_project, "a")
    assert (worktree / "dist/built").exists() and ("exit code 3:\noutput" in note) == bool(exit_code)
    assert (await node_project.merge_worktree("a")).ignored_files_note == ""


@pytest.mark.parametrize(("was_delayed", "expected_text"), [(False, "at spawn"), (True, "later")])
async def test_checkout_is_made_when_agent_first_runs(project, was_delayed, expected_text):
    project.commit_files({"f": "at spawn"})
    worktree = await project.workspace.worktrees.create_worktree("/root/a", project.path)
    assert not worktree.exists()
    project.write_files({"f": "later"})
    await project.workspace.worktrees.prepare_worktree("/root/a", WORKSPACE_WRITE, was_delayed=was_delayed)
    assert (worktree / "f").read_text() == expected_text


async def test_reused_checkout_has_nothing_of_its_previous_agent(node_project):
    first = await node_project.create_worktree("a")
    inode = (first / "node_modules/left/index.js").stat().st_ino
    node_project.write_files({"added": "x", "dist/a": "x"}, first)
    node_project.run_git("branch", "private", cwd=first)
    await node_project.merge_worktree("a")
    await release_worktree(node_project, "a")
    (node_project.path / "added").unlink()
    node_project.write_files({"packages/core/node_modules/deep/index.js": "upgraded"})

    second = await node_project.create_worktree("b")
    assert not first.exists() and (second / "node_modules/left/index.js").stat().st_ino == inode
    assert read_tree(second) == read_tree(node_project.path)
    assert node_project.run_git("branch", "--list", "private", cwd=second) == ""
    assert node_project.run_git("status", "--short", cwd=second) == ""


async def test_checkout_with_nested_repository_is_not_reused(project):
    project.commit_files({"f": "1"})
    first = await project.create_worktree("a")
    project.write_files({"new/main": "x"}, first)
    project.run_git("init", "-q", cwd=first / "new")
    await project.merge_worktree("a")
    await release_worktree(project, "a")
    assert not ((await project.create_worktree("b")) / "new/.git").exists()


async def test_release_retains_ignored_output_of_unfinished_turn(node_project):
    worktree = await node_project.create_worktree("a")
    node_project.write_files({"dist/result": "x"}, worktree)
    await release_worktree(node_project, "a")
    assert (worktree / "dist/result").exists()


async def test_scratch_checkout_has_tree_and_installs_of_contributors(node_project):
    manager = node_project.workspace.worktrees
    node_project.write_files({"node_modules/new/index.js": "new "}, await node_project.create_worktree("a"))
    node_project.write_files({"packages/core/index.js": "child"}, await node_project.create_worktree("b"))
    record = manager.get_worktree("/root/b")
    tree = await get_child_checkout(record).create_snapshot()
    async with manager.pool.open_scratch_checkout(record, tree, [manager.get_worktree("/root/a")]) as scratch:
        outcome = await scratch.run_command("cat node_modules/{new,core}/index.js; exit 2", Permissions())
        assert outcome == (2, "new child")
        assert (await scratch.run_command("sleep 100", Permissions(), timeout_seconds=0.01)).exit_code is None
    assert not ((await node_project.create_worktree("c")) / "node_modules/new").exists()
