import pytest

from ramet import Image
from tests.support.images import BLUE_PNG, RED_PNG, list_request_images

pytestmark = pytest.mark.slow


async def test_pending_image_is_sent_once_and_pasted_path_is_attached(open_tui, project):
    (project / "blue shot.png").write_bytes(BLUE_PNG)

    async def root_script(view):
        assert list_request_images(view.request) == [RED_PNG]
        yield "First seen."
        assert list_request_images(view.request) == [RED_PNG, BLUE_PNG]
        yield "Second seen."

    async with open_tui({"/root": root_script}) as tui:
        tui.session.attach_images([Image(RED_PNG, "red.png")])
        await tui.submit_text("Look.")
        await tui.wait_for_text("First seen.", "▌ [Image: red.png]")
        await tui.paste_text(f"{project}/blue\\ shot.png ")
        await tui.press_keys("enter")
        await tui.wait_for_text("Second seen.")
