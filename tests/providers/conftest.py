import msgspec
import pytest

from ramet.providers.router import ModelRouter
from ramet.settings.schema import Settings
from tests.providers.fake_http_provider import ANTHROPIC_ENVIRON, OPENAI_ENVIRON, FakeHttpProvider


@pytest.fixture
async def server(tmp_path):
    async with FakeHttpProvider(tmp_path) as server:
        yield server


@pytest.fixture(params=["responses", "chat", "messages"])
def wire(request):
    return request.param


@pytest.fixture
def make_router(tmp_path):
    """A factory for routers with the given settings. By default, the OpenAI and Anthropic keys are set."""

    def make_router(environ=OPENAI_ENVIRON | ANTHROPIC_ENVIRON, custom_providers=None, **settings):
        return ModelRouter(msgspec.convert(settings, Settings), tmp_path, environ, custom_providers)

    return make_router
