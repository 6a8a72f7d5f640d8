"""One small tool-calling request, which shows whether a model can drive an agent."""

from ramet.conversation.items import PromptPrefix, ToolSpec, UserMessage
from ramet.providers.protocol import Completion, ProviderError, Request
from ramet.providers.router import ModelRouter
from ramet.settings.schema import Effort

_TOOL = ToolSpec(
    "report_status",
    "Reports the status of a connection test.",
    {"type": "object", "properties": {"status": {"type": "string"}}, "required": ["status"]},
)
_PROMPT_PREFIX = PromptPrefix("You are testing a connection. Reply with one tool call and no text.", (_TOOL,))


async def request_tool_call(router: ModelRouter, model: str, effort: Effort | None) -> Completion:
    """Ask `model` for one tool call, and close `router`. Raise `ProviderError` unless the reply has that call."""
    request = Request(
        agent="/doctor",
        model=model,
        effort=effort,
        prompt_prefix=_PROMPT_PREFIX,
        items=[UserMessage(f'Call {_TOOL.name} with the status "ok".')],
        ends_after=_TOOL.name,
    )
    try:
        completion = await router.request_completion(request, lambda kind, text: None)
    finally:
        await router.close()
    if not any(call.name == _TOOL.name for call in completion.reply.calls):
        raise ProviderError(f"{model} replied without the requested tool call: {completion.reply.text!r:.200}")
    return completion
