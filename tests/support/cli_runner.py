"""Runs the real `ramet` command against a model server."""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.wire_formats import Wire

API_KEY = "sk-test-not-a-real-key"
PROVIDERS = {"responses": "openai", "chat": "openai-chat", "messages": "anthropic"}
RAMET_COMMAND = (sys.executable, "-m", "ramet")


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def events(self):
        """The events that `--json` printed, without a last line that a kill truncated."""
        return [json.loads(line) for line in self.stdout.splitlines(keepends=True) if line.endswith("\n")]

    @property
    def error_line(self):
        """The last line on stderr, which must be an error message and not part of a traceback."""
        last_line = self.stderr.rstrip("\n").rpartition("\n")[2]
        assert last_line.startswith("ramet: ") and "Traceback" not in self.stderr, self.stderr[-3000:]
        return last_line


class CliProcess:
    def __init__(self, process, stdin):
        self.process = process
        self.pid = process.pid
        self._output_task = asyncio.create_task(process.communicate(stdin.encode(errors="surrogateescape")))

    def kill(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):  # It exited after the check.
                os.killpg(self.pid, signal.SIGKILL)

    async def wait_for_exit(self, timeout=60):
        """Return the result. After `timeout` seconds, kill the process and say so in the result's stderr."""
        has_exited, _ = await asyncio.wait([self._output_task], timeout=timeout)
        if not has_exited:
            self.kill()
        stdout, stderr = await self._output_task
        timeout_note = "" if has_exited else f"\n(killed after {timeout} s)"
        return CliResult(await self.process.wait(), stdout.decode(), stderr.decode() + timeout_note)


@dataclass
class CliRunner:
    """One home and one workspace under `root_directory`, for any number of runs."""

    root_directory: Path
    url: str
    wire: Wire = "responses"
    settings: str = ""
    """Lines of config.toml, after the one that sets the model."""
    processes: list[CliProcess] = field(default_factory=list)

    def __post_init__(self):
        self.home = self.root_directory / "home"
        self.workspace = self.root_directory / "workspace"
        self.home.mkdir(exist_ok=True)
        self.workspace.mkdir(exist_ok=True)
        self.environ = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            **dict.fromkeys(["HOME", "RAMET_HOME"], str(self.home)),
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], API_KEY),
        }

    def write_config(self):
        (self.home / "config.toml").write_text(f'model = "{PROVIDERS[self.wire]}:scripted"\n{self.settings}\n')

    async def start(self, *arguments, stdin="", command=RAMET_COMMAND):
        self.write_config()
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *command, *arguments, cwd=self.workspace, env=self.environ, start_new_session=True, **pipes
        )
        self.processes.append(CliProcess(process, stdin))
        return self.processes[-1]

    async def run(self, *arguments, stdin="", timeout=60, command=RAMET_COMMAND):
        process = await self.start(*arguments, stdin=stdin, command=command)
        return await process.wait_for_exit(timeout)

    async def close(self):
        for process in self.processes:
            process.kill()
            result = await process.wait_for_exit()
            print(result.stderr[-2000:], file=sys.stderr)  # pytest shows this if the test fails.
