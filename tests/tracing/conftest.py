import pytest

from tests.tracing.receiver import run_receiver


@pytest.fixture
async def receiver():
    async with run_receiver() as receiver:
        yield receiver
