import shutil

import pytest

from tests.cluster.cluster_harness import ClusterHarness, run_temporal_server


@pytest.fixture(scope="session")
def temporal_port(tmp_path_factory, require_sandbox):
    pytest.importorskip("temporalio", reason="the cluster extra is not installed")
    if not shutil.which("temporal"):
        pytest.skip("the `temporal` command is not on PATH")
    with run_temporal_server(tmp_path_factory.mktemp("temporal")) as (port, _):
        yield port


@pytest.fixture
async def cluster(harness, temporal_port):
    cluster_harness = ClusterHarness(harness, temporal_port)
    yield cluster_harness
    await cluster_harness.close()
