"""Makes checkouts with their dependencies, from a spare checkout if there is one.

Updating a spare writes only the files that differ, whereas a new checkout writes every file and every dependency.
"""

import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from ramet.errors import Refused
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.worktree_store import WorktreeRecord
from ramet.system.git import split_nul_terminated
from ramet.system.subprocesses import remove_directory, run_program
from ramet.worktrees import dependencies
from ramet.worktrees.checkout import Checkout
from ramet.worktrees.checkout_commands import DEFAULT_TIMEOUT_SECONDS, CheckoutCommands, CommandOutcome
from ramet.worktrees.git_worktree import (
    get_child_checkout,
    get_parent_checkout,
    is_checked_out,
    populate_worktree,
    remove_worktree_files,
)
from ramet.worktrees.registry import WorktreeRegistry

logger = logging.getLogger(__name__)

_MAX_SPARE_COUNT = 4
_UNTRACKABLE_ENTRY_TEST = (
    "(",
    "-name",
    ".git",
    "-o",
    "!",
    "-perm",
    "-600",
    "-o",
    "-type",
    "p",
    "-o",
    "-type",
    "s",
    ")",
)
"""A `find` expression for what git neither cleans nor resets."""


class ScratchCheckout:
    """A temporary checkout in which checks run. The setup command runs before the first of them."""

    def __init__(self, root_directory: Path, commands: CheckoutCommands) -> None:
        self.root_directory = root_directory
        self.directory = commands.directory
        self._commands = commands
        self._setup_failure: str | None = None

    async def run_command(
        self, command: str, permissions: Permissions, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> CommandOutcome:
        if self._setup_failure is None:
            self._setup_failure = await self._commands.run_setup(permissions)
        outcome = await self._commands.run_command(command, permissions, timeout_seconds)
        if outcome.exit_code != 0 and self._setup_failure:
            return CommandOutcome(outcome.exit_code, f"{outcome.output}\n{self._setup_failure}")
        return outcome


class CheckoutPool:
    def __init__(self, registry: WorktreeRegistry, sandbox: Sandbox, team_directory: Path) -> None:
        self._registry = registry
        self._sandbox = sandbox
        self._temporary_directory = team_directory / "checkouts"
        """Holds spare and scratch checkouts. They contain no work, so whatever a crash leaves there is garbage."""
        self._spares: list[Checkout] = []

    @property
    def has_spare(self) -> bool:
        return bool(self._spares)

    def allow_project_access(self, worktree: WorktreeRecord) -> None:
        """Let commands in the worktree read the user's files and objects, even where the sandbox would hide them."""
        paths = [self._registry.find_project_root(worktree), worktree.common_git_directory]
        self._sandbox.add_readable_paths(worktree.root_directory, paths)

    def get_commands(self, worktree: WorktreeRecord) -> CheckoutCommands:
        return CheckoutCommands(self._sandbox, worktree, self._registry.find_project_root(worktree))

    async def check_out_files(self, worktree: WorktreeRecord, head_commit: str, files_commit: str) -> None:
        """Create or recreate the worktree's directory, with HEAD at `head_commit` and the files of `files_commit`."""
        await remove_worktree_files(worktree)
        if self._spares:
            try:
                self._spares.pop().move_to(get_child_checkout(worktree))
                await populate_worktree(worktree, head_commit, files_commit)
                return
            except (OSError, Refused) as error:
                logger.debug("Cannot reuse a checkout for %s: %s", worktree.agent, error)
                await remove_worktree_files(worktree)
        await populate_worktree(worktree, head_commit, files_commit)

    async def provide_dependencies(
        self, worktree: WorktreeRecord, contributors: Sequence[WorktreeRecord] = ()
    ) -> tuple[list[str], list[str]]:
        """Copy dependencies from the last contributor or merged sibling that changed them, or the nearest ancestor.

        Returns the names of the parent's ignored files that the worktree has, and of those that it lacks.
        """
        source_roots: dict[str, Path] = {}
        lacking_names: list[str] = []
        for ancestor in self._registry.list_ancestry(worktree):
            source = get_parent_checkout(ancestor)
            if not source.root_directory.is_dir():
                continue
            names, lacking_names = await dependencies.find_dependencies(source)
            source_roots |= dict.fromkeys(self._filter_readable(source.root_directory, names), source.root_directory)
        for sibling in self._list_merged_installers(worktree.parent_root_directory):
            for name in map(str, sibling.installed_paths):
                # Once the parent has run an install of its own, the sibling's copy is outdated.
                origins = {worktree.parent_root_directory, source_roots.get(name, worktree.parent_root_directory)}
                if await dependencies.is_based_on_current_files(get_child_checkout(sibling), name, origins):
                    source_roots[name] = sibling.root_directory
        for contributor in filter(is_checked_out, contributors):
            installed_names = await dependencies.list_installed_names(get_child_checkout(contributor))
            source_roots |= dict.fromkeys(installed_names, contributor.root_directory)
        await dependencies.provide_dependencies(get_child_checkout(worktree), source_roots)
        return list(source_roots), lacking_names

    @asynccontextmanager
    async def open_scratch_checkout(
        self, worktree: WorktreeRecord, tree: str, contributors: Sequence[WorktreeRecord] = ()
    ) -> AsyncIterator[ScratchCheckout]:
        """Yield a checkout of `tree`, with the parent's dependencies and what the worktrees have installed."""
        scratch = replace(worktree, root_directory=self._choose_temporary_root())
        commit = await get_child_checkout(worktree).create_commit(tree, worktree.base_commit, "The merged work")
        try:
            await self.check_out_files(scratch, worktree.base_commit, commit)
            await self.provide_dependencies(scratch, [*contributors, worktree])
            self.allow_project_access(scratch)
            yield ScratchCheckout(scratch.root_directory, self.get_commands(scratch))
        except BaseException:
            await remove_worktree_files(scratch)
            raise
        await self.recycle_checkout(scratch)

    async def recycle_checkout(self, worktree: WorktreeRecord) -> None:
        """Take the worktree's directory away, as a spare or to remove it. No command may be running in it."""
        checkout = get_child_checkout(worktree)
        if len(self._spares) < _MAX_SPARE_COUNT:
            try:
                await _clean_checkout(checkout)
                spare = get_child_checkout(replace(worktree, root_directory=self._choose_temporary_root()))
                checkout.move_to(spare)
                self._spares.append(spare)
                return
            except (OSError, Refused) as error:
                logger.debug("Cannot keep the checkout of %s as a spare: %s", worktree.agent, error)
        await remove_worktree_files(worktree)

    async def remove_spares(self) -> None:
        """Also removes what an earlier run has left. No scratch checkout may be open."""
        while self._spares:
            await remove_directory(self._spares.pop().private_git_directory)
        await remove_directory(self._temporary_directory)

    def _list_merged_installers(self, parent_root: Path) -> list[WorktreeRecord]:
        """Return the worktrees with an install that were merged into `parent_root`, in the order of their merges."""
        installers = [
            worktree
            for worktree in self._registry.records.values()
            if worktree.state == "merged" and worktree.installed_paths and worktree.parent_root_directory == parent_root
        ]
        return sorted(filter(is_checked_out, installers), key=lambda worktree: worktree.merged_at)

    def _choose_temporary_root(self) -> Path:
        return self._temporary_directory / os.urandom(4).hex()

    def _filter_readable(self, root: Path, names: list[str]) -> list[str]:
        """A copy must not expose a file that the sandbox hides, since an agent can edit `.worktreeinclude`."""
        policy = self._sandbox.build_policy(root, Permissions())
        home_prefix = f"{os.path.relpath(self._sandbox.config.home, root)}/"
        readable_names = []
        for name in (name for name in names if not name.startswith(home_prefix)):
            with suppress(Refused):
                policy.check_read(root / name)
                readable_names.append(name)
        return readable_names


async def _clean_checkout(checkout: Checkout) -> None:
    """Leave only indexed files and unchanged copies of directories. Raises `Refused` if anything else remains."""
    root = checkout.root_directory

    def is_directory(name: str) -> bool:
        return (root / name).is_dir() and not (root / name).is_symlink()

    unchanged_entries = await dependencies.load_unchanged_entries(checkout, is_directory)
    retained_entries = {name: entry for name, entry in unchanged_entries.items() if entry.source_state}
    dependencies.save_manifest(checkout, retained_entries)
    await remove_directory(root / ".git")
    await checkout.remove_omitted_files(retained_entries)
    result = await run_program(["find", ".", *_UNTRACKABLE_ENTRY_TEST, "-print0"], root)
    retained_prefixes = tuple(f"./{name}/" for name in retained_entries)
    if result.exit_code or not all(name.startswith(retained_prefixes) for name in split_nul_terminated(result.stdout)):
        raise Refused(f"{root} has a nested repository, a special file or an inaccessible file.")
