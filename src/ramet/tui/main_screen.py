"""The main screen: its key bindings, the actions behind keys and slash commands, and the redraw loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import ClassVar

from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.reactive import Reactive
from textual.screen import Screen
from textual.widget import Widget

from ramet.errors import RametError, Refused
from ramet.events.agent_spec import ROOT
from ramet.events.approvals import ApprovalAnswer
from ramet.settings.config import parse_override
from ramet.text.encoding import escape_control_characters
from ramet.tui.change_dialogs import DiffScreen, PromptPickerScreen, RewindChoice
from ramet.tui.controller import TeamController
from ramet.tui.dialogs import HelpScreen, TeamPickerScreen
from ramet.tui.main_layout import MainLayout
from ramet.tui.rendering.agent_labels import SPINNER_FRAME_SECONDS
from ramet.tui.rendering.block_renderer import render_block
from ramet.tui.rendering.styled_text import ERROR
from ramet.tui.rendering.syntax_highlighting import load_lexer, take_pending_languages
from ramet.tui.slash_commands import ParsedCommand, parse_command
from ramet.tui.status_message import StatusMessage
from ramet.tui.team_session import TeamSession
from ramet.tui.widgets.prompt_input import PromptInput

logger = logging.getLogger(__name__)

_MIN_REDRAW_INTERVAL_SECONDS = 0.06
_ERROR_TIMEOUT_SECONDS = 10

_ACTIONS_BY_KEY = {
    "escape": "unfocus_or_interrupt",
    "ctrl+x": "interrupt_agent(True)",
    "ctrl+c": "clear_or_stop",
    "ctrl+q": "quit",
    "ctrl+y": "answer_approval(True)",
    "ctrl+g": "answer_approval('team')",
    "ctrl+l": "answer_approval('always')",
    "ctrl+n": "answer_approval(False)",
    "tab": "switch_focus",
    "alt+up,ctrl+up": "move_selection(-1)",
    "alt+down,ctrl+down": "move_selection(1)",
    "pageup": "scroll_pages(-1)",
    "pagedown": "scroll_pages(1)",
    "ctrl+home": "scroll_to_start",
    "ctrl+end": "follow_end",
    "ctrl+o": "toggle_folds",
    "ctrl+t": "cycle_tree_layout",
    "shift+tab": "toggle_mode",
    "ctrl+r": "pick_team",
    "f1": "show_help",
}


class MainScreen(Screen[None]):
    """The user's actions are drawn immediately. The team's events only request a redraw, which is rate-limited."""

    AUTO_FOCUS = "PromptInput"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(keys, action, priority=True) for keys, action in _ACTIONS_BY_KEY.items()
    ]

    focused: Reactive[Widget | None] = Reactive(None, repaint=False)
    """Overridden because Textual repaints the entire screen when the focus moves."""

    def __init__(self, session: TeamSession, main_layout: MainLayout, initial_prompt: str | None) -> None:
        super().__init__()
        self.main_layout = main_layout
        self._prompt_input = main_layout.prompt_input
        self._agent_tree = main_layout.agent_tree
        self._transcript_view = main_layout.transcript_view
        self._controller = TeamController(session, self._bind_session)
        self._controller_lock = asyncio.Lock()
        self._initial_prompt = initial_prompt
        self._redraw_requested = asyncio.Event()
        self._status_message = StatusMessage(self.redraw_now)

    @property
    def session(self) -> TeamSession:
        return self._controller.session

    def compose(self) -> ComposeResult:
        yield self.main_layout

    def on_mount(self) -> None:
        self.app.begin_capture_print(self)
        self.screen_layout_refresh_signal.subscribe(self, lambda _: self._redraw_requested.set())
        self._bind_session(is_same_team=False)
        self.run_worker(self._run_redraw_loop())
        if self._initial_prompt is not None:
            self._start_operation(partial(self._submit_text, ROOT, self._initial_prompt, allows_command=False))

    async def close_session(self) -> None:
        async with self._controller_lock:
            await self.session.close()

    # Drawing

    def redraw_now(self) -> None:
        if not (self.app.is_running and self.is_active and self.main_layout.is_attached):
            return  # A closing app detaches its widgets one by one, while timers and workers still run.
        self.main_layout.update_widgets(self.session, self._status_message.current)
        for language in take_pending_languages():
            self.run_worker(self._load_lexer(language))

    async def _run_redraw_loop(self) -> None:
        """Redraw on request, and for each spinner frame while agents are active. An idle team causes no redraw."""
        while True:
            self._redraw_requested.clear()
            has_active_agents = self._controller.has_active_agents
            if not has_active_agents and self.session.stderr.progress_line:
                self.session.write_stderr("\n")  # A cancelled download never terminates its progress line.
            self.redraw_now()
            await asyncio.sleep(_MIN_REDRAW_INTERVAL_SECONDS)
            timeout_seconds = SPINNER_FRAME_SECONDS - _MIN_REDRAW_INTERVAL_SECONDS if has_active_agents else None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._redraw_requested.wait(), timeout_seconds)

    async def _load_lexer(self, language: str) -> None:
        if await load_lexer(language):
            render_block.cache_clear()
            self._redraw_requested.set()

    def _bind_session(self, is_same_team: bool) -> None:
        self.session.on_change = self._redraw_requested.set
        self.session.on_rewind = partial(self._bind_session, is_same_team=False)
        if not is_same_team:
            self._transcript_view.reset_view_state()
        self._agent_tree.select_agent(self._agent_tree.selected_path if is_same_team else ROOT)
        self._redraw_requested.set()

    def on_screen_resume(self) -> None:
        self.main_layout.approval_panel.restart_delay()
        self.redraw_now()

    def watch_focused(self) -> None:
        self.redraw_now()

    def on_agent_tree_changed(self) -> None:
        self.redraw_now()

    def on_text_area_changed(self) -> None:
        self.clear_selection()
        if self._prompt_input.text.startswith("/"):
            self.redraw_now()  # The key hint bar lists the matching commands.
        self._redraw_requested.set()

    def on_print(self, event: events.Print) -> None:
        self.session.write_stderr(event.text)

    # Messages, approvals and the delegation mode

    def on_prompt_input_submitted(self, message: PromptInput.Submitted) -> None:
        self._status_message.clear_message()
        self._start_operation(partial(self._submit_text, self._agent_tree.selected_path, message.text))

    async def _submit_text(self, agent_path: str, text: str, *, allows_command: bool = True) -> None:
        """Run `text` as a command or send it. Blank text resumes the team. Rejected text is restored to the input."""
        try:
            parsed_command = parse_command(text) if allows_command else None
            if parsed_command:
                await self._run_command(parsed_command)
            elif text.strip():
                await self._controller.send_message(agent_path, text, wake=True)
                self._transcript_view.follow_end()
            else:
                await self._controller.resume_turns()
        except RametError:
            if not self._prompt_input.text:
                self._prompt_input.insert_text(text)
            raise

    async def _run_command(self, parsed_command: ParsedCommand) -> None:
        """The caller holds `_controller_lock`, so an asynchronous action can use the controller directly."""
        action = getattr(self, f"action_{parsed_command.command.action}")
        awaitable = action(*parsed_command.arguments)
        if awaitable is not None:
            await awaitable

    async def action_queue_message(self, text: str) -> None:
        await self._controller.send_message(self._agent_tree.selected_path, text, wake=False)

    async def action_set_goal(self, command: str) -> None:
        await self._controller.set_goal(None if command == "off" else command)

    def action_answer_approval(self, answer: ApprovalAnswer) -> None:
        panel = self.main_layout.approval_panel
        request = panel.request
        if request is not None and (not answer or panel.handle_approve_key(should_remember=answer is not True)):
            if self.session.approval_request is request:
                self.session.approval_request = None
            self._start_operation(partial(self.session.team.answer_approval, request, answer))
        self.redraw_now()

    def action_toggle_mode(self) -> None:
        self._start_operation(self._controller.toggle_mode, "Switching the mode…")

    # Interrupting, stopping and quitting

    def action_unfocus_or_interrupt(self) -> None:
        if self._agent_tree.is_focused:
            self._focus_input()
        elif self.session.view.agents[self._agent_tree.selected_path].activity:
            self.action_interrupt_agent(subtree=False)

    def action_interrupt_agent(self, subtree: bool) -> None:
        operation = partial(self._controller.interrupt_agent, self._agent_tree.selected_path, subtree=subtree)
        self._start_operation(operation, "Interrupting…")

    def action_clear_or_stop(self) -> None:
        """Clear the input. If it is empty, stop the team. If the team is idle too, exit on the second press."""
        request_confirmation = self._status_message.request_confirmation
        if self._prompt_input.text:
            self._prompt_input.take_text()
        elif not self._controller.has_active_agents:
            if request_confirmation("Press ctrl+c again to exit."):
                self.app.exit()
        elif not self.session.is_attached or request_confirmation(
            "Press ctrl+c again to stop the team, or ctrl+d to detach."
        ):
            self._start_operation(self._controller.stop_team, "Stopping the team…")

    @on(PromptInput.QuitRequested)
    def action_quit(self) -> None:
        prompt = "Agents are active. Quit again to stop them and exit."
        if not self._controller.would_close_stop_agents or self._status_message.request_confirmation(prompt):
            self.app.exit()

    # Navigation

    def on_key(self, event: events.Key) -> None:
        """Redirect what is typed in the tree to the input, where it addresses the selected agent."""
        if event.key == "ctrl+d":
            self.action_quit()
        elif event.key == "enter":
            self._focus_input()
        elif event.is_printable:
            self._focus_input()
            self._prompt_input.insert_text(event.character or "")

    def on_paste(self, event: events.Paste) -> None:
        self._focus_input()
        self._prompt_input.post_message(events.Paste(event.text))

    def on_text_selected(self) -> None:
        selected_text = self.get_selected_text()
        if selected_text:
            self._copy_to_clipboard(selected_text)
        self.clear_selection()

    def action_switch_focus(self) -> None:
        if self._agent_tree.is_focused:
            self._focus_input()
        elif self._agent_tree.display:
            self.set_focus(self._agent_tree)

    def action_move_selection(self, offset: int) -> None:
        self._agent_tree.action_move_selection(offset)

    def action_scroll_pages(self, page_count: int) -> None:
        if self._agent_tree.is_focused:
            self._agent_tree.move_selection_by_pages(page_count)
        else:
            self._transcript_view.scroll_by_pages(page_count)
            self.redraw_now()

    def action_scroll_to_start(self) -> None:
        self._transcript_view.scroll_to_start()
        self.redraw_now()

    def action_follow_end(self) -> None:
        self._transcript_view.follow_end()
        self.redraw_now()

    def action_toggle_folds(self) -> None:
        self._transcript_view.toggle_all_folds()
        self.redraw_now()

    def action_cycle_tree_layout(self) -> None:
        self.main_layout.cycle_tree_layout()
        self.redraw_now()
        self.set_focus(self._agent_tree if self.main_layout.tree_layout == "table" else self._prompt_input)

    def action_select_agent(self, name: str) -> None:
        self._agent_tree.select_agent(self._controller.resolve_agent_path(name))

    def action_copy_last_reply(self) -> None:
        agent_path = self._agent_tree.selected_path
        reply_text = self.session.transcripts.get_transcript(agent_path).last_reply_text
        if not reply_text:
            raise Refused(f"{agent_path} has no reply to copy.")
        self._copy_to_clipboard(escape_control_characters(reply_text))

    def action_show_help(self) -> None:
        self.app.push_screen(HelpScreen())

    # File changes and rewinding

    async def action_show_diff(self) -> None:
        with self._status_message.show_progress("Comparing the files…"):
            changed_files = await self._controller.list_changed_files()
        self.app.push_screen(DiffScreen(changed_files))

    async def action_merge_work(self, arguments: str) -> None:
        self.run_worker(self._run_merge(await self._controller.prepare_merge(arguments)))

    async def _run_merge(self, merge_work: Callable[[], Awaitable[str]]) -> None:
        with self._status_message.show_progress("Merging…"):
            result_text = await merge_work()
        self._status_message.show_text(result_text)

    async def action_undo_prompt(self) -> None:
        await self._rewind_team(None, keep_files=False)

    async def _rewind_team(self, prompt_number: int | None, *, keep_files: bool) -> None:
        """Put the rewound prompt in the input, so that the user can edit it and send it again."""
        with self._status_message.show_progress("Rewinding…"):
            result = await self._controller.rewind_team(prompt_number, keep_files=keep_files)
        self._agent_tree.select_agent(result.prompt.agent)
        if not self._prompt_input.text:
            self._prompt_input.insert_text(result.prompt.text)
        self._status_message.show_text(f"{result.format_counts('removed')} /redo takes this back.")

    async def action_redo_rewind(self) -> None:
        with self._status_message.show_progress("Redoing…"):
            result = await self._controller.redo_rewind()
        self._status_message.show_text(result.format_counts("returned"))

    async def action_pick_prompt(self) -> None:
        self.app.push_screen(PromptPickerScreen(await self._controller.list_prompts()), self._rewind_to_picked_prompt)

    def _rewind_to_picked_prompt(self, choice: RewindChoice | None) -> None:
        if choice:
            self._start_operation(partial(self._rewind_team, choice.prompt_number, keep_files=choice.keep_files))

    # Teams and settings

    async def action_open_new_team(self) -> None:
        with self._status_message.show_progress("Opening a new team…"):
            await self._controller.open_team(None)

    def action_pick_team(self) -> None:
        self._start_operation(self._show_team_picker, "Listing the teams…")

    async def _show_team_picker(self) -> None:
        teams = await self._controller.list_stored_teams()
        open_team_id = None if self.session.is_disconnected else self.session.team.id
        self.app.push_screen(TeamPickerScreen(teams, open_team_id), self._open_picked_team)

    def _open_picked_team(self, team_id: str | None) -> None:
        if team_id:
            self._start_operation(partial(self._controller.open_team, team_id), "Opening the team…")

    async def action_change_model(self, model_name: str) -> None:
        with self._status_message.show_progress(f"Switching to {model_name}…"):
            await self._controller.change_setting("model", model_name)
        self._status_message.show_text(f"The root's model is {self.session.view.agents[ROOT].spec.model}.")

    async def action_change_setting(self, assignment: str) -> None:
        with self._status_message.show_progress(f"Setting {assignment}…"):
            await self._controller.change_setting(*parse_override(assignment))
        self._status_message.show_text(f"Set {assignment}.")

    # Helpers

    def _start_operation(self, operation: Callable[[], Awaitable[None]], progress_text: str = "") -> None:
        """Run `operation` in a worker, so that keys are not blocked, after all operations that were started before it.

        A `RametError` is displayed in the status bar.
        """

        async def run_operation() -> None:
            try:
                with self._status_message.show_progress(progress_text) if progress_text else nullcontext():
                    async with self._controller_lock:
                        await operation()
            except RametError as error:
                logger.debug("An operation failed with %s", type(error).__name__)  # The message can quote user input.
                self._status_message.show_text(str(error), ERROR, _ERROR_TIMEOUT_SECONDS)

        self.run_worker(run_operation())

    def _focus_input(self) -> None:
        if self.main_layout.tree_layout == "table":
            self.main_layout.tree_layout = "sidebar"
        self.set_focus(self._prompt_input)

    def _copy_to_clipboard(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self._status_message.show_text(f"Copied {len(text):,} characters.")
