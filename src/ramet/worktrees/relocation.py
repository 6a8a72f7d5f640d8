"""Rewrites the absolute paths in a copy of installed dependencies, so that it refers to the checkout that holds it.

Without this, the copy's `pip` would install into the original environment, and its editable installs would import the
original code.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_RELOCATABLE_FILE_PATTERN = re.compile(
    r"(^|/)\.?bin/[^/]+$|\.pth$|\.egg-link$|/__editable__[^/]*\.py$|/_[^/]*editable[^/]*\.py$|/direct_url\.json$"
)
_VIRTUAL_ENV_PATTERN = re.compile(rb"""VIRTUAL_ENV=["']?(/[^"'\n]*)""")
_MAX_FILE_BYTES = 2**20
_MAX_SHEBANG_BYTES = 127


def is_relocatable(path: str) -> bool:
    """Return whether installers write absolute paths into files with such a path."""
    return _RELOCATABLE_FILE_PATTERN.search(path) is not None


def relocate_files(names: Iterable[str], old_root: Path, new_root: Path) -> list[str]:
    """Update the files and symlinks `names` under `new_root`, copied from `old_root`. Return those that changed."""
    names = list(names)
    old_prefixes = {bytes(old_root), *_find_root_aliases(names, old_root, new_root)}
    alternatives = b"|".join(map(re.escape, sorted(old_prefixes, key=len, reverse=True)))
    root_pattern = re.compile(rb"(?<![\w.-])(?:%b)(?![\w.-])" % alternatives)
    changed_names = []
    for name in names:
        path = new_root / name
        if path.is_symlink():
            has_changed = _relocate_symlink(name, old_root, new_root)
        else:
            has_changed = _relocate_text(path, root_pattern, bytes(new_root))
        if has_changed:
            changed_names.append(name)
    return changed_names


def _find_root_aliases(names: list[str], old_root: Path, new_root: Path) -> list[bytes]:
    """Return the other paths, through symlinks, by which virtual environments refer to `old_root`."""
    aliases = []
    for name in names:
        if not name.endswith("/bin/activate") or (new_root / name).is_symlink():
            continue
        suffix = os.fsencode("/" + name.removesuffix("/bin/activate"))
        for environment_path in _VIRTUAL_ENV_PATTERN.findall((new_root / name).read_bytes()):
            alias = environment_path.removesuffix(suffix)
            if os.path.realpath(alias) == bytes(old_root):
                aliases.append(alias)
    return aliases


def _relocate_symlink(name: str, old_root: Path, new_root: Path) -> bool:
    """A link into `old_root` gets the same target in `new_root`, if that exists. Any other link keeps its target."""
    path = new_root / name
    link_text = path.readlink()
    target = Path(os.path.normpath((old_root / name).parent / link_text))
    if target.is_relative_to(old_root):
        new_target = new_root / target.relative_to(old_root)
        if not link_text.is_absolute() or not os.path.lexists(new_target):
            return False
        target = Path(os.path.relpath(new_target, path.parent))
    if target == link_text:
        return False
    path.unlink()
    path.symlink_to(target)
    return True


def _relocate_text(path: Path, root_pattern: re.Pattern[bytes], new_root: bytes) -> bool:
    with suppress(FileNotFoundError):
        status = path.stat()
        if status.st_size > _MAX_FILE_BYTES or not path.is_file():
            return False
        data = path.read_bytes()
        if b"\0" in data or not root_pattern.search(data):
            return False
        path.unlink()  # The file may be read-only, or have other hard links.
        path.write_bytes(root_pattern.sub(lambda _: new_root, _wrap_shebang(data, root_pattern, new_root)))
        path.chmod(status.st_mode)
        return True
    return False


def _wrap_shebang(data: bytes, root_pattern: re.Pattern[bytes], new_root: bytes) -> bytes:
    """Start a Python script through `sh` if the kernel would reject its relocated shebang, as too long or spaced."""
    first_line, _, body = data.partition(b"\n")
    match = root_pattern.match(first_line, 2)
    if not first_line.startswith(b"#!") or not match or b"python" not in first_line:
        return data
    interpreter_suffix, _, arguments = first_line[match.end() :].partition(b" ")
    if len(new_root + interpreter_suffix) < _MAX_SHEBANG_BYTES - 2 and b" " not in new_root:
        return data
    interpreter = match[0] + interpreter_suffix
    return b"#!/bin/sh\n'''exec' '%b' %b \"$0\" \"$@\"\n' '''\n%b" % (interpreter, arguments, body)
