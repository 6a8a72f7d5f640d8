"""Selects the hooks of an event, and runs them. It holds no state of the team."""

import asyncio
import json
import logging
from collections.abc import Collection, Coroutine, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from ramet.conversation.items import ToolCall
from ramet.errors import Refused
from ramet.events.details import CommandDetails
from ramet.hooks.catalog import HookCatalog
from ramet.hooks.conditions import matches_condition
from ramet.hooks.declarations import TOOL_EVENTS, CommandHook, Hook, HookEvent, matches_any_name
from ramet.hooks.outcomes import HookOutcome, build_failure_outcome, interpret_exit, interpret_output
from ramet.hooks.process import run_hook_command
from ramet.hooks.tool_views import ToolView, list_tool_views
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.environment import build_command_environment
from ramet.settings.config import Config
from ramet.settings.search_paths import get_user_home
from ramet.system.threads import call_without_blocking
from ramet.tools.definition import ToolOutput

logger = logging.getLogger(__name__)

_MAX_CONCURRENT_RUNS = 8
"""For each event, so that a patch of many files does not start as many processes."""
_CLOSE_TIMEOUT_SECONDS = 5


class HookTrigger(Struct, frozen=True):
    """One occurrence of an event."""

    event: HookEvent
    fields: Mapping[str, object] = {}
    """The input that is specific to the event."""
    matched_name: str | None = None
    """What matchers test, if the event is not about a tool. If None, they are ignored."""
    call: ToolCall | None = None
    output: ToolOutput | None = None


class HookRun(Struct, frozen=True):
    """A hook that matches a trigger, with its input."""

    hook: Hook | CommandHook
    fields: dict[str, object]
    view: ToolView | None = None

    @property
    def is_async(self) -> bool:
        return isinstance(self.hook, CommandHook) and self.hook.is_async


class HookRunner:
    """Owns the hooks of a team, and those of their runs that no turn waits for."""

    def __init__(self, catalog: HookCatalog, functions: Sequence[Hook], environment: Mapping[str, str]) -> None:
        self._catalog = catalog
        self._hooks: list[Hook | CommandHook] = [*catalog.active_hooks, *functions]
        self._environment = environment
        self._background_tasks: set[asyncio.Task[None]] = set()

    def list_hooks(self, event: HookEvent, roles: Sequence[str]) -> list[Hook | CommandHook]:
        """`roles` are those of an agent and of its ancestors. Spawning a child does not escape a role's tool hooks."""
        applicable_roles = [None, *(roles if event in TOOL_EVENTS else roles[:1])]
        return [
            hook
            for hook in self._hooks
            if hook.event == event and (isinstance(hook, Hook) or hook.role in applicable_roles)
        ]

    def select_runs(self, trigger: HookTrigger, roles: Sequence[str], directory: Path) -> list[HookRun]:
        """Return the runs for `trigger`. A command that several files define runs once for the same input."""
        runs: dict[object, HookRun] = {}
        for hook in self.list_hooks(trigger.event, roles):
            identity = (hook.command_line, hook.is_async) if isinstance(hook, CommandHook) else id(hook)
            for run in self._match_hook(hook, trigger, directory):
                runs.setdefault((identity, repr(run.view.tool_input if run.view else None)), run)
        return list(runs.values())

    async def execute_runs(
        self, runs: Sequence[HookRun], common_fields: Mapping[str, object], directory: Path
    ) -> HookOutcome:
        """Execute `runs` concurrently. A failed hook becomes part of the outcome, and raises nothing."""
        semaphore = asyncio.Semaphore(_MAX_CONCURRENT_RUNS)

        async def execute_run(run: HookRun) -> HookOutcome:
            async with semaphore:
                return await self._execute_run(run, json.dumps({**common_fields, **run.fields}), directory)

        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(execute_run(run)) for run in runs]
        outcome = HookOutcome()
        for task in tasks:
            outcome.add_outcome(task.result())
        return outcome

    def start_background_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)
        return task

    def cancel_background_tasks(self) -> None:
        for task in self._background_tasks:
            task.cancel()

    async def close(self) -> None:
        """Give the background runs a few seconds, and then kill them."""
        try:
            if self._background_tasks:
                await asyncio.wait(self._background_tasks, timeout=_CLOSE_TIMEOUT_SECONDS)
        finally:
            self.cancel_background_tasks()
            await asyncio.gather(*self._background_tasks, return_exceptions=True)

    def _match_hook(self, hook: Hook | CommandHook, trigger: HookTrigger, directory: Path) -> Iterator[HookRun]:
        fields = {"hook_event_name": trigger.event, **trigger.fields}
        if trigger.call is None:
            if trigger.matched_name is None or matches_any_name(hook.matcher, [trigger.matched_name]):
                yield HookRun(hook, fields)
            return
        for view in self._select_views(hook, trigger.call, directory):
            view_fields = {"tool_name": view.tool_name, "tool_input": view.tool_input, "tool_use_id": trigger.call.id}
            if trigger.output is None:
                yield HookRun(hook, fields | view_fields, view)
            elif _is_result_reported(hook, view, trigger.output):
                response = _build_tool_response(hook, view, trigger.output)
                yield HookRun(hook, fields | view_fields | {"tool_response": response}, view)

    def _select_views(self, hook: Hook | CommandHook, call: ToolCall, directory: Path) -> list[ToolView]:
        condition = hook.condition if isinstance(hook, CommandHook) else ""
        user_home = get_user_home(self._environment)
        for views in list_tool_views(call, directory, "codex" if _is_codex_hook(hook) else "claude"):
            matching_views = [
                view
                for view in views
                if matches_any_name(hook.matcher, view.names)
                and (not condition or matches_condition(condition, view, directory, user_home))
            ]
            if matching_views:
                return matching_views
        return []

    async def _execute_run(self, run: HookRun, input_json: str, directory: Path) -> HookOutcome:
        hook = run.hook
        try:
            async with asyncio.timeout(hook.timeout_seconds):
                if isinstance(hook, Hook):
                    return await _call_function(hook, input_json, run.view)
                if await asyncio.to_thread(self._catalog.has_changed, hook, directory):
                    return _build_changed_script_outcome(hook)
                hook_exit = await run_hook_command(hook, f"{input_json}\n".encode(), directory, self._environment)
        except TimeoutError:
            return build_failure_outcome(hook, f"timed out after {hook.timeout_seconds:g} s.")
        except (OSError, ValueError) as error:
            return build_failure_outcome(hook, f"could not be started: {error}")
        return interpret_exit(hook, hook_exit, run.view)


def create_hook_runner(
    config: Config, functions: Sequence[Hook], shared_directory: Path, secret_variables: Collection[str]
) -> HookRunner | None:
    """Load the hooks, and add a notice to `config` for those that will not run. Return None if none will."""
    catalog = HookCatalog(config)
    config.notices += catalog.take_notices()
    if not (catalog.active_hooks or functions):
        return None
    sandbox_config = SandboxConfig.from_config(config, shared_directory, secret_variables)
    return HookRunner(catalog, functions, build_command_environment(sandbox_config, is_approved=True))


async def _call_function(hook: Hook, input_json: str, view: ToolView | None) -> HookOutcome:
    try:
        result = await call_without_blocking(hook.function, json.loads(input_json))
    except Refused as error:
        return HookOutcome(block_reasons=[str(error)])
    except Exception as error:
        logger.exception("%s raised an exception", hook.label)
        return build_failure_outcome(hook, f"raised {error!r}")
    return interpret_output(hook, result, view)


def _build_changed_script_outcome(hook: CommandHook) -> HookOutcome:
    """The call is blocked, because an agent could otherwise remove a guard by editing its script."""
    message = f"{hook.label} did not run, because a script of it has changed. The user must run `ramet trust`."
    is_guard = hook.event == "PreToolUse" and not hook.is_async
    return HookOutcome(block_reasons=[message] if is_guard else [], notices=[message])


def _is_codex_hook(hook: Hook | CommandHook) -> bool:
    return isinstance(hook, CommandHook) and hook.dialect == "codex"


def _is_result_reported(hook: Hook | CommandHook, view: ToolView, output: ToolOutput) -> bool:
    """`PostToolUse` follows a success and, in Codex, a command that failed. A deleted file has nothing to process."""
    if output.is_error:
        return _is_codex_hook(hook) and view.tool_name == "Bash" and isinstance(output.details, CommandDetails)
    return view.file_path is None or view.file_path.exists()


def _build_tool_response(hook: Hook | CommandHook, view: ToolView, output: ToolOutput) -> object:
    details = output.details
    text = output.text[details.output_offset :] if isinstance(details, CommandDetails) else output.text
    if _is_codex_hook(hook):
        return text
    if view.file_path:
        return {"filePath": str(view.file_path), "success": True}
    if isinstance(details, CommandDetails):
        return {"stdout": text, "stderr": "", "interrupted": False, "exit_code": details.exit_code}
    return text if output.value is None else output.value
