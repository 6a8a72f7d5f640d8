"""Images to and from an agent on a worker."""

import random

import pytest
from PIL import Image as pillow

from ramet.testing import call
from tests.support.images import RED_PNG, count_images_in_body, encode_bitmap
from tests.support.script_steps import make_delegating_script, spawn_agent

pytestmark = pytest.mark.xdist_group("cluster")


async def test_remote_agent_receives_inherited_and_viewed_images(cluster, harness):
    await cluster.add_worker()
    multi_chunk_png = encode_bitmap(pillow.frombytes("L", (900, 900), random.Random(0).randbytes(900 * 900)))
    (harness.workspace / "red.png").write_bytes(RED_PNG)
    (harness.workspace / "noise.png").write_bytes(multi_chunk_png)

    async def child_script(view):
        yield call("view_image", path="noise.png")
        assert [count_images_in_body(view.request.body, data) for data in (RED_PNG, multi_chunk_png)] == [1, 1]
        yield "seen"

    scripts = {"/root": make_delegating_script(spawn_agent("viewer")), "/root/viewer": child_script}
    await harness.run_and_assert_done(scripts, "Look.", "-i", "red.png")
