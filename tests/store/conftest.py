from pathlib import Path

import pytest

from tests.store import sample_teams


@pytest.fixture
def install_sample(environ, project):
    """Installs a sample as the last team of `project`, and returns its `TeamDirectory`."""

    def install_in_project(name, version):
        return sample_teams.install_sample(name, version, Path(environ["RAMET_HOME"]), project)

    return install_in_project
