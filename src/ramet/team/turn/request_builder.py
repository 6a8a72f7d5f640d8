"""Builds an agent's next model request."""

from collections.abc import Sequence

from ramet.agent.turn_service import PreparedRequest
from ramet.conversation.items import Item, Note
from ramet.providers.protocol import Request
from ramet.store.records import TeamState
from ramet.store.team_store import TeamStore
from ramet.team.scheduling.work_summary import format_commands
from ramet.team.state.agent import Agent
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.prompt_prefixes import PromptPrefixRegistry
from ramet.team.turn.agent_prompts import AgentPrompts
from ramet.team.turn.compactor import HistoryCompactor
from ramet.team.turn.context_window import ContextWindow
from ramet.team.turn.mail_reader import MailReader
from ramet.team.turn.nested_instructions import NestedInstructions
from ramet.team.turn.turn_budget import TurnBudget
from ramet.workspace.git_status import GitStatusCache
from ramet.workspace.workspace import Workspace

_NESTED_INSTRUCTIONS_FRACTION = 0.25


class RequestBuilder:
    """Appends new input to the history, and turns the history into a request that fits the context window."""

    def __init__(
        self,
        agent: Agent,
        *,
        team_state: TeamState,
        store: TeamStore,
        histories: HistoryCache,
        prefixes: PromptPrefixRegistry,
        workspace: Workspace,
        prompts: AgentPrompts,
        window: ContextWindow,
        mail_reader: MailReader,
        compactor: HistoryCompactor,
        git_status: GitStatusCache,
        nested_instructions: NestedInstructions,
        budget: TurnBudget,
    ) -> None:
        self._agent = agent
        self._team_state = team_state
        self._store = store
        self._histories = histories
        self._prefixes = prefixes
        self._workspace = workspace
        self._prompts = prompts
        self._window = window
        self._mail_reader = mail_reader
        self._compactor = compactor
        self._git_status = git_status
        self._nested_instructions = nested_instructions
        self._budget = budget

    async def prepare_workspace_notes(self) -> None:
        if self._agent.spec.has_workspace and not self._agent.state.has_identity_note:
            await self._git_status.refresh()
        await self._workspace.prepare_change_notification(self._agent.path)

    def build_request(self) -> PreparedRequest:
        """Return the request for the next reply or, if the history is full, the request for a summary."""
        history = self._histories.get_history(self._agent)
        self._histories.append_instructions(self._agent, self._team_state.instructions_seq)
        self._mail_reader.read_mail()
        self._append_workspace_notes()
        self._append_nested_instructions()
        if self._window.is_full:
            if history.last_reply_index is not None:
                return self._prepare_request(self._compactor.build_summary_items(), is_summary=True)
            self._compactor.compact_without_summary()
        self._append_identity_and_mode_notes()
        budget_warning = self._budget.take_warning()
        if budget_warning:
            self._histories.append_note(self._agent, Note(budget_warning))
        return self._prepare_request(history.items, is_summary=False)

    def _append_workspace_notes(self) -> None:
        """Report commands that a restart has killed, and files that others have changed."""
        agent = self._agent
        lost_commands = agent.take_lost_commands()
        if lost_commands:
            text = f"ramet was restarted, which ended these commands, outcome unknown: {format_commands(lost_commands)}"
            self._histories.append_note(agent, Note(text))
            agent.set_running_commands(self._workspace.list_running_commands(agent.path))
        change_notification = self._workspace.take_change_notification(agent.path)
        if change_notification:
            self._histories.append_note(agent, Note(change_notification))

    def _append_nested_instructions(self) -> None:
        notes = self._nested_instructions.build_notes(self._histories.get_history(self._agent))
        for note in notes:
            token_limit = self._window.get_token_budget(_NESTED_INSTRUCTIONS_FRACTION / len(notes))
            self._histories.append_note(self._agent, self._window.truncate_item(note, token_limit))

    def _append_identity_and_mode_notes(self) -> None:
        """These notes come last, so that the items before them form a prefix that other agents share."""
        agent = self._agent
        is_proactive = self._team_state.proactive
        if agent.state.has_identity_note and agent.state.notified_proactive_mode == is_proactive:
            return
        history = self._histories.get_history(agent)
        if agent.is_root and not history.shared_prefix_length:
            history.shared_prefix_length = len(history.items)
        mode_text = self._prompts.format_mode_note(is_proactive)
        if mode_text:
            self._histories.append_note(agent, Note(mode_text, "mode"))
        if not agent.state.has_identity_note:
            self._histories.append_note(agent, Note(self._format_identity(), "identity"))
        agent.record_identity_and_mode_notes(is_proactive)

    def _format_identity(self) -> str:
        identity = self._prompts.format_identity()
        if not self._git_status.text or not self._agent.spec.has_workspace:
            return identity
        heading = "Git status of the original checkout:" if self._agent.spec.worktree else "Git status:"
        return f"{heading}\n{self._git_status.text}\n{identity}"

    def _prepare_request(self, items: Sequence[Item], *, is_summary: bool) -> PreparedRequest:
        spec = self._agent.spec
        history = self._histories.get_history(self._agent)
        items, attachments = self._window.limit_images(items)
        request = Request(
            agent=spec.path,
            model=spec.model,
            effort=spec.effort,
            prompt_prefix=self._prefixes.get_prefix(spec.prompt_prefix_id),
            items=tuple(items),
            shared=min(history.shared_prefix_length, len(items)),
            cache_key=_find_fork_origin(self._agent).spec.thread_id,
            needs_long_cache=self._agent.is_root or bool(self._agent.children),
            ends_after=self._prompts.profile.reply_ends_after,
            attachment_data=self._store.load_attachment_data(attachments),
        )
        return PreparedRequest(request, history.entry_count, is_summary)


def _find_fork_origin(agent: Agent) -> Agent:
    """Return the nearest agent, among `agent` and its ancestors, that is not a fork of its parent."""
    while agent.spec.fork and agent.parent:
        agent = agent.parent
    return agent
