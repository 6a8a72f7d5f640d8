"""The methods of `Team` that give tasks to new children and return their answers."""

import asyncio
import inspect
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from ramet.api.methods.base import check_argument
from ramet.api.methods.root import ChildOptions, RootMethods, SpawnOptions
from ramet.errors import AgentFailed, Refused, Suspended
from ramet.images.image import ImageSource

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from ramet.api.delegation.call import DelegatedCall, DelegatedTask
    from ramet.api.delegation.index import DelegationIndex

_Input = TypeVar("_Input")
_Output = TypeVar("_Output")


class DelegationMethods(RootMethods):
    """`ask` and `map`."""

    _delegation_index: "DelegationIndex | None" = None

    @overload
    async def ask(
        self,
        message: str,
        *,
        images: Iterable[ImageSource] = (),
        key: str | int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> str: ...
    @overload
    async def ask(
        self,
        message: str,
        *,
        images: Iterable[ImageSource] = (),
        output_type: "TypeForm[_Output]",
        key: str | int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> _Output: ...
    async def ask(
        self,
        message: str,
        *,
        images: Iterable[ImageSource] = (),
        output_type: Any = str,
        key: str | int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> Any:
        """Spawn a child of the root, and return its answer once its subtree is idle.

        If a crash, a signal or a suspension left the same call unfinished, this one takes over its child. Cancelling
        the call interrupts the child, unless SIGINT or SIGTERM caused that: the team is then suspended.

        Args:
            message: The child's task.
            images: They are attached to it, as are the image files that it mentions.
            output_type: The type of the answer. An invalid answer goes back to the child.
            key: Identifies an unfinished call instead of `message`. It also keeps the answer after the call has
                returned, for any later call with the same `key`, `message` and options.
            **options: The optional parameters of `spawn_agent`.

        Raises:
            AgentFailed: The child failed or was interrupted.
            Suspended: A limit, an invalid API key or `stop` has left the child's turn unfinished.
        """
        check_argument(isinstance(key, str | int | None), "key", "a str or an int")
        attachments = await self._runtime.message_images.store_images(
            message, images, role_name=options.get("agent_type")
        )
        async with self._open_call(output_type) as call:
            return await self._run_as_root(call.run_task, call.add_task(message, attachments, key, options))

    @overload
    async def map(
        self,
        prompt: Callable[[_Input], str],
        inputs: Iterable[_Input],
        *,
        key: Callable[[_Input], str | int] | None = None,
        check: str | Callable[[_Input], str | None] | None = None,
        on_result: Callable[[_Input, str], object] | None = None,
        progress: bool = False,
        **options: Unpack[ChildOptions],
    ) -> list[str]: ...
    @overload
    async def map(
        self,
        prompt: Callable[[_Input], str],
        inputs: Iterable[_Input],
        *,
        output_type: "TypeForm[_Output]",
        key: Callable[[_Input], str | int] | None = None,
        check: str | Callable[[_Input], str | None] | None = None,
        on_result: Callable[[_Input, _Output], object] | None = None,
        progress: bool = False,
        **options: Unpack[ChildOptions],
    ) -> list[_Output]: ...
    async def map(
        self,
        prompt: Callable[[_Input], str],
        inputs: Iterable[_Input],
        *,
        output_type: Any = str,
        key: Callable[[_Input], str | int] | None = None,
        check: str | Callable[[_Input], str | None] | None = None,
        on_result: Callable[[_Input, Any], object] | None = None,
        progress: bool = False,
        **options: Unpack[ChildOptions],
    ) -> list[Any]:
        """As `ask(prompt(value))` for each value in `inputs`, concurrently. Return the answers in input order.

        If some inputs fail, the others still finish. The `results` attribute of the `AgentFailed` or `Suspended` that
        is then raised holds the answer or the exception for each input. If the same call was left unfinished, its
        stored answers are returned, and its running children are awaited.

        Args:
            prompt: Returns the task for an input.
            inputs: One child is spawned for each.
            output_type: The type of each answer.
            key: Returns a different `ask` key for each input.
            check: A shell command that must pass before an answer is accepted, or a function that returns an input's.
            on_result: A function or coroutine function that receives each input and its answer as soon as that is
                stored. A resumed call reports the stored answers again.
            progress: Show a progress bar on stderr.
            **options: The optional parameters of `spawn_agent`.
        """
        check_argument(on_result is None or callable(on_result), "on_result", "a function of an input and its answer")
        values = list(inputs)
        keys = _compute_keys(key, values)
        checks = [check(value) if callable(check) else check for value in values]
        messages = [prompt(value) for value in values]
        store_images = self._runtime.message_images.store_images
        attachments = [await store_images(message, (), role_name=options.get("agent_type")) for message in messages]
        async with self._open_call(output_type) as call:
            tasks = [
                call.add_task(message, attachments[index], keys[index], {**options, "check": checks[index]})
                for index, message in enumerate(messages)
            ]
            self._check_spawn_count(tasks)

            async def run_input(value: _Input, task: "DelegatedTask") -> Any:
                try:
                    answer = await self._run_as_root(call.run_task, task)
                except (AgentFailed, Refused):
                    count_input(True)
                    raise
                count_input(False)
                callback_result = on_result(value, answer) if on_result else None
                if inspect.isawaitable(callback_result):
                    await callback_result
                return answer

            with _open_progress_bar(len(values), is_visible=progress) as count_input:
                results = await asyncio.gather(*map(run_input, values, tasks), return_exceptions=True)
            _raise_map_errors(results)
            return results

    @asynccontextmanager
    async def _open_call(self, output_type: Any) -> AsyncIterator["DelegatedCall"]:
        from ramet.api.delegation.call import DelegatedCall
        from ramet.api.delegation.index import DelegationIndex

        runtime = self._runtime
        root = runtime.agents.root
        if not self._delegation_index or self._delegation_index.root is not root:  # A rewind replaces the agents.
            self._delegation_index = DelegationIndex(root)
        try:
            with DelegatedCall(runtime, self._delegation_index, output_type) as call:
                yield call
        finally:
            if not runtime.store.database.failure:  # Another task may have closed the team.
                await runtime.event_log.wait_for_commit()

    def _check_spawn_count(self, tasks: list["DelegatedTask"]) -> None:
        self._acquire_root_caller()
        spawn_count = sum(task.child is None for task in tasks)
        remaining_count = self._runtime.limits.remaining_spawn_count
        if spawn_count > remaining_count:
            raise Refused(
                f"There are {spawn_count:,} inputs, and agents.max_total allows {remaining_count:,} more agents."
            )


def _compute_keys(key: Callable[[_Input], str | int] | None, values: list[_Input]) -> list[str | int | None]:
    if key is None:
        return [None] * len(values)
    check_argument(callable(key), "key", "a function of an input")
    keys = [key(value) for value in values]
    for value_key in keys:
        check_argument(isinstance(value_key, str | int), "key", f"a str or an int for each input, not {value_key!r}")
    for value_key, count in Counter(keys).items():
        check_argument(count == 1, "key", f"different for each input, but {count} have {value_key!r}")
    return [*keys]


def _open_progress_bar(input_count: int, *, is_visible: bool) -> AbstractContextManager[Callable[[bool], None]]:
    if not is_visible:
        return nullcontext(lambda has_failed: None)
    from ramet.api.delegation.progress import show_progress  # Deferred, because importing Rich is slow.

    return show_progress(input_count)


def _raise_map_errors(results: list[Any]) -> None:
    """If `results` contains exceptions, raise one. A suspension takes precedence, then an unexpected exception."""
    errors = [result for result in results if isinstance(result, BaseException)]
    for error in errors:
        if isinstance(error, Suspended):
            raise Suspended(str(error), results)
    for error in errors:
        if not isinstance(error, AgentFailed | Refused):
            raise error
    if errors:
        raise AgentFailed(f"{len(errors)} of {len(results)} failed. The first: {errors[0]}", results)
