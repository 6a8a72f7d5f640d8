"""The base class of the widgets that render their own lines."""

from collections.abc import Callable

from textual.color import TRANSPARENT
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from ramet.tui.rendering.styled_text import render_strip

StripRenderer = Callable[[int], list[Strip]]
"""Returns a widget's strips for a content width."""


class LineWidget(Widget):
    """Displays the strips of its current renderer, and repaints only those that have changed.

    After a resize it calls the renderer again within the same frame, so a new layout never displays stale strips.
    """

    ALLOW_SELECT = False
    auto_links = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.strips: list[Strip] = []
        self.cached_size = Size()
        """The value of `size` at the last render. Textual recomputes `size` on every access."""
        self._renderer: StripRenderer = lambda width: []

    def update_content(self, renderer: StripRenderer) -> None:
        old_strips = self.strips
        self._renderer = renderer
        self._render_strips()
        changed_regions = [
            Region(0, y, self.cached_size.width, 1)
            for y in range(max(len(old_strips), len(self.strips)))
            if old_strips[y : y + 1] != self.strips[y : y + 1]
        ]
        if changed_regions:
            self.refresh(*changed_regions)

    def update_content_and_height(self, renderer: StripRenderer) -> None:
        """Update the content, and resize the widget to its number of strips."""
        self.update_content(renderer)
        if self.strips and len(self.strips) != self.cached_size.height:
            self.styles.height = len(self.strips) + self.styles.gutter.height

    def get_strip(self, y: int) -> Strip:
        return self.strips[y] if y < len(self.strips) else render_strip(self.cached_size.width, [])

    def render_line(self, y: int) -> Strip:
        return self.get_strip(y)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypass Textual's border and padding pass, which is slow even for a widget that has neither."""
        if self.size != self.cached_size:
            self._render_strips()
        if any(self.styles.gutter):
            return super().render_lines(crop)
        strips = [self.get_strip(y).crop(*crop.column_span) for y in crop.line_range]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, TRANSPARENT) for strip in strips]
        return strips

    def _render_strips(self) -> None:
        self.cached_size = self.size
        self.strips = self._renderer(self.cached_size.width) if self.cached_size.width else []
