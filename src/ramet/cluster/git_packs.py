"""The git operations of a cluster: finding and fetching the project's remote, and transferring missing objects."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ramet.errors import Refused, SettingsError
from ramet.system.git import run_git

_LIST_REMOTE_TIPS = ("for-each-ref", "--count=20", "--sort=-committerdate", "--format=%(objectname)", "refs/remotes")
_ALLOWED_PROTOCOLS = "file:git:http:https:ssh"
_FETCH_VARIABLES = frozenset(
    {"SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "PATH"}
)
_SHA256_HEX_LENGTH = 64


async def find_remote(directory: Path, configured_remote: str | None) -> tuple[str, list[str]]:
    """Return the URL that workers fetch, without credentials, and commits that the remote probably has.

    `configured_remote` is a remote's name, a URL or a path. The default is `origin`, or else the first remote.
    """
    try:
        root_directory = Path(await _read_git_output("rev-parse", "--show-toplevel", cwd=directory))
        remote_names = (await _read_git_output("remote", cwd=root_directory)).split()
        remote_url = configured_remote or _get_default_remote(remote_names)
        if remote_url in remote_names:
            remote_url = await _read_git_output("remote", "get-url", "--", remote_url, cwd=root_directory)
        base_commits = (await _read_git_output(*_LIST_REMOTE_TIPS, cwd=root_directory)).split()
    except Refused as error:
        advice = "Add a git remote that they can reach, or set cluster.remote."
        raise SettingsError(f"Workers cannot fetch {directory}: {str(error).rstrip('.')}. {advice}") from error
    is_local_path = not re.match(r"[^/]+:", remote_url)
    if is_local_path:
        remote_url = os.path.normpath(root_directory / remote_url)
    return re.sub(r"^(https?://)[^/]*@", r"\1", remote_url, flags=re.IGNORECASE), base_commits


async def fetch_remote(repository: Path, remote_url: str, base_commits: list[str], environ: Mapping[str, str]) -> None:
    """Create or update the bare `repository`, with the credentials in the worker's `environ`."""
    repository.mkdir(parents=True, exist_ok=True)
    if not (repository / "HEAD").exists():
        object_format = "sha256" if any(len(commit) == _SHA256_HEX_LENGTH for commit in base_commits) else "sha1"
        await run_git("init", "--bare", "--quiet", f"--object-format={object_format}", cwd=repository)
    variables = {
        name: value for name, value in environ.items() if name in _FETCH_VARIABLES or name.lower().endswith("_proxy")
    }
    variables |= {"GIT_DIR": ".", "GIT_ALLOW_PROTOCOL": _ALLOWED_PROTOCOLS, "GIT_TERMINAL_PROMPT": "0"}
    refspec = "+refs/heads/*:refs/remotes/origin/*"
    await run_git("fetch", "--quiet", "--no-tags", "--", remote_url, refspec, cwd=repository, variables=variables)


async def list_remote_tips(repository: Path) -> list[str]:
    """Return the most recent tips of the remote-tracking branches."""
    return (await _run_in_repository(repository, *_LIST_REMOTE_TIPS)).decode().split()


async def filter_existing_commits(repository: Path, commits: Iterable[str]) -> list[str]:
    """Return those of `commits` that exist in `repository`."""
    batch_option = "--batch-check=%(objectname) %(objecttype)"
    output = await _run_in_repository(repository, "cat-file", batch_option, stdin=_encode_lines(commits))
    return [line.split()[0] for line in output.decode().splitlines() if line.endswith(" commit")]


async def create_pack(repository: Path, commits: Iterable[str], excluded_commits: Iterable[str]) -> bytes:
    """Pack the objects reachable from `commits` but not from `excluded_commits`. Changed files become deltas."""
    revisions = _encode_lines([*commits, *(f"^{commit}" for commit in excluded_commits)])
    arguments = ("pack-objects", "--revs", "--thin", "--quiet", "--stdout")
    return await _run_in_repository(repository, *arguments, stdin=revisions)


async def unpack_objects(repository: Path, pack_data: bytes) -> None:
    await _run_in_repository(repository, "unpack-objects", "-q", stdin=pack_data)


def _get_default_remote(remote_names: list[str]) -> str:
    if not remote_names:
        raise Refused("it has no git remote")
    return "origin" if "origin" in remote_names else remote_names[0]


def _encode_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


async def _run_in_repository(repository: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    return await run_git(*arguments, cwd=repository, variables={"GIT_DIR": "."}, stdin=stdin)


async def _read_git_output(*arguments: str, cwd: Path) -> str:
    return os.fsdecode(await run_git(*arguments, cwd=cwd)).strip()
