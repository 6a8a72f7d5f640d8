"""Four agents and the user change a project at random, while the team is killed at random. Nothing may be lost.

The user's edits are also applied to copies of the project that no agent touches. Those are the expected results.
Set `RAMET_TEST_SEEDS` to run more seeds.
"""

import asyncio
import os
import random
import shutil
import signal
import stat
import sys

import pytest

from ramet.system.tree_watcher import MIN_WATCHED_ENTRIES
from tests.support.cli_assertions import assert_command_succeeds
from tests.support.files import commit_files, run_git, write_file
from tests.support.sandbox import skip_unless_backend_works
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent

SEEDS = range(int(os.environ.get("RAMET_TEST_SEEDS", "1")))
STEPS_PER_AGENT = 6
KILLS_PER_PROMPT = 2
AGENT_NAMES = ("root", "a", "b", "c")
USER_DIRECTORIES = ("user/", "shared/")
"""Only the user writes in the first. Each file in the second is edited by the user and by one agent."""

FORMATTER = """
import pathlib
for path in pathlib.Path("work").rglob("*.txt"):
    path.write_text(path.read_text().replace("line", "  line"))
"""
GENERATOR = 'mkdir -p "$1"; for n in 1 2 3 4 5 6; do echo "$2 $n" >> "$1/generated$n.txt"; sleep 0.01; done'
COMMANDS = [
    "sed -i 's/line 3/{token}/' {file}",
    "find work -name '*.txt' | xargs sed -i 's/line 7/{token}/'",
    "echo {token} >> {file}",
    "mkdir -p {directory}/{token} && echo {token} > {directory}/{token}/new.txt",
    "mv {file} {other_file}",
    "mv {directory} work/{token} && sed -i 's/line 1/{token}/' work/{token}/*.txt",
    "cp {file} {other_file}",
    "rm {file}",
    "rm -rf {directory}",
    "chmod +x {file}",
    "ln -sfn {token} {directory}/link",
    "git checkout -- {directory}",
    "git clean -fdxq {directory}",
    "git show HEAD:{file} > {other_file}",
    "git mv {file} {directory}/{token}.txt",
    "git rm -qf {file}",
    "git diff {directory} | git apply -R",
    f"{sys.executable} -S format.py",
    "sh generate.sh {directory} {token}",
]


def format_lines(prefix):
    return "".join(f"{prefix} line {number}\n" for number in range(1, 21))


def create_project(directory):
    """Create committed, modified, untracked and ignored files."""
    files = {
        f"work/d{index}/f{number}.txt": format_lines(f"d{index}f{number}") for index in range(3) for number in range(3)
    }
    files |= {f"shared/{name}.txt": f"agent 0\n{format_lines(name)}user 0\n" for name in AGENT_NAMES}
    files |= {".gitignore": "*.log\n", "format.py": FORMATTER, "user/0.txt": "user\n"}
    files["generate.sh"] = GENERATOR
    files |= {f"unchanged/{index}.txt": "" for index in range(MIN_WATCHED_ENTRIES)}
    commit_files(directory, files)
    for index in range(3):
        write_file(directory / f"work/d{index}/f0.txt", format_lines(f"d{index} uncommitted"))
        write_file(directory / f"work/d{index}/untracked.txt", format_lines(f"d{index} untracked"))
        write_file(directory / f"work/d{index}/ignored.log", f"ignored {index}\n")
    (directory / "work/d0/untracked.txt").chmod(0o600)


def read_files(directory, mode_mask=0o777):
    """Return the content and the permissions of each file, and the target of each symbolic link."""
    files = {}
    for path in directory.rglob("*"):
        name = str(path.relative_to(directory))
        if path.is_symlink():
            files[name] = str(path.readlink())
        elif path.is_file() and not name.startswith(".git/"):
            files[name] = (path.read_bytes(), path.stat().st_mode & mode_mask)
    return files


def list_differences(actual, expected):
    return sorted(name for name in actual.keys() | expected.keys() if actual.get(name) != expected.get(name))


class RandomWorkload:
    """Plays the models and the user. A step depends only on its request, so a kill does not change the script."""

    def __init__(self, harness, seed):
        self.expected_directories = []
        """For each prompt, the project as it was before that prompt, with the user's later edits."""
        self._harness = harness
        self._seed = seed
        self._random = random.Random(seed)
        self._first_result_counts = {}
        self._requests_until_kill = None

    async def run_prompt(self):
        harness = self._harness
        copy = harness.workspace.with_name(f"expected{len(self.expected_directories)}")
        self.expected_directories.append(shutil.copytree(harness.workspace, copy, symlinks=True))
        self._first_result_counts.clear()
        prompt = f"Prompt {len(self.expected_directories)}."
        for attempt in range(KILLS_PER_PROMPT + 1):
            self._requests_until_kill = self._random.randint(2, 12) if attempt < KILLS_PER_PROMPT else None
            is_first_run = len(self.expected_directories) == 1 and not attempt
            result = await harness.run_exec(self.handle_request, None if attempt else prompt, resume=not is_first_run)
            assert result.exit_code in (0, -signal.SIGKILL), result.stderr
            # Recovery cannot tell an interrupted command's write from an edit of that file just after the kill.
            self._edit_as_user(self._random.choice(AGENT_NAMES), may_edit_shared_file=result.exit_code == 0)
        assert result.exit_code == 0

    async def handle_request(self, request):
        name = request.agent.rpartition("/")[2].rstrip("0123456789")
        if self._random.random() < 0.5:
            self._edit_as_user(name)  # This agent runs no command now, but the others do.
        self._count_down_to_kill()
        first_result_count = self._first_result_counts.setdefault(request.agent, len(request.results))
        index = len(request.results) - first_result_count
        if name == "root" and index == 0:
            number = len(self.expected_directories)
            return [spawn_agent(f"{child}{number}", fork_turns="none") for child in AGENT_NAMES[1:]]
        step_count = STEPS_PER_AGENT + (len(AGENT_NAMES) - 1 if name == "root" else 0)
        if index < step_count:
            return self._choose_call(name, f"{name}{len(self.expected_directories)}x{index}")
        return wait_agent(until="all") if name == "root" and index == step_count else "done"

    def _count_down_to_kill(self):
        if self._requests_until_kill:
            self._requests_until_kill -= 1
            if not self._requests_until_kill:
                asyncio.get_running_loop().call_later(self._random.uniform(0, 0.2), self._harness.process.kill)

    def _choose_call(self, name, token):
        choose = random.Random(f"{self._seed} {token}").choice
        directory = f"work/d{choose('012')}"
        file_name = choose(["f0", "f1", "f2", "untracked"])
        file = f"{directory}/{file_name}.txt"
        other_file = f"work/d{choose('012')}/{choose(['f1', 'untracked', token])}.txt"
        command = choose(COMMANDS).format(token=token, directory=directory, file=file, other_file=other_file)
        old_line = f"{directory[-2:]}{file_name} line 15"
        patches = [
            f"*** Add File: {directory}/{token}.txt\n+{token}",
            f"*** Update File: {file}\n@@\n-{old_line}\n+{token}",
            f"*** Update File: shared/{name}.txt\n@@\n {name} line 5\n+{token}",
        ]
        shared_command = f"sed -i '1s/.*/agent {token}/' shared/{name}.txt"
        command += choose(["", "; sleep 0.1"])  # A kill can then arrive after the writes, and before the exit.
        return choose([*[exec_command(command)] * 4, exec_command(shared_command), apply_patch(choose(patches))])

    def _edit_as_user(self, agent_name, may_edit_shared_file=True):
        token = f"user {self._random.randrange(10**6)}\n"
        own_name = f"user/{self._random.randrange(4)}.txt"
        name = self._random.choice([f"shared/{agent_name}.txt", own_name]) if may_edit_shared_file else own_name
        should_delete = name.startswith("user/") and self._random.random() < 0.2
        for directory in [self._harness.workspace, *self.expected_directories]:
            if should_delete:
                (directory / name).unlink(missing_ok=True)
            else:
                with (directory / name).open("a") as file:
                    file.write(token)


@pytest.fixture(params=["bubblewrap", "landlock"] if sys.platform == "linux" else ["seatbelt"])
async def workload(request, harness, tmp_path, seed, detection):
    await skip_unless_backend_works(tmp_path, request.param)
    harness.cli.settings = f'change_detection = "{detection}"\nsandbox_backend = "{request.param}"'
    create_project(harness.workspace)
    workload = RandomWorkload(harness, seed)
    await workload.run_prompt()
    await workload.run_prompt()
    return workload


async def assert_diff_leads_to_disk(harness, base_directory, *flags):
    """Assert that `ramet diff`, applied to a copy of `base_directory`, gives the project's files."""
    copy = shutil.copytree(base_directory, base_directory.with_name("patched"), symlinks=True)
    run_git(copy, "apply", stdin=await assert_command_succeeds(harness, "diff", "--last", *flags))
    assert read_files(copy, stat.S_IXUSR) == read_files(harness.workspace, stat.S_IXUSR)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux identifies the author of each write")
@pytest.mark.parametrize("detection", ["auto"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_diff_and_rewind_are_exact(harness, workload):
    before_first, before_second = workload.expected_directories
    final_files = read_files(harness.workspace)
    await assert_diff_leads_to_disk(harness, before_first)
    for arguments, expected_files in [
        (["2"], read_files(before_second)),
        (["--redo"], final_files),
        (["1"], read_files(before_first)),
    ]:
        await assert_command_succeeds(harness, "rewind", "--last", *arguments)
        assert read_files(harness.workspace) == expected_files, arguments


@pytest.mark.parametrize("detection", ["scan"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_uncertain_changes_are_listed_and_reverted_only_on_request(harness, workload):
    expected_files = read_files(workload.expected_directories[0])
    final_files = read_files(harness.workspace)

    result = await harness.cli.run("rewind", "--last", "1")
    files = read_files(harness.workspace)
    if result.exit_code:  # An uncertain change overlaps a patch.
        assert (result.exit_code, files) == (1, final_files), result.stderr
    else:
        for name in list_differences(files, expected_files):
            assert name in result.stderr
        for name in filter(lambda name: name.startswith(USER_DIRECTORIES), expected_files):
            user_lines = [line for line in expected_files[name][0].splitlines() if line.startswith(b"user")]
            assert [line for line in files[name][0].splitlines() if line.startswith(b"user")] == user_lines
        await assert_command_succeeds(harness, "rewind", "--last", "--redo")
        assert read_files(harness.workspace) == final_files

    # The user's edits during a command are uncertain too, and the user knows to exclude them.
    flags = ["--include-uncertain", "--exclude", "shared"]
    if "/user/" in await assert_command_succeeds(harness, "diff", "--last", "--include-uncertain"):
        flags += ["--exclude", "user"]
    await assert_command_succeeds(harness, "rewind", "--last", "1", *flags)
    differences = list_differences(read_files(harness.workspace), expected_files)
    assert [name for name in differences if not name.startswith(USER_DIRECTORIES)] == []
    await assert_command_succeeds(harness, "rewind", "--last", "--redo")
    assert read_files(harness.workspace) == final_files
