import shutil

import pytest


@pytest.fixture
async def project(tmp_path):
    from tests.workspace.project import Project

    if not shutil.which("git"):
        pytest.skip("git is not installed")
    project = Project(tmp_path.resolve())
    yield project
    await project.close()
