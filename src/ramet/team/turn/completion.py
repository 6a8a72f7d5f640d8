"""Ends a turn after its final reply: waits for sub-agents, validates the answer, and merges the worktree."""

from collections.abc import Sequence

from ramet.conversation.items import Mail, Note, Reply
from ramet.conversation.text_calls import is_text_tool_call
from ramet.errors import AgentFailed, Refused
from ramet.team.operations.caller import Caller
from ramet.team.operations.waiting import build_mail_wait
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.work_summary import format_unmerged_work, format_work_summary
from ramet.team.state.agent import RETURN_VALUE_REQUESTER, Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.output_schema import validate_answer_json
from ramet.team.turn.handle import TurnHandle
from ramet.text.formatting import join_names
from ramet.workspace.workspace import Workspace

_FIX_HINT = "Fix that, then answer again."


class TurnCompleter:
    """Accepts an answer, returns it to the model for a fix, or ends the turn with an error."""

    def __init__(
        self,
        *,
        agents: AgentRegistry,
        histories: HistoryCache,
        event_log: EventLog,
        scheduler: Scheduler,
        workspace: Workspace,
        max_fix_attempts: int,
    ) -> None:
        self._agents = agents
        self._histories = histories
        self._event_log = event_log
        self._scheduler = scheduler
        self._workspace = workspace
        self._max_fix_attempts = max_fix_attempts

    def has_answered(self, agent: Agent) -> bool:
        """Return whether the last item of the current turn is a reply without tool calls."""
        if not agent.turn.has_read_mail:
            return False
        last_item = self._histories.get_history(agent).items[-1]
        return isinstance(last_item, Reply) and not last_item.calls

    async def validate_answer(self, caller: Caller) -> bool:
        """Return True if the answer can be submitted. Otherwise the model has new input, or the turn has ended."""
        agent = caller.agent
        reply = self._get_final_reply(agent)
        reply_error = _get_reply_error(reply)
        if reply_error:
            await self.fail_turn(caller, reply_error)
            return False
        if is_text_tool_call(reply.text):
            problem = "The reply contains a tool call written as text, which did not run."
            await self._request_answer_fix(caller, problem, "Make a real tool call, or give your final answer.")
            return False
        if _requires_final_answer(agent) and (agent.active_descendant_count or agent.mailbox.has_kind("result")):
            self._scheduler.answer_descendants(agent, reply.text)
            await caller.wait_for(build_mail_wait(caller, "all", ends_on_deadlock=False))
            if agent.mailbox.entries:
                return False
        try:
            answer = self._get_answer(agent)
        except Refused as error:
            problem = f"The answer does not match its JSON Schema. {error}"
            await self._request_answer_fix(caller, problem, "Answer again, with JSON alone.")
            return False
        validators = self._agents.answer_validators.get(agent.path)
        try:
            if validators and agent.state.output_schema is not None:
                validators[-1](answer)
        except AgentFailed as error:
            await self._request_answer_fix(caller, str(error), _FIX_HINT)
            return False
        return True

    async def submit_answer(self, caller: Caller, handle: TurnHandle, check_failure: str | None) -> bool:
        """Merge the agent's work and end its turn, or ask for a fix or another check. Return whether it has ended."""
        if check_failure is not None:
            return await self._handle_check_failure(caller, check_failure)
        if caller.agent.spec.worktree:
            return await self._merge_worktree(caller, handle)
        self._end_with_answer(caller.agent)
        return True

    async def fail_turn(self, caller: Caller, error_message: str) -> None:
        """End the turn with an error. Work in a worktree is committed, so the parent can read it, but not merged."""
        if caller.agent.spec.worktree:
            await self._workspace.worktrees.commit_unmerged_work(caller.agent.path)
            caller.ensure_active()
        self.end_with_error(caller.agent, error_message)

    def end_with_error(self, agent: Agent, error_message: str) -> None:
        """End the turn with an error immediately, without committing its worktree."""
        unmerged_work = format_unmerged_work(agent, self._workspace)
        if unmerged_work:
            self._event_log.emit_notice(agent.path, f"{unmerged_work}.")
        self._send_earlier_answers(agent, error_message)
        self._scheduler.end_turn(agent, "errored", error_message, self._summarize_work(agent, [unmerged_work]))

    def _end_with_answer(self, agent: Agent, merge_details: Sequence[str] = ()) -> None:
        details = ["its check passed", *merge_details] if agent.spec.check else merge_details
        answer = self._get_answer(agent)
        self._send_earlier_answers(agent, answer)
        self._scheduler.end_turn(agent, "completed", answer, self._summarize_work(agent, details))

    def _send_earlier_answers(self, agent: Agent, final_text: str) -> None:
        """An answer after a fix often describes only the fix, so the parent also receives the rejected answers."""
        answers = [answer for answer in agent.turn.earlier_answers if not final_text.endswith(answer)]
        if agent.parent and answers:
            text = "\n\n".join(["Reported before a failed check or a merge conflict:", *answers])
            self._scheduler.send_item(agent.parent, Mail("MESSAGE", agent.path, agent.parent.path, text), "copy")

    def _summarize_work(self, agent: Agent, details: Sequence[str]) -> str:
        return "" if agent.is_root else format_work_summary(agent, self._workspace, details)

    async def _handle_check_failure(self, caller: Caller, output: str) -> bool:
        """The first failure after a rebase is due to others' work, so it does not count as an attempt."""
        agent = caller.agent
        agent.record_rejected_answer(self._get_answer(agent))
        problem = f"The check `{agent.spec.check}` failed. {output}"
        rebase_note = agent.turn.pending_rebase_note
        if not rebase_note and not agent.is_root:
            return await self._request_answer_fix(caller, problem, _FIX_HINT)
        agent.set_pending_rebase_note("")
        self._histories.append_note(agent, Note("\n\n".join(filter(None, [problem, rebase_note, _FIX_HINT]))))
        return False

    async def _merge_worktree(self, caller: Caller, handle: TurnHandle) -> bool:
        """Submit the worktree to the merge queue, and return whether the turn has ended. Waiting takes no slot."""
        # Deferred, because most teams have no worktree.
        from ramet.team.turn.merge_client import TurnMergeClient
        from ramet.worktrees.merge import MergeResult
        from ramet.worktrees.queue.entries import CheckFailure

        agent = caller.agent
        answer = self._get_answer(agent)
        client = TurnMergeClient(handle, answer, self._agents, self._histories)
        handle.update_activity("merging")
        handle.release_slot()
        try:
            result = await self._workspace.worktrees.submit_worktree(client)
        except Refused as error:
            raise Refused(f"{error}\n\nIts last answer was:\n\n{answer}") from error
        caller.ensure_active()
        match result:
            case MergeResult(conflicts=[]):
                merged_files = f"merged {join_names(result.files) or 'nothing'}"
                self._end_with_answer(agent, [merged_files, *agent.turn.merge_notes, result.ignored_files_note])
                return True
            case MergeResult():
                problem = f"The merge conflict in {join_names(result.conflicts)} is unresolved: markers remain."
            case CheckFailure():
                problem = client.format_failure(result)
            case _:
                problem = client.unfixed_problem
        if not problem:
            return False
        agent.record_rejected_answer(answer)
        hint = f"{agent.turn.pending_rebase_note}\n\n{_FIX_HINT}".lstrip()
        agent.set_pending_rebase_note("")
        return await self._request_answer_fix(caller, problem, hint)

    async def _request_answer_fix(self, caller: Caller, problem: str, hint: str) -> bool:
        """Report `problem` to the model, or fail the turn after `max_fix_attempts`. Return whether it has ended."""
        agent = caller.agent
        if agent.turn.fix_attempt_count >= self._max_fix_attempts:
            await self.fail_turn(caller, f"{problem}\n\nIts last answer was:\n\n{self._get_final_reply(agent).text}")
            return True
        agent.count_fix_attempt()
        self._histories.append_note(agent, Note(f"{problem}\n\n{hint}"))
        return False

    def _get_final_reply(self, agent: Agent) -> Reply:
        history = self._histories.get_history(agent)
        assert history.last_reply_index is not None
        reply = history.items[history.last_reply_index]
        assert isinstance(reply, Reply)
        return reply

    def _get_answer(self, agent: Agent) -> str:
        """Return the text of the final reply. Raise `Refused` if it does not match the agent's output schema."""
        text = self._get_final_reply(agent).text
        schema = agent.state.output_schema
        return text if schema is None else validate_answer_json(text, schema)


def _get_reply_error(reply: Reply) -> str | None:
    """Return why a reply without tool calls is not a valid answer, or None if it is valid."""
    has_text = bool(reply.text.strip())
    partial_answer = f" What it had written:\n\n{reply.text}" if has_text else ""
    if reply.stop == "cut_off":
        return f"The reply was cut off at the model's output limit.{partial_answer}"
    if reply.stop == "refused":
        return f"The model refused to continue.{partial_answer}"
    return None if has_text else "The model ended its turn with an empty answer."


def _requires_final_answer(agent: Agent) -> bool:
    """Return whether the answer is checked, merged, parsed or returned, so that an interim status would not do."""
    return (
        bool(agent.spec.check)
        or agent.spec.worktree
        or agent.state.output_schema is not None
        or RETURN_VALUE_REQUESTER in agent.state.requesters
    )
