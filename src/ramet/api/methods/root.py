"""The methods of `Team` with which a program acts as the root, instead of a model."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, TypedDict, TypeVar, Unpack

from ramet.api.methods.base import TeamBase
from ramet.conversation.items import Attachment, InputItem
from ramet.errors import Refused
from ramet.events.agent_spec import ROOT, JsonSchema
from ramet.images.image import ImageSource
from ramet.settings.schema import Effort
from ramet.team.operations.caller import Caller
from ramet.tools.collaboration import (
    AgentList,
    FollowupTaskArguments,
    InterruptAgentArguments,
    InterruptResult,
    ListAgentsArguments,
    SendMessageArguments,
    SendResult,
    SpawnAgentArguments,
    SpawnResult,
    WaitAgentArguments,
    WaitResult,
)
from ramet.tools.definition import validate_arguments

_Input = TypeVar("_Input")
_Output = TypeVar("_Output")


class ChildOptions(TypedDict, total=False):
    """The optional parameters of the `spawn_agent` tool, except `check`."""

    fork_turns: str | int
    agent_type: str
    model: str
    reasoning_effort: Effort
    isolation: Literal["shared", "worktree"]
    after: list[str]
    output_schema: JsonSchema


class SpawnOptions(ChildOptions, total=False):
    """The optional parameters of the `spawn_agent` tool."""

    check: str


class RootMethods(TeamBase):
    """The collaboration tools of the root."""

    async def act_as_root(self) -> None:
        """Act as the root from now on, and resume the unfinished turns, also after a suspension."""
        runtime = self._runtime
        runtime.runner.resume_turns()
        self._acquire_root_caller()
        await runtime.event_log.wait_for_commit()

    async def spawn_agent(
        self, task_name: str, message: str, *, images: Iterable[ImageSource] = (), **options: Unpack[SpawnOptions]
    ) -> SpawnResult:
        """Start a child of the root on the task `message`. Its answer arrives as mail: see `wait_agent`."""
        arguments = validate_arguments({"task_name": task_name, "message": message, **options}, SpawnAgentArguments)
        attachments = await self._runtime.message_images.store_images(message, images, role_name=arguments.agent_type)
        return await self._run_as_root(self._runtime.operations.spawn_agent, arguments, attachments)

    async def send_message(self, target: str, message: str, *, images: Iterable[ImageSource] = ()) -> SendResult:
        """Queue `message` for `target`, without waking it."""
        arguments = SendMessageArguments(target, message)
        attachments = await self._runtime.message_images.store_images(message, images, self._find_agent(target))
        return await self._run_as_root(self._runtime.operations.send_message, arguments, attachments)

    async def followup_task(self, target: str, message: str, *, images: Iterable[ImageSource] = ()) -> SendResult:
        """Send `target` another task, and start a turn if it is idle."""
        arguments = FollowupTaskArguments(target, message)
        attachments = await self._runtime.message_images.store_images(message, images, self._find_agent(target))
        return await self._run_as_root(self._runtime.operations.followup_task, arguments, attachments)

    async def wait_agent(self, timeout_ms: int | None = None, until: Literal["any", "all"] = "any") -> WaitResult:
        """Wait until the root has any mail, or until all its descendants are idle. `read_mail` returns the mail."""
        arguments = validate_arguments({"timeout_ms": timeout_ms, "until": until}, WaitAgentArguments)
        return await self._run_as_root(self._runtime.waiting.wait_agent, arguments)

    async def interrupt_agent(self, target: str, subtree: bool = False) -> InterruptResult:
        """End the turn of `target`, and with `subtree` those of its descendants."""
        arguments = InterruptAgentArguments(target, subtree)
        return await self._run_as_root(self._runtime.operations.interrupt_agent, arguments)

    async def list_agents(self, path_prefix: str | None = None) -> AgentList:
        """Return the status of each agent in the subtree at `path_prefix`, or in the whole team."""
        runtime = self._runtime
        result = await runtime.operations.list_agents(runtime.create_program_caller(), ListAgentsArguments(path_prefix))
        await runtime.event_log.wait_for_commit()
        return result

    async def read_mail(self) -> list[InputItem]:
        """Remove and return the root's unread mail, oldest first, followed by a note on what each child did."""
        runtime = self._runtime
        if runtime.agents.root.is_active:
            raise Refused(f"Cannot call read_mail() while {ROOT} has an active turn. Await join() first.")
        items = runtime.create_mail_reader(runtime.agents.root).read_mail(should_truncate=False)
        await runtime.event_log.wait_for_commit()
        return items

    def _acquire_root_caller(self) -> Caller:
        """Make this program the root, and return its caller. Raise `Suspended` if the team is suspended."""
        runtime = self._runtime
        if not self._has_started_work:
            runtime.user_actions.begin_user_request()
            self._has_started_work = True
        if runtime.runner.is_awaiting_user:
            runtime.runner.resume_turns()
        if not runtime.scheduler.is_root_program:
            runtime.scheduler.set_root_program(True)
        caller = runtime.create_program_caller()
        caller.ensure_active()
        return caller

    async def _run_as_root(
        self,
        operation: Callable[[Caller, _Input], Awaitable[_Output]],
        arguments: _Input,
        attachments: tuple[Attachment, ...] = (),
    ) -> _Output:
        event_log = self._runtime.event_log
        caller = self._acquire_root_caller()
        caller.attachments = attachments
        try:
            return await operation(caller, arguments)
        finally:
            await event_log.wait_for_commit()
