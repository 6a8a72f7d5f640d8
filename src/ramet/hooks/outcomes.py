"""Interprets the exit codes and the output of hooks, and combines those of one event."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from ramet.hooks.declarations import CommandHook, Hook
from ramet.hooks.process import HookExit
from ramet.hooks.tool_views import ToolView
from ramet.text.encoding import parse_json, replace_lone_surrogates
from ramet.text.truncation import truncate_to_line

_BLOCKING_EXIT_CODE = 2
_MAX_ERROR_CHARS = 500
_PLAIN_CONTEXT_EVENTS = ("SessionStart", "UserPromptSubmit", "SubagentStart")


class _PermissionDecision(Struct):
    behavior: Literal["allow", "deny"]
    message: str | None = None
    updated_input: dict[str, Any] | None = field(default=None, name="updatedInput")


class _EventOutput(Struct, rename="camel"):
    additional_context: str | None = None
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    decision: _PermissionDecision | None = None


class _Output(Struct, rename="camel"):
    should_continue: bool | None = field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "allow", "block", "deny"] | None = None
    reason: str | None = None
    hook_specific_output: _EventOutput | None = None


class HookOutcome(Struct):
    """What the hooks of one event ask for. Every list is in the order of the hooks."""

    block_reasons: list[str] = []
    ask_reasons: list[str] = []
    stop_reasons: list[str] = []
    contexts: list[str] = []
    """Text for the model."""
    notices: list[str] = []
    """Text for the user."""
    updated_inputs: list[tuple[ToolView, dict[str, Any]]] = []
    is_allowed: bool = False
    """Whether a hook has approved a permission request."""

    def add_outcome(self, other: "HookOutcome") -> None:
        self.block_reasons += other.block_reasons
        self.ask_reasons += other.ask_reasons
        self.stop_reasons += other.stop_reasons
        self.contexts += other.contexts
        self.notices += other.notices
        self.updated_inputs += other.updated_inputs
        self.is_allowed |= other.is_allowed


def build_failure_outcome(hook: Hook | CommandHook, problem: str) -> HookOutcome:
    """Warn the user. The action proceeds, except with `onFailure = "block"` or if a program's guard has failed."""
    message = f"{hook.label} {truncate_to_line(problem, _MAX_ERROR_CHARS)}"
    should_block = hook.event == "PreToolUse" if isinstance(hook, Hook) else hook.blocks_on_failure
    return HookOutcome(block_reasons=[message] if should_block else [], notices=[message])


def interpret_exit(hook: CommandHook, hook_exit: HookExit, view: ToolView | None) -> HookOutcome:
    code, stdout, stderr = hook_exit
    try:
        document = parse_json(stdout) if stdout.startswith("{") else None
    except ValueError as error:
        document = None
        if code == 0:
            return build_failure_outcome(hook, f"printed invalid JSON: {error}")
    outcome = interpret_output(hook, document, view)
    if code == _BLOCKING_EXIT_CODE:
        if stderr or not outcome.block_reasons:
            outcome.block_reasons = [stderr or f"{hook.label} gave no reason."]
    elif code:
        outcome.add_outcome(build_failure_outcome(hook, f"exited with code {code}. {stderr}"))
    elif stdout and document is None and hook.event in _PLAIN_CONTEXT_EVENTS:
        outcome.contexts.append(stdout)
    return outcome


def interpret_output(hook: Hook | CommandHook, document: object, view: ToolView | None) -> HookOutcome:
    """Interpret the JSON object that a command printed, or the value that a function returned."""
    if isinstance(document, str):
        return HookOutcome(contexts=[document] if document else [])
    try:
        output = msgspec.convert({} if document is None else document, _Output, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        return build_failure_outcome(hook, f"returned invalid output: {error}")
    event_output = output.hook_specific_output or _EventOutput()
    default_reason = f"{hook.label} gave no reason."
    outcome = HookOutcome(
        contexts=list(filter(None, [event_output.additional_context])),
        notices=list(filter(None, [output.system_message])),
    )
    if output.should_continue is False:
        outcome.stop_reasons.append(output.stop_reason or default_reason)
    if output.decision in ("block", "deny"):
        outcome.block_reasons.append(output.reason or default_reason)
    if event_output.permission_decision == "deny":
        outcome.block_reasons.append(event_output.permission_decision_reason or default_reason)
    if event_output.permission_decision in ("ask", "defer"):
        outcome.ask_reasons.append(event_output.permission_decision_reason or default_reason)
    if view and event_output.updated_input is not None:
        outcome.updated_inputs.append((view, event_output.updated_input))
    decision = event_output.decision
    if decision and decision.behavior == "deny":
        outcome.block_reasons.append(decision.message or default_reason)
    elif decision and view:  # An approval of other arguments does not cover the request.
        outcome.is_allowed = decision.updated_input in (None, view.tool_input)
    return outcome


def join_texts(texts: list[str]) -> str:
    """Join distinct texts. A hook that runs for each file of a patch often repeats itself."""
    return replace_lone_surrogates("\n".join(dict.fromkeys(texts)))
