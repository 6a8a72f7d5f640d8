"""The collaboration operations. Models, scripts, programs, MCP hosts and the command line all call these."""

from itertools import chain, islice

from ramet.conversation.items import Mail, MailType
from ramet.errors import Refused
from ramet.events.agent_spec import ROOT, is_in_subtree
from ramet.events.types import SubAgentActivity
from ramet.team.operations.caller import Caller
from ramet.team.operations.operation_events import record_operation
from ramet.team.operations.spawn import AgentSpawner
from ramet.team.operations.waiting import WaitOperations
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.turn_runner import TurnRunner
from ramet.team.scheduling.work_summary import find_last_text, format_progress, format_unmerged_work
from ramet.team.state.agent import RETURN_VALUE_REQUESTER, Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.naming import resolve_agent_path
from ramet.team.state.prompt_prefixes import PromptPrefixRegistry
from ramet.text.encoding import MAX_MESSAGE_CHARS, validate_text
from ramet.text.truncation import truncate_middle
from ramet.tools import collaboration
from ramet.tools.collaboration import (
    AgentList,
    AgentListEntry,
    AgentStatus,
    FollowupTaskArguments,
    InterruptAgentArguments,
    InterruptResult,
    ListAgentsArguments,
    SendMessageArguments,
    SendResult,
    SpawnAgentArguments,
    SpawnResult,
    format_agent_status,
)
from ramet.tools.definition import Tool
from ramet.workspace.workspace import Workspace

_MAX_UNMERGED_WORK_CHARS = 3000
_MAX_LISTED_AGENTS = 200
_MAX_LISTED_ANSWER_CHARS = 2000
_MAX_TOTAL_LISTED_ANSWER_CHARS = 24_000
_MAX_PREVIOUS_ANSWER_CHARS = 1000
_MAX_LAST_TEXT_CHARS = 2000
_MAX_CHANGED_FILES = 100


class CollaborationOperations:
    """Spawns, messages, interrupts and lists agents. An operation that is not allowed raises `Refused`."""

    def __init__(
        self,
        *,
        agents: AgentRegistry,
        histories: HistoryCache,
        prefixes: PromptPrefixRegistry,
        event_log: EventLog,
        scheduler: Scheduler,
        runner: TurnRunner,
        spawner: AgentSpawner,
        workspace: Workspace,
    ) -> None:
        self._agents = agents
        self._histories = histories
        self._prefixes = prefixes
        self._event_log = event_log
        self._scheduler = scheduler
        self._runner = runner
        self._spawner = spawner
        self._workspace = workspace

    async def spawn_agent(
        self, caller: Caller, arguments: SpawnAgentArguments, *, returns_value: bool = False
    ) -> SpawnResult:
        """Spawn a child. If `returns_value`, its answer is not sent as mail: read it with `wait_for_answer`."""
        requester = RETURN_VALUE_REQUESTER if returns_value else caller.requester
        with record_operation(self._event_log, caller, "spawn_agent", arguments.message) as receivers:
            child = await self._spawner.spawn_child(caller, arguments, requester)
            receivers.append(child)
        spec = child.spec
        worktree_directory = spec.directory if spec.worktree else None
        return SpawnResult(spec.path, spec.model, spec.permissions.mode, spec.effort, worktree_directory, spec.role)

    def cancel_children(self, children: list[Agent]) -> bool:
        """Interrupt the subtrees of the root's `children`. If the team is suspended, leave them and return False."""
        if self._runner.suspension_reason:
            return False
        for child in children:
            if not child.is_subtree_idle:
                self.interrupt_turn(child, ROOT, includes_subtree=True)
        return True

    async def send_message(self, caller: Caller, arguments: SendMessageArguments) -> SendResult:
        with record_operation(self._event_log, caller, "send_message", arguments.message) as receivers:
            target = self._agents.find_agent(caller.agent, arguments.target)
            receivers.append(target)
            self._send_mail(caller, target, "MESSAGE", arguments.message)
        if target.is_active or (target.is_root and self._scheduler.is_root_program):
            return SendResult(target.path, "Queued.")
        hint = "If you need its reply, wait_agent." if target.is_root else "followup_task would wake it."
        return SendResult(target.path, f"Queued, but it is idle and will not read this yet. {hint}")

    async def followup_task(self, caller: Caller, arguments: FollowupTaskArguments) -> SendResult:
        with record_operation(self._event_log, caller, "followup_task", arguments.message) as receivers:
            target = self._agents.find_agent(caller.agent, arguments.target)
            receivers.append(target)
            self.check_task_permission(caller, target)
            was_active = target.is_active
            self._send_mail(caller, target, "NEW_TASK", arguments.message)
        return SendResult(target.path, "Queued for its current turn." if was_active else "Queued. It starts a turn.")

    async def interrupt_agent(self, caller: Caller, arguments: InterruptAgentArguments) -> InterruptResult:
        with record_operation(self._event_log, caller, "interrupt_agent") as receivers:
            target = self._agents.find_agent(caller.agent, arguments.target)
            receivers.append(target)
            if target.is_root or target is caller.agent:
                raise Refused("Neither the root nor you yourself can be interrupted. To stop, give your final answer.")
            previous_status = format_status(target, _MAX_PREVIOUS_ANSWER_CHARS)
            last_text = self._find_last_text(target)
            changed_files = self._list_changed_files(target, includes_subtree=arguments.subtree)
            unmerged_work = self.interrupt_turn(target, caller.agent.path, includes_subtree=arguments.subtree)
        return InterruptResult(previous_status, unmerged_work or None, last_text or None, changed_files)

    async def list_agents(self, caller: Caller, arguments: ListAgentsArguments) -> AgentList:
        """List the subtree at `path_prefix`. If it has too many agents, active ones take precedence."""
        path = ROOT if arguments.path_prefix is None else resolve_agent_path(caller.agent.path, arguments.path_prefix)
        subtree_root = self._agents.by_path.get(path)
        if subtree_root is None:
            return AgentList([])
        candidates = subtree_root.iterate_subtree()
        omitted_count = max(0, 1 + subtree_root.descendant_count - _MAX_LISTED_AGENTS)
        if omitted_count:
            active_agents = (agent for agent in self._agents.active_agents if is_in_subtree(agent.path, path))
            candidates = chain(active_agents, (agent for agent in candidates if not agent.is_active))
        listed_agents = sorted(islice(candidates, _MAX_LISTED_AGENTS), key=lambda agent: agent.path)
        max_chars = min(_MAX_LISTED_ANSWER_CHARS, _MAX_TOTAL_LISTED_ANSWER_CHARS // len(listed_agents))
        entries = [_build_list_entry(agent, max_chars) for agent in listed_agents]
        return AgentList(entries, f"{omitted_count} more are left out. Narrow path_prefix." if omitted_count else None)

    def interrupt_turn(self, target: Agent, initiator: str, *, includes_subtree: bool) -> str:
        """Kill the commands and end the turn of `target`, and of its descendants if `includes_subtree`.

        Returns a line on each worktree that is left unmerged.
        """
        unmerged_lines = []
        for agent in target.iterate_subtree() if includes_subtree else [target]:
            if agent.path == initiator:
                continue
            self._workspace.kill_commands(agent.path)
            unmerged_work = format_unmerged_work(agent, self._workspace) if agent.is_active else ""
            if unmerged_work:
                self._event_log.emit_notice(agent.path, f"{unmerged_work}.")
                unmerged_lines.append(f"{agent.path}: {unmerged_work}.")
        detail = truncate_middle("\n".join(unmerged_lines), _MAX_UNMERGED_WORK_CHARS)
        self._scheduler.interrupt_agents(target, initiator, includes_subtree=includes_subtree, detail=detail)
        return detail

    def check_task_permission(self, caller: Caller, target: Agent) -> None:
        """Raise `Refused` if a task would let the caller use permissions or tools that only `target` has."""
        if target.is_root:
            raise Refused("The root takes tasks only from the user. Use send_message.")
        caller_spec = caller.agent.spec
        target_spec = target.spec
        if target_spec.has_program_role:  # Its tools and children can differ from those of the agent that spawned it.
            if caller.agent not in target.iterate_ancestors():
                raise Refused(f"{target.path} is not your descendant, so you may not give it tasks. Use send_message.")
            return
        has_writable_shell = not target_spec.read_only_shell and target_spec.permissions.mode != "read-only"
        if (
            not caller_spec.permissions.is_superset_of(target_spec.permissions)
            or (caller_spec.read_only_shell and has_writable_shell)
            or self._prefixes.has_additional_tools(target_spec.prompt_prefix_id, caller_spec.prompt_prefix_id)
        ):
            raise Refused(
                f"{target.path} has wider permissions than you, so you may not give it tasks. Use send_message."
            )

    def _find_last_text(self, agent: Agent) -> str:
        if not agent.is_active or not agent.turn.has_read_mail:
            return ""
        return truncate_middle(find_last_text(self._histories.get_history(agent).items), _MAX_LAST_TEXT_CHARS)

    def _list_changed_files(self, target: Agent, *, includes_subtree: bool) -> list[str]:
        """Return the files that the current turns have changed. The last entry counts any that exceed the limit."""
        names: set[str] = set()
        for agent in target.iterate_subtree() if includes_subtree else [target]:
            if agent.is_active:
                names.update(self._workspace.list_changed_files(agent.path, agent.turn.queued_at))
        listed_names = sorted(names)[:_MAX_CHANGED_FILES]
        omitted_count = len(names) - len(listed_names)
        return [*listed_names, f"and {omitted_count} more"] if omitted_count else listed_names

    def _send_mail(self, caller: Caller, target: Agent, mail_type: MailType, message: str) -> None:
        if target.is_closed:
            raise Refused(f"{target.path} is closed.")
        text = validate_text(message, "message", MAX_MESSAGE_CHARS)
        mail = Mail(mail_type, caller.agent.path, target.path, text, caller.attachments)
        event = SubAgentActivity(agent=target.path, kind="interacted", thread_id=target.spec.thread_id)
        self._event_log.emit_event(event)
        if mail_type == "NEW_TASK":
            self._scheduler.send_item(target, mail, "task", caller.requester, caller.call_id)
        else:
            self._scheduler.send_item(target, mail, "message", call_id=caller.call_id)


def _build_list_entry(agent: Agent, max_answer_chars: int) -> AgentListEntry:
    progress = format_progress(agent) if agent.is_active else None
    return AgentListEntry(agent.path, format_status(agent, max_answer_chars), agent.activity, progress)


def format_status(agent: Agent, max_answer_chars: int) -> AgentStatus:
    """Return the agent's status as tool results show it, with its answer or error truncated."""
    return format_agent_status(agent.state.status, truncate_middle(agent.state.answer, max_answer_chars))


def bind_collaboration_tools(operations: CollaborationOperations, waiting: WaitOperations) -> list[Tool[Caller]]:
    """Return the tools of the tool set "v2"."""
    return [
        collaboration.SPAWN_AGENT.bind(operations.spawn_agent),
        collaboration.SEND_MESSAGE.bind(operations.send_message),
        collaboration.FOLLOWUP_TASK.bind(operations.followup_task),
        collaboration.WAIT_AGENT.bind(waiting.wait_agent),
        collaboration.INTERRUPT_AGENT.bind(operations.interrupt_agent),
        collaboration.LIST_AGENTS.bind(operations.list_agents),
    ]
