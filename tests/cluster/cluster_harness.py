"""A real Temporal server, and a project with workers."""

import asyncio
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from uuid import uuid4

from tests.support.cli_runner import RAMET_COMMAND, CliRunner
from tests.support.files import commit_files, run_git


def find_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


@contextmanager
def run_temporal_server(home):
    """Start a development server on loopback, as the manual describes. Yields its port and its process id."""
    port = find_free_port()
    start_command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    start_command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    start_command += ["--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"]
    probe_command = ["temporal", "operator", "namespace", "describe", "--namespace", "default"]
    probe_command += ["--address", f"127.0.0.1:{port}"]
    environ = {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(home), "PATH": os.environ["PATH"]}
    with subprocess.Popen(start_command, env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while subprocess.run(probe_command, env=environ, capture_output=True).returncode:
                assert server.poll() is None, "Temporal did not start"
                time.sleep(0.1)
            yield port, server.pid
        finally:
            server.kill()


class WorkerCliRunner(CliRunner):
    def write_config(self):
        """A worker needs no settings file."""


class ClusterHarness:
    """Makes the team of `harness` a coordinator. Its workers share no directory with it except the git remote."""

    def __init__(self, harness, temporal_port):
        self.harness = harness
        self.temporal_port = temporal_port
        self.task_queue = f"queue-{uuid4()}"
        self._worker_runners = []
        harness.cli.settings = (
            f'cluster.temporal = "127.0.0.1:{temporal_port}"\ncluster.task_queue = "{self.task_queue}"'
        )
        commit_files(harness.workspace, {"app.py": "value = 1\n"})
        run_git(harness.workspace, "clone", "-q", "--bare", ".", "../remote.git")
        run_git(harness.workspace, "remote", "add", "origin", "../remote.git")
        run_git(harness.workspace, "fetch", "-q")

    async def add_worker(self, *options, host="127.0.0.1", command_prefix=(), **environ):
        """Start a worker, with its index in the variable `WORKER`, and return its `CliProcess`."""
        index = len(self._worker_runners)
        root_directory = self.harness.cli.root_directory / f"worker{index}"
        root_directory.mkdir()
        runner = WorkerCliRunner(root_directory, self.harness.server.url.replace("127.0.0.1", host))
        runner.environ |= {"WORKER": str(index), **environ}
        self._worker_runners.append(runner)
        arguments = ("worker", "--temporal", f"{host}:{self.temporal_port}", "--task-queue", self.task_queue, *options)
        return await runner.start(*arguments, command=(*command_prefix, *RAMET_COMMAND))

    async def close(self):
        await asyncio.gather(*(runner.close() for runner in self._worker_runners))
