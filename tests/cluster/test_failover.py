"""Recovery from a killed, frozen or partitioned worker in a network namespace, and from a killed coordinator."""

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import AsyncExitStack, suppress
from functools import partial

import pytest

from tests.support.script_steps import exec_command, send_message, spawn_agent, wait_agent

pytestmark = pytest.mark.xdist_group("cluster")

STEP_COUNT = 6
FAULT_STEP = 3
BACKGROUND_COMMAND = "sleep 600 # a server"


def run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, capture_output=True)


class NetworkNamespace:
    """A namespace whose only link leads to this process, which forwards to Temporal and the model server."""

    def __init__(self, index):
        self.name = f"rmt{os.getpid()}h{index}"
        network_prefix = f"198.18.{os.getpid() % 250}"  # Reserved for testing, and never routed.
        self.gateway_address = f"{network_prefix}.{4 * index + 1}"
        self.address = f"{network_prefix}.{4 * index + 2}"
        self.worker = None

    async def create_link(self, stack, forwarded_ports):
        run_ip(f"netns add {self.name}")
        stack.callback(run_ip, f"netns delete {self.name}")
        run_ip(f"link add {self.name} type veth peer name eth0 netns {self.name}")
        stack.callback(run_ip, f"link delete {self.name}")
        run_ip(f"address add {self.gateway_address}/30 dev {self.name}")
        run_ip(f"-n {self.name} address add {self.address}/30 dev eth0")
        self.set_link_state("up")
        run_ip(f"-n {self.name} link set eth0 up")
        for port in forwarded_ports:
            server = await asyncio.start_server(partial(forward_connection, port), self.gateway_address, port)
            stack.callback(server.close)

    def set_link_state(self, state):
        run_ip(f"link set {self.name} {state}")


async def forward_connection(port, client_reader, client_writer):
    server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
    with suppress(asyncio.CancelledError):
        await asyncio.gather(copy_stream(client_reader, server_writer), copy_stream(server_reader, client_writer))


async def copy_stream(reader, writer):
    try:
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()


@pytest.fixture
async def namespaces(cluster, harness):
    """Two network namespaces with one worker each."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    forwarded_ports = [cluster.temporal_port, int(harness.server.url.rpartition(":")[2])]
    async with AsyncExitStack() as stack:
        worker_namespaces = [NetworkNamespace(0), NetworkNamespace(1)]
        for namespace in worker_namespaces:
            try:
                await namespace.create_link(stack, forwarded_ports)
            except subprocess.CalledProcessError as error:
                pytest.skip(f"cannot create a network namespace: {error.stderr.decode().strip()}")
            command_prefix = ("ip", "netns", "exec", namespace.name)
            namespace.worker = await cluster.add_worker(host=namespace.gateway_address, command_prefix=command_prefix)
        yield worker_namespaces


class FaultInjectingHandler:
    """A `ResponseHandler` whose child starts a background command, then appends a line and sends a message per step.

    `inject_fault` is called once, with the index of the current worker, after `FAULT_STEP` steps.
    """

    def __init__(self, inject_fault):
        self.worker_indexes = []
        """The worker that ran each step."""
        self.continued_after_fault = asyncio.Event()
        self.lost_command_note_count = 0
        self._inject_fault = inject_fault
        self._has_injected_fault = False

    async def __call__(self, request):
        return self._reply_as_root(request) if request.agent == "/root" else self._reply_as_child(request)

    def _reply_as_root(self, request):
        if not has_final_answer(request):
            return wait_agent() if request.results else spawn_agent("a")
        assert [mail.text for mail in request.mail] == [*map(str, range(STEP_COUNT)), "ok"]
        return "done"

    def _reply_as_child(self, request):
        if not request.results:
            return exec_command(BACKGROUND_COMMAND, yield_time_ms=250)
        self.lost_command_note_count = request.text.count(f"outcome unknown: `{BACKGROUND_COMMAND}`")
        self.worker_indexes = [int(text.split()[-1]) for text in request.results.values() if "on worker" in text]
        step = len(self.worker_indexes)
        if step == FAULT_STEP and not self._has_injected_fault:
            self._has_injected_fault = True
            self._inject_fault(self.worker_indexes[-1])
        elif step > FAULT_STEP:
            self.continued_after_fault.set()
        if step == STEP_COUNT:
            return "ok"
        return [exec_command(f"echo {step} >> log; echo on worker $WORKER"), send_message("/root", str(step))]


def has_final_answer(request):
    return any(mail.type == "FINAL_ANSWER" for mail in request.mail)


def assert_each_step_ran_once(harness):
    assert (harness.workspace / "log").read_text().split() == [str(step) for step in range(STEP_COUNT)]


async def run_until_killed_and_resume(harness, handler, *options):
    """Run a team that `handler` kills through `harness.process`, and then resume it until it answers "done"."""
    result = await harness.run_exec(handler, "Use sub-agents.", *options)
    assert result.exit_code == -signal.SIGKILL
    await harness.run_and_assert_done(handler, None, resume=True)


@pytest.mark.parametrize("fault", ["kill", "freeze", "partition"])
async def test_turn_moves_to_other_worker_with_its_edits_and_stale_worker_writes_nothing(harness, namespaces, fault):
    def inject_fault(worker_index):
        namespace = namespaces[worker_index]
        if fault == "partition":
            namespace.set_link_state("down")
        else:
            os.kill(namespace.worker.pid, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)

    async def restore_stale_worker():
        """The stale worker returns during the turn, with the reply to its last model request still unrecorded."""
        await handler.continued_after_fault.wait()
        namespace = namespaces[handler.worker_indexes[0]]
        namespace.set_link_state("up")
        if fault == "freeze":
            os.kill(namespace.worker.pid, signal.SIGCONT)

    handler = FaultInjectingHandler(inject_fault)
    await asyncio.gather(harness.run_and_assert_done(handler), restore_stale_worker())
    assert_each_step_ran_once(harness)
    assert handler.worker_indexes[FAULT_STEP - 1] != handler.worker_indexes[FAULT_STEP]
    assert handler.lost_command_note_count == 1


async def test_restarted_coordinator_does_not_repeat_calls_sent_with_wait(harness, cluster):
    await cluster.add_worker()
    has_killed_coordinator = False

    async def handle_request(request):
        nonlocal has_killed_coordinator
        if request.agent == "/root/a":
            if not request.results:
                return [send_message("/root", "once"), wait_agent(), exec_command("echo once >> log")]
            assert "outcome unknown" not in request.text
            return "ok"
        if not request.mail:
            return wait_agent() if request.results else spawn_agent("a")
        if not has_killed_coordinator:
            has_killed_coordinator = True
            harness.process.kill()
        if len(request.mail) == 1:
            return [send_message("a", "continue"), wait_agent()]
        assert [mail.text for mail in request.mail] == ["once", "ok"]
        return "done"

    await run_until_killed_and_resume(harness, handle_request)
    assert (harness.workspace / "log").read_text() == "once\n"


async def test_restarted_coordinator_attaches_to_running_turn(harness, namespaces):
    handler = FaultInjectingHandler(lambda worker_index: harness.process.kill())
    await run_until_killed_and_resume(harness, handler)
    assert_each_step_ran_once(harness)
    assert handler.lost_command_note_count == 0
    for namespace in namespaces:
        os.kill(namespace.worker.pid, signal.SIGTERM)
    worker_results = [await namespace.worker.wait_for_exit() for namespace in namespaces]
    assert [result.exit_code for result in worker_results] == [0, 0]
    assert sum(result.stderr.count("Running /root/a,") for result in worker_results) == 1


async def test_restarted_coordinator_does_not_reapply_edits_made_before_wait(harness, cluster):
    """The coordinator is killed after the work of `b` is merged into `a`, while `a` still waits for `c`."""
    await cluster.add_worker()
    has_killed_coordinator = False

    async def handle_request(request):
        nonlocal has_killed_coordinator
        if request.agent == "/root/a/b":
            return "ok" if request.results else exec_command("echo second > new.txt; rm draft.txt")
        if request.agent == "/root/a/c":
            if not has_killed_coordinator:
                has_killed_coordinator = True
                harness.process.kill()
            return "ok"
        if request.agent == "/root/a":
            if request.results:
                return "ok"
            return [
                exec_command("echo first > new.txt; touch draft.txt"),
                spawn_agent("b", fork_turns="none"),
                spawn_agent("c", fork_turns="none"),
                wait_agent(until="all"),
            ]
        if has_final_answer(request):
            return "done"
        return wait_agent() if request.results else spawn_agent("a")

    await run_until_killed_and_resume(harness, handle_request, "-c", "agents.max_concurrent=1")
    assert (harness.workspace / "new.txt").read_text() == "second\n"
    assert not (harness.workspace / "draft.txt").exists()
