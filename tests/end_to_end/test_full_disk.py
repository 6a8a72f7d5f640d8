"""A team whose database cannot grow stops with a one-line error and loses nothing."""

import errno
import subprocess

import pytest

from tests.end_to_end.workload import Workload
from tests.support.cli_runner import RAMET_COMMAND
from tests.support.script_steps import exec_command

pytestmark = pytest.mark.usefixtures("require_sandbox")


@pytest.fixture
def fill_disk(harness):
    """Mounts a small file system at the home directory. Returns a function that fills it."""
    home = harness.cli.home
    if subprocess.run(["sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0"', home], capture_output=True).returncode:
        pytest.skip("A tmpfs cannot be mounted here.")

    def write_filler_file():
        with (home / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as error_info:
            while True:
                filler.write(bytes(1 << 16))
        assert error_info.value.errno == errno.ENOSPC

    yield write_filler_file
    subprocess.run(["umount", "--lazy", home], check=True)


async def resume_and_verify(harness, workload):
    await harness.run_and_assert_done(workload, None, resume=True)
    workload.verify_results()


async def run_with_file_size_limit(harness, kibibytes, *arguments):
    harness.cli.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # The limit would leave truncated .pyc files.
    command = ("bash", "-c", f'ulimit -f {kibibytes}; exec "$@"', "bash", *RAMET_COMMAND)
    harness.process = await harness.cli.start("exec", *arguments, stdin="Go.", command=command)
    return await harness.wait_for_exit()


@pytest.mark.parametrize("kibibytes", [200, 500])
async def test_file_size_limit_stops_team_until_resumed(harness, kibibytes):
    harness.server.handler = workload = Workload(harness)
    result = await run_with_file_size_limit(harness, kibibytes, "--json", "-")
    assert result.exit_code == 1 and "resume" in result.error_line and workload.requests
    await resume_and_verify(harness, workload)
    assert [event.at for event in harness.load_events()][: len(result.events)] == [
        event["at"] for event in result.events
    ]


async def test_unstorable_team_does_not_start_or_replace_last_team(harness):
    await harness.run_and_assert_done({"/root": ["done"]})
    for kibibytes in (8, 100):
        result = await run_with_file_size_limit(harness, kibibytes, "-")
        assert result.exit_code == 1 and "team.db" in result.error_line and harness.server.request_count == 1
    await harness.run_and_assert_done({}, None, resume=True)


@pytest.mark.parametrize("use_worktree", [False, True])
async def test_full_disk_stops_team_until_space_is_freed(harness, fill_disk, use_worktree):
    workload = Workload(harness, use_worktree=use_worktree)

    async def handle_request(request):
        if request.agent == "/root/c":
            fill_disk()
        return await workload(request)

    result = await harness.run_exec(handle_request)
    assert result.exit_code == 1 and "disk" in result.error_line and "resume" in result.error_line

    fill_disk()
    still_full = await harness.run_exec(workload, None, resume=True)
    assert still_full.exit_code == 1 and "disk" in still_full.error_line and "damaged" not in still_full.error_line

    (harness.cli.home / "filler").unlink()
    await resume_and_verify(harness, workload)


async def test_full_disk_kills_running_commands(harness, fill_disk, process_probe):
    async def root_script(view):
        yield exec_command(process_probe.command, yield_time_ms=250)
        await process_probe.wait_until_started()
        fill_disk()
        yield "long " * 10_000

    result = await harness.run_exec({"/root": root_script})
    assert (result.exit_code, result.stdout) == (1, "") and not process_probe.is_running
