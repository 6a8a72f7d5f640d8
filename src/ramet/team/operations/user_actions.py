"""The actions that only the user can take: prompts, messages to any agent, mode and model changes, and resuming."""

from msgspec.structs import replace

from ramet.conversation.items import Attachment, Note, UserMessage
from ramet.errors import Refused
from ramet.events.agent_spec import AgentSpec, JsonSchema
from ramet.events.types import InstructionsLoaded, ModeChanged
from ramet.settings.config import Config
from ramet.store.records import TeamState
from ramet.store.snapshot_store import SnapshotStore, TeamCapture
from ramet.store.team_directory import TeamDirectory
from ramet.store.team_store import TeamStore
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.turn_runner import TurnRunner
from ramet.team.state.agent import USER_REQUESTER, Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.team.state.goal import RootGoal, validate_goal
from ramet.team.state.limits import LimitEnforcer
from ramet.team.state.output_schema import compile_schema
from ramet.text.encoding import MAX_PROMPT_CHARS, replace_lone_surrogates, validate_text
from ramet.text.truncation import truncate_to_line


class UserActions:
    """Each method changes state synchronously. The caller awaits the commit."""

    def __init__(
        self,
        *,
        config: Config,
        team_directory: TeamDirectory,
        team_state: TeamState,
        store: TeamStore,
        event_log: EventLog,
        agents: AgentRegistry,
        limits: LimitEnforcer,
        goal: RootGoal,
        scheduler: Scheduler,
        runner: TurnRunner,
    ) -> None:
        self._config = config
        self._team_directory = team_directory
        self._team_state = team_state
        self._store = store
        self._snapshots = SnapshotStore(store.database)
        self._event_log = event_log
        self._agents = agents
        self._limits = limits
        self._goal = goal
        self._scheduler = scheduler
        self._runner = runner

    def send_prompt(
        self,
        text: str | None,
        output_schema: JsonSchema | None,
        check: str | None = None,
        attachments: tuple[Attachment, ...] = (),
    ) -> None:
        """Send a prompt to the root. It joins the root's active turn, or starts a new one.

        `check` becomes the root's goal. `text` can then be None, for a prompt that only states the goal or
        only has attachments.
        """
        check = None if check is None else validate_goal(check)
        if text is None:
            text = f"Work until this command passes: {check}" if check else ""
        message = _build_user_message(text, "prompt", attachments)
        capture = self._capture_team()
        self._set_root_output_schema(output_schema)
        if check:
            self._goal.set_command(check)
        self._queue_prompt(self._agents.root, message, capture)
        self._scheduler.set_root_program(False)

    def send_message(
        self, recipient: Agent, text: str, attachments: tuple[Attachment, ...], *, should_wake: bool
    ) -> None:
        message = _build_user_message(text, "message", attachments)
        if recipient.is_closed:
            raise Refused(f"{recipient.path} is closed.")
        if should_wake:
            self._queue_prompt(recipient, message, self._capture_team())
        else:
            self._team_directory.mark_used()
            self._scheduler.send_item(recipient, message, "message")

    def resume_team(self, output_schema: JsonSchema | None) -> None:
        """Resume every unfinished turn. If the root's last turn failed, start another."""
        self._set_root_output_schema(output_schema)
        self._team_directory.mark_used()
        self._runner.resume_turns()
        self._scheduler.set_root_program(False)
        root = self._agents.root
        if root.state.status == "errored":
            error_message = truncate_to_line(root.state.answer, 300)
            note = Note(f"Your last turn ended with an error: {error_message} Continue from there.")
            self._scheduler.send_item(root, note, "task", USER_REQUESTER)

    def begin_user_request(self) -> None:
        """Prepare for new work: reload the instructions, reset the spawn and request counts, and resume turns."""
        instructions = replace_lone_surrogates(self._config.load_instructions())
        self._team_directory.mark_used()
        self._update_instructions(instructions)
        self._limits.reset_counts()  # This also saves the new `instructions_seq`.
        self._runner.resume_turns()

    def set_proactive(self, is_proactive: bool) -> None:
        if self._team_state.proactive != is_proactive:
            self._team_state.proactive = is_proactive
            self._store.save_team_state(self._team_state)
            self._event_log.emit_event(ModeChanged(proactive=is_proactive))

    def update_root_spec(self, root_spec: AgentSpec) -> None:
        """Replace the root's spec, and restrict every other agent to the root's new permissions."""
        for agent in self._agents.by_path.values():
            if agent.is_root:
                new_spec = root_spec
            else:
                new_spec = replace(agent.spec, permissions=agent.spec.permissions.intersect(root_spec.permissions))
            if new_spec != agent.spec:
                self._agents.update_spec(agent, new_spec)

    def _capture_team(self) -> TeamCapture:
        self._store.database.commit_writes()  # Modified agent states are written only by a commit.
        return self._snapshots.capture_team()

    def _queue_prompt(self, recipient: Agent, message: UserMessage, capture: TeamCapture) -> None:
        """Send a task from the user, and store `capture` as the state to which a rewind of that task returns."""
        self.begin_user_request()
        seq = self._scheduler.send_item(recipient, message, "task", USER_REQUESTER)
        self._snapshots.save_snapshot(seq, capture)

    def _set_root_output_schema(self, output_schema: JsonSchema | None) -> None:
        if output_schema is not None:
            compile_schema(output_schema)
        self._agents.root.set_output_schema(output_schema)

    def _update_instructions(self, text: str) -> None:
        """Emit an `instructions_loaded` event, unless `text` is what the previous one holds."""
        previous_seq = self._team_state.instructions_seq
        if not text and not previous_seq:
            return
        note = Note(text or "The instructions given earlier no longer apply.", "instructions")
        if not previous_seq or self._store.load_item(previous_seq) != note:
            self._team_state.instructions_seq = self._event_log.emit_event(InstructionsLoaded(item=note))


def _build_user_message(text: str, label: str, attachments: tuple[Attachment, ...]) -> UserMessage:
    return UserMessage(validate_text(text, label, MAX_PROMPT_CHARS, allows_blank=bool(attachments)), attachments)
