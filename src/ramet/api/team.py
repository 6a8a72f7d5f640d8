"""`Team`: the interface through which programs and front ends run a team."""

import asyncio
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from msgspec.structs import replace

from ramet.api.lifecycle import OpenOptions, open_team
from ramet.api.methods.approvals import ApprovalMethods
from ramet.api.methods.base import check_argument
from ramet.api.methods.delegation import DelegationMethods
from ramet.api.methods.files import FileMethods
from ramet.api.methods.streaming import StreamingMethods
from ramet.api.team_lookup import LAST_TEAM
from ramet.conversation.items import Usage
from ramet.errors import RametError
from ramet.images.image import ImageSource
from ramet.providers.protocol import Provider
from ramet.providers.shared_limits import SharedLimits
from ramet.team.turn.approvals import Approver

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from ramet.api.role import Role
    from ramet.hooks.declarations import Hook

_Output = TypeVar("_Output")


class Team(ApprovalMethods, StreamingMethods, DelegationMethods, FileMethods):
    """A durable tree of agents. Use it in `async with`; leaving the block stops the team in a resumable state.

    Every method that changes the team returns after the change is committed.

    Args:
        model: `PROVIDER:MODEL`, or a `Provider` such as `ramet.testing.ScriptedModel`.
        root: The role of the root. Every agent then has only what its role lists. If None, this is a coding team.
        roles: Roles that the agents of a coding team can spawn, in addition to those from files.
        tools: Python functions that the agents of a coding team can call as tools.
        hooks: Functions that run at hook events, in addition to the hooks in settings files. They are not stored.
        dependencies: What tools receive as `RunContext.dependencies`. It is not stored.
        directory: The working directory of the agents. By default, a team whose roles use no files has none.
        settings: Overrides for the settings files, as with `-c`: nested dicts or dotted keys.
        settings_source: The name that error messages give to the origin of `settings`.
        resume: The id of a stored team, or `"last"` for the team last used in `directory`.
        id: Resume the team of `directory` that has exactly this id, or create it.
        approve: Decides each approval request, such as leaving the sandbox. If None, a tool with
            `requires_approval` waits for `resolve_approval`, and `approval_policy` decides the other requests.
        limits: A request limit and a budget that this team shares with others.
        environ: The source of `RAMET_HOME`, API keys and the environment of commands. Defaults to `os.environ`.
        paused: Open a stored team only for `tell` and `interrupt`. No turn runs, so no API key or MCP server is needed.
    """

    def __init__(
        self,
        model: str | Provider | None = None,
        *,
        root: "Role | None" = None,
        roles: Sequence["Role"] = (),
        tools: Sequence[Callable[..., Any]] = (),
        hooks: Sequence["Hook"] = (),
        dependencies: object = None,
        directory: str | os.PathLike[str] = ".",
        settings: Mapping[str, object] = {},
        settings_source: str = "Python",
        resume: str | None = None,
        id: str | None = None,
        approve: Approver | None = None,
        limits: SharedLimits | None = None,
        environ: Mapping[str, str] | None = None,
        paused: bool = False,
    ) -> None:
        check_argument(isinstance(model, str | None) or hasattr(model, "stream"), "model", "a name or a Provider")
        check_argument(isinstance(tools, Iterable) and not isinstance(tools, str), "tools", "a list of functions")
        are_hooks_valid = isinstance(hooks, Sequence) and all(hasattr(hook, "event") for hook in hooks)
        check_argument(are_hooks_valid, "hooks", "a list of ramet.Hook")
        check_argument(isinstance(resume, str | None), "resume", 'the id of a team, or "last"')
        check_argument(approve is None or callable(approve), "approve", "a function that takes the request")
        check_argument(isinstance(limits, SharedLimits | None), "limits", "a SharedLimits")
        is_id_valid = isinstance(id, str) and id != LAST_TEAM and bool(re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", id))
        check_argument(id is None or is_id_valid, "id", '1 to 64 lower-case letters, digits, _ and -, and not "last"')
        check_argument(id is None or resume is None, "resume", "None if id is given")
        overrides = dict(settings)
        providers: dict[str, Provider] = {}
        if model is not None and not isinstance(model, str):
            providers["custom"] = model
            overrides["model"] = "custom:model"
        elif model:
            overrides["model"] = model
        options = OpenOptions(
            directory=Path(directory).expanduser(),
            overrides=overrides,
            override_source=settings_source,
            resume=resume,
            team_id=id,
            functions=tuple(tools),
            hooks=tuple(hooks),
            dependencies=dependencies,
            providers=providers,
            approver=approve,
            environ=os.environ if environ is None else environ,
            is_paused=paused,
            shared_limits=limits,
        )
        if root is not None or roles:
            from ramet.api.team_definition import apply_roles

            options = apply_roles(options, root, roles)
        super().__init__(options)
        self._exit_stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._opened_runtime:
            raise RametError(f"A Team can be opened only once. To open it again, use Team(resume={self.id!r}).")
        self._opened_runtime = await self._exit_stack.enter_async_context(open_team(self._options))
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        try:
            await self._exit_stack.aclose()
        finally:
            self._is_closed = True
            for queue in self._event_queues:
                queue.put_nowait(None)

    @overload
    def run_sync(
        self, prompt: str | None = None, *, images: Iterable[ImageSource] = (), check: str | None = None
    ) -> str: ...
    @overload
    def run_sync(
        self,
        prompt: str | None = None,
        *,
        images: Iterable[ImageSource] = (),
        output_type: "TypeForm[_Output]",
        check: str | None = None,
    ) -> _Output: ...
    def run_sync(self, prompt: str | None = None, **options: Any) -> Any:
        """Open the team, call `run`, and close the team, in a new event loop. Each further call resumes the team."""
        if _is_event_loop_running() or (self._opened_runtime and not self._is_closed):
            raise RametError("run_sync() would block an event loop. Use `await team.run()` in `async with team`.")
        if self._is_closed:
            self._reset_for_resume()

        async def open_and_run() -> Any:
            async with self:
                return await self.run(prompt, **options)

        return asyncio.run(open_and_run())

    def _reset_for_resume(self) -> None:
        options = self._options if self._options.team_id else replace(self._options, resume=self.id)
        vars(self).pop("view", None)
        super().__init__(options)

    @property
    def usage(self) -> Usage:
        """The token usage of all agents since the team was created. It remains readable after the team is closed."""
        return (self._opened_runtime or self._runtime).state.usage

    @property
    def cost_usd(self) -> float | None:
        """The cost of `usage` in US dollars, or None if the price of a model is unknown."""
        return (self._opened_runtime or self._runtime).limits.cost_usd

    def take_notices(self) -> list[str]:
        """Return the notices about the configuration, such as the selected model, that no earlier call returned."""
        return self._runtime.config.take_new_notices()

    def write_overflow_file(self, text: str, name: str) -> Path:
        """Write `text` to the file `name` in the team's shared directory, and return its path. May raise `OSError`."""
        return self._runtime.workspace.overflow_files.write_text(text, name)


def _is_event_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
