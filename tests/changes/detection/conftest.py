import pytest

from ramet.changes.detection.seccomp_listener import find_filter_request
from tests.support.sandbox import skip_unless_backend_works


async def configure_detector(project, detector, backend):
    if detector == "trace" and not find_filter_request():
        pytest.skip("seccomp user notification is unavailable")
    await skip_unless_backend_works(project.home, backend)
    await project.configure_sandbox(backend=backend, change_detection="auto" if detector == "trace" else "scan")


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request):
    return request.param


@pytest.fixture(params=["trace", "scan"])
async def expected_source(request, project, backend):
    """Select each detector under each backend, and return the `source` of the changes that it records."""
    await configure_detector(project, request.param, backend)
    return "command" if request.param == "trace" else "guess"


@pytest.fixture
async def use_tracer(project, backend):
    await configure_detector(project, "trace", backend)


@pytest.fixture
async def use_scanner(project):
    await configure_detector(project, "scan", "auto")
