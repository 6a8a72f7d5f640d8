"""Measures the terminal UI's key latency under load. Run it as `python -m benchmarks.tui [LOAD...]`.

The real UI runs on a 160x50 pseudo-terminal, and its team uses an in-process model. Latency is the time from writing a
key to the end of the frame that shows its effect. For `select`, that effect is the selected agent's transcript.
"""

import argparse
import asyncio
import fcntl
import math
import os
import pty
import random
import re
import select
import statistics
import struct
import sys
import tempfile
import termios
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil

from ramet.control.team_process import TeamLauncher
from ramet.conversation.items import Reply, Usage
from ramet.providers.protocol import Completion
from ramet.testing import call

LOAD_DESCRIPTIONS = {
    "idle": "no active agent",
    "busy": "1,000 agents, each taking a step a second",
    "flat-out": "1,000 agents with no pause",
    "streaming": "200 agents, each streaming 50 words a second",
    "long": "a transcript of 5,000 steps",
}
MIN_PRESS_COUNT = 100
PARAGRAPH = "Some **bold** words and `code`, and a list:\n\n- one\n- two\n\n```python\ndef f(x):\n    return x\n```\n\n"
END_OF_FRAME_PATTERN = re.compile(rb"\x1b\[\d+;\d+H$")

F1 = "\x1bOP"
ESCAPE = "\x1b"
PAGE_UP = "\x1b[5~"
PAGE_DOWN = "\x1b[6~"
ALT_DOWN = "\x1b[1;3B"
CTRL_T = "\x14"


class LoadGeneratingModel:
    def __init__(self, load):
        self._load = load
        self._step_counts = Counter()

    async def stream(self, request, listener):
        self._step_counts[request.agent] += 1
        listener("began", "")
        reply = await self._generate_reply(request.agent, self._step_counts[request.agent], listener)
        return Completion(reply, Usage(input_tokens=900, cached_tokens=800, output_tokens=50))

    async def _generate_reply(self, agent_path, step_number, listener):
        if self._load == "idle" or (self._load == "long" and step_number > 5000):
            return Reply("Loaded.")
        if agent_path == "/root" and self._load != "long":
            return self._build_root_reply(step_number)
        # Only the transcript renders Markdown, so only it shows this marker without the backslashes.
        text = rf"Step {step_number} of \#{agent_path[len('/root/') :]}\#. {PARAGRAPH}"
        if self._load == "streaming":
            for word in text.split(" ") * 10_000:
                listener("text", f"{word} ")
                await asyncio.sleep(0.02)
        await asyncio.sleep(random.uniform(0.5, 1.5) if self._load == "busy" else 0)
        return Reply(text, (call("read_file", path=f"file_{step_number}.py"),))

    def _build_root_reply(self, step_number):
        if step_number > 1:
            return Reply("Loaded.", (call("wait_agent"),))
        child_count = 200 if self._load == "streaming" else 1000
        names = [f"agent_{index}" for index in range(child_count)]
        return Reply(
            calls=tuple(call("spawn_agent", task_name=name, message="Work.", fork_turns="none") for name in names)
        )


async def read_file(path: str) -> str:
    """Read a file."""
    return f"{path}\n" * 20


def run_ui(load, directory):
    # The team's process also imports this module, and must not load the UI.
    from ramet.tui.main import run_tui

    home = Path(directory, "home")
    settings = {"agents": {"max_concurrent": 1001, "max_total": 1000, "max_requests": 10**9}}
    team_options = {"model": LoadGeneratingModel(load), "tools": [read_file]}
    launcher = TeamLauncher(Path(directory), settings, {"RAMET_HOME": str(home)}, team_options)
    asyncio.run(run_tui(launcher, home, None, "Go."))


def build_key_presses(load):
    """Return, for each action, a list of keys, each with a pattern for the output that shows its effect."""
    transcript_text = {"idle": "Loaded", "long": "Step"}.get(load, "Spawn")
    unique_characters = [chr(0x400 + index) for index in range(MIN_PRESS_COUNT)]
    cycles = {
        "type": [(character, character) for character in unique_characters],
        "help": [(F1, "Steer an "), (ESCAPE, transcript_text)],
    }
    if load != "idle":
        cycles["scroll"] = [(PAGE_UP, transcript_text)] * 5 + [(PAGE_DOWN, transcript_text)] * 5
    if load not in ("idle", "long"):
        cycles["focus"] = [("\t", "write to it"), ("\t", "stop agent")]
        cycles["layout"] = [(CTRL_T, "agent_30 "), (CTRL_T, "(─){100} "), (CTRL_T, "agent_10 ")]
        cycles["select"] = [(ALT_DOWN, f"#agent_{index}#") for index in range(MIN_PRESS_COUNT)]
    # Only complete cycles are used, because each restores the state that the next action expects.
    return {action: cycle * math.ceil(MIN_PRESS_COUNT / len(cycle)) for action, cycle in cycles.items()}


class UiTerminal:
    """A pseudo-terminal that runs the UI in a child process."""

    def __init__(self, load, directory):
        self.pid, self._fd = pty.fork()
        if self.pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
            program = f"from benchmarks.tui import run_ui; run_ui({load!r}, {directory!r})"
            os.execv(sys.executable, [sys.executable, "-c", program])

    def discard_output(self, seconds):
        for _ in self._read_chunks(seconds):
            pass

    def wait_for_frame(self, pattern, timeout_seconds):
        """Read until the end of the frame whose output matches `pattern`."""
        recent_output = b""
        has_matched = False
        for chunk in self._read_chunks(timeout_seconds):
            recent_output = recent_output[-400:] + chunk
            has_matched = has_matched or bool(re.search(pattern.encode(), recent_output))
            if has_matched and END_OF_FRAME_PATTERN.search(recent_output[-20:]):
                return
        raise TimeoutError(f"{pattern!r} did not appear within {timeout_seconds} s")

    def measure_latency_ms(self, key, effect_pattern):
        self.discard_output(random.uniform(0.01, 0.05))
        started_at = time.monotonic()
        os.write(self._fd, key.encode())
        self.wait_for_frame(effect_pattern, timeout_seconds=10)
        return 1000 * (time.monotonic() - started_at)

    def measure_cpu_utilization(self, seconds):
        """Return the UI process's CPU time as a fraction of the next `seconds`."""
        process = psutil.Process(self.pid)
        process.cpu_percent()  # The first call starts the measurement.
        self.discard_output(seconds)
        return process.cpu_percent() / 100

    def close(self):
        ui_process = psutil.Process(self.pid)
        processes = [*ui_process.children(), ui_process]
        for process in processes:
            process.kill()
        psutil.wait_procs(processes, 1)
        os.close(self._fd)

    def _read_chunks(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            readable_fds, _, _ = select.select([self._fd], [], [], max(0, deadline - time.monotonic()))
            if readable_fds:
                yield os.read(self._fd, 1 << 16)


def measure_load(load, selected_actions):
    with tempfile.TemporaryDirectory() as directory, closing(UiTerminal(load, directory)) as terminal:
        terminal.wait_for_frame("Loaded.", timeout_seconds=120)
        terminal.discard_output(1)
        print(f"{load} ({LOAD_DESCRIPTIONS[load]}): the UI uses {terminal.measure_cpu_utilization(2):.0%} of a core")
        for action, presses in build_key_presses(load).items():
            if not selected_actions or action in selected_actions:
                latencies = [terminal.measure_latency_ms(key, pattern) for key, pattern in presses]
                print(
                    f"  {action:7} median {statistics.median(latencies):3.0f} ms, worst {max(latencies):3.0f}",
                    flush=True,
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", metavar="LOAD", help=f"any of {', '.join(LOAD_DESCRIPTIONS)}; default: all")
    parser.add_argument("--keys", nargs="+", choices=list(build_key_presses("busy")), help="measure only these actions")
    arguments = parser.parse_args()
    unknown_loads = set(arguments.loads) - set(LOAD_DESCRIPTIONS)
    if unknown_loads:
        parser.error(f"unknown load: {', '.join(sorted(unknown_loads))}")
    for load in arguments.loads or LOAD_DESCRIPTIONS:
        measure_load(load, arguments.keys)


if __name__ == "__main__":
    main()
