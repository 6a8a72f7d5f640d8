import pytest

pytest.importorskip("temporalio", reason="the cluster extra is not installed")

from ramet.cluster.git_packs import find_remote
from tests.support.files import run_git


async def test_find_remote_removes_credentials_from_url(project):
    run_git(project, "init", "-q")
    run_git(project, "remote", "add", "origin", "https://user:secret@git.example.com/project.git")
    remote_url, _ = await find_remote(project, None)
    assert remote_url == "https://git.example.com/project.git"
