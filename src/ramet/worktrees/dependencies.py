"""Gives a checkout its own copy of the ignored files that a project needs to run, and detects changes to the copy.

These are installed dependencies, the files that installers generate in the source tree, the builds of workspace
packages, and the files that `.worktreeinclude` matches. A manifest in the private git directory records their state.
"""

import asyncio
import fnmatch
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ramet.system.subprocesses import remove_directory
from ramet.worktrees.checkout import Checkout
from ramet.worktrees.parallel_copy import copy_directory
from ramet.worktrees.relocation import is_relocatable, relocate_files

INCLUDE_FILE_NAME = ".worktreeinclude"
CACHE_NAMES = frozenset(["__pycache__", ".cache", ".vite", ".vite-temp", ".vitest", ".tmp"])
"""Running a tool writes to these directories inside its dependencies, which is not an install."""

_DEPENDENCY_DIRECTORY_NAMES = ("node_modules", ".venv", "venv")
_ENTRY_POINT_FIELDS = ("main", "module", "types", "exports", "bin")
_GENERATED_PATTERNS = ("*.egg-info", "*/_version.py", "*.so", "*/.pnp.*", "*/.yarn/cache", "*/.yarn/unplugged")


class TreeState(Struct, frozen=True):
    """Differs if a file under a path is added, removed or written. A program cannot set a ctime back."""

    names_digest: str
    newest_ctime_ns: int


class ProvidedEntry(Struct, frozen=True):
    """An ignored file or directory that ramet, or the setup command, has put in a checkout."""

    state: TreeState
    source_state: TreeState | None = None
    """The state of the original when it was copied, or None if this is not a copy."""
    root_directory: str = ""
    """The checkout to which the absolute paths in the files `relocated_names` refer."""
    relocated_names: tuple[str, ...] = ()


class _TreeScan(NamedTuple):
    state: TreeState
    file_names: list[str]
    """Everything but directories, relative to the checkout's root."""
    symlink_names: list[str]


Manifest = dict[str, ProvidedEntry]
"""By name, relative to the checkout's root."""


def is_dependency_directory(path: Path) -> bool:
    return path.name in _DEPENDENCY_DIRECTORY_NAMES or os.path.lexists(path / "pyvenv.cfg")


def is_workspace_build(root: Path, name: str) -> bool:
    """Return whether `name` holds the entry points of a package below `root`, which its siblings import."""
    path = root / name
    package_path = path.with_name("package.json")
    if path.parent == root or not package_path.is_file():
        return False
    try:
        package = json.loads(package_path.read_bytes())
        entry_points = json.dumps([package.get(field) for field in _ENTRY_POINT_FIELDS])
    except (OSError, ValueError, AttributeError):
        return False
    return f'"{path.name}/' in entry_points or f'"./{path.name}/' in entry_points


async def find_dependencies(checkout: Checkout) -> tuple[list[str], list[str]]:
    """Split the names that the checkout's last snapshot omits into those that a worktree gets, and all others."""
    root = checkout.root_directory
    omitted_names = [name.removesuffix("/") for name in await checkout.list_omitted_names()]
    names = [name for name in omitted_names if _is_needed_to_run(root, name)]
    if (root / INCLUDE_FILE_NAME).is_file():
        names += await checkout.list_omitted_matches(INCLUDE_FILE_NAME, excluded_names=names)
    name_set = set(names)
    return names, [name for name in omitted_names if name not in name_set]


async def provide_dependencies(checkout: Checkout, source_roots: Mapping[str, Path]) -> None:
    """Copy each name from its source root. An up-to-date copy from an earlier use of the checkout is retained."""
    root = checkout.root_directory
    old_manifest = load_manifest(checkout)
    for name in old_manifest.keys() - source_roots.keys():
        await remove_directory(root / name)
    manifest = {}
    for name, source_root in source_roots.items():
        entry = await _provide_entry(name, source_root, root, old_manifest.get(name))
        if entry:
            manifest[name] = entry
    save_manifest(checkout, manifest)


async def record_setup_results(checkout: Checkout) -> None:
    """Add the ignored files that the setup command has written to the manifest, so that they are not the child's."""
    await checkout.create_snapshot()
    unchanged_entries = await load_unchanged_entries(checkout)
    names = {name.removesuffix("/") for name in await checkout.list_omitted_names()}.union(load_manifest(checkout))
    manifest = dict(unchanged_entries)
    for name in names - unchanged_entries.keys():
        manifest[name] = ProvidedEntry(await _read_state(checkout.root_directory, name))
    save_manifest(checkout, manifest)


async def load_unchanged_entries(checkout: Checkout, is_selected: Callable[[str], bool] = bool) -> Manifest:
    """Return the entries of the manifest, among those whose name `is_selected`, that no command has changed."""
    return {
        name: entry
        for name, entry in load_manifest(checkout).items()
        if is_selected(name) and entry.state == await _read_state(checkout.root_directory, name)
    }


async def list_installed_names(checkout: Checkout) -> list[str]:
    """Return the dependency directories that commands have created or changed."""
    root = checkout.root_directory
    manifest = load_manifest(checkout)
    installed_names = []
    for name in (name.removesuffix("/") for name in await checkout.list_omitted_names()):
        if not is_dependency_directory(root / name):
            continue
        state = await _read_state(root, name)
        has_files = bool(state.newest_ctime_ns)
        if has_files and (name not in manifest or manifest[name].state != state):
            installed_names.append(name)
    return installed_names


async def is_based_on_current_files(checkout: Checkout, name: str, source_roots: Iterable[Path]) -> bool:
    """Return whether `name` began as a copy of what one of `source_roots` has now, or of nothing if that lacks it."""
    entry = load_manifest(checkout).get(name)
    for source_root in source_roots:
        state = await _read_state(source_root, name)
        if not state.newest_ctime_ns or (entry and entry.source_state == state):
            return True
    return False


def load_manifest(checkout: Checkout) -> Manifest:
    """Uses the `json` module, because msgspec cannot encode a name that is not valid UTF-8."""
    try:
        return msgspec.convert(json.loads(_get_manifest_path(checkout).read_text()), Manifest)
    except (FileNotFoundError, ValueError):
        return {}


def save_manifest(checkout: Checkout, manifest: Manifest) -> None:
    entries = {name: msgspec.to_builtins(entry) for name, entry in manifest.items()}
    _get_manifest_path(checkout).write_text(json.dumps(entries))


def _get_manifest_path(checkout: Checkout) -> Path:
    return checkout.private_git_directory / "dependencies.json"


def _is_needed_to_run(root: Path, name: str) -> bool:
    is_generated = any(fnmatch.fnmatchcase(f"/{name}", pattern) for pattern in _GENERATED_PATTERNS)
    return is_generated or is_dependency_directory(root / name) or is_workspace_build(root, name)


async def _provide_entry(
    name: str, source_root: Path, root: Path, old_entry: ProvidedEntry | None
) -> ProvidedEntry | None:
    """Return None if the checkout's own files occupy the path, or one of its ancestors is a symlink."""
    destination = root / name
    if os.path.realpath(destination.parent) != str(destination.parent):
        return None
    scan = await asyncio.to_thread(_scan_tree, source_root, name)
    if old_entry and old_entry.source_state == scan.state and destination.is_dir():
        return await asyncio.to_thread(_relocate_entry, old_entry, root)
    if old_entry:
        await remove_directory(destination)
    if os.path.lexists(destination):
        return None
    await _copy_entry(source_root, name, destination, scan)
    relocated_names = await asyncio.to_thread(_relocate_copy, scan, source_root, root)
    return ProvidedEntry(await _read_state(root, name), scan.state, str(root), tuple(relocated_names))


def _relocate_copy(scan: _TreeScan, source_root: Path, root: Path) -> list[str]:
    names = dict.fromkeys([*scan.symlink_names, *filter(is_relocatable, scan.file_names)])
    return relocate_files(names, source_root, root)


def _relocate_entry(entry: ProvidedEntry, root: Path) -> ProvidedEntry:
    changed_names = relocate_files(entry.relocated_names, Path(entry.root_directory), root)
    ctimes = [entry.state.newest_ctime_ns, *(os.lstat(root / name).st_ctime_ns for name in changed_names)]
    return replace(entry, root_directory=str(root), state=replace(entry.state, newest_ctime_ns=max(ctimes)))


async def _copy_entry(source_root: Path, name: str, destination: Path, scan: _TreeScan) -> None:
    source = source_root / name
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or not source.is_dir():
        with suppress(FileNotFoundError, shutil.SpecialFileError):
            await asyncio.to_thread(shutil.copy2, source, destination, follow_symlinks=False)
        return
    file_names = [file_name.removeprefix(f"{name}/") for file_name in scan.file_names]
    await copy_directory(source, destination, file_names, CACHE_NAMES)


async def _read_state(root: Path, name: str) -> TreeState:
    return (await asyncio.to_thread(_scan_tree, root, name)).state


def _scan_tree(root: Path, name: str) -> _TreeScan:
    """Scan the files at or under `name`."""
    file_names = []
    symlink_names = []
    newest_ctime_ns = 0
    for file_name, status in _iter_file_statuses(root, name):
        file_names.append(file_name)
        newest_ctime_ns = max(newest_ctime_ns, status.st_ctime_ns)
        if stat.S_ISLNK(status.st_mode):
            symlink_names.append(file_name)
    digest = hashlib.sha256(os.fsencode("\0".join(sorted(file_names)))).hexdigest()
    return _TreeScan(TreeState(digest, newest_ctime_ns), file_names, symlink_names)


def _iter_file_statuses(root: Path, name: str) -> Iterator[tuple[str, os.stat_result]]:
    """Skips caches and unreadable directories. Each `stat` is relative to its directory, which saves a path lookup."""
    with suppress(OSError):
        status = (root / name).lstat()
        if not stat.S_ISDIR(status.st_mode):
            yield name, status
            return
    pending_names = [name]
    while pending_names:
        directory_name = pending_names.pop()
        with suppress(OSError), ExitStack() as stack:
            directory_fd = os.open(f"{root}/{directory_name}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, directory_fd)
            for entry in stack.enter_context(os.scandir(directory_fd)):
                if entry.name in CACHE_NAMES:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending_names.append(f"{directory_name}/{entry.name}")
                    continue
                try:
                    yield f"{directory_name}/{entry.name}", entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
