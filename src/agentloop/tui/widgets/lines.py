"""Base classes for scrolling widgets that draw only their visible rows."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from agentloop.tui import keys

_HEADING = Style(dim=True, underline=True)


class Lines(ScrollView, inherit_bindings=False):
    """A scrolling view of rows, with the shared movement keys."""

    BINDINGS = keys.MOVING
    ALLOW_SELECT = False

    @property
    def width(self) -> int:
        return self.scrollable_content_region.width

    def render_lines(self, crop: Region) -> list[Strip]:
        """Cache the width and style once a frame, since they cost more than drawing a row."""
        self._frame = self.width, self.rich_style
        return super().render_lines(crop)

    @abstractmethod
    def action_step(self, rows: int) -> None:
        """Move down by this many rows, or up if it is negative."""

    def action_page(self, pages: float) -> None:
        self.action_step(round(pages * max(self.size.height - 1, 2)))

    def _set_length(self, rows: int) -> None:
        """Set the row count, without the full layout that setting `virtual_size` causes."""
        if (size := Size(0, rows)) != self.virtual_size:
            self.set_reactive(Lines.virtual_size, size)
            self._scroll_update(size)

    def _scroll_to_row(self, row: float) -> None:
        self.scroll_to(y=row, animate=False)


class Listing(Lines):
    """A table with a cursor and a fixed heading."""

    BINDINGS = keys.CHOOSING
    COMPONENT_CLASSES: ClassVar[set[str]] = {"listing--cursor"}

    cursor = 0
    length = 0

    def __init__(self, moved: Callable[[], None] | None = None, classes: str = "") -> None:
        """`moved` is a callback, not a message, so that a key press is drawn in one frame."""
        super().__init__(classes=classes)
        self._moved = moved
        self._drawn: dict[int, Strip] = {}

    @abstractmethod
    def draw_heading(self, width: int) -> Strip: ...

    @abstractmethod
    def draw_row(self, position: int, width: int) -> Strip: ...

    @abstractmethod
    def action_choose(self) -> None: ...

    def reset(self, length: int, cursor: int) -> None:
        """Set the row count and the cursor, and redraw all rows."""
        self.length = length
        self._drawn.clear()
        self._set_length(length + 1)
        self._put_cursor(cursor)
        self.refresh()

    def move_to(self, position: int) -> None:
        self._put_cursor(position)
        if self._moved:
            self._moved()

    def action_step(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_top(self) -> None:
        self.move_to(0)

    def action_bottom(self) -> None:
        self.move_to(self.length - 1)

    def on_resize(self) -> None:
        self.reset(self.length, self.cursor)

    def on_click(self, event: events.Click) -> None:
        clicked = event.get_content_offset(self)
        if clicked and clicked.y and self.scroll_offset.y + clicked.y <= self.length:
            self.move_to(self.scroll_offset.y + clicked.y - 1)
            if event.chain == 2:
                self.action_choose()

    def render_line(self, y: int) -> Strip:
        (width, style), position = self._frame, self.scroll_offset.y + y - 1
        if y == 0:
            return self.draw_heading(width).apply_style(style + _HEADING)
        if position >= self.length:
            return Strip.blank(width, style)
        if position not in self._drawn:
            if len(self._drawn) > 4 * self.size.height:
                self._drawn.clear()
            self._drawn[position] = self.draw_row(position, width - 1)
        if position == self.cursor:
            style = self.get_component_rich_style("listing--cursor")
        pointer = Strip([Segment("▶" if position == self.cursor else " ")], 1)
        return (pointer + self._drawn[position]).apply_style(style)

    def _put_cursor(self, position: int) -> None:
        self.refresh_line(self.cursor + 1)
        self.cursor = max(min(position, self.length - 1), 0)
        rows, top = max(self.size.height - 1, 1), self.scroll_offset.y
        margin = min(rows // 3, 3)
        if not top - 1 <= self.cursor <= top + rows:  # a jump: show what led here, and more after
            top = self.cursor - rows // 3
        self._scroll_to_row(max(min(top, self.cursor - margin), self.cursor + margin - rows + 1))
        self.refresh_line(self.cursor + 1)
