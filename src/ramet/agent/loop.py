"""The turn loop: request a reply, run its tool calls, and repeat until the model's answer is accepted."""

from ramet.agent.prompt_truncation import TruncationDetector
from ramet.agent.tool_dispatcher import ToolDispatcher
from ramet.agent.turn_service import TurnService
from ramet.conversation.items import Reply
from ramet.providers.protocol import AccountError, ContextOverflowError, ProviderError
from ramet.providers.router import ModelRouter
from ramet.workspace.agent_workspace import AgentWorkspace


async def run_turn(service: TurnService, models: ModelRouter, workspace: AgentWorkspace) -> None:
    """Run one turn from its stored state to its end.

    The loop has no state of its own: after a cancellation or a crash, calling it again resumes the turn.
    """
    snapshot = await service.begin_turn()
    dispatcher = ToolDispatcher(service, workspace, snapshot)
    truncation_detector = TruncationDetector()
    calls = snapshot.pending_calls
    has_answered = snapshot.has_answered
    while True:
        for call in calls:
            await dispatcher.run_call(call)
        # After a rebase that needs no model request, the answer is still valid, and is checked again.
        while has_answered and await service.validate_answer():
            check_failure = await dispatcher.run_check()
            if await service.submit_answer(check_failure):
                return
        try:
            reply = await _request_reply(service, models, truncation_detector)
        except ProviderError as error:
            await service.fail_turn(str(error), should_suspend_team=isinstance(error, AccountError))
            return
        calls = reply.calls
        has_answered = not reply.calls


async def _request_reply(service: TurnService, models: ModelRouter, truncation_detector: TruncationDetector) -> Reply:
    """Return the model's next reply, after compacting the history if it exceeds the context window."""
    while True:
        prepared = await service.prepare_request()
        try:
            completion = await models.request_completion(prepared.request, service.report_progress)
        except ContextOverflowError as error:
            await service.report_context_overflow(str(error), error.window)
            continue
        context_window = truncation_detector.detect_window(prepared.request, completion.usage.input_tokens)
        if context_window:
            await service.report_prompt_truncation(completion.usage, context_window)
            continue
        await service.record_completion(prepared.entry_count, prepared.is_summary, completion)
        if not prepared.is_summary:
            return completion.reply
