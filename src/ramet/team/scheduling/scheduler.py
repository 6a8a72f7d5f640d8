"""Starts and ends turns, delivers mail and results, and resolves deadlocks.

Every method that changes state is synchronous, so its changes are committed in one transaction. Two invariants hold at
every commit: no idle agent is runnable, and no pending wait is satisfied.
"""

import asyncio
import logging
import time
from collections.abc import Iterable

from ramet.conversation.items import InputItem, Mail, Note, ToolResult
from ramet.events.agent_spec import Status, is_in_subtree
from ramet.events.types import MessageQueued, ToolFinished
from ramet.store.records import DeliveryKind, MailboxEntry, ToolSet
from ramet.store.team_store import TeamStore
from ramet.team.scheduling.result_messages import build_result_event, build_result_message
from ramet.team.scheduling.turn_runner import TurnRunner
from ramet.team.scheduling.waits import PendingWait, WaitOutcome, WaitRegistry
from ramet.team.state.agent import RETURN_VALUE_REQUESTER, Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.team.state.history_cache import HistoryCache

logger = logging.getLogger(__name__)


class Scheduler:
    """Decides which agents have a turn. `TurnRunner` runs those turns."""

    def __init__(
        self,
        store: TeamStore,
        event_log: EventLog,
        agents: AgentRegistry,
        histories: HistoryCache,
        waits: WaitRegistry,
        runner: TurnRunner,
        *,
        should_wake_parents: bool,
        tool_set: ToolSet,
    ) -> None:
        self.is_root_program = False
        """Whether a program acts as the root. The root's model is then not woken, and mail can arrive at any time."""
        self._store = store
        self._event_log = event_log
        self._agents = agents
        self._histories = histories
        self._waits = waits
        self._runner = runner
        self._should_wake_parents = should_wake_parents
        self._tool_set = tool_set

    def send_item(
        self,
        recipient: Agent,
        item: InputItem,
        delivery_kind: DeliveryKind,
        requester: str | None = None,
        call_id: str | None = None,
    ) -> int:
        """Queue `item`, wake `recipient` if `delivery_kind` requires it, and return the seq of the item's event.

        `requester` awaits the answer to a task. `call_id` identifies the sender's tool call.
        """
        seq = self._enqueue_item(recipient, item, delivery_kind, requester=requester, call_id=call_id)
        self._wake_ready_agents([recipient])
        return seq

    def end_turn(self, agent: Agent, status: Status, text: str, work_summary: str) -> None:
        """End the agent's turn with the answer or the error `text`, and send that to its parent and its requesters."""
        requesters = self._get_requesters(agent)
        self._close_turn(agent, status, text)
        self._retain_requesters_for_next_turn(agent)
        recipients = [] if requesters == [RETURN_VALUE_REQUESTER] else self._get_result_recipients(agent, requesters)
        # Work in the worktree of an idle ancestor is merged only if that ancestor is woken and submits it.
        has_unmerged_ancestor = any(
            ancestor.spec.worktree and not ancestor.is_active for ancestor in agent.iterate_ancestors()
        )
        for recipient in recipients:
            item = build_result_message(agent, recipient, status, text, self._tool_set)
            is_awaited = recipient.path in requesters or (recipient is agent.parent and has_unmerged_ancestor)
            delivery_kind: DeliveryKind = "result" if is_awaited and isinstance(item, Mail) else "copy"
            self._enqueue_item(recipient, item, delivery_kind, work_summary=work_summary)
        self._wake_ready_agents([agent, *recipients, *agent.iterate_ancestors()])

    def answer_descendants(self, agent: Agent, text: str) -> None:
        """Send the answer `text` to the descendants that requested it, without ending the agent's turn.

        The turn cannot end until those descendants are idle, so they must not wait for its end.
        """
        requesters = agent.state.requesters
        descendant_paths = [path for path in requesters if path != agent.path and is_in_subtree(path, agent.path)]
        agent.set_requesters([path for path in requesters if path not in descendant_paths])
        for path in descendant_paths:
            recipient = self._agents.by_path[path]
            item = build_result_message(agent, recipient, "completed", text, self._tool_set)
            self.send_item(recipient, item, "result")

    def interrupt_agents(self, target: Agent, initiator: str, *, includes_subtree: bool, detail: str = "") -> None:
        """End the turn of `target`, and those of its descendants if `includes_subtree`.

        The parent and the requesters are notified, with `detail`. `initiator` is neither interrupted nor notified.
        """
        scope = target.iterate_subtree() if includes_subtree else [target]
        affected_agents = [agent for agent in scope if agent.path != initiator]
        interrupted_agents = [agent for agent in affected_agents if agent.is_active]
        recipients: list[Agent] = []
        for agent in interrupted_agents:
            requesters = self._get_requesters(agent, includes_unread=includes_subtree)
            recipients += self._get_result_recipients(agent, requesters)
        for agent in interrupted_agents:
            self._interrupt_turn(agent, initiator)
        if includes_subtree:
            for agent in affected_agents:
                self._suppress_wakeups(agent)

        text = f"{target.path} was interrupted by {initiator}. That turn is unfinished, and sends no answer. {detail}"
        notified_agents = [*recipients, target.parent] if interrupted_agents and target.parent else recipients
        excluded_paths = {initiator, *(agent.path for agent in affected_agents)}
        for agent in dict.fromkeys(notified_agents):
            if agent.path not in excluded_paths:
                self._enqueue_item(agent, Note(text.strip()), "task" if self._can_auto_wake(agent) else "message")
        ancestors = [ancestor for agent in [target, *interrupted_agents] for ancestor in agent.iterate_ancestors()]
        self._wake_ready_agents([*interrupted_agents, *recipients, *ancestors])

    def set_root_program(self, is_requested: bool) -> None:
        """Let a program act as the root, or end that. The request is ignored while the root owes an answer."""
        root = self._agents.root
        self.is_root_program = is_requested and not root.is_active and not root.state.requesters
        self._wake_ready_agents([root])

    def set_closed(self, agent: Agent, is_closed: bool) -> None:
        """Close or reopen an idle agent. A closed agent accepts no mail and is never woken."""
        if agent.is_closed != is_closed:
            self._agents.set_closed(agent, is_closed)
            self._wake_ready_agents([agent])

    def mark_call_busy(self, agent: Agent, call_id: str) -> None:
        """Exclude the agent from deadlock detection until `mark_call_idle`, even if it has a pending wait."""
        self._waits.add_busy_call(agent, call_id)

    def mark_call_idle(self, agent: Agent, call_id: str) -> None:
        if self._waits.remove_busy_call(agent, call_id):
            self._resolve_deadlock()

    async def wait_for(
        self, wait: PendingWait, timeout_seconds: float | None = None, renewal_seconds: float = 0
    ) -> WaitOutcome:
        """Suspend the caller until `wait` ends.

        While some agent runs, or awaits a command or the user, an expired timeout restarts, up to `renewal_seconds`.
        """
        if wait.is_satisfied():
            return "satisfied"
        self._waits.add_wait(wait)
        self._resolve_deadlock()
        last_renewal_time = time.monotonic() + renewal_seconds - (timeout_seconds or 0)
        try:
            while not wait.outcome.done():
                await asyncio.wait([wait.outcome], timeout=timeout_seconds)
                can_progress = (
                    self._has_unblocked_agent() or self._waits.list_command_waiters() or self._waits.list_user_waits()
                )
                if not can_progress or time.monotonic() > last_renewal_time:
                    break
        finally:
            self._waits.end_wait(wait, "timeout")
        return wait.outcome.result()

    # Waking

    def _wake_ready_agents(self, agents: Iterable[Agent]) -> None:
        """Start a turn for each runnable agent in `agents`, and end the satisfied waits that watch them.

        Agents are processed by descending depth: starting a turn increments `active_descendant_count` on each
        ancestor, which keeps that ancestor idle.
        """
        for agent in sorted(dict.fromkeys(agents), key=lambda agent: -agent.depth):
            if not agent.is_active and self._is_runnable(agent):
                self._begin_turn(agent)
            self._waits.complete_satisfied_waits(agent)
        self._resolve_deadlock()

    def _is_runnable(self, agent: Agent) -> bool:
        after_seq = agent.state.wake_after_seq
        if agent.mailbox.has_kind("task", after_seq):
            return not agent.is_closed
        has_all_results = agent.mailbox.has_kind("result", after_seq) and not agent.active_descendant_count
        return has_all_results and self._should_wake_parents and self._can_auto_wake(agent)

    def _can_auto_wake(self, agent: Agent) -> bool:
        """Return whether a turn may start without a task. A root that was never prompted is "pending_init"."""
        if agent.is_root and self.is_root_program:
            return False
        return agent.is_active or agent.state.status in ("completed", "errored")

    def _suppress_wakeups(self, agent: Agent) -> None:
        """Prevent the mail that is already in the agent's mailbox from starting a turn."""
        agent.suppress_wakeups(self._event_log.last_seq)

    # Deadlocks

    def _has_unblocked_agent(self) -> bool:
        return len(self._agents.active_agents) > self._waits.blocked_agent_count

    def _resolve_deadlock(self) -> None:
        """If every active agent is blocked, take the smallest step that lets the team continue.

        End a program's wait if there is one. Otherwise start the deepest idle ancestor with unread mail from a
        waiter, or else end the deepest wait with the outcome "deadlock". An agent that awaits a command is not
        deadlocked, and neither are its ancestors or a program.
        """
        if self._has_unblocked_agent():
            return
        if self._waits.list_user_waits():
            self._suspend_for_user()
            return
        command_waiters = self._waits.list_command_waiters()
        program_waits = self._waits.list_program_waits()
        for wait in program_waits:
            if wait.ends_on_deadlock and not command_waiters:
                self._waits.end_wait(wait, "deadlock")
                return
        if self.is_root_program and not program_waits:
            return  # The program is running, and can still send mail.
        deadlocked_waits = [(waiter, wait) for waiter, wait in self._waits.list_agent_waits() if wait.ends_on_deadlock]
        candidates = [self._find_idle_ancestor_with_mail(waiter) for waiter, _ in deadlocked_waits]
        idle_ancestors = [ancestor for ancestor in candidates if ancestor]
        exempt_agents = {agent for waiter in command_waiters for agent in (waiter, *waiter.iterate_ancestors())}
        deadlocked_waits = [(waiter, wait) for waiter, wait in deadlocked_waits if waiter not in exempt_agents]
        if idle_ancestors:
            self._begin_turn(max(idle_ancestors, key=lambda ancestor: ancestor.depth))
        elif deadlocked_waits:
            deepest_waiter, deepest_wait = max(deadlocked_waits, key=lambda pair: pair[0].depth)
            logger.debug("Ending the wait of %s to resolve a deadlock", deepest_waiter.path)
            self._waits.end_wait(deepest_wait, "deadlock")

    def _suspend_for_user(self) -> None:
        """Suspend the blocked team, unless a running program or a command's exit can still let it continue.

        The commands of an agent above a request are ignored: it waits for its descendant, and a server never exits.
        """
        user_waits = self._waits.list_user_waits()
        ancestors = {ancestor for waiter, _ in user_waits for ancestor in waiter.iterate_ancestors()}
        is_program_running = self.is_root_program and not self._waits.list_program_waits()
        if not is_program_running and ancestors.issuperset(self._waits.list_command_waiters()):
            self._runner.suspend_for_user([wait.user_request for _, wait in user_waits])

    def _find_idle_ancestor_with_mail(self, sender: Agent) -> Agent | None:
        for ancestor in sender.iterate_ancestors():
            has_mail = ancestor.mailbox.has_mail_from(sender.path, ancestor.state.wake_after_seq)
            if has_mail and not ancestor.is_active and self._can_auto_wake(ancestor):
                return ancestor
        return None

    # Turns

    def _begin_turn(self, agent: Agent) -> None:
        logger.debug("Queueing a turn of %s", agent.path)
        self._agents.begin_turn(agent)
        self._runner.launch_turn(agent)

    def _interrupt_turn(self, agent: Agent, initiator: str) -> None:
        has_read_mail = agent.turn.has_read_mail
        agent.set_requesters([])
        self._close_turn(agent, "interrupted", "")
        # A queued task with a requester starts the next turn. A note from ramet must not.
        if not any(entry.requester for entry in agent.mailbox.entries):
            self._suppress_wakeups(agent)
        note = Note(
            f"Your turn was interrupted by {initiator}, on purpose. Your commands were ended, some perhaps half done."
        )
        if has_read_mail:
            self._histories.append_note(agent, note)
            self._histories.mark_evictable(agent)
        else:  # The note must follow the unread task.
            self._enqueue_item(agent, note, "message")

    def _close_turn(self, agent: Agent, status: Status, text: str) -> None:
        logger.debug("The turn of %s ended with status %r", agent.path, status)
        self._runner.cancel_turn(agent)
        self._fail_pending_calls(agent, status)
        if not agent.turn.has_read_mail:
            self._suppress_wakeups(agent)  # Otherwise the mail that started this turn would restart it indefinitely.
        self._agents.finish_turn(agent, status, text)
        self._histories.mark_evictable(agent)
        if not agent.is_root:
            self._event_log.emit_event(build_result_event(agent))

    def _fail_pending_calls(self, agent: Agent, status: Status) -> None:
        for call in list(self._histories.get_history(agent).pending_calls):
            outcome = "It may have partly run." if call.id == agent.turn.running_call_id else "It did not finish."
            text = f"The turn ended ({status}) before this call returned. {outcome}"
            result = ToolResult(call.id, text, is_error=True)
            self._histories.record_event(agent, ToolFinished(agent=agent.path, item=result, tool=call.name))

    # Mail

    def _enqueue_item(
        self,
        recipient: Agent,
        item: InputItem,
        delivery_kind: DeliveryKind,
        *,
        requester: str | None = None,
        call_id: str | None = None,
        work_summary: str = "",
    ) -> int:
        event = MessageQueued(agent=recipient.path, item=item, report=work_summary, call_id=call_id)
        seq = self._event_log.emit_event(event)
        entry = MailboxEntry(seq, item, delivery_kind, requester, work_summary)
        recipient.mailbox.add_entry(entry)
        self._store.add_mail(recipient.id, entry)
        return seq

    def _get_requesters(self, agent: Agent, *, includes_unread: bool = False) -> list[str]:
        """Return who awaits the answer of the current turn, or the parent if there is no requester.

        The requesters of unread tasks count if `includes_unread`, or if the turn has not read any mail.
        """
        requesters = list(agent.state.requesters)
        if includes_unread or not agent.turn.has_read_mail:
            requesters += [entry.requester for entry in agent.mailbox.entries if entry.requester]
        if not requesters and agent.parent:
            return [agent.parent.path]
        return list(dict.fromkeys(requesters))

    def _retain_requesters_for_next_turn(self, agent: Agent) -> None:
        """If results will wake the agent again, its requesters also get its next answer.

        Descendants are excluded: the answer would wake them, and their results would wake the agent again.
        """
        if agent.active_descendant_count or agent.mailbox.has_kind("result"):
            agent.set_requesters([path for path in agent.state.requesters if not is_in_subtree(path, agent.path)])
        else:
            agent.set_requesters([])

    def _get_result_recipients(self, sender: Agent, requesters: list[str]) -> list[Agent]:
        """Return the agents that receive the result of the sender's turn: its parent, then its other requesters."""
        requesting_agents = [self._agents.by_path.get(path) for path in requesters if path != sender.path]
        return [agent for agent in dict.fromkeys([sender.parent, *requesting_agents]) if agent]
