"""Decides whether an agent may perform an action that needs the user's approval."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from ramet.errors import Refused
from ramet.events.agent_spec import AgentSpec
from ramet.events.approvals import (
    ApprovalAnswer,
    ApprovalScope,
    ApprovalSubject,
    CommandExecution,
    HostAccess,
    SandboxEscalation,
    ToolUse,
    describe_action,
)
from ramet.events.types import ApprovalAnswered, ApprovalRequested
from ramet.settings.schema import ApprovalPolicy
from ramet.store.records import ApprovalRecord
from ramet.store.team_store import TeamStore
from ramet.system.threads import call_without_blocking
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.waits import PendingWait, WaitRegistry
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.team.turn.approval_rules import ApprovalRules

logger = logging.getLogger(__name__)

Approver = Callable[[ApprovalRequested], ApprovalAnswer | Awaitable[ApprovalAnswer]]
"""Receives one request at a time, oldest first. It is cancelled if the request is withdrawn or answered elsewhere."""


class ApprovalQueue:
    """The approval requests of all agents in a team.

    A request and its answer are stored in the agent's turn until the call has a result. A call that runs again after
    a restart therefore finds its request, instead of making another.
    """

    def __init__(
        self,
        *,
        store: TeamStore,
        event_log: EventLog,
        agents: AgentRegistry,
        waits: WaitRegistry,
        scheduler: Scheduler,
        policy: ApprovalPolicy,
        approver: Approver | None,
        rules: ApprovalRules,
    ) -> None:
        self._store = store
        self._event_log = event_log
        self._agents = agents
        self._waits = waits
        self._scheduler = scheduler
        self._policy = policy
        self._approver = approver
        self._rules = rules
        self._approver_lock = asyncio.Lock()
        self._approver_tasks: dict[int, asyncio.Task[None]] = {}
        """By request seq, the task that passes the request to the approver."""

    @property
    def can_approve(self) -> bool:
        """False if the policy denies every request, whoever would answer it."""
        return self._policy != "never"

    @property
    def can_approve_escalation(self) -> bool:
        return self._policy in ("allow", "suspend") or (self._policy == "on-request" and self._approver is not None)

    # The user's side

    def list_pending_requests(self) -> list[ApprovalRequested]:
        """Return the committed requests that have no answer, oldest first."""
        seqs = sorted(record.request_seq for _, record in self._list_pending_records())
        return [self._store.load_approval_request(seq) for seq in seqs]

    def resolve_request(self, request_seq: int, answer: ApprovalAnswer, reason: str) -> None:
        """Answer a pending request, whether or not its turn is running. Raises `Refused` if there is none."""
        for agent, record in self._list_pending_records():
            if record.request_seq == request_seq:
                self._apply_user_answer(agent, record, answer, reason)
                return
        raise Refused(f"Approval request {request_seq} does not exist, or was already answered or withdrawn.")

    # The turn's side

    def will_request_approval(self, agent: Agent, tool_name: str) -> bool:
        """Return whether the agent's current call, to `tool_name`, is certain to ask before it has any effect."""
        # A hook can ask about any tool, and may not do so again. The shell tools always ask about their command.
        subjects = (self._load_subject(record) for record in agent.turn.approvals if record.is_durable)
        return self._rules.requires_approval(tool_name) or any(not isinstance(subject, ToolUse) for subject in subjects)

    def decide_without_asking(self, agent: Agent, subject: ApprovalSubject) -> bool | None:
        """Return what the rules and the agent's permissions decide, or None if `subject` needs `open_request`.

        Raises `Refused` if a rule denies `subject`.
        """
        spec = agent.spec
        rule = self._rules.find_rule(subject)
        if rule and rule.decision == "deny":
            raise Refused(f"You may not {describe_action(subject)}: {rule.format_origin()} forbids it.")
        exceeds_sandbox = isinstance(subject, SandboxEscalation | HostAccess)
        if exceeds_sandbox and not _may_escalate(spec):
            return False
        if (rule and rule.decision == "ask") or self.find_record(agent, subject):
            return None
        if not exceeds_sandbox or spec.permissions.mode == "danger-full-access":
            return True
        if rule and isinstance(subject, SandboxEscalation):
            self.record_decision(agent, subject, "", is_approved=True)
        return True if rule else None

    def can_skip_sandbox(self, spec: AgentSpec, subject: CommandExecution) -> bool:
        """Return whether a rule lets `subject` leave the sandbox unasked. Only the sandbox enforces rules on files."""
        return _may_escalate(spec) and not self._rules.has_file_rules and self._rules.is_allowed(subject)

    def find_record(self, agent: Agent, subject: ApprovalSubject) -> ApprovalRecord | None:
        """Return the durable request that the agent's current call has already made for exactly `subject`."""
        for record in agent.turn.approvals:
            if record.is_durable and self._load_subject(record) == _resolve_directory(agent.spec, subject):
                return record
        return None

    def record_decision(self, agent: Agent, subject: ApprovalSubject, reason: str, *, is_approved: bool) -> None:
        """Record a request that has been decided without the user, and its answer."""
        record = self._emit_request(agent.spec, subject, reason, is_durable=False)
        self._record_answer(agent, record, "once" if is_approved else None)

    @contextmanager
    def open_request(
        self, agent: Agent, subject: ApprovalSubject, reason: str, *, is_durable: bool
    ) -> Iterator[ApprovalRecord]:
        """Yield the call's earlier request for `subject`, or a new one. It has an answer unless the user must decide.

        An unanswered request is withdrawn when the block ends, unless it `is_durable` and its turn can be resumed.
        """
        turn = agent.turn
        record = self.find_record(agent, subject)
        if record is None:
            record = self._emit_request(agent.spec, subject, reason, is_durable=is_durable)
            agent.add_approval(record)
        if record.is_approved is None:
            self._apply_policy(agent, record, subject)
        try:
            yield record
        finally:
            if record.is_approved is None and not (record.is_durable and agent.state.turn is turn):
                self._record_answer(agent, record, None)

    async def wait_for_answer(self, agent: Agent, record: ApprovalRecord) -> None:
        """Return when `record` has an answer, or when its turn is suspended or has ended."""
        if self._approver is None:
            description = f"approval request {record.request_seq} ({agent.path} asks to {record.action})"
            wait = PendingWait(agent, [agent], lambda: record.is_approved is not None, False, user_request=description)
            await self._scheduler.wait_for(wait)
            return
        task = asyncio.create_task(self._call_approver(self._approver, agent, record))
        self._approver_tasks[record.request_seq] = task
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            if self._approver_tasks.get(record.request_seq) is task:  # A resumed turn may have replaced it.
                del self._approver_tasks[record.request_seq]
        if not task.cancelled():
            task.result()

    # Requests

    def _list_pending_records(self) -> list[tuple[Agent, ApprovalRecord]]:
        return [
            (agent, record)
            for agent in self._agents.active_agents
            for record in agent.turn.approvals
            if record.is_approved is None
            and record.request_seq <= self._event_log.last_published_seq
            and (record.is_durable or record.request_seq in self._approver_tasks)
        ]

    def _load_subject(self, record: ApprovalRecord) -> ApprovalSubject:
        subject = self._store.load_approval_request(record.request_seq).subject
        assert subject, "Only events of the first format have no subject, and that format has no records"
        return subject

    def _emit_request(
        self, spec: AgentSpec, subject: ApprovalSubject, reason: str, *, is_durable: bool
    ) -> ApprovalRecord:
        subject = _resolve_directory(spec, subject)
        rule = self._rules.find_rule(subject)
        justification = f"Decided by {rule.format_origin()}." if rule and rule.decision == "allow" else ""
        if rule and rule.decision == "ask":
            justification = f"Asked because of {rule.format_origin()}."
        if isinstance(subject, SandboxEscalation):
            justification = f"{subject.justification} {justification}".strip()
        offers = self._rules.list_offers(subject) if self._can_ask_user(subject, is_durable) else []
        request = ApprovalRequested(
            agent=spec.path,
            command=format_subject(subject),
            directory=subject.directory
            if isinstance(subject, SandboxEscalation | CommandExecution)
            else spec.directory,
            justification=f"{justification} {reason}".strip(),
            subject=subject,
            offered_rules=tuple(offer.description for offer in offers),
        )
        return ApprovalRecord(self._event_log.emit_event(request), describe_action(subject), is_durable)

    # Answers

    def requires_person(self, subject: ApprovalSubject) -> bool:
        """A program's `requires_approval` demands a person's answer, so no setting or hook can approve such a call."""
        return isinstance(subject, ToolUse) and self._rules.requires_approval(subject.tool)

    def _get_policy(self, subject: ApprovalSubject) -> ApprovalPolicy:
        return "suspend" if self.requires_person(subject) and self._policy != "never" else self._policy

    def _can_ask_user(self, subject: ApprovalSubject, is_durable: bool) -> bool:
        policy = self._get_policy(subject)
        if self._approver:
            return policy in ("on-request", "suspend")
        return policy == "suspend" and is_durable

    def _apply_policy(self, agent: Agent, record: ApprovalRecord, subject: ApprovalSubject) -> None:
        """Answer `record`, unless the user must. A request that was deferred stays so if a later run cannot ask."""
        policy = self._get_policy(subject)
        if policy == "allow" or self._rules.is_allowed(subject):
            self._record_answer(agent, record, "once")
        elif self._can_ask_user(subject, record.is_durable) or (record.is_deferred and policy == "on-request"):
            if self._approver is None:
                agent.defer_approval(record)
        else:
            reason = "Only a direct tool call can wait for an approval." if policy == "suspend" else ""
            self._record_answer(agent, record, None, reason)

    async def _call_approver(self, approver: Approver, agent: Agent, record: ApprovalRecord) -> None:
        async with self._approver_lock:
            await self._event_log.wait_for_commit()
            request = self._store.load_approval_request(record.request_seq)
            try:
                answer = await call_without_blocking(approver, request)
            except Exception:
                logger.exception("The approver raised an exception, so request %d is denied", request.seq)
                answer = False
            if record.is_approved is None:
                self._apply_user_answer(agent, record, answer)

    def _apply_user_answer(self, agent: Agent, record: ApprovalRecord, answer: object, reason: str = "") -> None:
        """Any `answer` other than True or an `ApprovalScope` denies the request."""
        if not isinstance(answer, str) or answer not in get_args(ApprovalScope):
            self._record_answer(agent, record, "once" if answer is True else None, reason)
            return
        scope = self._rules.remember_approval(self._load_subject(record), answer)  # type: ignore[arg-type]
        self._record_answer(agent, record, scope)
        if scope != "once":
            for other_agent, other_record in self._list_pending_records():
                if self._rules.is_allowed(self._load_subject(other_record)):
                    self._record_answer(other_agent, other_record, "once")

    def _record_answer(
        self, agent: Agent, record: ApprovalRecord, scope: ApprovalScope | None, reason: str = ""
    ) -> None:
        """Store the answer, which is a denial if `scope` is None, and wake the call."""
        agent.answer_approval(record, is_approved=scope is not None, reason=reason)
        answer = ApprovalAnswered(
            agent=agent.path,
            request=record.request_seq,
            approved=scope is not None,
            scope=scope or "once",
            action=record.action,
        )
        self._event_log.emit_event(answer)
        self._waits.complete_satisfied_waits(agent)
        approver_task = self._approver_tasks.get(record.request_seq)
        if approver_task and approver_task is not asyncio.current_task():
            approver_task.cancel()


def format_subject(subject: ApprovalSubject) -> str:
    """Return the text that the user must see in full before they approve `subject`."""
    match subject:
        case SandboxEscalation() | CommandExecution():
            return subject.command
        case HostAccess():
            return f"{subject.host}:{subject.port}"
        case ToolUse():
            return f"{subject.tool} {subject.arguments}"


def _resolve_directory(spec: AgentSpec, subject: ApprovalSubject) -> ApprovalSubject:
    if isinstance(subject, SandboxEscalation | CommandExecution):
        return replace(subject, directory=str(Path(spec.directory, subject.directory)))
    return subject


def _may_escalate(spec: AgentSpec) -> bool:
    return spec.permissions.may_escalate and not spec.read_only_shell
