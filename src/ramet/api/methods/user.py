"""The methods of `Team` that act as the user."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ramet.api.methods.base import TeamBase, check_argument
from ramet.api.output_types import build_output_schema, parse_answer, validate_answers
from ramet.errors import AgentFailed, Suspended
from ramet.events.agent_spec import ROOT, JsonSchema
from ramet.events.types import RunEnded
from ramet.images.image import ImageSource

if TYPE_CHECKING:
    from typing_extensions import TypeForm

_Output = TypeVar("_Output")


class UserMethods(TeamBase):
    """Prompts, messages and interruptions."""

    @overload
    async def run(
        self, prompt: str | None = None, *, images: Iterable[ImageSource] = (), check: str | None = None
    ) -> str: ...
    @overload
    async def run(
        self,
        prompt: str | None = None,
        *,
        images: Iterable[ImageSource] = (),
        output_type: "TypeForm[_Output]",
        check: str | None = None,
    ) -> _Output: ...
    async def run(
        self,
        prompt: str | None = None,
        *,
        images: Iterable[ImageSource] = (),
        output_type: Any = str,
        check: str | None = None,
    ) -> Any:
        """Call `start` and `join`, and return the root's answer as an instance of `output_type`."""
        with validate_answers(self._runtime.agents, ROOT, output_type):
            await self.start(prompt, images=images, output_schema=build_output_schema(output_type), check=check)
            return parse_answer(output_type, await self.join())

    async def start(
        self,
        prompt: str | None = None,
        *,
        images: Iterable[ImageSource] = (),
        output_schema: JsonSchema | None = None,
        check: str | None = None,
    ) -> None:
        """Send `prompt` to the root or, if it is None, resume the unfinished turns. Do not wait for an answer.

        If the root has an active turn, it reads the prompt before its next model request. `images`, and the
        image files that `prompt` mentions, are attached to it.

        The shell command `check` becomes the root's goal: no answer is accepted until it passes, or until
        `clear_goal`. With `check` and no `prompt`, the root is asked to make the command pass.
        """
        is_schema = isinstance(output_schema, dict | None)
        check_argument(is_schema, "output_schema", "a dict. To pass a class, use `run` with output_type")
        hook_contexts = await self._run_prompt_hooks(ROOT, prompt)
        attachments = await self._runtime.message_images.store_images(prompt, images, self._runtime.agents.root)
        runtime = self._runtime
        root = runtime.agents.root
        if output_schema is None and (prompt is None or root.is_active):
            output_schema = root.state.output_schema
        if prompt is None and check is None and not attachments:
            runtime.user_actions.resume_team(output_schema)
        else:
            runtime.user_actions.send_prompt(prompt, output_schema, check, attachments)
        if runtime.hooks:
            runtime.hooks.send_context(root, hook_contexts)
        self._has_started_work = True
        if runtime.runner.is_idle:
            runtime.event_log.emit_event(RunEnded(suspended=None, cost_usd=runtime.limits.cost_usd))
        await runtime.event_log.wait_for_commit()

    async def join(self) -> str:
        """Wait until no turn is running, and return the root's last answer.

        Raises:
            Suspended: A limit, an invalid API key, `pending_approvals` or `stop` has left turns unfinished.
            AgentFailed: The root's last turn failed or was interrupted, or the root has had no prompt.
        """
        runtime = self._runtime
        runtime.scheduler.set_root_program(False)
        await runtime.event_log.wait_for_commit()
        while not runtime.runner.is_idle:  # Another task can start a turn during either `await`.
            await runtime.runner.wait_until_idle()
            await runtime.event_log.wait_for_commit()
        if runtime.agents.active_agents:
            raise Suspended(runtime.runner.suspension_reason or "The team has unfinished turns. Call run() to resume.")
        state = runtime.agents.root.state
        match state.status:
            case "completed":
                return state.answer
            case "errored":
                raise AgentFailed(state.answer)
            case "interrupted":
                raise AgentFailed("The root was interrupted. Send it a prompt to continue.")
            case _:
                raise AgentFailed("The root has had no prompt. Send it one.")

    async def stop(self, reason: str = "The team was stopped.") -> None:
        """Suspend every turn and kill every command immediately. `start` resumes the turns."""
        runner = self._runtime.runner
        runner.stop_team(reason)
        await runner.wait_until_idle()

    async def tell(self, agent: str, text: str, *, wake: bool = False, images: Iterable[ImageSource] = ()) -> None:
        """Send `agent` a user message, which it reads before its next model request. `wake` starts an idle agent."""
        recipient = self._find_agent(agent)
        if wake and recipient.is_root:
            await self.start(text, images=images, output_schema=recipient.state.output_schema)
            return
        hook_contexts = await self._run_prompt_hooks(recipient.path, text)
        attachments = await self._runtime.message_images.store_images(text, images, recipient)
        runtime = self._runtime
        runtime.user_actions.send_message(self._find_agent(agent), text, attachments, should_wake=wake)
        if runtime.hooks:
            runtime.hooks.send_context(self._find_agent(agent), hook_contexts)
        if wake:
            self._has_started_work = True
        await runtime.event_log.wait_for_commit()

    async def interrupt(self, agent: str, *, subtree: bool = False) -> None:
        """End the turn of `agent`, which may be the root, and with `subtree` those of its descendants."""
        runtime = self._runtime
        runtime.operations.interrupt_turn(self._find_agent(agent), "the user", includes_subtree=subtree)
        if runtime.hooks:
            runtime.hooks.report_interrupt(self._find_agent(agent))
        await runtime.event_log.wait_for_commit()

    async def clear_goal(self) -> None:
        """Remove the `check` that was passed to `start` or `run`, if it has not passed yet."""
        runtime = self._runtime
        runtime.goal.clear_command()
        await runtime.event_log.wait_for_commit()

    async def set_proactive(self, proactive: bool) -> None:
        """Set whether agents may spawn sub-agents without being asked to."""
        runtime = self._runtime
        runtime.user_actions.set_proactive(proactive)
        await runtime.event_log.wait_for_commit()

    async def _run_prompt_hooks(self, agent: str, text: str | None) -> list[str]:
        """Return the context that hooks add to a message for `agent`. Raise `Refused` if one blocks it."""
        runtime = self._runtime
        if runtime.hooks is None or text is None:
            return []
        if agent == ROOT and not self._options.is_paused:
            await runtime.hooks.start_session(runtime.agents.root)
        return await runtime.hooks.review_prompt(self._find_agent(agent), text)
