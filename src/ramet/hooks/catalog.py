"""Loads the hooks of every settings file and role, and decides which of them are trusted."""

from collections.abc import Iterator
from pathlib import Path

from ramet.hooks.declarations import CommandHook, HookDialect
from ramet.hooks.fingerprints import compute_fingerprint, names_project_script
from ramet.hooks.parser import HookTableParser, UnusedHook, get_table_value
from ramet.settings.config import Config
from ramet.settings.file_reading import InvalidFileError, read_json, read_toml, resolve_path
from ramet.settings.search_paths import SearchPaths
from ramet.settings.trust import is_hook_trusted, mark_notice_shown, trust_hook
from ramet.text.encoding import escape_unprintable


class HookCatalog:
    """The hooks that were configured when it was created. Later changes to the files add no hook."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._user_directories = SearchPaths(config.directory, config.environ).user_directories
        self.unused_hooks: list[UnusedHook] = []
        self._documents = dict(self._read_documents())
        entries = [*self._parse_files(), *self._parse_roles()]
        self.unused_hooks += [entry for entry in entries if isinstance(entry, UnusedHook)]
        hooks = [entry for entry in entries if isinstance(entry, CommandHook)]
        self.fingerprints = {hook: compute_fingerprint(hook, config.directory) for hook in hooks}
        self.untrusted_hooks = [hook for hook in self.fingerprints if not self._is_trusted(hook)]
        self.active_hooks = [hook for hook in self.fingerprints if hook not in self.untrusted_hooks]

    def trust_hooks(self) -> None:
        """Trust every hook as it was when the catalog was created. Raises `SettingsError`."""
        for fingerprint in self.fingerprints.values():
            trust_hook(self._config.home, self._config.project_root, fingerprint)

    def has_changed(self, hook: CommandHook, directory: Path) -> bool:
        """Return whether a run in `directory` would execute a script that has changed and has not been trusted."""
        fingerprint = compute_fingerprint(hook, directory)
        return fingerprint != self.fingerprints[hook] and not self._has_trust_record(fingerprint)

    def take_notices(self) -> list[str]:
        """Describe the hooks that will not run. What the user may have chosen to leave so is reported only once."""
        notices = [f"{hook.source}: {format_unused_hook(hook)}" for hook in self.unused_hooks if hook.is_invalid]
        one_time_notices = [
            f"{source}: some of its hooks are not used. `ramet doctor` lists them."
            for source in dict.fromkeys(hook.source for hook in self.unused_hooks if not hook.is_invalid)
        ]
        for source in dict.fromkeys(hook.source for hook in self.untrusted_hooks):
            if self._config.is_trusted:
                notices.append(f"{source} has new or changed hooks. They are ignored until you run `ramet trust`.")
            else:
                one_time_notices.append(f"Ignored until you run `ramet trust`: the hooks in {source}.")
        home = self._config.home
        notices += [notice for notice in one_time_notices if mark_notice_shown(home, self._config.project_root, notice)]
        return list(map(escape_unprintable, notices))

    def _read_documents(self) -> Iterator[tuple[Path, object]]:
        for path in self._config.hook_files:
            try:
                document = read_toml(path) if path.suffix == ".toml" else read_json(path)
                is_hooks_key_missing = path.name == "hooks.json" and get_table_value(document, "hooks") is None
                if not isinstance(document, dict) or is_hooks_key_missing:
                    raise InvalidFileError(path, 'it must be an object with the key "hooks".')
                yield path, document
            except InvalidFileError as error:
                self.unused_hooks.append(UnusedHook(path, "every hook", error.reason, is_invalid=True))

    def _parse_files(self) -> Iterator[CommandHook | UnusedHook]:
        disabled_keys = self._list_disabled_keys()
        for path, document in self._documents.items():
            table = get_table_value(document, "hooks")
            if not table:
                continue
            disabling_path = self._find_disabling_file(path)
            if disabling_path:
                yield UnusedHook(path, "every hook", f"{disabling_path} sets disableAllHooks")
                continue
            parser = HookTableParser(
                source=path,
                dialect=self._get_dialect(path),
                project_directory=self._config.directory if self._is_user_level(path) else path.parents[1],
                disabled_keys=disabled_keys,
            )
            yield from parser.parse_table(table)

    def _parse_roles(self) -> Iterator[CommandHook | UnusedHook]:
        for role in self._config.roles:
            path = Path(role.source)
            owners = (parent.parent for parent in path.parents if parent.name in self._user_directories)
            directory = self._config.directory
            parser = HookTableParser(
                source=path,
                dialect=self._get_dialect(path),
                project_directory=directory if self._is_user_level(path) else next(owners, directory),
                role=role.name,
            )
            for table in role.hook_tables:
                yield from parser.parse_table(table)

    def _list_disabled_keys(self) -> list[str]:
        document = self._documents.get(self._user_directories[".codex"] / "config.toml")
        states = get_table_value(get_table_value(document, "hooks"), "state")
        if not isinstance(states, dict):
            return []
        return [key for key, state in states.items() if get_table_value(state, "enabled") is False]

    def _find_disabling_file(self, path: Path) -> Path | None:
        """`disableAllHooks` covers Claude Code's files. Agents can write a project's, so it cannot cover the user's."""
        for other_path, document in self._documents.items():
            is_in_scope = other_path.parent == path.parent or self._is_user_level(other_path)
            if (
                path.name.startswith("settings")
                and is_in_scope
                and get_table_value(document, "disableAllHooks") is True
            ):
                return other_path
        return None

    def _get_dialect(self, path: Path) -> HookDialect:
        is_in_codex_directory = ".codex" in path.parts or path.is_relative_to(self._user_directories[".codex"])
        return "codex" if is_in_codex_directory else "claude"

    def _is_user_level(self, path: Path) -> bool:
        """A project can lie inside a user directory, as Codex's worktrees do. Its files are still the project's."""
        project_root = self._config.project_root
        return any(
            path.is_relative_to(directory) and not (directory in project_root.parents and project_root in path.parents)
            for directory in self._user_directories.values()
        )

    def _is_trusted(self, hook: CommandHook) -> bool:
        """A user-level hook needs trust too if agents can write its file, or if it runs a script of the project."""
        config = self._config
        target = resolve_path(hook.source)
        writable_roots = [config.directory, *map(Path, config.settings.writable_roots)]
        is_writable = any(map(target.is_relative_to, writable_roots)) and not target.is_relative_to(config.home)
        is_users_own = self._is_user_level(hook.source) and not is_writable
        if is_users_own and not names_project_script(hook, config.directory):
            return True
        return self._has_trust_record(self.fingerprints[hook])

    def _has_trust_record(self, fingerprint: str) -> bool:
        return is_hook_trusted(self._config.home, self._config.project_root, fingerprint)


def format_unused_hook(hook: UnusedHook) -> str:
    return f"{hook.description} is not used: {hook.reason.rstrip('.')}."
