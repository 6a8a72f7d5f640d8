"""A set of file edits by one agent that is checked in memory, and then written atomically."""

import asyncio
import errno
from pathlib import Path

from ramet.changes.authors import format_authors
from ramet.changes.tracker import ChangeTracker
from ramet.changes.transaction import commit_edits
from ramet.diff.unified import format_unified_diff
from ramet.editing.document import LineReplacement, TextDocument
from ramet.editing.line_edit import LineEdit, LinesNotFoundError
from ramet.editing.staleness import inserts_into_reindented_block, overwrites_unread_lines
from ramet.errors import Refused
from ramet.sandbox.policy import SandboxPolicy
from ramet.store.change_store import FileChange
from ramet.system import files
from ramet.system.event_loop import YieldingIterator
from ramet.system.files import MAX_FILE_BYTES, FileContent, FileEdit
from ramet.text.encoding import replace_lone_surrogates
from ramet.text.formatting import format_relative_path
from ramet.text.truncation import truncate_middle

MAX_TOTAL_BYTES = 4 * MAX_FILE_BYTES
"""The total size of the existing files that one plan reads."""

_MAX_DIFF_CHARS = 40_000


class _StaleEditError(Refused):
    pass


class EditPlan:
    """Stages edits in memory until `commit_edits`. Each operation sees the result of the operations before it.

    `FileEditor.run_transaction` creates plans, and provides locking and retries. File names are relative to
    `base_directory`. An operation raises `Refused` if `policy` forbids writing the file, or if it would overwrite a
    change that `agent` has not read. It raises `OSError` if the file cannot be read.
    """

    def __init__(self, tracker: ChangeTracker, agent: str, policy: SandboxPolicy, base_directory: Path) -> None:
        self._tracker = tracker
        self._agent = agent
        self._policy = policy
        self._base_directory = base_directory
        self._original_contents: dict[Path, FileContent | None] = {}
        self._staged_contents: dict[Path, FileContent | None] = {}
        self._paths_by_casefolded_name: dict[str, Path] = {}
        self._loaded_bytes = 0

    def read_file(self, name: str) -> bytes | None:
        """Return the staged content of a writable file, or None if it is missing. It does not count as a read."""
        content = self._staged_contents[self._load_file(name)]
        return content.data if content else None

    def write_file(self, name: str, data: bytes) -> None:
        """Create a file, or replace all of its content and preserve its mode."""
        path = self._load_file(name)
        previous = self._staged_contents[path]
        mode = previous.mode if previous else files.get_new_file_mode()
        self._replace_content(path, name, FileContent(data, mode))

    def write_lines(self, name: str, lines: list[str], has_final_newline: bool | None = None) -> None:
        """Like `write_file`, but preserve the line endings, and the encoding if it can represent `lines`."""
        document = TextDocument(self.read_file(name) or b"")
        try:
            data = document.apply_replacements([LineReplacement(0, len(document.lines), lines, has_final_newline)])
        except UnicodeEncodeError:
            data = TextDocument(b"").apply_replacements([LineReplacement(0, 0, lines, has_final_newline)])
        self.write_file(name, data)

    def write_text(self, name: str, text: str) -> None:
        """Like `write_lines`, unless `text` is empty or specifies its line endings or its byte order mark."""
        if not text or "\r" in text or text.startswith("\ufeff"):
            self.write_file(name, text.encode())
        else:
            self.write_lines(name, text.removesuffix("\n").split("\n"), text.endswith("\n"))

    def delete_file(self, name: str) -> None:
        """Delete a file, or a symbolic link without following it."""
        path = self._load_file(name, follow_symlinks=False)
        self._get_existing_content(path, name)
        self._replace_content(path, name, None)

    async def update_file(self, name: str, edit: LineEdit) -> None:
        """Replace some lines of a file. Unread changes to its other lines are preserved, and cause no refusal."""
        path = self._load_file(name)
        self._staged_contents[path] = await self._apply_line_edit(path, name, edit)

    async def move_file(self, name: str, destination: str, edit: LineEdit | None = None) -> bool:
        """Move a file, applying `edit` to its content. Return False if `destination` is the same file.

        Without `edit`, a symbolic link is moved as a link. With it, the link's target is read and left unchanged.
        """
        path = self._load_file(name, follow_symlinks=edit is not None)
        content = await self._apply_line_edit(path, name, edit) if edit else self._get_existing_content(path, name)
        destination_path = self._load_file(destination)
        if destination_path == path:
            self._staged_contents[path] = content
            return False
        self._replace_content(destination_path, destination, content)
        self._staged_contents[self._load_file(name, follow_symlinks=False)] = None
        return True

    async def ensure_no_change_since(self, change_id: int) -> None:
        """Raise `ConcurrentModificationError` if a staged file has a change after `change_id`.

        A command's write can be on disk before it is recorded, in which case the check for unread changes missed it.
        """
        async for path in YieldingIterator(self._staged_contents):
            self._tracker.refresh_if_tracked(path)
            if any(change.id > change_id for change in self._tracker.change_log.get_file_changes(path)[-1:]):
                raise files.ConcurrentModificationError(errno.EAGAIN, "it was modified concurrently", path)

    async def commit_edits(self) -> None:
        """Write all of the staged edits or none, and record them as the agent's changes. Raises `OSError`."""
        await commit_edits(self._tracker, self._list_edits(), "patch", self._agent)
        self._tracker.register_writer(self._agent, self._policy.directory)

    def format_diff(self) -> str:
        """Return a unified diff of the staged edits for display, truncated in the middle if it is long."""
        file_diffs = []
        for edit in self._list_edits():
            name = format_relative_path(edit.path, self._policy.directory)
            file_diffs.append(truncate_middle(format_unified_diff(name, edit.old, edit.new), _MAX_DIFF_CHARS))
        return replace_lone_surrogates(truncate_middle("".join(file_diffs), _MAX_DIFF_CHARS))

    def _list_edits(self) -> list[FileEdit]:
        return [
            FileEdit(path, self._original_contents[path], content)
            for path, content in self._staged_contents.items()
            if content != self._original_contents[path]
        ]

    def _load_file(self, name: str, follow_symlinks: bool = True) -> Path:
        """Check that `name` is writable, load its content on first use, and return its real path."""
        requested_path = self._base_directory / name
        if not follow_symlinks and requested_path.is_symlink():
            path = self._policy.check_entry(self._policy.check_read(requested_path.parent) / requested_path.name)
        else:
            path = self._policy.check_write(requested_path)
        if path in self._original_contents:
            return path
        content = files.read_file(path)
        if (content and content.is_link and follow_symlinks) or (not content and path.is_dir()):
            raise Refused(f"{name} is not a regular file.")
        alias = self._paths_by_casefolded_name.setdefault(str(path).casefold(), path)
        if alias != path and content and self._original_contents[alias] and alias.samefile(path):
            raise Refused(f"{name} and {alias.name} are the same file on this case-insensitive file system. Use mv.")
        self._loaded_bytes += len(content.data) if content else 0
        if self._loaded_bytes > MAX_TOTAL_BYTES:
            raise Refused(f"The patch's files are over the limit of {MAX_TOTAL_BYTES // 2**20} MiB. Split it up.")
        self._tracker.refresh_if_tracked(path)
        self._original_contents[path] = content
        self._staged_contents[path] = content
        return path

    def _get_existing_content(self, path: Path, name: str) -> FileContent:
        content = self._staged_contents[path]
        if content:
            return content
        changes = self._tracker.change_log.get_file_changes(path)
        if changes and not self._original_contents[path]:
            raise Refused(f"{name} does not exist: it was deleted by {format_authors(changes[-1:], self._agent)}.")
        raise Refused(f"{name} does not exist.")

    def _replace_content(self, path: Path, name: str, content: FileContent | None) -> None:
        original = self._original_contents[path]
        if original and self._staged_contents[path] and content != original:
            unread_changes = self._tracker.find_unread_changes(self._agent, path)
            if unread_changes:
                hint = self._format_reread_hint(name, unread_changes)
                raise Refused(f"The patch would overwrite work that you have not seen. {hint}")
        self._staged_contents[path] = content

    async def _apply_line_edit(self, path: Path, name: str, edit: LineEdit) -> FileContent:
        content = self._get_existing_content(path, name)
        unread_changes = self._tracker.read_states.get_unread_changes(self._agent, path)
        last_read_data = None
        if unread_changes:
            last_read_data = self._tracker.change_log.load_data(unread_changes[0].old_version) or b""
        try:
            data = await asyncio.to_thread(_compute_edited_data, edit, content.data, last_read_data)
        except (LinesNotFoundError, _StaleEditError) as error:
            if not unread_changes:
                raise
            separator = " " if isinstance(error, _StaleEditError) else "\n"
            raise Refused(f"{error}{separator}{self._format_reread_hint(name, unread_changes)}") from None
        except UnicodeEncodeError as error:
            raise Refused(f"{name} is not UTF-8, and its encoding may lack {error.object[error.start]!r}.") from None
        if len(data) > MAX_FILE_BYTES:
            raise Refused(f"{name} would be over the limit of {MAX_FILE_BYTES // 2**20} MiB.")
        return FileContent(data, content.mode)

    def _format_reread_hint(self, name: str, unread_changes: list[FileChange]) -> str:
        advice = "Read all of it again (cat; in parts if it is long), then patch what it holds now."
        return f"{name} was changed by {format_authors(unread_changes, self._agent)}. {advice}"


def _compute_edited_data(edit: LineEdit, data: bytes, last_read_data: bytes | None) -> bytes:
    """`last_read_data` is the version that the agent knows, or None if that is `data`."""
    document = TextDocument(data)
    splits_at_lone_cr = False
    try:
        replacements = edit.locate_replacements(document)
    except LinesNotFoundError:
        if not document.has_lone_cr:
            raise
        # A model can perceive a lone CR as a character or as a line break.
        splits_at_lone_cr = True
        document = TextDocument(data, splits_at_lone_cr=True)
        replacements = edit.locate_replacements(document)
    if last_read_data is not None:
        last_read = TextDocument(last_read_data, splits_at_lone_cr=splits_at_lone_cr)
        if overwrites_unread_lines(edit, replacements, last_read, document):
            raise _StaleEditError("The patch would overwrite lines that you have not seen.")
        if inserts_into_reindented_block(edit, replacements, last_read, document):
            raise _StaleEditError("The patch inserts lines into a block whose indentation has changed.")
    return document.apply_replacements(replacements)
