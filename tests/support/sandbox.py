"""Skips tests on machines where a sandbox backend does not work."""

import asyncio
import os

import pytest

from ramet import Refused
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox


async def skip_unless_backend_works(home, backend="auto"):
    sandbox = Sandbox(SandboxConfig(home=home, shared_directory=home / "shared", environ=os.environ, backend=backend))
    try:
        await sandbox.get_backend_name()
    except Refused as error:
        pytest.skip(str(error))
    finally:
        await sandbox.close()


@pytest.fixture(scope="session")
def require_sandbox(tmp_path_factory):
    asyncio.run(skip_unless_backend_works(tmp_path_factory.mktemp("probe")))
