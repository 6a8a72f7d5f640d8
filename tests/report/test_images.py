import pytest

from ramet import Image
from ramet.testing import call
from tests.support.images import make_image_data

pytestmark = pytest.mark.slow


async def test_images_of_prompts_and_results_are_displayed_and_embedded_once(open_team, open_report, project):
    data = make_image_data(size=(300, 600))
    (project / "tall.png").write_bytes(data)
    async with open_team({"/root": [call("view_image", path="tall.png"), "done"]}) as team:
        await team.run("Look.", images=[Image(data, "<b>name</b>")])

    page = await open_report()
    images = page.locator("#transcript img")
    await images.nth(1).wait_for()
    assert await page.locator("figcaption").all_inner_texts() == ["<b>name</b>", "tall.png"]
    assert await page.locator("script[id^=image-]").count() == 1
    await images.first.evaluate("image => image.decode()")
    assert (await images.first.bounding_box())["height"] == 180
    await images.first.click()
    assert (await images.first.bounding_box())["height"] == 600
