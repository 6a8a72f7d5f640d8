"""Creates files and git repositories."""

import os
import shutil
import subprocess

import pytest

_GIT_OPTIONS = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run_git(directory, *arguments, stdin=None):
    """Run git in `directory` without the user's configuration, and return its unstripped output.

    `stdin` is text or bytes. The test is skipped if git is not installed.
    """
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    environ = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0"}
    command = ["git", *_GIT_OPTIONS, *arguments]
    return os.fsdecode(subprocess.check_output(command, cwd=directory, env=environ, input=os.fsencode(stdin or "")))


def commit_files(directory, files):
    """Write `files`, a mapping from relative path to text, and commit everything. Creates the repository if needed."""
    for name, text in files.items():
        write_file(directory / name, text)
    run_git(directory, "init", "-q", "-b", "main")
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-q", "--allow-empty", "-m", "Add files")
