"""Finds the rows and segments of the report's timeline."""


def locate_row(page, path):
    return page.locator(f'#rows [data-path="{path}"]')


async def get_segment_center(page, path, label, activity="tool"):
    """Return the page coordinates of the segment that has `label`."""
    plot_box = await page.locator("#plot").bounding_box()
    row_box = await locate_row(page, path).bounding_box()
    x = await page.evaluate(
        """([path, label, activity]) => {
            const isMatch = (segment) => segment.label === label && segment.activity === activity;
            const { start, end } = agentsByPath.get(path).segments.find(isMatch);
            return timeToX((start + end) / 2);
        }""",
        [path, label, activity],
    )
    return plot_box["x"] + x, row_box["y"] + row_box["height"] / 2
