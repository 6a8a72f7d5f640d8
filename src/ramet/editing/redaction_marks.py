"""Replaces the redaction marks in an edit with the secrets that they stand for, so that no mark overwrites one."""

from contextlib import suppress
from pathlib import Path

from ramet.errors import Refused
from ramet.sandbox.secrets import KnownSecrets
from ramet.system import files


def restore_secrets(texts: list[str], path: Path, file_name: str, secrets: KnownSecrets) -> list[str]:
    """Restore each mark in `texts` whose secret is in the file at `path`. Raises `Refused` for any other mark.

    An edit can thus keep or move a secret within a file, and cannot copy it into another file.
    """
    redactor = secrets.redactor
    if not redactor.find_marks("\n".join(texts)):
        return texts
    file_text = _read_text(path)
    restored_texts = [redactor.restore_secrets(text, file_text) for text in texts]
    for mark in redactor.find_marks("\n".join(restored_texts)):
        if mark not in file_text:
            raise Refused(
                f"Nothing was changed: {mark} stands for a secret that {file_name} does not contain. "
                "Refer to the variable, or copy the line with a command."
            )
    return restored_texts


def _read_text(path: Path) -> str:
    with suppress(OSError):  # Applying the edit reports the error.
        content = files.read_file(path)
        if content:
            return content.data.decode(errors="replace")
    return ""
