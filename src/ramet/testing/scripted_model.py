"""A provider whose replies come from one script per agent."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import count
from typing import Any, NamedTuple, Self

from ramet.conversation.envelope import render_input_item
from ramet.conversation.history import estimate_item_tokens
from ramet.conversation.items import InputItem, Mail, MailType, Reply, ToolCall, ToolResult, Usage
from ramet.providers.protocol import Completion, ProgressCallback, ProviderError, Request

ScriptStep = str | ToolCall | list[ToolCall] | Reply | ProviderError
"""The response to one request: a final answer, one or more calls, an arbitrary reply, or a provider failure."""

_call_numbers = count(1)


def call(tool: str, /, **arguments: object) -> ToolCall:
    """Return a call of `tool` with a unique id."""
    return ToolCall(f"call_{next(_call_numbers)}", tool, json.dumps(arguments))


class View:
    """Gives a script access to its agent's latest request. It is updated before each step."""

    def __init__(self, request: Request) -> None:
        self.request = request

    @property
    def path(self) -> str:
        return self.request.agent

    @property
    def text(self) -> str:
        """The complete conversation, without the system prompt and the tool calls."""
        items = self.request.items
        return "\n".join(render_input_item(item) if isinstance(item, InputItem) else item.text for item in items)

    @property
    def outputs(self) -> list[str]:
        """The result text of each call in the agent's last reply."""
        outputs: list[str] = []
        for item in reversed(self.request.items):
            if isinstance(item, Reply):
                break
            if isinstance(item, ToolResult):
                outputs.append(item.text)
        return outputs[::-1]

    @property
    def output(self) -> str:
        """The last of `outputs`."""
        return self.outputs[-1]

    @property
    def json(self) -> Any:
        """`output`, parsed as JSON."""
        return json.loads(self.output)

    def get_mail(self, mail_type: MailType) -> list[Mail]:
        """Return the mail of `mail_type` that the agent received, excluding mail that it inherited through a fork."""
        return [
            item
            for item in self.request.items
            if isinstance(item, Mail) and item.type == mail_type and item.recipient == self.path
        ]

    @property
    def task(self) -> str:
        """The text of the agent's latest task."""
        return self.get_mail("NEW_TASK")[-1].text

    @property
    def answers(self) -> list[str]:
        """The text of each final answer that the agent received."""
        return [mail.text for mail in self.get_mail("FINAL_ANSWER")]


Script = Iterable[ScriptStep] | Callable[[View], AsyncIterator[ScriptStep]]


class _RunningScript(NamedTuple):
    view: View
    steps: AsyncIterator[ScriptStep]


class ScriptedModel:
    """Pass it to `Team` as the model. Each request of an agent consumes the next step of that agent's script.

    A key of `scripts` is an agent path, or a glob pattern such as `/root/*`. A script is a list of steps, or an async
    generator function that takes a `View` and yields steps. On exit from an `async with` block, the model raises if a
    script raised, if a request had no step, or if a step was not consumed.
    """

    def __init__(self, scripts: Mapping[str, Script]) -> None:
        self.requests: list[Request] = []
        """Every request received, in order."""
        self._scripts = scripts
        self._unused_keys = set(scripts)
        self._running_scripts: dict[str, _RunningScript] = {}
        self._pending_steps: dict[str, asyncio.Future[ScriptStep | None]] = {}
        self._failures: list[BaseException] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        for pending_step in self._pending_steps.values():
            pending_step.cancel()
        if self._failures:
            raise self._failures[0]
        if error is None:
            await self._assert_scripts_finished()

    async def stream(self, request: Request, listener: ProgressCallback) -> Completion:
        self.requests.append(request)
        try:
            step = await self._take_next_step(request)
        except Exception as failure:
            self._pending_steps.pop(request.agent, None)
            self._failures.append(failure)
            raise ProviderError(f"The script failed: {failure!r}") from failure
        if isinstance(step, ProviderError):
            raise step
        reply = _convert_step_to_reply(step)
        listener("began", "")
        if reply.text:
            listener("text", reply.text)
        input_tokens = sum(map(estimate_item_tokens, request.items))
        return Completion(reply, Usage(input_tokens=input_tokens, output_tokens=estimate_item_tokens(reply)))

    async def _take_next_step(self, request: Request) -> ScriptStep:
        """A cancelled request discards its step, as a real one discards its reply. The script continues after it."""
        path = request.agent
        discarded_step = self._pending_steps.get(path)
        if discarded_step:
            await asyncio.shield(discarded_step)
        if path not in self._running_scripts:
            self._running_scripts[path] = self._start_script(request)
        script = self._running_scripts[path]
        script.view.request = request
        self._pending_steps[path] = asyncio.ensure_future(anext(script.steps, None))
        step = await asyncio.shield(self._pending_steps[path])
        del self._pending_steps[path]
        if step is None:
            raise AssertionError(f"{path} made a request after the end of its script")
        return step

    def _start_script(self, request: Request) -> _RunningScript:
        key = self._find_script_key(request.agent)
        self._unused_keys.discard(key)
        script = self._scripts[key]
        view = View(request)
        return _RunningScript(view, script(view) if callable(script) else _iterate_steps(script))

    def _find_script_key(self, path: str) -> str:
        """An exact path takes precedence over patterns, and an earlier pattern over a later one."""
        if path in self._scripts:
            return path
        for pattern in self._scripts:
            if fnmatchcase(path, pattern):
                return pattern
        raise AssertionError(f"{path} made a request, and has no script")

    async def _assert_scripts_finished(self) -> None:
        if self._unused_keys:
            raise AssertionError(f"These scripts never ran: {', '.join(sorted(self._unused_keys))}")
        for path, script in self._running_scripts.items():
            if path not in self._pending_steps and await anext(script.steps, None) is not None:
                raise AssertionError(f"{path} stopped before the end of its script")


def _convert_step_to_reply(step: str | ToolCall | list[ToolCall] | Reply) -> Reply:
    match step:
        case Reply():
            return step
        case str():
            return Reply(step)
        case list():
            return Reply(calls=tuple(step))
        case _:
            return Reply(calls=(step,))


async def _iterate_steps(steps: Iterable[ScriptStep]) -> AsyncIterator[ScriptStep]:
    for step in steps:
        yield step
