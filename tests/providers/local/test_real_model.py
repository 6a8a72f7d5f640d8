"""All three wire formats against the embedded server, which implements each of them, with a real model.

The model is downloaded and converted once, into the user's cache directory.
"""

import asyncio
import json
import os
from pathlib import Path

import pytest
import pytest_asyncio

from ramet.conversation.items import Mail, Note, PromptPrefix, Reply, ToolCall, ToolResult, ToolSpec, UserMessage
from ramet.errors import RametError, SettingsError
from ramet.providers.local.model_defaults import validate_model
from ramet.providers.local.server_manager import LocalServerManager
from ramet.providers.protocol import AccountError, ContextOverflowError, Request
from ramet.providers.router import ModelRouter
from ramet.settings.providers import ProviderSettings
from ramet.settings.schema import Settings

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT_WINDOW = 2048
HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ramet-tests")
WEATHER_SCHEMA = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
PLAIN_PREFIX = PromptPrefix("You are a helpful assistant.", ())
WEATHER_PREFIX = PromptPrefix(PLAIN_PREFIX.system, (ToolSpec("weather", "The weather in a city.", WEATHER_SCHEMA),))
QUESTION = UserMessage("What is the capital of France?")


def ignore_progress(kind, text):
    pass


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def model_server():
    """The base URL and the API key of a running server."""
    try:
        validate_model(MODEL)
    except SettingsError as error:
        pytest.skip(str(error))
    manager = LocalServerManager(HOME)
    try:
        yield await ensure_server_or_skip(manager), manager.api_key
    finally:
        await manager.close()


async def ensure_server_or_skip(manager):
    try:
        return await manager.ensure_server(MODEL, CONTEXT_WINDOW)
    except RametError as error:
        if "Hugging Face" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture
def send_request(model_server, wire, tmp_path):
    base_url, valid_key = model_server

    async def send_request(*items, prefix=PLAIN_PREFIX, listener=ignore_progress, api_key=valid_key, max_tokens=12):
        provider_settings = ProviderSettings(
            wire=wire,
            base_url=base_url,
            env_key="KEY",
            max_retries=0,
            max_output_tokens=max_tokens,
            extra_body={"temperature": 0},
        )
        router = ModelRouter(Settings(providers={"real": provider_settings}), tmp_path, {"KEY": api_key})
        request = Request(agent="/root", model="real:smol", prompt_prefix=prefix, items=items)
        try:
            return await router.request_completion(request, listener)
        finally:
            await router.close()

    return send_request


async def test_reply_is_streamed_and_correct(send_request):
    progress_events = []
    completion = await send_request(QUESTION, listener=lambda *event: progress_events.append(event), max_tokens=200)
    text_deltas = [text for kind, text in progress_events if kind == "text"]
    assert "Paris" in completion.reply.text
    assert completion.reply.stop == "finished"
    assert progress_events[0] == ("began", "")
    assert len(text_deltas) > 1
    assert "".join(text_deltas) == completion.reply.text


async def test_reply_at_token_limit_is_cut_off_and_has_usage(send_request):
    completion = await send_request(UserMessage("Tell me a long story."), max_tokens=5)
    assert completion.reply.stop == "cut_off"
    assert completion.usage.output_tokens == 5
    assert 15 < completion.usage.input_tokens < 40


async def test_prompt_stays_cached_when_another_agent_sends_request_in_between(send_request, wire):
    # As in a team, the shared prefix is most of each prompt.
    prefix = PromptPrefix(f"{wire}. " + "Be brief and exact. " * 20, ())
    task = UserMessage("Count the lines of every file in the directory, and add the counts together.")
    first = await send_request(task, prefix=prefix, max_tokens=2)
    sibling = await send_request(QUESTION, prefix=prefix, max_tokens=2)
    second = await send_request(task, first.reply, UserMessage("Go on."), prefix=prefix, max_tokens=2)
    assert first.usage.cached_tokens < 10
    assert sibling.usage.cached_tokens > 100
    assert first.usage.input_tokens <= second.usage.cached_tokens < second.usage.input_tokens


async def test_tool_call_is_parsed(send_request):
    # A model of this size calls a tool only after few-shot examples.
    examples = []
    for index, city in enumerate(["Oslo", "Rome", "Oslo", "Rome"]):
        call = ToolCall(f"call_{index}", "weather", f'{{"city": "{city}"}}')
        examples += [UserMessage(f"Weather in {city}?"), Reply(calls=(call,)), ToolResult(call.id, "rain")]
    completion = await send_request(*examples, UserMessage("Weather in Oslo?"), prefix=WEATHER_PREFIX, max_tokens=80)
    (call,) = completion.reply.calls
    assert call.id
    assert call.name == "weather"
    assert json.loads(call.arguments) == {"city": "Oslo"}
    assert completion.reply.text == ""
    assert completion.reply.stop == "finished"


async def test_tool_results_reach_model(send_request):
    def make_history(result_text):
        calls = (ToolCall("call_1", "weather", '{"city": "Oslo"}'), ToolCall("call_2", "weather", '{"city": '))
        return [
            Mail("NEW_TASK", "/root", "/root/a", "What is the weather?"),
            Note("You are /root/a."),
            Reply("I will look.", calls),
            ToolResult("call_1", result_text),
            ToolResult("call_2", "The arguments are not JSON.", is_error=True),
            Mail("MESSAGE", "/root", "/root/a", "Be quick."),
        ]

    short_completion = await send_request(*make_history("rain"), prefix=WEATHER_PREFIX)
    long_completion = await send_request(*make_history("rain" + " rain" * 30), prefix=WEATHER_PREFIX)
    assert long_completion.usage.input_tokens - short_completion.usage.input_tokens == 30
    assert short_completion.usage.output_tokens > 0


async def test_context_overflow_error_has_window(send_request):
    with pytest.raises(ContextOverflowError) as raised:
        await send_request(UserMessage("word " * 2 * CONTEXT_WINDOW))
    assert raised.value.window == CONTEXT_WINDOW


async def test_wrong_api_key_raises_account_error(send_request):
    with pytest.raises(AccountError):
        await send_request(QUESTION, api_key="wrong")


@pytest.mark.usefixtures("model_server")
async def test_local_provider_responds_after_cancelled_request():
    router = ModelRouter(Settings(), HOME, {})
    response_started = asyncio.Event()

    async def send_item(item, listener):
        request = Request(agent="/root", model=f"local:{MODEL}", prompt_prefix=PLAIN_PREFIX, items=[item])
        return await router.request_completion(request, listener)

    try:
        story_request = send_item(UserMessage("Tell me a long story."), lambda *_: response_started.set())
        story_task = asyncio.create_task(story_request)
        await response_started.wait()
        story_task.cancel()
        await asyncio.wait([story_task])
        assert "Paris" in (await send_item(QUESTION, ignore_progress)).reply.text
    finally:
        await router.close()
