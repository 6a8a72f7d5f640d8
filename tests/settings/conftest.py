import pytest

from tests.settings.config_files import ConfigFiles


@pytest.fixture
def files(tmp_path):
    return ConfigFiles(tmp_path.resolve())
