"""One call of `ask` or `map`: its tasks, their children, and what the end of the call leaves stored."""

import asyncio
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from ramet.api.delegation.index import DelegationIndex, build_delegation
from ramet.api.output_types import build_output_schema, parse_answer, validate_answers
from ramet.conversation.items import Attachment
from ramet.errors import AgentFailed
from ramet.store.records import Delegation
from ramet.system.signal_recorder import record_shutdown_signals
from ramet.team.operations.caller import Caller
from ramet.team.operations.waiting import wait_for_answer
from ramet.team.runtime import TeamRuntime
from ramet.team.state.agent import Agent
from ramet.tools.collaboration import SpawnAgentArguments
from ramet.tools.definition import validate_arguments


class DelegatedTask(Struct):
    message: str
    attachments: tuple[Attachment, ...]
    options: Mapping[str, object]
    """The other arguments of `spawn_agent`."""
    delegation: Delegation
    child: Agent | None
    """None until it is spawned, unless an earlier call left a child for this task."""


class DelegatedCall:
    """A context manager. The call is finished if the block ends with answers, failures or a deliberate cancellation.

    After any other end, as after a crash, each child keeps its `Delegation`, so that the same call can claim it again.
    """

    def __init__(self, runtime: TeamRuntime, index: DelegationIndex, output_type: Any) -> None:
        self._runtime = runtime
        self._index = index
        self._output_type = output_type
        self._default_options = {"fork_turns": "none", "output_schema": build_output_schema(output_type)}
        self._tasks: list[DelegatedTask] = []
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._received_signals = self._exit_stack.enter_context(record_shutdown_signals())
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._exit_stack.close()
        children = [task.child for task in self._tasks if task.child]
        is_finished = error is None or isinstance(error, AgentFailed)
        if isinstance(error, asyncio.CancelledError):
            if self._received_signals:
                self._runtime.runner.stop_team(f"The program received {self._received_signals[0].name}.")
            is_finished = self._runtime.operations.cancel_children(children)
        for child in children:
            if is_finished and not self._runtime.store.database.failure:
                _mark_returned(child)
            self._index.release_child(child)

    def add_task(
        self, message: str, attachments: tuple[Attachment, ...], key: str | int | None, options: Mapping[str, object]
    ) -> DelegatedTask:
        """Claim the child that an earlier call left for this task, if there is one. Nothing is spawned yet."""
        options = {name: value for name, value in {**self._default_options, **options}.items() if value is not None}
        delegation = build_delegation([message, *(image.digest for image in attachments)], key, options)
        task = DelegatedTask(message, attachments, options, delegation, self._index.claim_child(delegation))
        if task.child:
            self._validate_answers(task.child.path)
        self._tasks.append(task)
        return task

    async def run_task(self, caller: Caller, task: DelegatedTask) -> Any:
        """Return the task's answer as an instance of the output type, once its child's subtree is idle."""
        if task.child:
            answer = await wait_for_answer(caller, task.child)
            try:
                return parse_answer(self._output_type, answer)
            except AgentFailed:  # The child answered before this call's validators applied, so repeat the task.
                task.child.set_delegation(None)
        task.child = await self._spawn_child(caller, task)
        return parse_answer(self._output_type, await wait_for_answer(caller, task.child))

    async def _spawn_child(self, caller: Caller, task: DelegatedTask) -> Agent:
        runtime = self._runtime
        task_name = runtime.spawner.generate_task_name(caller.agent)
        raw_arguments = {"task_name": task_name, "message": task.message, **task.options}
        arguments = validate_arguments(raw_arguments, SpawnAgentArguments)
        caller.attachments = task.attachments
        result = await runtime.operations.spawn_agent(caller, arguments, returns_value=True)
        child = runtime.agents.by_path[result.task_name]
        child.set_delegation(task.delegation)  # No `await` follows the spawn, so both are in one transaction.
        self._validate_answers(child.path)
        return child

    def _validate_answers(self, path: str) -> None:
        self._exit_stack.enter_context(validate_answers(self._runtime.agents, path, self._output_type))


def _mark_returned(child: Agent) -> None:
    """Only an answer that has a key stays available after its call."""
    delegation = child.state.delegation
    if delegation and delegation.message_digest and child.state.status == "completed":
        child.set_delegation(replace(delegation, has_returned=True))
    else:
        child.set_delegation(None)
