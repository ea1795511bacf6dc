"""The banner widget, which shows a few lines such as a verdict's summary."""

from collections.abc import Iterable
from functools import lru_cache

from textual.geometry import Size
from textual.strip import Strip
from textual.widget import Widget

from agentloop.tui.pages.lines import Line
from agentloop.tui.widgets.drawing import wrapped


class Banner(Widget):
    """Shows lines in limited height. The first gets one row, and the others share the rest."""

    DEFAULT_CSS = "Banner { height: auto; }"
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None, share: float = 1 / 3) -> None:
        """`share` is how much of the screen's height it may take to wrap its lines."""
        super().__init__(id=id)
        self._share = share
        self._lines: tuple[Line, ...] = ()

    def show(self, lines: Iterable[Line]) -> None:
        if (lines := tuple(lines)) != self._lines:
            self._lines = lines
            self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._rows(width))

    def render_line(self, y: int) -> Strip:
        rows = self._rows(self.size.width)
        row = rows[y] if y < len(rows) else Strip.blank(0)
        return row.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _rows(self, width: int) -> list[Strip]:
        return _wrap_to_fit(self._lines, width, int(self.app.size.height * self._share))


@lru_cache(maxsize=4)
def _wrap_to_fit(lines: tuple[Line, ...], width: int, most: int) -> list[Strip]:
    """Wrap the lines into `most` rows, or one each. Spare rows go evenly to truncated lines."""
    wanted = [len(wrapped(line, width)) for line in lines]
    heights = [1] * len(lines)
    for _ in range(most - len(lines)):
        if cut := [number for number in range(1, len(lines)) if heights[number] < wanted[number]]:
            heights[min(cut, key=heights.__getitem__)] += 1
    sized = zip(lines, heights, strict=True)
    return [row for line, height in sized for row in wrapped(line, width, most=height)]
