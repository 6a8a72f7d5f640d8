"""Renders the prompt templates and the identity note of one agent."""

import json
import sys
import time
from collections.abc import Sequence

from ramet.agent.prompts import render_prompt
from ramet.conversation.items import Item, Note
from ramet.events.agent_spec import get_parent_path
from ramet.settings.schema import Settings
from ramet.team.state.agent import Agent
from ramet.team.state.prompt_profile import PromptProfile
from ramet.text.formatting import join_names


class AgentPrompts:
    """The text that ramet writes for one agent, in the variant of its prompt profile."""

    def __init__(
        self,
        agent: Agent,
        profile: PromptProfile,
        settings: Settings,
        remote_source_directory: str | None,
        can_approve_escalation: bool,
    ) -> None:
        """`remote_source_directory` is the team's working directory if the agent runs on a worker, or else None."""
        self.profile = profile
        self._agent = agent
        self._settings = settings
        self._can_approve_escalation = can_approve_escalation
        self._remote_source_directory = remote_source_directory

    def render_prompt(self, name: str, **values: object) -> str:
        return render_prompt(name, self._settings.prompts, self.profile.prompt_variant, **values)

    def format_identity(self) -> str:
        """Return the note that states the agent's path, directory, sandbox and the requirements on its answer."""
        spec = self._agent.spec
        parent_path = get_parent_path(spec.path)
        date = f"Date: {time.strftime('%F')}."
        lines = [f"Directory: {self._format_directory()}. {date}" if spec.has_workspace else date]
        has_worktree = spec.worktree and spec.has_workspace
        if has_worktree:
            lines.append("That is your own git worktree: edit only there. It is merged for you when you are done.")
        if has_worktree and self._remote_source_directory is not None:
            lines.append(
                "It lacks the files that git ignores, such as installed dependencies, unless set-up made them."
            )
        if spec.check:
            lines.append(f"Your answer is accepted only if this command passes: {spec.check}")
        prompt_name = "subagent" if parent_path else "root"
        variant = "program" if spec.has_program_role else self.profile.prompt_variant
        lines.append(render_prompt(prompt_name, self._settings.prompts, variant, path=spec.path, parent=parent_path))
        schema = self._agent.state.output_schema
        if schema is not None:
            lines.append(f"Your final answer must be JSON alone, matching this JSON Schema: {json.dumps(schema)}")
        return "\n".join(filter(None, lines))

    def invalidate_outdated_identity(self, items: Sequence[Item]) -> None:
        """Request a new identity note if the last in `items` describes another sandbox, as it can after a resume."""
        notes = (item for item in reversed(items) if isinstance(item, Note) and item.topic == "identity")
        note = next(notes, None)
        if note and self._agent.spec.has_workspace and self._format_directory() not in note.text:
            self._agent.invalidate_identity_note()

    def format_mode_note(self, is_proactive: bool) -> str:
        """Return the note on the delegation mode, or "" if the agent needs none."""
        notified_mode = self._agent.state.notified_proactive_mode
        if notified_mode == is_proactive or self._agent.spec.has_program_role:
            return ""
        is_essential = self._agent.is_root and (is_proactive or notified_mode)
        if not is_essential and not self.profile.always_states_delegation_mode:
            return ""
        return self.render_prompt("proactive" if is_proactive else "explicit")

    def format_retry_hint(self, tool_name: str) -> str:
        """Return the text to append to the output of a failed call to `tool_name`, or ""."""
        if tool_name == "exec_command" and self._agent.turn.failed_call_count < self.profile.max_retry_hints:
            return f"\n\n{self.render_prompt('failure')}"
        return ""

    def _format_directory(self) -> str:
        sandbox = self._format_sandbox()
        if self._remote_source_directory is not None:
            return f"a copy of {self._remote_source_directory} on another machine, so use relative paths ({sandbox})"
        directory = self._agent.spec.directory if self.profile.shows_absolute_paths else "."
        return f"{directory} ({sys.platform}; {sandbox})"

    def _format_sandbox(self) -> str:
        permissions = self._agent.spec.permissions
        parts: list[str] = ["read-only commands" if self._agent.spec.read_only_shell else permissions.mode]
        if permissions.mode == "danger-full-access" and not self._agent.spec.read_only_shell:
            return parts[0]
        is_read_only = self._agent.spec.read_only_shell or permissions.mode == "read-only"
        writable_names = ["$TMPDIR"] if is_read_only else [*permissions.writable_roots, "/tmp", "$TMPDIR"]
        if self._settings.allowed_domains:
            parts.append(f"network only to {join_names(self._settings.allowed_domains)}")
        elif not permissions.network:
            parts.append("no network")
        if not self.profile.shows_absolute_paths:
            return ", ".join(parts)
        text = f"{', '.join(parts)}; {'writable' if is_read_only else 'also writable'}: {join_names(writable_names)}"
        if self._can_approve_escalation and permissions.may_escalate and not self._agent.spec.read_only_shell:
            return f"{text}; escalation is possible"
        return f"{text}; nobody can approve escalation"
