"""Runs one script: sends it to an interpreter, serves its requests, and enforces its limits."""

import asyncio
import itertools
import re
import signal
import time
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager

import msgspec

from ramet.conversation.items import ToolCall
from ramet.errors import Refused
from ramet.sandbox.piped_process import PipedProcess
from ramet.text.truncation import truncate_middle, truncate_to_line
from ramet.tools import script_only
from ramet.tools.context import ToolContext
from ramet.tools.definition import ToolOutput
from ramet.tools.images import ResultImages
from ramet.tools.script import messages
from ramet.tools.script.interpreter_pool import MAX_CPU_SECONDS, get_interpreter_pool

MAX_CODE_CHARS = 1_000_000
MAX_CALLS = 10_000
"""This includes timers. It excludes the calls of a successful `agent()`, which `agents.max_total` limits."""
MAX_PRINTED_CHARS = 1_000_000
MAX_STORED_CHARS = 8_000_000
MAX_UNSAVED_KEYS = 100_000
MAX_PENDING_BYTES = 128 * 2**20
TIMEOUT_SECONDS = 900
"""This excludes the time during which the script waits for agents."""

_MAX_RESULT_CHARS = 40_000
_MAX_ERROR_CHARS = 4000
_MAX_SOURCE_LINE_CHARS = 200
_MAX_CONCURRENT_CALLS = 16
_CALL_OVERHEAD_BYTES = 1000
_MESSAGES_PER_YIELD = 64
_ACTIVITY_DEBOUNCE_SECONDS = 0.25
"""The delay before a change of activity is reported. The scheduler waits one second before it declares a deadlock."""

_AGENT_SPAWN = script_only.AGENT_SPAWN.name
_AGENT_ANSWER = script_only.AGENT_ANSWER.name


async def run_script(context: ToolContext, code: str, recovery_hint: str) -> ToolOutput:
    """Run `code`, and return its printed text, its errors and the images that its calls returned.

    `recovery_hint` is appended if the script spawned agents, and then failed or did not await all of them. On
    cancellation, the interpreter is killed and the script's running calls are cancelled.
    """
    if len(code) > MAX_CODE_CHARS:
        raise Refused(f"The script is over the limit of {MAX_CODE_CHARS:,} characters.")
    start_message = {
        "code": code,
        "toolNames": [name for name in context.tool_names if name != "exec"],
        "storedValues": await context.load_script_values(),
        "maxStoredChars": MAX_STORED_CHARS,
    }
    pool = get_interpreter_pool(context.workspace, context.tool_names)
    async with AsyncExitStack() as stack:
        interpreter = await stack.enter_async_context(await pool.acquire_interpreter(context.workspace))
        script_run = _ScriptRun(context, interpreter, code)
        errors = await script_run.run_to_completion(start_message)
        if script_run.has_finished and pool.try_release(interpreter):
            stack.pop_all()
    return script_run.build_output(errors, recovery_hint)


class _ScriptRun:
    """The state of one script while it runs."""

    _timeout: asyncio.Timeout
    _task_group: asyncio.TaskGroup

    def __init__(self, context: ToolContext, interpreter: PipedProcess, code: str) -> None:
        self.has_finished = False
        """Whether the script ended without being stopped, so that its interpreter can be reused."""
        self._context = context
        self._interpreter = interpreter
        self._source_lines = code.split("\n")
        self._printed_texts: list[str] = []
        self._images = ResultImages()
        self._unsaved_values: dict[str, str | None] = {}
        self._request_tasks: dict[int, asyncio.Task[None]] = {}
        self._call_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_CALLS)
        self._call_id_prefix = f"script_{time.time_ns():x}"
        self._call_numbers = itertools.count(1)
        self._spawned_agent_count = 0
        self._awaited_agent_count = 0

        # Usage that counts toward the limits.
        self._printed_char_count = 0
        self._call_count = 0
        self._pending_bytes = 0
        self._remaining_seconds = float(TIMEOUT_SECONDS)

        # Activity that the scheduler needs for deadlock detection.
        self._active_wait_count = 0
        self._untracked_request_ids: set[int] = set()
        """The pending timers and spawns, which the scheduler does not count as work."""
        self._unprocessed_input_count = 0
        """The number of input lines that the script has not finished processing."""
        self._activity_event = asyncio.Event()
        self._activity_lock = asyncio.Lock()
        self._is_reported_working = False

    async def run_to_completion(self, start_message: object) -> list[str]:
        """Start the script, serve it until it ends or is stopped, and return the error messages."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS) as self._timeout, asyncio.TaskGroup() as self._task_group:
                self._send_input(start_message, prefix=b"\0")
                activity_task = self._task_group.create_task(self._report_activity_changes())
                errors = await self._serve_requests()
                for task in (activity_task, *self._request_tasks.values()):
                    task.cancel()
        except TimeoutError:
            errors = [f"The script was stopped after {TIMEOUT_SECONDS} s."]
        except ExceptionGroup as group:
            # Callers handle specific exceptions, such as the cancellation of the turn.
            raise group.exceptions[0] from None
        await self._save_values()
        return errors

    def build_output(self, errors: list[str], recovery_hint: str) -> ToolOutput:
        sections = [truncate_middle("\n".join(self._printed_texts), _MAX_RESULT_CHARS)]
        sections += [f"Error: {error}" for error in errors]
        if self._spawned_agent_count and (errors or self._awaited_agent_count < self._spawned_agent_count):
            sections.append(recovery_hint)
        text = "\n".join(filter(None, sections))
        output = ToolOutput(text or "The script finished, and printed nothing.", is_error=bool(errors))
        return self._images.attach_to_output(output)

    async def _serve_requests(self) -> list[str]:
        for message_count in itertools.count(1):
            try:
                line = await self._interpreter.stdout.readline()
                if not line:
                    break
                message = messages.decode_line(line)
            except msgspec.DecodeError:
                return ["The script was stopped: it sent a malformed call. Does it modify a built-in prototype?"]
            except ValueError:
                return ["The script was stopped: it sent a message that is over the size limit."]
            if isinstance(message, messages.ScriptFinished):
                self.has_finished = True
                return [self._format_error(error, _MAX_ERROR_CHARS // len(message.errors)) for error in message.errors]
            self._handle_message(message)
            exceeded_limit = self._describe_exceeded_limit()
            if exceeded_limit:
                return [f"The script was stopped: {exceeded_limit}."]
            if message_count % _MESSAGES_PER_YIELD == 0:
                await asyncio.sleep(0)  # A script that sends continuously must not starve other agents.
        exit_code = await self._interpreter.wait()
        if exit_code == 128 + signal.SIGPROF:
            return [f"The script was stopped after {MAX_CPU_SECONDS} s of CPU time. Is there an endless loop?"]
        return [f"The script's process died with exit code {exit_code}. It may have run out of memory."]

    def _handle_message(self, message: messages.ScriptMessage) -> None:
        match message:
            case messages.PrintRequest(text):
                self._printed_char_count += len(text) + 1
                self._printed_texts.append(truncate_middle(text, MAX_PRINTED_CHARS))
            case messages.StoreRequest(key, value):
                self._unsaved_values[key] = value
            case messages.CallRequest():
                if message.name not in (_AGENT_SPAWN, _AGENT_ANSWER):
                    self._call_count += 1
                self._pending_bytes += len(message.arguments) + _CALL_OVERHEAD_BYTES
                is_spawn = message.name in script_only.SPAWN_TOOL_NAMES
                self._start_request(message.id, self._serve_call(message), is_untracked=is_spawn)
            case messages.SleepRequest():
                self._call_count += 1
                self._start_request(message.id, self._serve_sleep(message), is_untracked=True)
            case messages.CancelRequest() if message.id in self._request_tasks:
                self._request_tasks[message.id].cancel()
            case messages.InputProcessed():
                self._unprocessed_input_count -= 1
                self._activity_event.set()

    def _describe_exceeded_limit(self) -> str | None:
        if self._printed_char_count > MAX_PRINTED_CHARS:
            return f"it printed over {MAX_PRINTED_CHARS:,} characters"
        if len(self._unsaved_values) > MAX_UNSAVED_KEYS:
            return f"it stored over {MAX_UNSAVED_KEYS:,} keys"
        if self._call_count > MAX_CALLS:
            return f"it made over {MAX_CALLS:,} calls"
        if self._pending_bytes > MAX_PENDING_BYTES:
            return f"its pending calls exceeded {MAX_PENDING_BYTES // 2**20} MiB"
        return None

    def _start_request(self, request_id: int, coroutine: Coroutine[None, None, None], *, is_untracked: bool) -> None:
        def remove_request(_: object) -> None:
            self._request_tasks.pop(request_id, None)
            self._untracked_request_ids.discard(request_id)

        task = self._task_group.create_task(coroutine)
        task.add_done_callback(remove_request)
        self._request_tasks[request_id] = task
        if is_untracked:
            self._untracked_request_ids.add(request_id)

    async def _serve_call(self, request: messages.CallRequest) -> None:
        await self._save_values()
        if request.name in script_only.WAIT_TOOL_NAMES:
            with self._track_agent_wait():
                # `agent.answer` directly follows its spawn, so the debounced report arrives early enough for it.
                if self._untracked_request_ids and request.name != _AGENT_ANSWER:
                    await self._report_activity()
                output = await self._run_tool(request.name, request.arguments)
        else:
            async with self._call_semaphore:
                output = await self._run_tool(request.name, request.arguments)
        self._count_finished_call(request, output)
        self._images.add_images(output.images)
        if output.value is not None:
            self._resolve_request(request.id, output.value)
        elif output.is_error:
            self._reject_request(request.id, output.text.removeprefix("Error: "))
        else:
            self._resolve_request(request.id, output.text)

    def _count_finished_call(self, request: messages.CallRequest, output: ToolOutput) -> None:
        self._pending_bytes -= len(request.arguments) + _CALL_OVERHEAD_BYTES
        if request.name == _AGENT_ANSWER:
            self._awaited_agent_count += 1
        elif request.name == _AGENT_SPAWN and output.is_error:
            self._call_count += 1
        elif request.name == _AGENT_SPAWN:
            self._spawned_agent_count += 1

    async def _serve_sleep(self, request: messages.SleepRequest) -> None:
        await asyncio.sleep(request.milliseconds / 1000)
        self._resolve_request(request.id, None)

    async def _save_values(self) -> None:
        values = self._unsaved_values
        if values:
            self._unsaved_values = {}
            await self._context.save_script_values(values)

    async def _run_tool(self, name: str, arguments: str = "") -> ToolOutput:
        call = ToolCall(f"{self._call_id_prefix}_{next(self._call_numbers)}", name, arguments)
        return await self._context.run_call(call, is_nested=True)

    async def _report_activity_changes(self) -> None:
        while True:
            await self._activity_event.wait()
            await asyncio.sleep(_ACTIVITY_DEBOUNCE_SECONDS)
            self._activity_event.clear()
            await self._report_activity()

    async def _report_activity(self) -> None:
        """Report whether the script is working while it waits for agents.

        Such a script can still wake those agents, so the scheduler must not treat its wait as part of a deadlock.
        """
        async with self._activity_lock:
            has_work = self._unprocessed_input_count != 0 or bool(self._untracked_request_ids)
            is_working = self._active_wait_count > 0 and has_work
            if is_working != self._is_reported_working:
                self._is_reported_working = is_working
                tool = script_only.SCRIPT_WORKING if is_working else script_only.SCRIPT_WAITING
                await self._run_tool(tool.name)

    @contextmanager
    def _track_agent_wait(self) -> Iterator[None]:
        """Count a wait for agents, and suspend the script's timeout while any such wait is active."""
        loop = asyncio.get_running_loop()
        deadline = self._timeout.when()
        if deadline is not None and not self._timeout.expired():
            self._remaining_seconds = deadline - loop.time()
            self._timeout.reschedule(None)
        self._active_wait_count += 1
        try:
            yield
        finally:
            self._active_wait_count -= 1
            if self._active_wait_count == 0 and not self._timeout.expired():
                self._timeout.reschedule(loop.time() + self._remaining_seconds)

    def _resolve_request(self, request_id: int, value: object) -> None:
        self._send_input([request_id, True, value])

    def _reject_request(self, request_id: int, error_message: str) -> None:
        self._send_input([request_id, False, error_message])

    def _send_input(self, message: object, prefix: bytes = b"") -> None:
        self._unprocessed_input_count += 1
        self._activity_event.set()
        if not self._interpreter.stdin.is_closing():
            self._interpreter.stdin.write(prefix + msgspec.json.encode(message) + b"\n")

    def _format_error(self, error: messages.UncaughtException, max_chars: int) -> str:
        """Format `error` with the innermost line of the script that its stack refers to."""
        text = truncate_middle(error.message, max_chars).removeprefix("Error: ")
        frame_match = re.search(r"<input>:([1-9]\d*)", error.stack)
        if frame_match is None:
            return text
        line_number = min(int(frame_match[1]), len(self._source_lines))
        source_line = truncate_to_line(self._source_lines[line_number - 1], _MAX_SOURCE_LINE_CHARS)
        return f"{text}\n  at line {line_number}: {source_line}"
